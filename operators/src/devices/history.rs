//! Each device's recent hourly volumes, as revised so far, and each hour's threshold.
//!
//! Memory is laid out by device, as the models read it. State is stored by hour, since a close
//! changes one or two hours of nearly every device.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use flowseer_schemas::Hour;
use flowseer_schemas::messages::{Threshold, Volume};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::device::Device;
use flowseer_schemas::stored::{self, Changes, State};

/// Volumes for consecutive hours, of which the first and the last are above zero.
pub struct Track {
    pub name: Arc<str>,
    first: Hour,
    bytes: Vec<u64>,
    /// What revised hours held when they closed.
    at_close: Vec<(Hour, u64)>,
}

impl Track {
    pub fn last_active(&self) -> Hour {
        self.first + (self.bytes.len() as i64 - 1)
    }

    /// The part of `hours` that the track has, and how far into `hours` it starts.
    pub fn within(&self, hours: Range<Hour>) -> (usize, &[u64]) {
        let index = |hour: Hour| (hour - self.first).clamp(0, self.bytes.len() as i64) as usize;
        let offset = (self.first - hours.start).clamp(0, hours.end - hours.start) as usize;
        (offset, &self.bytes[index(hours.start)..index(hours.end)])
    }

    fn bytes(&self, hour: Hour) -> u64 {
        self.within(hour..hour + 1).1.first().copied().unwrap_or(0)
    }

    fn bytes_at_close(&self, hour: Hour) -> u64 {
        self.at_close
            .iter()
            .find(|(revised, _)| *revised == hour)
            .map_or_else(|| self.bytes(hour), |&(_, bytes)| bytes)
    }

    fn add(&mut self, hour: Hour, bytes: u64, revision: bool) {
        if hour < self.first {
            self.bytes.splice(..0, std::iter::repeat_n(0, (self.first - hour) as usize));
            self.first = hour;
        }
        let index = (hour - self.first) as usize;
        if index >= self.bytes.len() {
            // Doubling would waste a third of the memory at a week's length.
            self.bytes.reserve_exact((index + 1).next_multiple_of(8) - self.bytes.len());
            self.bytes.resize(index + 1, 0);
        }
        if revision && self.at_close.iter().all(|(revised, _)| *revised != hour) {
            self.at_close.push((hour, self.bytes[index]));
        }
        self.bytes[index] = self.bytes[index].saturating_add(bytes).min(i64::MAX as u64);
    }
}

#[derive(Serialize, Deserialize)]
struct StoredHour {
    hour: Hour,
    threshold: Threshold,
    /// Each active device with its bytes, and with its bytes at closing if they differ.
    volumes: Vec<(Device, u64, Option<u64>)>,
}

#[derive(Default)]
pub struct History {
    tracks: BTreeMap<Device, Track>,
    /// Every hour that is no gap has one.
    thresholds: BTreeMap<Hour, Threshold>,
    changed: BTreeSet<Hour>,
}

impl History {
    pub fn len(&self) -> usize {
        self.tracks.len()
    }

    pub fn holds(&self, device: &Device) -> bool {
        self.tracks.contains_key(device)
    }

    pub fn tracks(&self) -> impl Iterator<Item = &Track> {
        self.tracks.values()
    }

    pub fn last_active_in(&self, hours: Range<Hour>) -> Vec<Device> {
        self.tracks
            .iter()
            .filter(|(_, track)| hours.contains(&track.last_active()))
            .map(|(device, _)| device.clone())
            .collect()
    }

    pub fn name_if_silent_since(&self, device: &Device, hour: Hour) -> Option<Arc<str>> {
        self.tracks.get(device).filter(|track| track.last_active() < hour).map(|track| track.name.clone())
    }

    pub fn add(&mut self, device: &Device, hour: Hour, bytes: u64, revision: bool) {
        let new = || Track {
            name: device.to_string().into(),
            first: hour,
            bytes: Vec::new(),
            at_close: Vec::new(),
        };
        self.tracks.entry(device.clone()).or_insert_with(new).add(hour, bytes, revision);
        self.changed.insert(hour);
    }

    pub fn threshold(&self, hour: Hour) -> Option<&Threshold> {
        self.thresholds.get(&hour)
    }

    pub fn first_threshold_from(&self, hour: Hour) -> Option<Hour> {
        self.thresholds.range(hour..).next().map(|(&hour, _)| hour)
    }

    pub fn set_threshold(&mut self, threshold: Threshold) {
        self.changed.insert(threshold.hour);
        self.thresholds.insert(threshold.hour, threshold);
    }

    pub fn volume(&self, device: &Device, hour: Hour, as_of: Hour) -> Option<Volume> {
        let (track, threshold) = (self.tracks.get(device)?, self.threshold(hour)?);
        let bytes = track.bytes(hour);
        Some(Volume {
            hour,
            device: track.name.clone(),
            bytes,
            bytes_at_close: track.bytes_at_close(hour),
            elephant: bytes > threshold.bytes,
            partial: threshold.observed < 1.0,
            as_of,
        })
    }

    /// Drops the hours before `oldest`, and the devices that have no others.
    pub fn forget(&mut self, oldest: Hour, oldest_revisable: Hour) {
        let kept = self.thresholds.split_off(&oldest);
        self.changed.extend(std::mem::replace(&mut self.thresholds, kept).into_keys());
        self.tracks.retain(|_, track| {
            let old = (oldest - track.first).max(0) as usize;
            let Some(silent) = track.bytes.iter().skip(old).position(|&bytes| bytes > 0) else {
                return false;
            };
            track.bytes.drain(..old + silent);
            track.first = track.first + (old + silent) as i64;
            track.at_close.retain(|&(hour, _)| hour >= oldest_revisable);
            true
        });
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        for hour in std::mem::take(&mut self.changed) {
            let key = format!("hour/{hour}");
            let Some(threshold) = self.threshold(hour).cloned() else {
                changes.remove(key);
                continue;
            };
            let volumes = self.tracks.iter().filter_map(|(device, track)| {
                let (bytes, at_close) = (track.bytes(hour), track.bytes_at_close(hour));
                (bytes > 0).then(|| (device.clone(), bytes, (at_close != bytes).then_some(at_close)))
            });
            changes.put(key, &StoredHour { hour, threshold, volumes: volumes.collect() })?;
        }
        Ok(())
    }

    pub fn restore(state: &State) -> Result<Self> {
        let mut history = Self::default();
        for entry in stored::all(state, "hour/") {
            let StoredHour { hour, threshold, volumes } = entry?;
            history.set_threshold(threshold);
            for (device, bytes, at_close) in volumes {
                history.add(&device, hour, at_close.unwrap_or(bytes), false);
                if let Some(at_close) = at_close {
                    history.add(&device, hour, bytes - at_close, true);
                }
            }
        }
        history.changed.clear();
        Ok(history)
    }
}
