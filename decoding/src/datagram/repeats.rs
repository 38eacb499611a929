//! Recognises a datagram that is received again, as through two collectors, a relay or a bonded link.
//!
//! It goes by the whole content, since some exporters' sequence numbers cannot be trusted. Hashes are filed under the
//! second in the datagram's header, so a filed second is stored once and then left alone.

use flowseer_schemas::{Address, Millis, Second};
use flowseer_state::decoder::RecentDatagrams;
use flowseer_state::{Changes, Journal, State};
use foldhash::HashMap;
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
    /// Each with the source port of the first copy.
    hashes: HashMap<u64, u16>,
}

#[derive(Default)]
pub struct Repeats {
    seconds: Journal<(Address, u32), Sent>,
    hashes: usize,
}

impl Repeats {
    pub fn fingerprint(Datagram { exporter, payload, delivery, .. }: Datagram<'_>) -> Fingerprint {
        let sent = match export_time(payload) {
            Some(second) => (exporter, second.0 as u32),
            // sFlow has no clock, and neighbouring numbers serve as well. Copies may come through different relays.
            None => sflow::agent_and_sequence(payload).map_or((exporter, 0), |(agent, sequence)| {
                (agent.filter(|_| !delivery.use_source_address).unwrap_or(exporter), sequence >> 6)
            }),
        };
        Fingerprint { sent, hash: xxh3_64(payload) }
    }

    /// The source port of the first copy, if there has been one.
    pub fn first_copy(&self, Fingerprint { sent, hash }: Fingerprint) -> Option<u16> {
        self.seconds.get(&sent)?.hashes.get(&hash).copied()
    }

    pub fn insert(&mut self, Fingerprint { sent, hash }: Fingerprint, port: u16, received: Millis) {
        if self.hashes + SECOND_COST * self.seconds.len() < MAX_HASHES {
            let sent = self.seconds.get_or_default(sent);
            if sent.hashes.is_empty() {
                sent.first_received = received;
            }
            self.hashes += usize::from(sent.hashes.insert(hash, port).is_none());
        }
    }

    pub fn sweep(&mut self, now: Millis) {
        let forgotten = self.seconds.extract(|_, sent| now - sent.first_received > MEMORY_MILLIS);
        self.hashes -= forgotten.iter().map(|(_, sent)| sent.hashes.len()).sum::<usize>();
    }

    pub fn inherit(&mut self, other: &Self, exporter: Address) {
        for (&sent, theirs) in other.seconds.range((exporter, 0)..=(exporter, u32::MAX)) {
            theirs.hashes.iter().for_each(|(&hash, &port)| {
                self.insert(Fingerprint { sent, hash }, port, theirs.first_received)
            });
        }
    }

    pub fn save(&mut self, prefix: &str, changes: &mut Changes) -> flowseer_state::Result<()> {
        self.seconds.save(prefix, changes, |sent| RecentDatagrams {
            first_received: sent.first_received,
            hashes: sent.hashes.iter().map(|(&hash, &port)| (hash, port)).collect(),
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
