package peer;

import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import java.util.Properties;
import java.util.Scanner;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * Hourly device volumes and per-second counts from a raw flows topic, exactly once.
 *
 * <p>Each line of input, {@code LAYOUT TOPIC PARTITIONS PREFIX}, starts a job, and the next line stops it. So one
 * warm JVM serves many runs.
 */
public final class Main {
    public static void main(String[] arguments) {
        var input = new Scanner(System.in, StandardCharsets.UTF_8);
        while (input.hasNextLine()) {
            var job = input.nextLine().split(" ");
            Function<KeyValueStore<Bytes, byte[]>, Sums> layout = switch (job[0]) {
                case "keyed" -> KeyedSums::new;
                case "paged" -> PagedSums::new;
                default -> throw new IllegalArgumentException("there is no layout " + job[0]);
            };
            var topology = topology(layout, job[1], Integer.parseInt(job[2]), job[3]);
            try (var streams = new KafkaStreams(topology, settings(arguments[0], job[3]))) {
                streams.setUncaughtExceptionHandler(error -> {
                    error.printStackTrace();
                    Runtime.getRuntime().halt(1);
                    return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
                });
                streams.start();
                input.nextLine();
            }
            System.out.println("stopped " + job[3]);
        }
    }

    private static Topology topology(
            Function<KeyValueStore<Bytes, byte[]>, Sums> layout, String flows, int partitions, String prefix) {
        var builder = new StreamsBuilder();
        for (var name : List.of("templates", "sums", "counts", "merged-sums", "merged-counts")) {
            var store = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore(name), Serdes.Bytes(), Serdes.ByteArray());
            builder.addStateStore(store.withCachingEnabled());
        }
        builder.stream(flows, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
                .process(() -> new Aggregate(layout), "templates", "sums", "counts")
                .repartition(Repartitioned.with(Serdes.Integer(), Serdes.ByteArray())
                        .withName("windows")
                        .withNumberOfPartitions(1))
                .process(() -> new Merge(layout, partitions), "merged-sums", "merged-counts")
                .to(
                        (key, value, context) -> prefix + (Merge.STREAMS.contains(key) ? ".rates.v1" : ".volumes.v1"),
                        Produced.with(Serdes.String(), Serdes.String()));
        return builder.build();
    }

    private static Properties settings(String brokers, String prefix) {
        var settings = new Properties();
        settings.put("bootstrap.servers", brokers);
        settings.put("application.id", prefix);
        settings.put("processing.guarantee", "exactly_once_v2");
        // As flowseer does on a backlog. With exactly-once the default is 100 ms.
        settings.put("commit.interval.ms", 5_000);
        settings.put("state.dir", Path.of("streams-state").toAbsolutePath().toString());
        settings.put("statestore.cache.max.bytes", 512 << 20);
        settings.put("buffered.records.per.partition", 100_000);
        settings.put("consumer.max.poll.records", 5_000);
        settings.put("consumer.max.partition.fetch.bytes", 4 << 20);
        settings.put("consumer.receive.buffer.bytes", -1);
        // librdkafka, which flowseer uses, does not check them either.
        settings.put("consumer.check.crcs", false);
        settings.put("producer.compression.type", "lz4");
        settings.put("producer.batch.size", 256 << 10);
        settings.put("producer.send.buffer.bytes", -1);
        // The default of 10 s is too short for the close of a million devices.
        settings.put("producer.transaction.timeout.ms", 120_000);
        return settings;
    }
}
