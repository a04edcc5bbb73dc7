import java.time.Duration;
import java.util.*;
import java.util.function.Consumer;
import java.util.stream.LongStream;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;

/**
 * The operations of Java's producer and consumers. Each method prepares one, which checks its
 * result.
 */
class ClientOperations extends Operations {
    private static final byte[] VALUE = new byte[100];

    private static Producer<byte[], byte[]> newProducer(Session s, Map<String, Object> config) {
        return s.closeLater(new KafkaProducer<byte[], byte[]>(s.config(config)));
    }

    private static KafkaConsumer<byte[], byte[]> newConsumer(Session s, String group, Map<String,
            Object> more) {
        var config = s.config(more);
        config.putAll(Map.of("group.id", group, "enable.auto.commit", false, "fetch.max.wait.ms",
                5));
        return new KafkaConsumer<>(config);
    }

    private static void send(Session s, Producer<byte[], byte[]> producer,
            String topic) throws Exception {
        var sent = map(s.partitions(topic),
                p -> producer.send(new ProducerRecord<>(p.topic(), p.partition(), null, VALUE)));
        producer.flush();
        for (var future : sent) {
            future.get();
        }
    }

    static Operation produce(Session s) {
        var producer = newProducer(s, Map.of());
        return () -> send(s, producer, "written");
    }

    static Operation deleteRecords(Session s) {
        var produce = produce(s);
        var ends = each(s.partitions("written"), RecordsToDelete.beforeOffset(-1));
        return () -> {
            produce.run();
            s.admin.deleteRecords(ends).all().get();
        };
    }

    private static Operation transaction(Session s, Consumer<Producer<byte[], byte[]>> end) {
        var producer = newProducer(s, Map.of("transactional.id", s.name("txn")));
        producer.initTransactions();
        return () -> {
            producer.beginTransaction();
            send(s, producer, "written");
            end.accept(producer);
        };
    }

    private static Map<TopicPartition, OffsetAndMetadata> offsets(Session s) {
        return each(s.partitions("wide"), new OffsetAndMetadata(1));
    }

    static Operation commitTransaction(Session s) {
        var group = s.closeLater(newConsumer(s, s.name("offsets"), Map.of())).groupMetadata();
        return transaction(s, producer -> {
            producer.sendOffsetsToTransaction(offsets(s), group);
            producer.commitTransaction();
        });
    }

    static Operation abortTransaction(Session s) {
        return transaction(s, Producer::abortTransaction);
    }

    static Operation readCommitted(Session s) {
        var consumer =
                s.closeLater(newConsumer(s, s.name("offsets"), Map.of("isolation.level",
                "read_committed")));
        var partition = new TopicPartition(s.name("transactions"), 0);
        consumer.assign(List.of(partition));
        return expect(LongStream.range(0, s.size).mapToObj(i -> 4 * i + 2).toList(), () -> {
            var offsets = new ArrayList<Long>();
            consumer.seek(partition, 0);
            repeatUntil(() -> {
                consumer.poll(TIMEOUT).forEach(record -> offsets.add(record.offset()));
                return offsets.size() >= s.size;
            });
            return offsets;
        });
    }

    static Operation commitOffsets(Session s) {
        var consumer = s.closeLater(newConsumer(s, s.name("offsets"), Map.of()));
        return () -> consumer.commitSync(offsets(s));
    }

    static Operation fetchOffsets(Session s) {
        var consumer = s.closeLater(newConsumer(s, s.name("offsets"), Map.of()));
        var offsets = offsets(s);
        return expect(offsets, () -> consumer.committed(offsets.keySet()));
    }

    private static Operation join(Session s, String protocol) {
        return () -> {
            var group = UUID.randomUUID().toString();
            try (var consumer = newConsumer(s, group, Map.of("group.protocol", protocol))) {
                consumer.subscribe(List.of(s.name("wide")));
                repeatUntil(() -> {
                    consumer.poll(Duration.ofMillis(1));
                    return consumer.assignment().size() == s.size;
                });
            }
            s.admin.deleteConsumerGroups(List.of(group)).all().get();
        };
    }

    static Operation joinClassic(Session s) {
        return join(s, "classic");
    }

    static Operation joinConsumer(Session s) {
        return join(s, "consumer");
    }

    static Operation shareConsume(Session s) {
        var producer = newProducer(s, Map.of());
        var config = s.config(Map.of("group.id", s.name("queue"), "fetch.max.wait.ms", 5));
        var consumer = s.closeLater(new KafkaShareConsumer<byte[], byte[]>(config));
        consumer.subscribe(List.of(s.name("queue")));
        return () -> {
            send(s, producer, "queue");
            var received = new ArrayList<ConsumerRecord<byte[], byte[]>>();
            repeatUntil(() -> {
                consumer.poll(TIMEOUT).forEach(received::add);
                return received.size() >= s.size;
            });
            check(s.size, received.size());
            check(true, consumer.commitSync().values().stream().allMatch(Optional::isEmpty));
        };
    }
}
