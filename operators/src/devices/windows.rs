//! Gathers partial sums, and closes each hour once every partition has passed its end and the grace.

use std::collections::BTreeMap;

use flowseer_schemas::Hour;
use flowseer_schemas::stored::{self, Changes, State, Tracked};
use serde::{Deserialize, Serialize};

use super::ClosedHour;
use super::overlap::{Ledger, Reports};
use crate::Result;
use crate::exporters::Rules;
use crate::frontier::Frontier;
use crate::partial::{DeviceSum, Partial};
use crate::settings::{Settings, seconds};

#[derive(Default, Serialize, Deserialize)]
struct Open {
    has_records: bool,
    /// For the hour itself, and for earlier ones that it revises.
    reports: BTreeMap<Hour, Reports>,
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    frontier: Frontier,
    next: Option<Hour>,
}

pub struct HourWindows {
    grace_seconds: i64,
    revision_hours: i64,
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
            rules: Rules::new(&settings.exporters),
            position: Position::default(),
            open: Tracked::default(),
            ledgers: Tracked::default(),
        }
    }

    pub fn accept(&mut self, partial: Partial<DeviceSum>) {
        for DeviceSum { close, hour, device, exporter, share } in partial.rows {
            // Only a partition that was idle or is new can be behind the lane.
            let close = self.position.next.map_or(close, |next| next.max(close));
            let open = self.open.get_or_default(close);
            open.has_records |= hour == close;
            if let Some(device) = device {
                open.reports.entry(hour).or_default().add(device, exporter, share);
            }
        }
        self.position.frontier.accept(&partial.report);
    }

    /// The next hour, if its time has come.
    pub fn close_next(&mut self) -> Option<ClosedHour> {
        let first_open = (self.position.frontier.passed()? - self.grace_seconds).hour();
        self.next().filter(|&hour| hour < first_open).map(|hour| self.close(hour))
    }

    /// For the end of the input: the next hour, as long as any holds data.
    pub fn drain_next(&mut self) -> Option<ClosedHour> {
        self.next().filter(|_| !self.open.is_empty()).map(|hour| self.close(hour))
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
