//! Gathers partial sums, and closes each hour once every partition has passed its end and the grace.

use std::collections::{BTreeMap, BTreeSet};

use flowseer_schemas::Hour;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{ClosedHour, Traffic};
use crate::Result;
use crate::device::Device;
use crate::frontier::Frontier;
use crate::partial::{DeviceSum, Partial};
use crate::settings::{DeviceSettings, seconds};
use crate::stored::{self, Changes, State};

#[derive(Default, Serialize, Deserialize)]
struct Open {
    has_records: bool,
    traffic: HashMap<(Device, Hour), Traffic>,
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    frontier: Frontier,
    next: Option<Hour>,
}

pub struct HourWindows {
    grace_seconds: i64,
    position: Position,
    open: BTreeMap<Hour, Open>,
    changed: BTreeSet<Hour>,
}

impl HourWindows {
    pub fn new(settings: &DeviceSettings) -> Self {
        let grace_seconds = seconds(settings.grace);
        Self { grace_seconds, position: Position::default(), open: BTreeMap::new(), changed: BTreeSet::new() }
    }

    pub fn accept(&mut self, partial: Partial<DeviceSum>) {
        for DeviceSum { close, hour, device, bytes, sent } in partial.rows {
            // Only a partition that was idle or is new can be behind the lane.
            let close = self.position.next.map_or(close, |next| next.max(close));
            self.changed.insert(close);
            let open = self.open.entry(close).or_default();
            open.has_records |= hour == close;
            if let Some(device) = device {
                open.traffic.entry((device, hour)).or_default().add(Traffic { bytes, sent });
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
        let open = self.open.remove(&hour);
        self.changed.extend(open.is_some().then_some(hour));
        let open = open.unwrap_or_default();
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
        ClosedHour { hour, observed, traffic: open.traffic.into_iter().collect() }
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        for close in std::mem::take(&mut self.changed) {
            let key = format!("open/{close}");
            match self.open.get(&close) {
                Some(open) => changes.put(key, &(close, open))?,
                None => changes.remove(key),
            }
        }
        changes.put("windows", &self.position)
    }

    pub fn restore(&mut self, state: &State) -> Result<()> {
        self.position = stored::get(state, "windows")?;
        self.open = stored::all(state, "open/").collect::<Result<_>>()?;
        self.changed.clear();
        Ok(())
    }
}
