//! Flows whose records state running totals. What has been counted of each is kept, so that only growth counts.

use std::collections::{BTreeMap, BTreeSet};

use flowseer_decoding::{Address, Counts, Flow};
use flowseer_schemas::hash::stable_hash;
use flowseer_schemas::{Hour, Millis, Second};
use flowseer_state::aggregate::RunningTotal;
use flowseer_state::{Changes, Journal, State};

use crate::Result;
use crate::tally::{Counter, Tally};

const MAX_PER_EXPORTER: usize = 1_000_000;
const MAX_PER_PARTITION: usize = 4_000_000;
/// Far longer than any exporter leaves a running flow unreported.
const RUNNING_SECONDS: i64 = 24 * Hour::SECONDS;
/// A flow that has ended is remembered for records that its last one overtook.
const ENDED_SECONDS: i64 = 60;

/// What has been counted of one direction.
fn counted_bytes(total: &RunningTotal, side: usize) -> u64 {
    total.updates[side].max(total.total[side])
}

fn expiry(total: &RunningTotal) -> Second {
    total.arrival + if total.ended { ENDED_SECONDS } else { RUNNING_SECONDS }
}

#[derive(Default)]
pub struct RunningTotals {
    flows: Journal<(Address, u64), RunningTotal>,
    /// Each exporter's flows, by when they are forgotten.
    by_age: BTreeMap<Address, BTreeSet<(Second, u64)>>,
}

/// This hash is persisted in state. Changing it needs a migration.
pub(super) fn key(flow: &Flow) -> (Address, u64) {
    let [src, dst] = [flow.src_addr, flow.dst_addr].map(|address| address.unwrap_or_default().bits());
    let small =
        [flow.src_port, flow.dst_port, flow.protocol.map(u16::from), flow.direction.map(|side| side as u16)];
    let small = small
        .iter()
        .fold(u128::from(flow.in_if.unwrap_or(0)), |all, part| all << 16 | u128::from(part.unwrap_or(0)));
    (flow.exporter, stable_hash(&[src, dst, small, flow.flow_id.unwrap_or(0).into()]))
}

impl RunningTotals {
    /// Returns the bytes, forward and reverse, that no earlier record of `flow` has stated. `start` is moved past the
    /// time that those records covered.
    pub fn reduce(
        &mut self,
        flow: &Flow,
        start: &mut Millis,
        end: Millis,
        arrival: Second,
        tally: &mut Tally,
    ) -> [u64; 2] {
        let key = key(flow);
        let stated = [flow.bytes.unwrap_or(0), flow.reverse_bytes.unwrap_or(0)];
        // A lower total is a late record, or else a counter that began again.
        let began_again = |before: &RunningTotal| {
            flow.counts != Counts::Update && stated[0] < before.total[0] && end > before.end
        };
        let known = self.remove(key).filter(|before| !began_again(before));
        let before = known.unwrap_or_default();
        let mut now = RunningTotal {
            end: before.end.max(end),
            ended: before.ended || flow.counts == Counts::Final,
            arrival,
            ..before
        };
        match flow.counts {
            Counts::Update => {
                now.updates = [0, 1].map(|side| before.updates[side].saturating_add(stated[side]))
            }
            _ => now.total = [0, 1].map(|side| before.total[side].max(stated[side])),
        }
        // What a final total has beyond the updates may be from any time: from before we listened, say.
        if known.is_some() && (flow.counts == Counts::Update || before.updates == [0; 2]) {
            *start = before.end.clamp(*start, end);
        }
        // Without an id, the next flow between the same ports could not be told from this one.
        if !now.ended || flow.flow_id.is_some() {
            self.keep(key, now, tally);
        }
        [0, 1].map(|side| counted_bytes(&now, side) - counted_bytes(&before, side))
    }

    /// At the limit an exporter gives up its own oldest flow, never another's.
    fn keep(&mut self, key: (Address, u64), counted: RunningTotal, tally: &mut Tally) {
        let own = self.by_age.get(&key.0);
        if self.flows.len() >= MAX_PER_PARTITION || own.is_some_and(|own| own.len() >= MAX_PER_EXPORTER) {
            let oldest = own.and_then(BTreeSet::first).map(|&(_, oldest)| (key.0, oldest));
            let dropped = oldest.and_then(|oldest| self.remove(oldest));
            tally.add(Counter::ForgottenTotals, (!dropped.unwrap_or(counted).ended).into());
            if dropped.is_none() {
                return;
            }
        }
        self.by_age.entry(key.0).or_default().insert((expiry(&counted), key.1));
        self.flows.insert(key, counted);
    }

    fn remove(&mut self, key: (Address, u64)) -> Option<RunningTotal> {
        let counted = self.flows.remove(&key)?;
        self.by_age.get_mut(&key.0)?.remove(&(expiry(&counted), key.1));
        Some(counted)
    }

    /// Each flow's exporter, and when its last record came.
    pub fn last_heard(&self) -> impl Iterator<Item = (Address, Millis)> {
        self.flows.iter().map(|(&(exporter, _), counted)| (exporter, counted.arrival.start()))
    }

    /// Takes over what another partition has counted more recently of an exporter that has moved here.
    pub fn inherit(&mut self, other: &Self, exporter: Address) {
        for (&key, &counted) in other.flows.range((exporter, 0)..=(exporter, u64::MAX)) {
            if self.flows.get(&key).is_none_or(|own| own.arrival < counted.arrival) {
                self.remove(key);
                self.keep(key, counted, &mut Tally::default());
            }
        }
    }

    pub fn sweep(&mut self, now: Second) {
        self.by_age.retain(|&exporter, flows| {
            for (_, flow) in flows.extract_if(..(now, 0), |_| true) {
                self.flows.remove(&(exporter, flow));
            }
            !flows.is_empty()
        });
    }

    pub fn save(&mut self, prefix: &str, changes: &mut Changes) -> Result<()> {
        Ok(self.flows.save(prefix, changes, RunningTotal::clone)?)
    }

    pub fn restore(state: &State, prefix: &str) -> Result<Self> {
        let mut totals =
            Self { flows: Journal::restore(state, prefix, RunningTotal::from)?, by_age: BTreeMap::new() };
        for (&(exporter, flow), &counted) in totals.flows.iter() {
            totals.by_age.entry(exporter).or_default().insert((expiry(&counted), flow));
        }
        Ok(totals)
    }
}
