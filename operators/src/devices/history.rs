//! Each device's recent hourly volumes, as revised so far, and each hour's threshold.
//!
//! Memory is laid out by device, as the models read it. State is stored by hour, since a close changes one or two
//! hours of many devices. Tracks are sorted by device, and so is an hour's traffic, so the two meet in one pass.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowseer_schemas::Hour;
use flowseer_schemas::messages::{Threshold, Volume};
use flowseer_schemas::stored::{self, Changes, State};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::track::Track;
use crate::Result;
use crate::device::Device;

#[derive(Serialize, Deserialize)]
struct StoredHour {
    threshold: Threshold,
    /// Each active device in order, with its bytes, and with its bytes at closing if they differ.
    volumes: Vec<(Device, u64, Option<u64>)>,
}

#[derive(Default)]
pub struct History {
    tracks: Vec<Track>,
    /// Every hour that is no gap has one.
    thresholds: BTreeMap<Hour, Threshold>,
    /// What revised volumes were when their hour closed.
    at_close: BTreeMap<Hour, HashMap<Device, u64>>,
    changed: BTreeSet<Hour>,
}

impl History {
    pub fn tracks(&self) -> &[Track] {
        &self.tracks
    }

    pub fn track(&self, device: &Device) -> Option<&Track> {
        self.tracks.binary_search_by(|track| track.device.cmp(device)).ok().map(|place| &self.tracks[place])
    }

    /// Where the tracks of these devices are. They come in order, and may repeat.
    pub fn places<'a>(&self, devices: impl Iterator<Item = &'a Device>) -> Vec<Option<usize>> {
        let mut tracks = self.tracks.iter().enumerate().peekable();
        let place = |device| {
            while tracks.next_if(|(_, track)| &track.device < device).is_some() {}
            tracks.peek().filter(|(_, track)| &track.device == device).map(|&(place, _)| place)
        };
        devices.map(place).collect()
    }

    /// Like [`Self::places`], but it starts a track for each device that has none.
    pub fn places_for<'a>(&mut self, devices: impl Iterator<Item = &'a Device> + Clone) -> Vec<usize> {
        let mut places = self.places(devices.clone());
        let mut new = Vec::from_iter(
            devices.clone().zip(&places).filter(|(_, place)| place.is_none()).map(|(device, _)| device),
        );
        if !new.is_empty() {
            new.dedup();
            self.tracks.extend(new.into_iter().cloned().map(Track::new));
            // This sort finds the two ordered runs, and only merges them.
            self.tracks.sort_by(|a, b| a.device.cmp(&b.device));
            places = self.places(devices);
        }
        places.into_iter().flatten().collect()
    }

    pub fn add(&mut self, place: usize, hour: Hour, bytes: u64, is_revision: bool) {
        let track = &mut self.tracks[place];
        let before = track.add(hour, bytes);
        if is_revision {
            self.at_close.entry(hour).or_default().entry(track.device.clone()).or_insert(before);
        }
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

    fn revised_from(&self, track: &Track, hour: Hour) -> Option<u64> {
        self.at_close.get(&hour)?.get(&track.device).copied()
    }

    pub fn volume(&self, place: usize, hour: Hour, as_of: Hour) -> Option<Volume> {
        let (track, threshold) = (&self.tracks[place], self.threshold(hour)?);
        let bytes = track.bytes(hour);
        Some(Volume {
            hour,
            device: Arc::clone(&track.name),
            bytes,
            bytes_at_close: self.revised_from(track, hour).unwrap_or(bytes),
            elephant: bytes > threshold.bytes,
            partial: threshold.observed < 1.0,
            as_of,
        })
    }

    /// Drops the hours before `oldest`, and the devices that have no others.
    pub fn forget(&mut self, oldest: Hour, oldest_revisable: Hour) {
        let kept = self.thresholds.split_off(&oldest);
        self.changed.extend(std::mem::replace(&mut self.thresholds, kept).into_keys());
        self.at_close = self.at_close.split_off(&oldest_revisable);
        self.tracks.retain_mut(|track| track.forget_before(oldest));
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        for hour in std::mem::take(&mut self.changed) {
            let key = format!("hour/{hour}");
            let Some(threshold) = self.threshold(hour).cloned() else {
                changes.remove(key);
                continue;
            };
            let volumes = self.tracks.iter().filter_map(|track| {
                let bytes = track.bytes(hour);
                (bytes > 0).then(|| (track.device.clone(), bytes, self.revised_from(track, hour)))
            });
            changes.put(key, &StoredHour { threshold, volumes: volumes.collect() })?;
        }
        Ok(())
    }

    pub fn restore(state: &State) -> Result<Self> {
        let mut history = Self::default();
        for entry in stored::all(state, "hour/") {
            let StoredHour { threshold, volumes } = entry?;
            let (hour, places) =
                (threshold.hour, history.places_for(volumes.iter().map(|(device, ..)| device)));
            history.thresholds.insert(hour, threshold);
            for ((device, bytes, at_close), place) in volumes.into_iter().zip(places) {
                history.tracks[place].add(hour, bytes);
                if let Some(at_close) = at_close {
                    history.at_close.entry(hour).or_default().insert(device, at_close);
                }
            }
        }
        Ok(history)
    }
}
