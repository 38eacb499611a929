package peer;

import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.List;
import java.util.function.Function;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** Adds up the partitions' windows, and publishes each when all partitions have closed it. */
final class Merge implements Processor<Integer, byte[], String, String>, Windows.Closed {
    static final List<String> STREAMS = List.of("all", "web");

    private final Function<KeyValueStore<Bytes, byte[]>, Sums> layout;
    private final int partitions;
    private ProcessorContext<String, String> context;
    private Sums sums;
    private Windows windows;

    Merge(Function<KeyValueStore<Bytes, byte[]>, Sums> layout, int partitions) {
        this.layout = layout;
        this.partitions = partitions;
    }

    @Override
    public void init(ProcessorContext<String, String> context) {
        this.context = context;
        sums = layout.apply(context.getStateStore("merged-sums"));
        windows = new Windows(context.getStateStore("merged-counts"));
    }

    @Override
    public void process(Record<Integer, byte[]> record) {
        var message = ByteBuffer.wrap(record.value());
        int kind = message.get(), time = message.getInt();
        switch (kind) {
            case Aggregate.COUNTS -> windows.count(time, message.getInt(), message.getInt());
            case Aggregate.SUMS -> {
                while (message.hasRemaining()) sums.add(time, message.getInt(), message.getLong());
                sums.save();
            }
            default -> {
                // The first to be heard says where the windows begin.
                if (windows.closedUntil() == 0) windows.close(time, this);
                windows.setProgress(record.key(), time);
                for (int each = 0; each < partitions; each++) time = Math.min(time, windows.progress(each));
                windows.close(time, this);
            }
        }
    }

    @Override
    public void second(int second, int all, int web) {
        var opening = "{\"second\":\"" + Instant.ofEpochSecond(second) + "\",\"stream\":\"";
        publish("all", opening + "all\",\"flows\":" + all + "}");
        publish("web", opening + "web\",\"flows\":" + web + "}");
    }

    @Override
    public void hour(int hour) {
        var opening = "{\"hour\":\"" + Instant.ofEpochSecond((long) hour * Windows.HOUR) + "\",\"device\":\"";
        sums.drain(hour, (address, bytes) -> {
            var device = (address >>> 24) + "." + (address >> 16 & 255) + "." + (address >> 8 & 255) + "." + (address & 255);
            publish(device, opening + device + "\",\"bytes\":" + bytes + "}");
        });
    }

    private void publish(String key, String json) {
        context.forward(new Record<>(key, json, context.currentStreamTimeMs()));
    }
}
