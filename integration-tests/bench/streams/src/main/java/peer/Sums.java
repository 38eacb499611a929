package peer;

import java.nio.ByteBuffer;
import org.apache.kafka.common.utils.Bytes;

/** Bytes by open hour and device, in a cached and changelogged store. */
interface Sums {
    interface Visitor {
        void accept(int device, long bytes);
    }

    void add(int hour, int device, long bytes);

    /** Ends an input record. A commit may follow, so all must be in the store afterwards. */
    default void save() {}

    /** Visits each of the hour's devices once, and forgets the hour. */
    void drain(int hour, Visitor visitor);

    static Bytes key(int high, int low) {
        return Bytes.wrap(ByteBuffer.allocate(8).putInt(high).putInt(low).array());
    }
}
