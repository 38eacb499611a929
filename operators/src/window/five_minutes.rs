//! Gathers the sums of loads for each five minutes that are still open.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowseer_schemas::{FiveMinutes, Second};
use flowseer_state::loads::{LoadSums, OpenClose, PointLoads, Position, Subject, WindowReports, WindowSums};
use flowseer_state::sums::{Outage, Point};
use flowseer_state::{Changes, State};

use super::counted::Counted;
use crate::Result;
use crate::deduplicate::{add_bytes, trim};
use crate::pre_aggregate::LOAD_SAMPLE_SIZE;
use crate::settings::{Settings, seconds};
use crate::watermark::CombinedWatermark;

/// Where no collector vouches for the time, this long between two records is silence. Some sources report only every
/// ten minutes.
const MAX_QUIET_SECONDS: i64 = 900;
/// Of all points in one window together. With more than 128 points, each has a smaller sample.
const MAX_SAMPLED_FLOWS: usize = 1 << 16;
const MIN_SAMPLE_SIZE: usize = 16;
/// Of one point in one window, at one close.
const MAX_ROWS: usize = 1 << 16;
/// Of one close. Past it, interfaces get no more revisions, so that all its loads fit in one transaction.
const MAX_CLOSE_ROWS: usize = 1 << 20;
const MAX_POINTS: usize = 1 << 14;
pub const MAX_NAMES: usize = 200_000;

/// It only ever shrinks as points are added, so a sample depends on the set of records alone.
pub fn sample_size(reports: &WindowReports) -> usize {
    (MAX_SAMPLED_FLOWS / reports.len().max(1)).clamp(MIN_SAMPLE_SIZE, LOAD_SAMPLE_SIZE)
}

/// Returns the bytes for which there is no room.
pub fn add_reports(reports: &mut WindowReports, point: Point, more: PointLoads) -> u64 {
    let size = sample_size(reports);
    let has_room = reports.len() < MAX_POINTS || reports.contains_key(&point);
    let mut nowhere = PointLoads::default();
    let own = if has_room { reports.entry(point).or_default() } else { &mut nowhere };
    let mut refused = 0_u64;
    for (subject, bytes) in more.rows {
        let is_full = !has_room || (own.rows.len() >= MAX_ROWS && matches!(subject, Subject::Interface(_)));
        match own.rows.get_mut(&subject) {
            Some(sum) => add_bytes(sum, &bytes),
            None if is_full => refused = bytes.bytes.into_iter().fold(refused, u64::saturating_add),
            None => _ = own.rows.insert(subject, bytes),
        }
    }
    own.sample.floor = own.sample.floor.max(more.sample.floor);
    own.sample.flows.extend(more.sample.flows);
    if own.sample.flows.len() > 2 * size {
        trim(&mut own.sample, size);
    }
    refused
}

pub struct LoadWindows {
    grace_seconds: i64,
    revisable_windows: i64,
    watermark: CombinedWatermark,
    /// These two mean what they do in [`Position`].
    pub next: Option<FiveMinutes>,
    pub gap_since: Option<FiveMinutes>,
    /// Sums for earlier windows are passed over.
    first_wanted: FiveMinutes,
    pub counted: Counted,
    is_counted_saved: bool,
    open: BTreeMap<FiveMinutes, OpenClose>,
    unsaved: BTreeSet<FiveMinutes>,
    saved: BTreeSet<FiveMinutes>,
}

impl LoadWindows {
    /// Only a partition that was idle or is new can be behind the windows.
    fn open(&mut self, close: FiveMinutes) -> &mut OpenClose {
        let close = self.next.map_or(close, |next| next.max(close));
        self.unsaved.insert(close);
        self.open.entry(close).or_insert_with(|| OpenClose { close, ..OpenClose::default() })
    }

    pub fn accept(&mut self, sums: LoadSums) {
        if let Some((groups, watermark)) = &sums.counted {
            self.is_counted_saved &= !self.counted.hear(groups, *watermark);
        }
        for WindowSums { close, window, point, mut loads } in sums.windows {
            if window >= self.first_wanted && Some(window + self.revisable_windows) >= self.next {
                let open = self.open(close);
                let is_refused = |subject: &Subject, _: &mut _| {
                    window < close && open.rows >= MAX_CLOSE_ROWS && matches!(subject, Subject::Interface(_))
                };
                let refused = loads
                    .rows
                    .extract_if(.., is_refused)
                    .flat_map(|(_, row)| row.bytes)
                    .fold(0, u64::saturating_add);
                let reports = open.windows.entry(window).or_default();
                let rows = |reports: &WindowReports| reports.get(&point).map_or(0, |own| own.rows.len());
                let rows_before = rows(reports);
                let refused = refused.saturating_add(add_reports(reports, point, loads));
                open.rows += rows(reports) - rows_before;
                open.over_limit_bytes = open.over_limit_bytes.saturating_add(refused);
            }
        }
        for (close, interface, name) in sums.names {
            let names = &mut self.open(close).names;
            names.extend((names.len() < MAX_NAMES).then_some((interface, name)));
        }
        for Outage { exporter, start, end } in sums.outages {
            // A live run may have closed earlier windows before it was told, so a replay leaves them alone too.
            let first = start.max(end - 1 - self.grace_seconds).five_minutes();
            let first = first.max(self.next.unwrap_or(first));
            for window in (first.0..end.five_minutes_from().0).map(FiveMinutes) {
                self.open(window).cut_off.insert(exporter);
            }
        }
        sums.updates.iter().for_each(|update| self.watermark.accept(update));
    }

    /// Sums were deleted unread.
    pub fn lose(&mut self) {
        self.watermark.lose();
    }

    /// Makes this the first window, and passes over all sums for earlier ones.
    pub fn start_at(&mut self, first: FiveMinutes) {
        self.next = Some(first);
        self.first_wanted = first;
    }

    /// The earliest window that the input so far does not let close.
    pub fn first_open(&self) -> Option<FiveMinutes> {
        self.watermark.second().map(|watermark| (watermark - self.grace_seconds).five_minutes())
    }

    /// Takes out the next window's input, if its time has come, with the seconds of it that were not observed. With
    /// `may_skip`, windows that are wholly a gap and have no input are passed over.
    pub fn close_next(&mut self, has_ended: bool, may_skip: bool) -> Option<(OpenClose, u16)> {
        let coverage = &self.watermark.coverage;
        let last_with_input = self.open.keys().next_back().map(|&last| last + 1);
        let limit = match has_ended {
            true => last_with_input.max(coverage.end().map(Second::five_minutes_from))?,
            false => self.first_open()?,
        };
        let mut close = self.next.unwrap_or(FiveMinutes::ALL.start);
        if may_skip || self.next.is_none() {
            let observed = coverage.observed(close.first_second()..limit.first_second(), MAX_QUIET_SECONDS);
            let first_observed = observed.iter().next().map(|span| span.start.five_minutes());
            close = first_observed.into_iter().chain(self.open.keys().next().copied()).min()?;
        }
        if close >= limit {
            return None;
        }
        let seconds = close.first_second()..(close + 1).first_second();
        let missing = FiveMinutes::SECONDS - coverage.observed(seconds.clone(), MAX_QUIET_SECONDS).seconds();
        self.watermark.coverage.forget_before(seconds.end);
        self.next = Some(close + 1);
        self.unsaved.insert(close);
        Some((
            self.open.remove(&close).unwrap_or(OpenClose { close, ..OpenClose::default() }),
            missing as u16,
        ))
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        for close in std::mem::take(&mut self.unsaved) {
            let key = format!("open/{close}");
            match self.open.get(&close) {
                Some(open) => {
                    changes.put(key, open)?;
                    self.saved.insert(close);
                }
                None => changes.0.extend(self.saved.remove(&close).then_some((key, None))),
            }
        }
        if !std::mem::replace(&mut self.is_counted_saved, true) {
            changes.put("counted", &self.counted.since)?;
        }
        let position =
            Position { watermarks: self.watermark.stored(), next: self.next, gap_since: self.gap_since };
        Ok(changes.put("position", &position)?)
    }

    /// `prefix_groups` are the names of those in the settings.
    pub fn restore(settings: &Settings, prefix_groups: &[Arc<str>], state: &State) -> Result<Self> {
        let Position { watermarks, next, gap_since } = flowseer_state::get(state, "position")?;
        let watermark = CombinedWatermark::restore(watermarks);
        let stored = flowseer_state::get(state, "counted")?;
        let open =
            flowseer_state::all::<OpenClose>(state, "open/").map(|open| open.map(|open| (open.close, open)));
        let open: BTreeMap<_, _> = open.collect::<Result<_, _>>()?;
        Ok(Self {
            grace_seconds: seconds(settings.devices.grace),
            revisable_windows: i64::from(settings.devices.revision_hours) * FiveMinutes::PER_HOUR,
            counted: Counted::restore(
                prefix_groups.iter().cloned(),
                &stored,
                watermark.furthest(),
                // Workers say once in each window which groups they count.
                FiveMinutes::SECONDS + settings.flows.lead_seconds().max(FiveMinutes::SECONDS),
            ),
            is_counted_saved: false,
            watermark,
            next,
            gap_since,
            first_wanted: FiveMinutes::ALL.start,
            saved: open.keys().copied().collect(),
            open,
            unsaved: BTreeSet::new(),
        })
    }
}
