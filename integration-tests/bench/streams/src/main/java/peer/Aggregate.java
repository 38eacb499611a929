package peer;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.function.Function;
import java.util.regex.Pattern;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** Sums one input partition. Only its closed windows are repartitioned, packed and keyed by that partition. */
final class Aggregate implements Processor<byte[], byte[], Integer, byte[]>, NetFlow.Flows, Windows.Closed {
    /** A message is one of these, a time, and then: two counts; devices with their bytes; nothing. */
    static final byte COUNTS = 0, SUMS = 1, PROGRESS = 2;

    private static final long HOUR_MILLIS = 1000L * Windows.HOUR;
    private static final Pattern TO = Pattern.compile("\"to\": ?\"([^\"]+)");

    private final Function<KeyValueStore<Bytes, byte[]>, Sums> layout;
    private final ByteBuffer message = ByteBuffer.allocate(5 + 12 * 16_384);
    private ProcessorContext<Integer, byte[]> context;
    private NetFlow netFlow;
    private Sums sums;
    private Windows windows;
    private int all, web;

    Aggregate(Function<KeyValueStore<Bytes, byte[]>, Sums> layout) {
        this.layout = layout;
    }

    @Override
    public void init(ProcessorContext<Integer, byte[]> context) {
        this.context = context;
        netFlow = new NetFlow(context.getStateStore("templates"));
        sums = layout.apply(context.getStateStore("sums"));
        windows = new Windows(context.getStateStore("counts"));
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
        var received = record.headers().lastHeader("received");
        if (received == null) {
            advance(heartbeat(record.value()));
            return;
        }
        long millis = 0;
        for (byte digit : received.value()) millis = 10 * millis + digit - '0';
        int second = (int) (millis / 1000);
        if (windows.closedUntil() == 0) advance(second);
        all = web = 0;
        netFlow.decode(record.key(), record.value(), this);
        sums.save();
        if (all > 0) windows.count(second, all, web);
    }

    @Override
    public void accept(int src, int dst, int srcPort, int dstPort, long bytes, long start, long end) {
        boolean sent = isDevice(src), got = isDevice(dst);
        if (got && !sent) {
            all++;
            if (srcPort == 80 || srcPort == 443 || dstPort == 80 || dstPort == 443) web++;
        }
        int last = (int) (Math.max(start, end - 1) / HOUR_MILLIS);
        long before = 0;
        for (int hour = (int) (start / HOUR_MILLIS); hour <= last; hour++) {
            long until = hour == last ? bytes : Math.multiplyExact(bytes, (hour + 1) * HOUR_MILLIS - start) / (end - start);
            if (until > before && windows.isOpen(hour)) {
                if (sent) sums.add(hour, src, until - before);
                if (got) sums.add(hour, dst, until - before);
            }
            before = until;
        }
    }

    @Override
    public void second(int second, int all, int web) {
        begin(COUNTS, second).putInt(all).putInt(web);
        send();
    }

    @Override
    public void hour(int hour) {
        begin(SUMS, hour);
        sums.drain(hour, (device, bytes) -> {
            if (!message.hasRemaining()) {
                send();
                begin(SUMS, hour);
            }
            message.putInt(device).putLong(bytes);
        });
        send();
    }

    private void advance(int second) {
        if (second <= windows.closedUntil()) return;
        windows.close(second, this);
        begin(PROGRESS, second);
        send();
    }

    private ByteBuffer begin(byte kind, int time) {
        return message.clear().put(kind).putInt(time);
    }

    private void send() {
        var value = Arrays.copyOf(message.array(), message.position());
        context.forward(new Record<>(context.taskId().partition(), value, context.currentStreamTimeMs()));
    }

    private static int heartbeat(byte[] value) {
        var to = TO.matcher(new String(value, StandardCharsets.UTF_8));
        if (!to.find()) throw new IllegalArgumentException("neither a datagram nor a live heartbeat");
        return (int) Instant.parse(to.group(1)).getEpochSecond();
    }

    /** 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16 and 100.64.0.0/10, as flowseer has by default. */
    private static boolean isDevice(int address) {
        return address >>> 24 == 10 || address >>> 20 == 0xAC1 || address >>> 16 == 0xC0A8 || address >>> 22 == 0x191;
    }
}
