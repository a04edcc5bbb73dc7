import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicIdPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The Java client's side of share_worker.py, which describes the arguments and the output. */
public class ShareWorker {
    private static AcknowledgeType typeOf(ConsumerRecord<String, String> record) {
        if (record.value().startsWith("reject")) {
            return AcknowledgeType.REJECT;
        }
        boolean isFirst = record.deliveryCount().orElseThrow() == 1;
        return record.value().startsWith("release") && isFirst
                ? AcknowledgeType.RELEASE
                : AcknowledgeType.ACCEPT;
    }

    private static boolean isStored(
            Map<TopicIdPartition, Optional<KafkaException>> results, int partition) {
        return results.entrySet().stream()
                .anyMatch(e -> e.getKey().partition() == partition && e.getValue().isEmpty());
    }

    public static void main(String[] arguments) throws Exception {
        Map<String, Object> config =
                Map.of(
                        "bootstrap.servers", arguments[0],
                        "group.id", arguments[1],
                        "share.acknowledgement.mode", "explicit");
        var text = new StringDeserializer();
        try (var consumer = new KafkaShareConsumer<>(config, text, text)) {
            consumer.subscribe(List.of(arguments[2]));
            while (System.in.available() == 0) {
                var records = consumer.poll(Duration.ofMillis(200));
                for (var record : records) {
                    int count = record.deliveryCount().orElseThrow();
                    System.out.println("delivered " + record.value() + " " + count);
                    consumer.acknowledge(record, typeOf(record));
                }
                var results = consumer.commitSync(Duration.ofSeconds(5));
                for (var record : records) {
                    if (isStored(results, record.partition())) {
                        System.out.println("stored " + record.value() + " " + typeOf(record).name());
                    }
                }
            }
        }
    }
}
