//! The forecasts of one origin, for all tracked devices.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use flowseer_schemas::contract::Cutoffs;
use flowseer_schemas::messages::{DeviceForecast, DeviceStep};
use flowseer_schemas::{Device, Hour};
use flowseer_state::devices::Threshold;

use crate::Result;
use crate::history::{History, Track};
use crate::inference::{HourlyContext, Model};

/// They stay as the model gave them until they are read, since messages take more than twice the room.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Forecasts {
    origin: Hour,
    model: Arc<str>,
    cutoffs: Cutoffs,
    steps: usize,
    devices: Vec<Arc<str>>,
    /// The steps of one device after another.
    outputs: Vec<[f32; 4]>,
}

impl Forecasts {
    /// `shards` is not empty. `note` is given each device, with the median and the 90% quantile of its first step.
    pub(crate) fn make(
        model: &mut Model,
        shards: &[&History],
        origin: Hour,
        steps: usize,
        mut note: impl FnMut(&Device, [f32; 2]),
    ) -> Result<Self> {
        let first = origin - model.card.context as i64;
        let mut forecasts = Self {
            origin,
            model: model.name.clone(),
            cutoffs: model.card.cutoffs.clone().unwrap_or_default(),
            steps,
            ..Self::default()
        };
        for (unobserved, tracks) in by_unobserved_hours(shards, first) {
            let per_hour = |value: fn(&Threshold) -> f32| {
                (first.0..origin.0).map(|hour| shards[0].threshold(Hour(hour)).map_or(0.0, value)).collect()
            };
            let mut shared = HourlyContext {
                origin,
                thresholds: per_hour(|hour| hour.bytes as f32),
                observed: per_hour(|hour| hour.observed),
            };
            for (hour, share) in unobserved {
                let place = (hour - first) as usize;
                shared.observed[place] = shared.observed[place].min(f32::from_bits(share));
                // As in a gap, which is how the models have learnt it.
                shared.thresholds[place] *= f32::from(shared.observed[place] > 0.0);
            }
            let fill = |track: &&Track, row: &mut [f32]| {
                track.within(first..origin).for_each(|(hour, bytes)| row[hour] = bytes as f32);
            };
            forecasts.devices.extend(tracks.iter().map(|track| track.name.clone()));
            let outputs = model.devices(&tracks, &shared, steps, fill)?;
            if forecasts.outputs.is_empty() {
                forecasts.outputs = outputs
            } else {
                forecasts.outputs.extend(outputs)
            }
            for (row, track) in (forecasts.devices.len() - tracks.len()..).zip(&tracks) {
                let DeviceStep { bytes_p50, bytes_p90, .. } = forecasts.step(row, 0);
                note(&track.device, [bytes_p50 as f32, bytes_p90 as f32]);
            }
        }
        Ok(forecasts)
    }

    pub fn devices(&self) -> &[Arc<str>] {
        &self.devices
    }

    /// For the device at `row`. `ahead` counts from zero.
    #[inline]
    pub fn step(&self, row: usize, ahead: usize) -> DeviceStep {
        let [p_active, p_elephant, median, high] = self.outputs[row * self.steps + ahead];
        let bytes = |bytes: f32| (bytes.round() as i64).max(0) as u64;
        let is_elephant = p_elephant >= self.cutoffs.elephant[ahead];
        // An elephant is active, which two separate networks do not know.
        DeviceStep {
            step: ahead as u16 + 1,
            p_active: p_active.max(p_elephant),
            p_elephant,
            active: is_elephant || p_active >= self.cutoffs.active[ahead],
            elephant: is_elephant,
            bytes_p50: bytes(median),
            bytes_p90: bytes(high.max(median)),
        }
    }

    pub fn into_messages(self) -> impl ExactSizeIterator<Item = DeviceForecast> {
        (0..self.devices.len()).map(move |row| DeviceForecast {
            origin: self.origin,
            device: self.devices[row].clone(),
            model: self.model.clone(),
            valid_until: self.origin + self.steps as i64,
            steps: (0..self.steps).map(|ahead| self.step(row, ahead)).collect(),
        })
    }
}

/// The devices with traffic from `first` on. A model takes the same observed shares for a whole batch, so they are
/// grouped by the hours in which their exporters were cut off, each with the bits of its share.
fn by_unobserved_hours<'a>(
    shards: &[&'a History],
    first: Hour,
) -> BTreeMap<Vec<(Hour, u32)>, Vec<&'a Track>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for history in shards {
        let mut hours = HashMap::<_, Vec<_>>::new();
        for (&hour, devices) in history.unobserved.range(first..) {
            devices
                .iter()
                .for_each(|(device, share)| hours.entry(device).or_default().push((hour, share.to_bits())));
        }
        for track in history.tracks().iter().filter(|track| track.is_active_since(first)) {
            let own = if hours.is_empty() { None } else { hours.remove(&track.device) };
            groups.entry(own.unwrap_or_default()).or_default().push(track);
        }
    }
    groups
}
