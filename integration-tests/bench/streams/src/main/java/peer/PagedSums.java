package peer;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * A layout that avoids the store's cost per entry: shares are appended to pages, and when an hour has many pages
 * they are folded into one share per device. It takes one put per datagram, where {@link KeyedSums} takes a get
 * and a put per flow.
 */
final class PagedSums implements Sums {
    private static final int HEADER = 4, SHARE = 12, PAGE = HEADER + 2048 * SHARE, SPARE_PAGES = 256;

    private final KeyValueStore<Bytes, byte[]> store;
    private final List<Journal> open = new ArrayList<>();

    PagedSums(KeyValueStore<Bytes, byte[]> store) {
        this.store = store;
    }

    @Override
    public void add(int hour, int device, long bytes) {
        journal(hour).accept(device, bytes);
    }

    @Override
    public void save() {
        for (var journal : open) {
            if (journal.number > 2 * journal.folded + SPARE_PAGES) {
                journal.take().forEach(journal);
                journal.folded = journal.number;
            }
            journal.save();
        }
    }

    @Override
    public void drain(int hour, Visitor visitor) {
        var journal = journal(hour);
        journal.take().forEach(visitor);
        open.remove(journal);
    }

    private Journal journal(int hour) {
        for (int i = 0; i < open.size(); i++) {
            if (open.get(i).hour == hour) return open.get(i);
        }
        open.add(new Journal(hour));
        return open.get(open.size() - 1);
    }

    private final class Journal implements Visitor {
        final int hour;
        int number, folded;
        ByteBuffer page = blank();
        boolean dirty;

        /** Goes on after the pages that the changelog restored. */
        Journal(int hour) {
            this.hour = hour;
            while (store.get(Sums.key(hour, number)) != null) number++;
        }

        @Override
        public void accept(int device, long bytes) {
            if (!page.hasRemaining()) {
                save();
                page = blank();
                number++;
            }
            page.putInt(device).putLong(bytes);
            dirty = true;
        }

        /** The store keeps the array itself, so a page grows with no copy, and a put marks it for the changelog. */
        void save() {
            if (dirty) store.put(Sums.key(hour, number), page.putInt(0, page.position()).array());
            dirty = false;
        }

        /** Sums all pages and deletes them. */
        Table take() {
            save();
            var table = new Table();
            for (int each = 0; each <= number; each++) {
                var stored = store.delete(Sums.key(hour, each));
                if (stored == null) continue;
                var shares = ByteBuffer.wrap(stored);
                shares.limit(shares.getInt(0)).position(HEADER);
                while (shares.hasRemaining()) table.accept(shares.getInt(), shares.getLong());
            }
            page = blank();
            number = 0;
            return table;
        }
    }

    private static ByteBuffer blank() {
        return ByteBuffer.allocate(PAGE).position(HEADER);
    }

    /** Open addressing, with each device beside its sum. No device has the address 0. */
    private static final class Table implements Visitor {
        long[] slots = new long[1 << 16];
        int size;

        @Override
        public void accept(int device, long bytes) {
            int mask = slots.length - 2, at = (int) (device * 0x9E3779B97F4A7C15L >>> 32) & mask;
            while (slots[at] != device && slots[at] != 0) at = at + 2 & mask;
            slots[at + 1] += bytes;
            if (slots[at] != 0) return;
            slots[at] = device;
            if (++size > slots.length / 4) {
                var larger = new Table();
                larger.slots = new long[2 * slots.length];
                forEach(larger);
                slots = larger.slots;
            }
        }

        void forEach(Visitor visitor) {
            for (int at = 0; at < slots.length; at += 2) {
                if (slots[at] != 0) visitor.accept((int) slots[at], slots[at + 1]);
            }
        }
    }
}
