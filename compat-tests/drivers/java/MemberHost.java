import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Runs members of groups, each a Java consumer in a thread, so that they share one JVM's start.
 *
 * <p>Every line of standard input is an Order in JSON, and gets a line once it is carried out. The
 * members keep the journal that support/journal.py describes.
 */
public final class MemberHost {
    /** Starts the member of that name, or has it leave if it is running. */
    record Order(String name, String topic, String journal, Map<String, Object> settings) {}

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        var orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Map<Order, Member> members = new HashMap<>();
        for (String line; (line = orders.readLine()) != null; ) {
            Order order = json.readValue(line, Order.class);
            Member member = members.remove(order);
            if (member == null) {
                member = new Member(order);
                members.put(order, member);
                member.start();
            } else {
                member.leaving = true;
                member.join();
            }
            System.out.println("done");
        }
        Runtime.getRuntime().halt(0);
    }

    private static final class Member extends Thread implements ConsumerRebalanceListener {
        private final Order order;
        private volatile boolean leaving;

        Member(Order order) {
            this.order = order;
        }

        @Override
        public void run() {
            var bytes = new ByteArrayDeserializer();
            try (var consumer = new KafkaConsumer<>(order.settings(), bytes, bytes)) {
                consumer.subscribe(List.of(order.topic()), this);
                while (!leaving) {
                    for (var record : consumer.poll(Duration.ofMillis(50))) {
                        note("read " + record.partition() + " " + record.offset());
                    }
                }
            } catch (RuntimeException failure) {
                failure.printStackTrace();
                note("failed " + failure.toString().replace('\n', ' '));
            }
        }

        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            partitions.forEach(each -> note("assigned " + each.partition()));
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            partitions.forEach(each -> note("revoked " + each.partition()));
        }

        @Override
        public void onPartitionsLost(Collection<TopicPartition> partitions) {
            partitions.forEach(each -> note("lost " + each.partition()));
        }

        private void note(String event) {
            try {
                String line = order.name() + " " + event + "\n";
                Files.writeString(Path.of(order.journal()), line, StandardOpenOption.APPEND);
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
        }
    }
}
