import java.util.List;
import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Produced;

/** Counts the words of the topic "lines" into "counts". Takes an address and a state directory. */
public final class WordCount {
    public static void main(String[] arguments) {
        var builder = new StreamsBuilder();
        builder.<String, String>stream("lines")
            .flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((key, word) -> word)
            .count()
            .toStream()
            .to("counts", Produced.with(Serdes.String(), Serdes.Long()));
        var config = new StreamsConfig(Map.of(
            "application.id", "word-count",
            "bootstrap.servers", arguments[0],
            "state.dir", arguments[1],
            "processing.guarantee", "exactly_once_v2",
            "replication.factor", 3,
            "default.key.serde", Serdes.StringSerde.class,
            "default.value.serde", Serdes.StringSerde.class));
        new KafkaStreams(builder.build(), config).start();
    }
}
