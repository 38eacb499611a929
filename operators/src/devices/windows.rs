//! Gathers partial sums, and closes each hour once every partition has passed its end and the grace.

use std::collections::BTreeMap;

use flowseer_schemas::Hour;
use flowseer_schemas::stored::{self, Changes, State, Tracked};
use serde::{Deserialize, Serialize};

use super::overlap::Ledger;
use super::reports::Reports;
use super::{ClosedHour, DeviceForecaster, DeviceOutput};
use crate::Result;
use crate::exporters::Rules;
use crate::frontier::Frontier;
use crate::partial::{DeviceSums, Partial};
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

impl Open {
    fn sums(&self) -> usize {
        self.reports.values().map(Reports::len).sum()
    }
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
    /// Of the hours that can still be revised. Only the last is often, so each is kept encoded, in a quarter of the room.
    ledgers: Tracked<Hour, Box<[u8]>>,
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

    pub fn accept(&mut self, partial: Partial<DeviceSums>, forecaster: &DeviceForecaster) {
        for DeviceSums { close, hour, exporter, shares } in partial.rows {
            // Only a partition that was idle or is new can be behind the lane.
            let close = self.position.next.map_or(close, |next| next.max(close));
            let open = self.open.get_or_default(close);
            open.has_records |= hour == close;
            if hour < close - self.revision_hours {
                open.too_old_bytes =
                    shares.iter().map(|(_, share)| share.bytes).fold(open.too_old_bytes, u64::saturating_add);
            } else if open.sums() + shares.len() <= self.max_open_sums {
                open.reports.entry(hour).or_default().add(exporter, shares);
            } else {
                for (device, share) in shares {
                    // A scan fills only the first part of the table. The rest is for senders, and then for known devices.
                    let fullness = open.sums() / self.max_open_sums;
                    let is_known = || {
                        forecaster.knows(&device)
                            || open.reports.values().any(|reports| !reports.of(&device).is_empty())
                    };
                    if fullness < 1 || (fullness < 2 && share.sent) || (fullness < 4 && is_known()) {
                        open.reports.entry(hour).or_default().add(exporter, [(device, share)]);
                    } else {
                        open.over_limit_bytes = open.over_limit_bytes.saturating_add(share.bytes);
                    }
                }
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
        let (mut closed, reports) = self.close(hour);
        for (of, reports) in reports.into_iter().filter(|(_, reports)| reports.len() > 0) {
            self.edit_ledger(of, |ledger, rules| ledger.enter(of, reports, rules, &mut closed))?;
        }
        let output = forecaster.close(closed)?;
        // A device that was not admitted takes no room here either.
        for (&of, devices) in &output.refused {
            self.edit_ledger(of, |ledger, _| devices.iter().for_each(|device| ledger.forget(device)))?;
        }
        self.ledgers.extract(|&of, _| of <= hour - self.revision_hours);
        Ok(output)
    }

    fn edit_ledger(&mut self, hour: Hour, edit: impl FnOnce(&mut Ledger, &mut Rules)) -> Result<()> {
        let mut ledger =
            self.ledgers.get(&hour).map_or(Ok(Ledger::default()), |bytes| stored::decode(bytes))?;
        edit(&mut ledger, &mut self.rules);
        self.ledgers.insert(hour, stored::encode(&ledger)?.into());
        Ok(())
    }

    fn next(&self) -> Option<Hour> {
        let first_observed = self.position.frontier.evidence.start().map(|second| second.hour());
        self.position
            .next
            .or_else(|| self.open.keys().next().copied().into_iter().chain(first_observed).min())
    }

    /// The traffic has yet to be worked out from the reports.
    fn close(&mut self, hour: Hour) -> (ClosedHour, BTreeMap<Hour, Reports>) {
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
        (closed, open.reports)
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
