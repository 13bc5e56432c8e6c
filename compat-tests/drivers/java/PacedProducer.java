import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Sends to every partition of a topic at a fixed rate until SIGTERM, and then waits for the rest.
 *
 * <p>Arguments: NAME TOPIC RECORDS_PER_SECOND SETTING=VALUE... A record's value is its producer's
 * name, its partition and its place there, with colons between them, padded with dots. Each outcome
 * is a line: partition, place, microseconds at the send and at the outcome, and offset or error.
 */
public final class PacedProducer {
    private static final int VALUE_BYTES = 200;

    private static volatile boolean stopping;

    public static void main(String[] args) throws Exception {
        String name = args[0];
        String topic = args[1];
        long interval = TimeUnit.SECONDS.toNanos(1) / Integer.parseInt(args[2]);
        Map<String, Object> settings = new HashMap<>();
        for (int i = 3; i < args.length; i++) {
            String[] pair = args[i].split("=", 2);
            settings.put(pair[0], pair[1]);
        }

        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            int partitions = producer.partitionsFor(topic).size();
            finishOnShutdown(Thread.currentThread());
            long due = System.nanoTime();
            for (long place = 0; !stopping; place++) {
                for (int partition = 0; partition < partitions; partition++) {
                    String value = name + ":" + partition + ":" + place;
                    byte[] padded =
                            (value + ".".repeat(VALUE_BYTES - value.length()))
                                    .getBytes(StandardCharsets.UTF_8);
                    send(producer, new ProducerRecord<>(topic, partition, null, padded), place);
                }
                due += interval;
                LockSupport.parkNanos(due - System.nanoTime());
            }
        }
    }

    private static void send(
            KafkaProducer<byte[], byte[]> producer, ProducerRecord<byte[], byte[]> record, long place) {
        String sent = record.partition() + " " + place + " " + microseconds();
        producer.send(
                record,
                (stored, error) -> {
                    String outcome =
                            error == null
                                    ? Long.toString(stored.offset())
                                    : error.toString().replace('\n', ' ');
                    System.out.println("outcome " + sent + " " + microseconds() + " " + outcome);
                });
    }

    /** The wall clock, which the process that reads the times has too. */
    private static long microseconds() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }

    private static void finishOnShutdown(Thread sender) {
        Runnable finish =
                () -> {
                    stopping = true;
                    try {
                        sender.join();
                    } catch (InterruptedException interrupted) {
                        Thread.currentThread().interrupt();
                    }
                };
        Runtime.getRuntime().addShutdownHook(new Thread(finish));
    }
}
