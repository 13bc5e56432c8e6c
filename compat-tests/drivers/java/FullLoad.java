import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Produces and consumes as fast as it can until it is killed, and ends at the first error.
 *
 * <p>Arguments: BOOTSTRAP LANES RECORD_BYTES RECORDS_PER_TOPIC PRODUCER_SETTING=VALUE... A lane is
 * a producer and a consumer that go through one topic after another. Topics are created ahead of
 * them and deleted behind them, so that neither waits and the disk does not fill. Every second, a
 * line gives the numbers of records acknowledged and read so far.
 */
public final class FullLoad {
    private static final int PARTITIONS = 6;
    private static final short REPLICAS = 3;

    private final LongAdder acknowledged = new LongAdder();
    private final LongAdder read = new LongAdder();
    private final Map<String, Object> producerSettings = new HashMap<>();
    private final String bootstrap;
    private final byte[] value;
    private final long recordsPerTopic;
    private final Admin admin;

    private FullLoad(String[] args) {
        bootstrap = args[0];
        value = new byte[Integer.parseInt(args[2])];
        ThreadLocalRandom.current().nextBytes(value);
        recordsPerTopic = Long.parseLong(args[3]);
        producerSettings.put("bootstrap.servers", bootstrap);
        // Otherwise the producer would go on asking for deleted topics for minutes.
        producerSettings.put("metadata.max.idle.ms", 5000);
        for (int i = 4; i < args.length; i++) {
            String[] pair = args[i].split("=", 2);
            producerSettings.put(pair[0], pair[1]);
        }
        admin = Admin.create(Map.of("bootstrap.servers", bootstrap));
    }

    public static void main(String[] args) throws InterruptedException {
        var load = new FullLoad(args);
        for (int lane = 0; lane < Integer.parseInt(args[1]); lane++) {
            load.startLane("lane" + lane);
        }
        for (long due = System.nanoTime(); ; due += TimeUnit.SECONDS.toNanos(1)) {
            TimeUnit.NANOSECONDS.sleep(due - System.nanoTime());
            System.out.println("total " + load.acknowledged.sum() + " " + load.read.sum());
        }
    }

    /** The queues' bounds limit how many topics exist at once. */
    private void startLane(String name) {
        var toWrite = new ArrayBlockingQueue<String>(1);
        var toRead = new ArrayBlockingQueue<String>(1);
        var toDelete = new ArrayBlockingQueue<String>(1);
        start(() -> create(name, toWrite));
        start(() -> produce(toWrite, toRead));
        start(() -> consume(name, toRead, toDelete));
        start(() -> delete(toDelete));
    }

    private Void create(String lane, BlockingQueue<String> created) throws Exception {
        for (int number = 0; ; number++) {
            var topic = new NewTopic(lane + "-" + number, PARTITIONS, REPLICAS);
            admin.createTopics(List.of(topic)).all().get();
            created.put(topic.name());
        }
    }

    private Void produce(BlockingQueue<String> topics, BlockingQueue<String> begun) throws Exception {
        Callback count =
                (stored, error) -> {
                    if (error != null) {
                        fail(error);
                    }
                    acknowledged.increment();
                };
        var bytes = new ByteArraySerializer();
        var producer = new KafkaProducer<>(producerSettings, bytes, bytes);
        while (true) {
            String topic = topics.take();
            begun.put(topic);
            for (long sent = 0; sent < recordsPerTopic; sent++) {
                producer.send(new ProducerRecord<>(topic, value), count);
            }
        }
    }

    private Void consume(String group, BlockingQueue<String> topics, BlockingQueue<String> finished)
            throws Exception {
        Map<String, Object> settings =
                Map.of(
                        "bootstrap.servers", bootstrap,
                        "group.id", group,
                        "auto.offset.reset", "earliest",
                        "allow.auto.create.topics", false);
        var bytes = new ByteArrayDeserializer();
        var consumer = new KafkaConsumer<>(settings, bytes, bytes);
        String previous = null;
        while (true) {
            String topic = topics.take();
            List<TopicPartition> partitions = new ArrayList<>();
            for (int partition = 0; partition < PARTITIONS; partition++) {
                partitions.add(new TopicPartition(topic, partition));
            }
            consumer.assign(partitions);
            long got = 0;
            while (got < recordsPerTopic) {
                int records = consumer.poll(Duration.ofSeconds(1)).count();
                read.add(records);
                got += records;
            }
            if (got > recordsPerTopic) {
                throw new IllegalStateException(topic + " gave " + got + " records");
            }
            // A record can be read before it is acknowledged, so deletion stays a topic behind.
            if (previous != null) {
                finished.put(previous);
            }
            previous = topic;
        }
    }

    private Void delete(BlockingQueue<String> topics) throws Exception {
        while (true) {
            admin.deleteTopics(List.of(topics.take())).all().get();
        }
    }

    private static void start(Callable<Void> work) {
        Runnable guarded =
                () -> {
                    try {
                        work.call();
                    } catch (Throwable error) {
                        fail(error);
                    }
                };
        new Thread(guarded).start();
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
