//! Gathers partial sums, and closes each hour once every partition has passed its end and the grace.

use std::collections::BTreeMap;

use flowseer_schemas::Hour;
use flowseer_schemas::stored::{self, Changes, State, Tracked};
use serde::{Deserialize, Serialize};

use super::overlap::{Ledger, Reports};
use super::{ClosedHour, DeviceForecaster, DeviceOutput};
use crate::Result;
use crate::exporters::Rules;
use crate::frontier::Frontier;
use crate::partial::{DeviceSum, Partial};
use crate::settings::{Settings, seconds};
use crate::tally::Counter;

/// An open hour always has room for this many sums, however low `devices.max_tracked` is.
const MIN_OPEN_SUMS: usize = 500_000;

#[derive(Default, Serialize, Deserialize)]
struct Open {
    has_records: bool,
    /// For the hour itself, and for earlier ones that it revises.
    reports: BTreeMap<Hour, Reports>,
    too_old_bytes: u64,
    over_limit_bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    frontier: Frontier,
    next: Option<Hour>,
}

pub struct HourWindows {
    grace_seconds: i64,
    revision_hours: i64,
    max_open_sums: usize,
    rules: Rules,
    position: Position,
    open: Tracked<Hour, Open>,
    /// Of the hours that can still be revised.
    ledgers: Tracked<Hour, Ledger>,
}

impl HourWindows {
    pub fn new(settings: &Settings) -> Self {
        Self {
            grace_seconds: seconds(settings.devices.grace),
            revision_hours: settings.devices.revision_hours.into(),
            max_open_sums: MIN_OPEN_SUMS.max(2 * settings.devices.max_tracked),
            rules: Rules::new(&settings.exporters),
            position: Position::default(),
            open: Tracked::default(),
            ledgers: Tracked::default(),
        }
    }

    pub fn accept(&mut self, partial: Partial<DeviceSum>, forecaster: &DeviceForecaster) {
        for DeviceSum { close, hour, device, exporter, share } in partial.rows {
            // Only a partition that was idle or is new can be behind the lane.
            let close = self.position.next.map_or(close, |next| next.max(close));
            let open = self.open.get_or_default(close);
            open.has_records |= hour == close;
            let Some(device) = device else { continue };
            if hour < close - self.revision_hours {
                open.too_old_bytes = open.too_old_bytes.saturating_add(share.bytes);
                continue;
            }
            // A scan fills only the first part of the table. The rest is for senders, and then for known devices.
            let fullness = open.reports.values().map(Reports::len).sum::<usize>() / self.max_open_sums;
            let is_known =
                || forecaster.knows(&device) || open.reports.values().any(|reports| reports.holds(&device));
            if fullness < 1 || (fullness < 2 && share.sent) || (fullness < 4 && is_known()) {
                open.reports.entry(hour).or_default().add(device, exporter, share);
            } else {
                open.over_limit_bytes = open.over_limit_bytes.saturating_add(share.bytes);
            }
        }
        self.position.frontier.accept(&partial.report);
    }

    /// Partial sums were deleted unread.
    pub fn lose(&mut self) {
        self.position.frontier.lose();
    }

    /// Closes the next hour, if its time has come.
    pub fn close_next(&mut self, forecaster: &mut DeviceForecaster) -> Result<Option<DeviceOutput>> {
        let first_open = self.position.frontier.passed().map(|passed| (passed - self.grace_seconds).hour());
        self.next()
            .filter(|&hour| Some(hour) < first_open)
            .map(|hour| self.forecast(hour, forecaster))
            .transpose()
    }

    /// For the end of the input: closes the next hour, as long as its time has come or any holds data.
    pub fn drain_next(&mut self, forecaster: &mut DeviceForecaster) -> Result<Option<DeviceOutput>> {
        match self.next().filter(|_| !self.open.is_empty()) {
            Some(hour) => self.forecast(hour, forecaster).map(Some),
            None => self.close_next(forecaster),
        }
    }

    fn forecast(&mut self, hour: Hour, forecaster: &mut DeviceForecaster) -> Result<DeviceOutput> {
        let closed = self.close(hour);
        let newcomers: Vec<_> =
            closed.traffic.keys().filter(|(device, _)| !forecaster.knows(device)).cloned().collect();
        let output = forecaster.close(closed)?;
        // A device that was not admitted takes no room here either.
        for (device, of) in newcomers.iter().filter(|(device, _)| !forecaster.knows(device)) {
            self.ledgers.get_mut(of).into_iter().for_each(|ledger| ledger.forget(device));
        }
        Ok(output)
    }

    fn next(&self) -> Option<Hour> {
        let first_observed = self.position.frontier.evidence.start().map(|second| second.hour());
        self.position
            .next
            .or_else(|| self.open.keys().next().copied().into_iter().chain(first_observed).min())
    }

    fn close(&mut self, hour: Hour) -> ClosedHour {
        let open = self.open.remove(&hour).unwrap_or_default();
        let evidence = &mut self.position.frontier.evidence;
        let window = hour.first_second()..(hour + 1).first_second();
        // An hour without records is silence only if all of it was listened to. With records, quiet
        // spells of any length belong to it.
        let observed = if open.has_records {
            Some(evidence.observed(window.clone(), i64::MAX).seconds() as f32 / Hour::SECONDS as f32)
        } else {
            (evidence.observed(window.clone(), 0).seconds() == Hour::SECONDS).then_some(1.0)
        };
        evidence.forget_before(window.end);
        self.position.next = Some(hour + 1);

        let mut closed = ClosedHour { hour, observed, ..ClosedHour::default() };
        closed.left_out.add(Counter::TooOldBytes, open.too_old_bytes);
        closed.left_out.add(Counter::OverDeviceLimitBytes, open.over_limit_bytes);
        for (of, reports) in open.reports {
            self.ledgers.get_or_default(of).enter(of, reports, &mut self.rules, &mut closed);
        }
        self.ledgers.extract(|&of, _| of <= hour - self.revision_hours);
        closed
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.open.save("open/", changes)?;
        self.ledgers.save("ledger/", changes)?;
        Ok(changes.put("windows", &self.position)?)
    }

    pub fn restore(&mut self, state: &State) -> Result<()> {
        self.position = stored::get(state, "windows")?;
        (self.open, self.ledgers) = (Tracked::restore(state, "open/")?, Tracked::restore(state, "ledger/")?);
        Ok(())
    }
}
