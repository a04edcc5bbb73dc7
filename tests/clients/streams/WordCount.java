import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Produced;

/** Counts the words of the topic "lines" into "counts". Each argument is a setting. */
public final class WordCount {
    public static void main(String[] arguments) {
        var builder = new StreamsBuilder();
        builder.<String, String>stream("lines")
            .flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((key, word) -> word)
            .count()
            .toStream()
            .to("counts", Produced.with(Serdes.String(), Serdes.Long()));
        var config = new HashMap<String, Object>(Map.of(
            "application.id", "word-count",
            "processing.guarantee", "exactly_once_v2",
            "default.key.serde", Serdes.StringSerde.class,
            "default.value.serde", Serdes.StringSerde.class));
        for (var argument : arguments) {
            var setting = argument.split("=", 2);
            config.put(setting[0], setting[1]);
        }
        new KafkaStreams(builder.build(), new StreamsConfig(config)).start();
    }
}
