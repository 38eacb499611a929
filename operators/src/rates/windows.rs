//! Gathers partial counts, and closes each second once every partition has passed its end and the grace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::Rate;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::frontier::Frontier;
use crate::partial::{Partial, StreamCounts};
use crate::settings::{RateSettings, seconds};
use crate::tally::{Counter, Tally};
use flowseer_schemas::stored::{self, Changes, State};

/// The most seconds closed in one go, so that a backlog comes out in pieces.
const BATCH_SECONDS: i64 = 4_096;

#[derive(Default, Serialize, Deserialize)]
struct Open {
    frontier: Frontier,
    next: Option<Second>,
    counts: BTreeMap<Arc<str>, BTreeMap<Second, u64>>,
}

pub struct SecondWindows {
    streams: BTreeSet<Arc<str>>,
    grace_seconds: i64,
    max_quiet_seconds: i64,
    open: Open,
}

impl SecondWindows {
    pub fn new(settings: &RateSettings) -> Self {
        Self {
            streams: settings.streams.keys().map(|name| name.as_str().into()).collect(),
            grace_seconds: seconds(settings.grace),
            max_quiet_seconds: seconds(settings.max_quiet),
            open: Open::default(),
        }
    }

    pub fn accept(&mut self, partial: Partial<StreamCounts>) {
        for StreamCounts { stream, counts } in partial.rows {
            let totals = self.open.counts.entry(stream).or_default();
            counts.into_iter().for_each(|(second, flows)| *totals.entry(second).or_default() += flows);
        }
        self.open.frontier.accept(&partial.report);
    }

    /// Partial counts were deleted unread.
    pub fn lose(&mut self) {
        self.open.frontier.lose();
    }

    /// The observed ones among the next seconds whose time has come.
    pub fn close_next(&mut self, tally: &mut Tally) -> Option<Vec<Rate>> {
        self.close_before(self.open.frontier.passed()? - self.grace_seconds, tally)
    }

    /// For the end of the input: the next seconds, up to the last that was observed.
    pub fn drain_next(&mut self, tally: &mut Tally) -> Option<Vec<Rate>> {
        self.close_before(self.open.frontier.evidence.end()?, tally)
    }

    fn close_before(&mut self, limit: Second, tally: &mut Tally) -> Option<Vec<Rate>> {
        let Open { frontier: Frontier { evidence, .. }, next, counts } = &mut self.open;
        let start = next.or(evidence.start()).filter(|&start| start < limit)?;
        let end = limit.min(start + BATCH_SECONDS);
        let mut rates = Vec::new();
        for span in evidence.observed(start..end, self.max_quiet_seconds).iter() {
            for second in (span.start.0..span.end.0).map(Second) {
                for stream in &self.streams {
                    let flows = counts.get_mut(stream).and_then(|counts| counts.remove(&second)).unwrap_or(0);
                    rates.push(Rate { second, stream: stream.clone(), flows });
                }
            }
        }
        for counts in counts.values_mut() {
            let later = counts.split_off(&end);
            tally.add(Counter::UnplacedCounts, std::mem::replace(counts, later).values().sum());
        }
        counts.retain(|_, counts| !counts.is_empty());
        evidence.forget_before(end);
        *next = Some(end);
        Some(rates)
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        Ok(changes.put("windows", &self.open)?)
    }

    pub fn restore(&mut self, state: &State) -> Result<()> {
        self.open = stored::get(state, "windows")?;
        Ok(())
    }
}
