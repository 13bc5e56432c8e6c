import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Times new consumers, each in a new group, from their subscription until their first record.
 *
 * <p>Arguments: BOOTSTRAP TOPIC PROTOCOL COUNT. It prints a line of seconds for each consumer.
 */
public final class FirstRecord {
    private static final Duration PATIENCE = Duration.ofSeconds(60);

    public static void main(String[] args) {
        var bytes = new ByteArrayDeserializer();
        for (int left = Integer.parseInt(args[3]); left > 0; left--) {
            Map<String, Object> settings =
                    Map.of(
                            "bootstrap.servers", args[0],
                            "group.protocol", args[2],
                            "group.id", "first-record-" + UUID.randomUUID(),
                            "auto.offset.reset", "earliest");
            try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
                long began = System.nanoTime();
                consumer.subscribe(List.of(args[1]));
                if (consumer.poll(PATIENCE).isEmpty()) {
                    throw new IllegalStateException("no record came in " + PATIENCE);
                }
                System.out.println((System.nanoTime() - began) / 1e9);
            }
        }
    }
}
