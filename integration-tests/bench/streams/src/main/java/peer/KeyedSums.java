package peer;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.state.KeyValueStore;

/** The usual layout: an entry for each hour and device, of which the cache logs the latest at each commit. */
record KeyedSums(KeyValueStore<Bytes, byte[]> store) implements Sums {
    @Override
    public void add(int hour, int device, long bytes) {
        var key = Sums.key(hour, device);
        var sum = store.get(key);
        store.put(key, ByteBuffer.allocate(8).putLong(sum == null ? bytes : bytes + ByteBuffer.wrap(sum).getLong()).array());
    }

    @Override
    public void drain(int hour, Visitor visitor) {
        var sums = new ArrayList<KeyValue<Bytes, byte[]>>();
        try (var range = store.range(Sums.key(hour, 0), Sums.key(hour, -1))) {
            range.forEachRemaining(sums::add);
        }
        for (var sum : sums) {
            visitor.accept(ByteBuffer.wrap(sum.key.get()).getInt(4), ByteBuffer.wrap(sum.value).getLong());
            store.put(sum.key, null);
        }
    }
}
