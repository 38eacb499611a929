package peer;

import java.nio.ByteBuffer;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.state.KeyValueStore;

/** The open seconds and hours of one stage, and how far it has closed them. Times are Unix seconds. */
final class Windows {
    interface Closed {
        void second(int second, int all, int web);

        void hour(int hour);
    }

    static final int HOUR = 3600, GRACE = 120;
    private static final int COUNTS = 0, PROGRESS = 1, OWN = -1;

    private final KeyValueStore<Bytes, byte[]> store;
    private int closedUntil;

    Windows(KeyValueStore<Bytes, byte[]> store) {
        this.store = store;
        closedUntil = progress(OWN);
    }

    /** 0 until the first {@link #close}. */
    int closedUntil() {
        return closedUntil;
    }

    boolean isOpen(int hour) {
        return (hour + 1) * HOUR + GRACE > closedUntil;
    }

    void count(int second, int all, int web) {
        if (second < closedUntil) return;
        var key = Sums.key(COUNTS, second);
        var old = orZeros(store.get(key));
        store.put(key, ByteBuffer.allocate(8).putInt(old.getInt() + all).putInt(old.getInt() + web).array());
    }

    void close(int until, Closed closed) {
        if (until <= closedUntil) return;
        for (int second = closedUntil == 0 ? until : closedUntil; second < until; second++) {
            var counts = orZeros(store.delete(Sums.key(COUNTS, second)));
            closed.second(second, counts.getInt(), counts.getInt());
            if ((second + 1 - GRACE) % HOUR == 0) closed.hour(second / HOUR - 1);
        }
        closedUntil = until;
        setProgress(OWN, until);
    }

    int progress(int partition) {
        return orZeros(store.get(Sums.key(PROGRESS, partition))).getInt();
    }

    void setProgress(int partition, int second) {
        store.put(Sums.key(PROGRESS, partition), ByteBuffer.allocate(4).putInt(second).array());
    }

    private static ByteBuffer orZeros(byte[] value) {
        return ByteBuffer.wrap(value == null ? new byte[8] : value);
    }
}
