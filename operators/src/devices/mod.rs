//! The device lane: [`HourWindows`] closes hours, and [`DeviceForecaster`] turns each closed hour into
//! volumes, a threshold and forecasts.

mod forecast;
mod history;
mod overlap;
mod reports;
mod threshold;
mod track;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use flowseer_schemas::Hour;
use flowseer_schemas::messages::{Gap, Threshold, Volume};
use serde::{Deserialize, Serialize};

pub use self::forecast::Forecasts;
use self::history::History;
use self::threshold::Ranker;
use self::track::Track;
pub use self::windows::HourWindows;
use crate::Result;
use crate::device::Device;
use crate::inference::Model;
use crate::settings::{DeviceSettings, Settings};
use crate::tally::{Counter, Tally};
use flowseer_schemas::stored::{self, Changes, State};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub bytes: u64,
    pub sent: bool,
}

/// All that applies at the close of one hour.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClosedHour {
    pub hour: Hour,
    /// The share of the hour that was observed; none for a gap.
    pub observed: Option<f32>,
    /// Bytes for this hour, and revisions of earlier ones, in any order. Those of one device and hour add up.
    pub traffic: Vec<(Device, Hour, Traffic)>,
    /// The bytes that are not in it, by their reason.
    pub left_out: Tally,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceOutput {
    pub origin: Hour,
    pub volumes: Vec<Volume>,
    pub thresholds: Vec<Threshold>,
    pub forecasts: Forecasts,
    /// Devices that are no longer forecast.
    pub dropped: Vec<Arc<str>>,
    /// New devices that were not taken up, by the hours of their traffic.
    refused: BTreeMap<Hour, Vec<Device>>,
    pub gap: Option<Gap>,
    pub tally: Tally,
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    last_closed: Option<Hour>,
    /// At the last close, devices with traffic from this hour on were forecast.
    tracked_since: Option<Hour>,
    gap_since: Option<Hour>,
}

pub struct DeviceForecaster {
    settings: DeviceSettings,
    model: Model,
    ranker: Ranker,
    history: History,
    position: Position,
    origins: Range<Hour>,
}

impl DeviceForecaster {
    pub fn new(settings: &Settings, model: Model) -> Result<Self> {
        model.require_steps("devices.steps", settings.devices.steps)?;
        Ok(Self {
            settings: settings.devices.clone(),
            model,
            ranker: Ranker::new(&settings.threshold)?,
            history: History::default(),
            position: Position::default(),
            origins: Hour::ALL,
        })
    }

    /// Hours have to be closed one after another, gaps included.
    pub fn close(&mut self, closed: ClosedHour) -> Result<DeviceOutput> {
        let ClosedHour { hour, observed, mut traffic, left_out } = closed;
        let mut output = DeviceOutput { origin: hour + 1, tally: left_out, ..DeviceOutput::default() };
        let context = self.model.card.context as i64;
        let tracked_since = output.origin - context;
        // More than an hour's worth, if a model with a shorter context has taken over.
        let before = self.position.tracked_since.replace(tracked_since).unwrap_or(tracked_since);
        let is_leaving =
            |track: &&Track| track.is_active_since(before) && !track.is_active_since(tracked_since);
        let leaving =
            Vec::from_iter(self.history.tracks().iter().filter(is_leaving).map(|track| track.device.clone()));

        traffic.sort_unstable_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
        traffic.dedup_by(|later, kept| {
            let is_same = (&later.0, later.1) == (&kept.0, kept.1);
            is_same.then(|| kept.2.add(later.2)).is_some()
        });
        let refused = self.refuse(&traffic, &mut output.tally);
        for (device, of, _) in traffic.extract_if(.., |(device, ..)| refused.binary_search(device).is_ok()) {
            output.refused.entry(of).or_default().push(device);
        }
        traffic.retain(|(.., traffic)| traffic.bytes > 0);
        let places = self.history.places_for(traffic.iter().map(|(device, ..)| device));
        for (&place, &(_, of, Traffic { bytes, .. })) in places.iter().zip(&traffic) {
            self.history.add(place, of, bytes, of < hour);
            output.tally.add(Counter::VolumeBytes, bytes);
        }
        // Bytes that reach back into a gap, or to before the first hour, make that hour a partial one.
        let mut hours = BTreeSet::from_iter(observed.map(|_| hour));
        hours.extend(traffic.iter().map(|&(_, hour, _)| hour));
        for new in hours {
            if self.history.threshold(new).is_none() {
                let observed = observed.filter(|_| new == hour).unwrap_or(0.0);
                let bytes = self.ranker.threshold(&self.history, new, context)?;
                output.thresholds.push(Threshold { hour: new, bytes, observed });
                self.history.set_threshold(Threshold { hour: new, bytes, observed });
            }
        }
        let volumes = places
            .into_iter()
            .zip(traffic)
            .filter_map(|(place, (_, of, _))| self.history.volume(place, of, hour + 1));
        output.volumes = volumes.collect();
        output.gap = self.follow_gap(hour);
        let left = leaving.iter().filter_map(|device| self.history.track(device));
        output.dropped = left
            .filter(|track| !track.is_active_since(tracked_since))
            .map(|track| track.name.clone())
            .collect();
        if self.origins.contains(&output.origin) {
            output.forecasts =
                Forecasts::make(&mut self.model, &self.history, output.origin, self.settings.steps)?;
        }
        self.position.last_closed = Some(hour);
        self.forget_old_hours();
        Ok(output)
    }

    /// Spares the model all other origins. Returns the hours that the output at these depends on, and those in
    /// which their own hours are revised or their forecasts come true.
    pub fn limit_to(&mut self, origins: Range<Hour>) -> Range<Hour> {
        let context = self.model.card.context as i64;
        let after = i64::from(self.settings.revision_hours).max(self.settings.steps as i64);
        self.origins = origins.clone();
        origins.start - context - self.ranker.look_back(context)..origins.end + after
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// It makes the forecasts from the next close on.
    pub fn replace_model(&mut self, model: Model) -> Result<()> {
        model.require_steps("devices.steps", self.settings.steps)?;
        self.model = model;
        Ok(())
    }

    fn knows(&self, device: &Device) -> bool {
        self.history.track(device).is_some()
    }

    /// The origin of the latest forecasts.
    pub fn origin(&self) -> Option<Hour> {
        self.position.last_closed.map(|hour| hour + 1)
    }

    /// The new devices in the sorted `traffic` that may not be added, in order. Their bytes are counted.
    fn refuse(&self, traffic: &[(Device, Hour, Traffic)], tally: &mut Tally) -> Vec<Device> {
        let (places, mut newcomers) =
            (self.history.places(traffic.iter().map(|(device, ..)| device)), Vec::new());
        for ((device, _, part), _) in traffic.iter().zip(places).filter(|(_, place)| place.is_none()) {
            let part = if part.bytes > 0 { *part } else { Traffic::default() };
            match newcomers.last_mut() {
                Some((last, total)) if *last == device => Traffic::add(total, part),
                _ => newcomers.push((device, part)),
            }
        }
        // Senders and heavy devices come first, and half of the places are for senders alone. So a scan, whose
        // targets never answer, cannot keep a new device out.
        newcomers.sort_by_key(|(_, total)| std::cmp::Reverse((total.sent, total.bytes)));
        let room = |sent| {
            self.settings
                .max_tracked
                .div_ceil(if sent { 1 } else { 2 })
                .saturating_sub(self.history.tracks().len())
        };
        let mut refused = Vec::new();
        for (place, (device, total)) in newcomers.into_iter().enumerate() {
            if self.settings.only_senders && !total.sent {
                tally.add(Counter::NeverSentBytes, total.bytes);
            } else if place >= room(total.sent) || total.bytes == 0 {
                tally.add(Counter::OverDeviceLimitBytes, total.bytes);
            } else {
                continue;
            }
            refused.push(device.clone());
        }
        refused.sort_unstable();
        refused
    }

    /// Returns the gap that `hour` ends, if any.
    fn follow_gap(&mut self, hour: Hour) -> Option<Gap> {
        let Some(end) = self.history.first_threshold_from(self.position.gap_since.unwrap_or(hour)) else {
            self.position.gap_since.get_or_insert(hour);
            return None;
        };
        let still_missing = self.history.threshold(hour).is_none().then_some(hour);
        let start =
            std::mem::replace(&mut self.position.gap_since, still_missing).filter(|&start| start < end)?;
        Some(Gap { start: start.first_second(), end: end.first_second(), stream: None })
    }

    fn forget_old_hours(&mut self) {
        let Some(hour) = self.position.last_closed else { return };
        let oldest_revisable = hour + 1 - i64::from(self.settings.revision_hours);
        // A revision can give an old hour its threshold, which needs the window before that hour.
        let oldest =
            self.position.tracked_since.unwrap_or(hour).min(oldest_revisable - self.ranker.window_hours());
        self.history.forget(oldest, oldest_revisable);
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        changes.put("position", &self.position)?;
        self.history.save(changes)
    }

    pub fn restore(&mut self, state: &State) -> Result<()> {
        self.position = stored::get(state, "position")?;
        self.history = History::restore(state)?;
        self.forget_old_hours();
        Ok(())
    }
}

impl Traffic {
    /// Stops at the largest volume that a signed 64-bit column holds.
    pub fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes).min(i64::MAX as u64);
        self.sent |= other.sent;
    }
}
