import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.security.plain.PlainLoginModule;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The clients of one operation on one broker, and the names of what state.py has created there. */
class Session {
    final int size;
    final Admin admin;
    private final Map<String, Object> common = new HashMap<>();
    private final List<AutoCloseable> clients = new ArrayList<>();

    Session(String bootstrap, String user, String password, int size) {
        this.size = size;
        common.put("bootstrap.servers", bootstrap);
        common.put("security.protocol", "SASL_PLAINTEXT");
        common.put("sasl.mechanism", "PLAIN");
        common.put(
                "sasl.jaas.config",
                "%s required username=\"%s\" password=\"%s\";"
                        .formatted(PlainLoginModule.class.getName(), user, password));
        common.put("default.api.timeout.ms", 30_000);
        common.put("retry.backoff.ms", 5);
        common.put("enable.metrics.push", false);
        for (var part : List.of("key", "value")) {
            common.put(part + ".serializer", ByteArraySerializer.class);
            common.put(part + ".deserializer", ByteArrayDeserializer.class);
        }
        admin = closeLater(Admin.create(common));
    }

    Map<String, Object> config(Map<String, Object> more) {
        var config = new HashMap<>(common);
        config.putAll(more);
        return config;
    }

    <T extends AutoCloseable> T closeLater(T client) {
        clients.add(client);
        return client;
    }

    void close() throws Exception {
        for (var client : clients) {
            client.close();
        }
    }

    String name(String name) {
        return "n" + size + "-" + name;
    }

    List<String> names(String name) {
        return IntStream.range(0, size).mapToObj(i -> name(name + "-" + i)).toList();
    }

    List<TopicPartition> partitions(String topic) {
        return IntStream.range(0, size).mapToObj(i -> new TopicPartition(name(topic), i)).toList();
    }
}
