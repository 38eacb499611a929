//! Recognises a datagram that is received again, as through two collectors, a relay or a bonded link.
//!
//! It goes by the whole content, since some exporters' sequence numbers cannot be trusted. Hashes are filed under the
//! second in the datagram's header, so a filed second is stored once and then left alone.

use flowseer_schemas::{Address, Millis, Second};
use flowseer_state::decoder::RecentDatagrams;
use flowseer_state::{Changes, Journal, State};
use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use super::{Datagram, export_time, sflow};

const MEMORY_MILLIS: i64 = 120 * Second::MILLIS;
/// Each filed second counts as some hashes itself. Past this, further datagrams are not remembered.
const MAX_HASHES: usize = 16 << 20;
const SECOND_COST: usize = 16;

#[derive(Clone, Copy)]
pub struct Fingerprint {
    sent: (Address, u32),
    /// It is persisted in state. Changing it needs a migration.
    hash: u64,
}

#[derive(Clone, Default)]
struct Sent {
    first_received: Millis,
    hashes: HashSet<u64>,
}

#[derive(Default)]
pub struct Repeats {
    seconds: Journal<(Address, u32), Sent>,
    hashes: usize,
}

impl Repeats {
    pub fn fingerprint(Datagram { exporter, payload, .. }: Datagram<'_>) -> Fingerprint {
        // sFlow has no clock, and neighbouring numbers serve as well.
        let second = export_time(payload)
            .map_or_else(|| sflow::sequence(payload).unwrap_or(0) >> 6, |second| second.0 as u32);
        Fingerprint { sent: (exporter, second), hash: xxh3_64(payload) }
    }

    pub fn contains(&self, Fingerprint { sent, hash }: Fingerprint) -> bool {
        self.seconds.get(&sent).is_some_and(|sent| sent.hashes.contains(&hash))
    }

    pub fn insert(&mut self, Fingerprint { sent, hash }: Fingerprint, received: Millis) {
        if self.hashes + SECOND_COST * self.seconds.len() < MAX_HASHES {
            let sent = self.seconds.get_or_default(sent);
            if sent.hashes.is_empty() {
                sent.first_received = received;
            }
            self.hashes += usize::from(sent.hashes.insert(hash));
        }
    }

    pub fn sweep(&mut self, now: Millis) {
        let forgotten = self.seconds.extract(|_, sent| now - sent.first_received > MEMORY_MILLIS);
        self.hashes -= forgotten.iter().map(|(_, sent)| sent.hashes.len()).sum::<usize>();
    }

    pub fn inherit(&mut self, other: &Self, exporter: Address) {
        for (&sent, theirs) in other.seconds.range((exporter, 0)..=(exporter, u32::MAX)) {
            theirs
                .hashes
                .iter()
                .for_each(|&hash| self.insert(Fingerprint { sent, hash }, theirs.first_received));
        }
    }

    pub fn save(&mut self, prefix: &str, changes: &mut Changes) -> flowseer_state::Result<()> {
        self.seconds.save(prefix, changes, |sent| RecentDatagrams {
            first_received: sent.first_received,
            hashes: sent.hashes.iter().copied().collect(),
        })
    }

    pub fn restore(state: &State, prefix: &str) -> flowseer_state::Result<Self> {
        let sent = |RecentDatagrams { first_received, hashes }| Sent {
            first_received,
            hashes: hashes.into_iter().collect(),
        };
        let seconds = Journal::restore(state, prefix, sent)?;
        Ok(Self { hashes: seconds.values().map(|sent: &Sent| sent.hashes.len()).sum(), seconds })
    }
}
