//! Gathers counts, and closes each second once every partition has passed its end and the grace.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::Rate;
use flowseer_state::rates::{CountedSince, OpenSeconds, Series};
use flowseer_state::sums::{RateCounts, StreamCounts};
use flowseer_state::{Changes, State};

use super::counted::Counted;
use crate::Result;
use crate::settings::{Settings, seconds};
use crate::tally::{Counter, Tally};
use crate::watermark::CombinedWatermark;

/// The most seconds closed in one go, so that a backlog comes out in pieces.
const BATCH_SECONDS: i64 = 4_096;

pub struct SecondWindows {
    streams: Counted,
    grace_seconds: i64,
    max_quiet_seconds: i64,
    watermark: CombinedWatermark,
    /// The next second to close.
    next: Option<Second>,
    counts: BTreeMap<Arc<str>, BTreeMap<Second, u64>>,
}

impl SecondWindows {
    pub fn new(Settings { rates: settings, flows, .. }: &Settings) -> Self {
        Self {
            streams: Counted::restore(
                settings.streams.keys().map(|name| name.as_str().into()),
                &CountedSince::default(),
                None,
                flows.lead_seconds(),
            ),
            grace_seconds: seconds(settings.grace),
            max_quiet_seconds: seconds(settings.max_quiet),
            watermark: CombinedWatermark::default(),
            next: None,
            counts: BTreeMap::new(),
        }
    }

    /// `counted` names the streams that the sender counts.
    pub fn accept(&mut self, RateCounts { streams, update }: RateCounts, counted: &[Arc<str>]) {
        update.watermark.into_iter().for_each(|watermark| _ = self.streams.hear(counted, watermark));
        for StreamCounts { stream, counts } in streams {
            let totals = self.counts.entry(stream).or_default();
            counts.into_iter().for_each(|(second, flows)| *totals.entry(second).or_default() += flows);
        }
        self.watermark.accept(&update);
    }

    /// The earliest second that has not closed.
    pub fn first_open(&self) -> Option<Second> {
        self.next
    }

    /// Counts were deleted unread.
    pub fn lose(&mut self) {
        self.watermark.lose();
    }

    /// The observed ones among the next seconds whose time has come. Once the input has ended, that is all up to the
    /// last that was observed.
    pub fn close_next(&mut self, has_ended: bool, tally: &mut Tally) -> Option<Vec<Rate>> {
        let limit = match has_ended {
            true => self.watermark.coverage.end()?,
            false => self.watermark.second()? - self.grace_seconds,
        };
        let Self { watermark: CombinedWatermark { coverage, .. }, next, counts, .. } = self;
        let start = next.or(coverage.start()).filter(|&start| start < limit)?;
        let end = limit.min(start + BATCH_SECONDS);
        let mut rates = Vec::new();
        for span in coverage.observed(start..end, self.max_quiet_seconds).iter() {
            for second in (span.start.0..span.end.0).map(Second) {
                for stream in self.streams.since.0.keys().filter(|stream| self.streams.covers(stream, second))
                {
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
        coverage.forget_before(end);
        *next = Some(end);
        Some(rates)
    }

    pub fn save(&self, changes: &mut Changes) -> Result<()> {
        let open =
            OpenSeconds { watermarks: self.watermark.stored(), next: self.next, counts: self.counts.clone() };
        changes.put("counted", &self.streams.since)?;
        Ok(changes.put("windows", &open)?)
    }

    pub fn restore(&mut self, state: &State) -> Result<()> {
        let OpenSeconds { watermarks, next, counts } = flowseer_state::get(state, "windows")?;
        self.watermark = CombinedWatermark::restore(watermarks);
        let mut stored: CountedSince = flowseer_state::get(state, "counted")?;
        // Format version 1 has no such entry. It has counted the streams that it has a series of.
        for series in flowseer_state::all::<Series>(state, "stream/") {
            stored.0.entry(series?.stream).or_insert(Second::ALL.start);
        }
        let names = self.streams.since.0.keys().cloned();
        self.streams =
            Counted::restore(names, &stored, self.watermark.furthest(), self.streams.margin_seconds);
        self.next = next;
        self.counts = counts;
        Ok(())
    }
}
