package peer;

import java.nio.ByteBuffer;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.state.KeyValueStore;

/** Decodes NetFlow v9's IPv4 flows in place. A stored template is the offset and length of each field in use. */
final class NetFlow {
    interface Flows {
        void accept(int src, int dst, int srcPort, int dstPort, long bytes, long startMillis, long endMillis);
    }

    private static final int[] ELEMENTS = {8, 12, 7, 11, 1, 22, 21};
    private static final int RECORD_LENGTH = 4 * ELEMENTS.length;

    private final KeyValueStore<Bytes, byte[]> templates;

    NetFlow(KeyValueStore<Bytes, byte[]> templates) {
        this.templates = templates;
    }

    void decode(byte[] exporter, byte[] datagram, Flows flows) {
        var in = ByteBuffer.wrap(datagram);
        if (in.getChar(0) != 9) throw new IllegalArgumentException("not NetFlow v9");
        for (int set = 20, end; set + 4 <= datagram.length; set = end) {
            end = set + in.getChar(set + 2);
            if (end < set + 4 || end > datagram.length) throw new IllegalArgumentException("a set has a bad length");
            char id = in.getChar(set);
            if (id == 0) learn(exporter, in, set + 4, end);
            var template = id < 256 ? null : templates.get(key(exporter, in, id));
            if (template != null) {
                read(ByteBuffer.wrap(template), in, set + 4, end, flows);
            }
        }
    }

    private void learn(byte[] exporter, ByteBuffer in, int at, int end) {
        while (at + 4 <= end) {
            char id = in.getChar(at), fields = in.getChar(at + 2), offset = 0;
            var template = ByteBuffer.allocate(RECORD_LENGTH + 2);
            for (at += 4; fields > 0; fields--, at += 4) {
                char length = in.getChar(at + 2);
                for (int field = 0; field < ELEMENTS.length; field++) {
                    if (ELEMENTS[field] == in.getChar(at)) template.putInt(4 * field, offset << 16 | length);
                }
                offset += length;
            }
            if (offset > 0) templates.put(key(exporter, in, id), template.putChar(RECORD_LENGTH, offset).array());
        }
    }

    private static void read(ByteBuffer template, ByteBuffer in, int at, int end, Flows flows) {
        int src = template.getInt(), dst = template.getInt(), srcPort = template.getInt(), dstPort = template.getInt();
        int bytes = template.getInt(), first = template.getInt(), last = template.getInt(), length = template.getChar();
        int uptime = in.getInt(4);
        long now = 1000 * Integer.toUnsignedLong(in.getInt(8));
        for (; at + length <= end; at += length) {
            flows.accept(
                    (int) field(in, at, src),
                    (int) field(in, at, dst),
                    (int) field(in, at, srcPort),
                    (int) field(in, at, dstPort),
                    field(in, at, bytes),
                    now - (uptime - (int) field(in, at, first)),
                    now - (uptime - (int) field(in, at, last)));
        }
    }

    private static long field(ByteBuffer in, int record, int place) {
        int at = record + (place >>> 16), length = (char) place;
        if (length == 4) return Integer.toUnsignedLong(in.getInt(at));
        if (length == 2) return in.getChar(at);
        if (length == 8) return in.getLong(at);
        long value = 0;
        for (int i = 0; i < length; i++) value = value << 8 | in.get(at + i) & 0xff;
        return value;
    }

    private static Bytes key(byte[] exporter, ByteBuffer in, char id) {
        return Bytes.wrap(ByteBuffer.allocate(exporter.length + 6).put(exporter).putInt(in.getInt(16)).putChar(id).array());
    }
}
