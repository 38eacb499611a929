//! Long flows whose records all state the session's first start, although each counts only the bytes since the last.

use flowseer_decoding::{Address, Flow, Sampling};
use flowseer_schemas::hash::stable_hash;
use flowseer_schemas::{Hour, Millis, Second};
use flowseer_state::aggregate::LongFlow;
use flowseer_state::{Changes, Journal, State};

use super::running_totals;
use crate::Result;

/// Shorter records are not remembered. That spares nearly all, and misplaces only a flow's first minutes.
pub const MIN_LONG_MILLIS: i64 = 150 * Second::MILLIS;
/// A start that is worked out from an uptime varies by this much.
const SLACK_MILLIS: i64 = 2 * Second::MILLIS;
/// The next record comes within an active time-out, which is no longer than this one's duration, or than an hour.
const MAX_WAIT_SECONDS: i64 = Hour::SECONDS;
const LATE_SECONDS: i64 = 300;
/// Past this, further flows are not remembered.
const MAX_FLOWS: usize = 1 << 20;

#[derive(Default)]
pub struct LongFlows {
    flows: Journal<(Address, u64), LongFlow>,
    swept: Second,
}

impl LongFlows {
    /// Moves `start` to the end of the flow's last record, if that had the same start.
    pub fn follow(&mut self, flow: &Flow, start: &mut Millis, end: Millis, arrival: Second) {
        // Entries are checked when they are read, so when this happens changes no result.
        if arrival - self.swept > LATE_SECONDS {
            self.flows.extract(|_, known| known.expires < arrival);
            self.swept = arrival;
        }
        let (exporter, hash) = running_totals::key(flow);
        // Corrections repeat their flow's records, and so have a series of their own.
        let is_correction = flow.sampling == Sampling::Correction;
        let key = (
            exporter,
            stable_hash(&[u128::from(hash) << 64 | u128::from(flow.process), is_correction.into()]),
        );
        let known = self.flows.get(&key).copied();
        let stated = *start;
        if let Some(known) =
            known.filter(|known| known.expires >= arrival && (known.start - stated).abs() <= SLACK_MILLIS)
        {
            if end <= known.end + SLACK_MILLIS {
                return;
            }
            *start = known.end;
        }
        if known.is_some() || self.flows.len() < MAX_FLOWS {
            let expires = arrival + ((end - stated) / Second::MILLIS).min(MAX_WAIT_SECONDS) + LATE_SECONDS;
            self.flows.insert(key, LongFlow { start: stated, end, expires });
        }
    }

    pub fn inherit(&mut self, other: &Self, exporter: Address) {
        for (&key, &theirs) in other.flows.range((exporter, 0)..=(exporter, u64::MAX)) {
            if self.flows.get(&key).map_or(self.flows.len() < MAX_FLOWS, |own| own.end < theirs.end) {
                self.flows.insert(key, theirs);
            }
        }
    }

    pub fn save(&mut self, prefix: &str, changes: &mut Changes) -> Result<()> {
        Ok(self.flows.save(prefix, changes, |&flow| flow)?)
    }

    pub fn restore(state: &State, prefix: &str) -> Result<Self> {
        Ok(Self { flows: Journal::restore(state, prefix, |flow: LongFlow| flow)?, swept: Second::default() })
    }
}
