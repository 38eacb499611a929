//! What points have reported for the windows that can still be revised, and what has been published of them.
//!
//! State is a log for each window and close, so a revision costs only its own rows. A window's logs are merged twice:
//! when its samples are dropped, and when it can no longer be revised and only its loads are kept.

use std::collections::BTreeMap;
use std::ops::Range;

use flowseer_schemas::FiveMinutes;
use flowseer_schemas::contract::MAX_CONTEXT_LOADS;
use flowseer_state::devices::Sample;
use flowseer_state::loads::{AGES, SeriesId, Value, WindowLog, WindowReports};
use flowseer_state::{Changes, State};

use crate::Result;
use crate::deduplicate::trim;
use crate::window::{add_reports, sample_size};

const PREFIX: &str = "window/";

fn key(window: FiveMinutes, close: FiveMinutes) -> String {
    format!("{PREFIX}{window}/{close}")
}

pub struct Ledger {
    /// The age, in windows, at which a window leaves memory.
    settling_age: i64,
    /// Each window's logs, merged.
    recent: BTreeMap<FiveMinutes, WindowLog>,
    /// For every window in the state, the closes that have a log of it.
    logged: BTreeMap<FiveMinutes, Vec<FiveMinutes>>,
    /// What the present close has changed.
    changed: BTreeMap<FiveMinutes, WindowLog>,
}

fn entry(logs: &mut BTreeMap<FiveMinutes, WindowLog>, window: FiveMinutes) -> &mut WindowLog {
    logs.entry(window).or_insert_with(|| WindowLog { window, ..WindowLog::default() })
}

fn merge(all: &mut WindowLog, more: WindowLog) {
    all.missing_seconds = more.missing_seconds.or(all.missing_seconds);
    all.loads.extend(more.loads);
    more.reports.into_iter().for_each(|(point, loads)| _ = add_reports(&mut all.reports, point, loads));
    trim_samples(&mut all.reports);
}

fn trim_samples(reports: &mut WindowReports) {
    let size = sample_size(reports);
    reports.values_mut().for_each(|loads| trim(&mut loads.sample, size));
}

impl Ledger {
    pub fn get(&self, window: FiveMinutes) -> Option<&WindowLog> {
        self.recent.get(&window)
    }

    pub fn range(&self, windows: Range<FiveMinutes>) -> impl DoubleEndedIterator<Item = &WindowLog> {
        self.recent.range(windows).map(|(_, log)| log)
    }

    pub fn is_empty(&self) -> bool {
        self.recent.is_empty()
    }

    pub fn set_missing_seconds(&mut self, window: FiveMinutes, seconds: u16) {
        for logs in [&mut self.recent, &mut self.changed] {
            entry(logs, window).missing_seconds = Some(seconds);
        }
    }

    /// Once for each window and close.
    pub fn report(&mut self, window: FiveMinutes, mut reports: WindowReports) {
        trim_samples(&mut reports);
        merge(
            entry(&mut self.recent, window),
            WindowLog { reports: reports.clone(), ..WindowLog::default() },
        );
        entry(&mut self.changed, window).reports = reports;
    }

    pub fn publish(&mut self, window: FiveMinutes, series: SeriesId, value: Value) {
        for logs in [&mut self.recent, &mut self.changed] {
            entry(logs, window).loads.insert(series, value);
        }
    }

    /// Stores what the close has changed, and ages the windows.
    pub fn end_close(&mut self, close: FiveMinutes, changes: &mut Changes) -> Result<()> {
        let first_revisable = close + 1 - self.settling_age;
        for (window, log) in std::mem::take(&mut self.changed) {
            changes.put(key(window, close), &WindowLog { close, ..log })?;
            self.logged.entry(window).or_default().push(close);
        }
        if let Some(log) = self.recent.get_mut(&(close + 1 - AGES as i64)) {
            log.reports.values_mut().for_each(|loads| loads.sample = Sample::default());
            replace_logs(&mut self.logged, log, close, changes)?;
        }
        for (window, mut log) in self.recent.extract_if(..first_revisable, |_, _| true) {
            // An older one has only had history added, and what it was settled with is no longer in memory.
            if window == first_revisable - 1 {
                log.reports.clear();
                replace_logs(&mut self.logged, &mut log, close, changes)?;
            }
        }
        for (window, closes) in self.logged.extract_if(..close + 1 - MAX_CONTEXT_LOADS as i64, |_, _| true) {
            closes.into_iter().for_each(|close| changes.remove(key(window, close)));
        }
        Ok(())
    }

    /// The logs are moved out of `state` as they are read, and `recall` is given each stored load in turn.
    pub fn restore(
        state: &mut State,
        revisable_windows: i64,
        next: Option<FiveMinutes>,
        mut recall: impl FnMut(FiveMinutes, SeriesId, Value),
    ) -> Result<Self> {
        let settling_age = revisable_windows.max(AGES as i64);
        let mut ledger =
            Self { settling_age, recent: BTreeMap::new(), logged: BTreeMap::new(), changed: BTreeMap::new() };
        for (_, bytes) in state.extract_if(PREFIX.to_owned().., |key, _| key.starts_with(PREFIX)) {
            let log: WindowLog = flowseer_state::decode(&bytes)?;
            log.loads.iter().for_each(|(&series, &value)| recall(log.window, series, value));
            ledger.logged.entry(log.window).or_default().push(log.close);
            if Some(log.window + settling_age) >= next {
                merge(entry(&mut ledger.recent, log.window), log);
            }
        }
        Ok(ledger)
    }
}

/// Stores a window as one log, in place of all that it has.
fn replace_logs(
    logged: &mut BTreeMap<FiveMinutes, Vec<FiveMinutes>>,
    log: &mut WindowLog,
    close: FiveMinutes,
    changes: &mut Changes,
) -> Result<()> {
    let earlier = logged.insert(log.window, vec![close]).unwrap_or_default();
    earlier
        .into_iter()
        .filter(|&earlier| earlier != close)
        .for_each(|earlier| changes.remove(key(log.window, earlier)));
    log.close = close;
    Ok(changes.put(key(log.window, close), log)?)
}
