import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public final class Driver {
    private final String bootstrap;
    private final Admin admin;

    private Driver(String bootstrap) {
        this.bootstrap = bootstrap;
        this.admin = Admin.create(Map.of("bootstrap.servers", bootstrap));
    }

    private void run(String[] words) throws Exception {
        switch (words[0]) {
            case "create" -> {
                var topic = new NewTopic(words[1], Integer.parseInt(words[2]), (short) 1);
                admin.createTopics(List.of(topic.configs(Map.of(words[3], words[4])))).all().get();
            }
            case "grow" -> {
                var partitions = NewPartitions.increaseTo(Integer.parseInt(words[2]));
                admin.createPartitions(Map.of(words[1], partitions)).all().get();
            }
            case "setting" -> {
                var topic = new ConfigResource(ConfigResource.Type.TOPIC, words[1]);
                var config = admin.describeConfigs(List.of(topic)).all().get().get(topic);
                System.out.println(config.get(words[2]).value());
            }
            case "topics" -> admin.listTopics().names().get().forEach(System.out::println);
            case "delete" -> admin.deleteTopics(List.of(words[1])).all().get();
            case "produce" -> produce(words[1], words[2], Integer.parseInt(words[3]));
            case "consume" -> consume(words[1], words[2], Integer.parseInt(words[3]));
            case "groups" ->
                admin.listGroups().all().get().forEach(g -> System.out.println(g.groupId()));
            default -> throw new IllegalArgumentException(words[0]);
        }
    }

    private void produce(String topic, String codec, int count) throws Exception {
        Map<String, Object> config =
            Map.of("bootstrap.servers", bootstrap, "compression.type", codec);
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(config, text, text)) {
            var sent = new ArrayList<Future<?>>();
            for (int i = 0; i < count; i++) {
                var value = ("value-" + i + ".").repeat(50);
                var record = new ProducerRecord<>(topic, i % 3, "key-" + i, value);
                record.headers().add("n", Integer.toString(i).getBytes(UTF_8));
                sent.add(producer.send(record));
            }
            for (var future : sent) {
                future.get();
            }
        }
    }

    private void consume(String topic, String group, int count) {
        Map<String, Object> config = Map.of(
            "bootstrap.servers", bootstrap,
            "group.id", group,
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false,
            "fetch.max.wait.ms", 50);
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(config, text, text)) {
            consumer.subscribe(List.of(topic));
            while (count > 0) {
                for (var got : consumer.poll(Duration.ofSeconds(1))) {
                    var n = new String(got.headers().lastHeader("n").value(), UTF_8);
                    System.out.printf(
                        "%d %d %s %s %s%n", got.partition(), got.offset(), got.key(), got.value(), n);
                    count--;
                }
            }
            consumer.commitSync();
        }
    }

    public static void main(String[] arguments) throws Exception {
        var driver = new Driver(arguments[0]);
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                driver.run(line.split(" "));
                System.out.println("ok");
            } catch (Exception error) {
                System.out.println("error " + error.toString().replace('\n', ' '));
            }
        }
        driver.admin.close();
    }
}
