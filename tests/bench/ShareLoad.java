import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.BooleanSupplier;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * A producer and the members of a share group, for share.py. Each line of input is a command, and
 * gets one line of output when it is done:
 *
 * <pre>
 * join BOOTSTRAP TOPIC GROUP MEMBERS   starts the members, and waits until each has had a record
 * fill COUNT                           pauses the members, and produces a backlog
 * drain                                resumes them, until the backlog is delivered and acknowledged
 * stream COUNT PER_SECOND              produces at that rate; prints the p99 to delivery, in ms
 * leave                                closes the clients
 * </pre>
 */
public class ShareLoad {
    private static final int VALUE_BYTES = 100;
    private static final long TIMEOUT_NS = Duration.ofMinutes(3).toNanos();

    private final String topic;
    private final KafkaProducer<byte[], byte[]> producer;
    private final List<Thread> members = new ArrayList<>();
    private final AtomicInteger servedMembers = new AtomicInteger();
    private final AtomicInteger delivered = new AtomicInteger();
    private final AtomicInteger acknowledged = new AtomicInteger();
    /** The members poll under the read lock, so holding the write lock pauses them. */
    private final ReentrantReadWriteLock pause = new ReentrantReadWriteLock(true);

    private int produced;
    private volatile long[] latenciesNs = new long[0];
    private volatile int firstTimed;
    private volatile boolean isLeaving;

    private ShareLoad(String bootstrap, String topic, String group, int memberCount) {
        this.topic = topic;
        var bytes = new ByteArraySerializer();
        producer =
                new KafkaProducer<>(
                        Map.of("bootstrap.servers", bootstrap, "linger.ms", 0), bytes, bytes);
        for (int i = 0; i < memberCount; i++) {
            var member = new Thread(() -> consume(bootstrap, group));
            members.add(member);
            member.start();
        }
        await(
                () -> {
                    send();
                    return servedMembers.get() == memberCount;
                });
        awaitAcknowledgements();
    }

    private void consume(String bootstrap, String group) {
        Map<String, Object> config = Map.of("bootstrap.servers", bootstrap, "group.id", group);
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaShareConsumer<>(config, bytes, bytes)) {
            consumer.setAcknowledgementCommitCallback(
                    (offsets, error) -> {
                        if (error != null) {
                            throw new IllegalStateException("an acknowledgement failed", error);
                        }
                        offsets.values().forEach(each -> acknowledged.addAndGet(each.size()));
                    });
            consumer.subscribe(List.of(topic));
            boolean isServed = false;
            while (!isLeaving) {
                pause.readLock().lock();
                var records = consumer.poll(Duration.ofMillis(500));
                pause.readLock().unlock();
                long now = System.nanoTime();
                for (var record : records) {
                    long index = record.offset() - firstTimed;
                    if (index >= 0 && index < latenciesNs.length) {
                        latenciesNs[(int) index] = now - ByteBuffer.wrap(record.value()).getLong();
                    }
                }
                delivered.addAndGet(records.count());
                if (!isServed && !records.isEmpty()) {
                    isServed = true;
                    servedMembers.incrementAndGet();
                }
            }
        }
    }

    private static void await(BooleanSupplier condition) {
        long began = System.nanoTime();
        while (!condition.getAsBoolean()) {
            if (System.nanoTime() - began > TIMEOUT_NS) {
                throw new IllegalStateException("the members made no progress");
            }
            LockSupport.parkNanos(2_000_000);
        }
    }

    private void send() {
        byte[] value = ByteBuffer.allocate(VALUE_BYTES).putLong(System.nanoTime()).array();
        producer.send(new ProducerRecord<>(topic, value));
        produced++;
    }

    private void awaitAcknowledgements() {
        await(() -> acknowledged.get() >= produced);
        if (delivered.get() != produced) {
            throw new IllegalStateException(delivered + " deliveries of " + produced + " records");
        }
    }

    private void fill(int count) {
        pause.writeLock().lock();
        for (int i = 0; i < count; i++) {
            send();
        }
        producer.flush();
    }

    private void drain() {
        pause.writeLock().unlock();
        awaitAcknowledgements();
    }

    private double stream(int count, int perSecond) {
        firstTimed = produced;
        latenciesNs = new long[count];
        long began = System.nanoTime();
        for (int i = 0; i < count; i++) {
            LockSupport.parkNanos(began + i * 1_000_000_000L / perSecond - System.nanoTime());
            send();
        }
        awaitAcknowledgements();
        Arrays.sort(latenciesNs);
        return latenciesNs[count * 99 / 100] / 1e6;
    }

    private void leave() throws InterruptedException {
        isLeaving = true;
        for (Thread member : members) {
            member.join();
        }
        producer.close();
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler(
                (thread, error) -> {
                    error.printStackTrace();
                    Runtime.getRuntime().halt(1);
                });
        var input = new BufferedReader(new InputStreamReader(System.in));
        ShareLoad load = null;
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            double result = 0;
            switch (words[0]) {
                case "join" ->
                        load = new ShareLoad(words[1], words[2], words[3], Integer.parseInt(words[4]));
                case "fill" -> load.fill(Integer.parseInt(words[1]));
                case "drain" -> load.drain();
                case "stream" ->
                        result = load.stream(Integer.parseInt(words[1]), Integer.parseInt(words[2]));
                case "leave" -> load.leave();
                default -> throw new IllegalArgumentException(line);
            }
            System.out.println(result);
        }
    }
}
