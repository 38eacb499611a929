//! Feeds the tracked devices' histories to the two gaNet-C models, a batch at a time.

use flowseer_schemas::Hour;
use flowseer_schemas::messages::{DeviceForecast, DeviceStep, Threshold};

use super::history::{History, Track};
use crate::Result;
use crate::inference::{HourlyContext, Model};

const BATCH_DEVICES: usize = 1_024;

pub struct DeviceModels {
    pub active: Model,
    pub elephant: Model,
}

impl DeviceModels {
    pub(super) fn context(&self) -> usize {
        self.active.card.context.max(self.elephant.card.context)
    }

    pub(super) fn require_steps(&self, steps: usize) -> Result<()> {
        [&self.active, &self.elephant]
            .iter()
            .try_for_each(|model| model.require_steps("devices.steps", steps))
    }

    pub(super) fn forecast(
        &mut self,
        history: &History,
        origin: Hour,
        steps: usize,
    ) -> Result<Vec<DeviceForecast>> {
        let first = origin - self.context() as i64;
        let tracked: Vec<&Track> = history.tracks().filter(|track| track.last_active() >= first).collect();
        if tracked.is_empty() {
            return Ok(Vec::new());
        }
        let per_hour = |value: fn(&Threshold) -> f32| {
            (first.0..origin.0).map(|hour| history.threshold(Hour(hour)).map_or(0.0, value)).collect()
        };
        let shared = HourlyContext {
            origin,
            thresholds: per_hour(|hour| hour.bytes as f32),
            observed: per_hour(|hour| hour.observed),
        };

        let Self { active, elephant } = self;
        let mut forecasts = Vec::with_capacity(tracked.len());
        for tracks in tracked.chunks(BATCH_DEVICES) {
            let mut volumes = windows(tracks, origin, active.card.context);
            let p_active = active.probabilities(&volumes, &shared)?;
            if elephant.card.context != active.card.context {
                volumes = windows(tracks, origin, elephant.card.context);
            }
            let p_elephant = elephant.probabilities(&volumes, &shared)?;
            let rows = p_active.chunks(active.card.steps).zip(p_elephant.chunks(elephant.card.steps));
            for (track, (p_active, p_elephant)) in tracks.iter().zip(rows) {
                let step = |index: usize| {
                    let is_elephant = p_elephant[index] >= elephant.card.cutoffs[index];
                    // An elephant is active, which two separate models do not know.
                    DeviceStep {
                        step: index as u16 + 1,
                        p_active: p_active[index].max(p_elephant[index]),
                        p_elephant: p_elephant[index],
                        active: is_elephant || p_active[index] >= active.card.cutoffs[index],
                        elephant: is_elephant,
                    }
                };
                forecasts.push(DeviceForecast {
                    origin,
                    device: track.name.clone(),
                    active_model: active.name.clone(),
                    elephant_model: elephant.name.clone(),
                    valid_until: origin + steps as i64,
                    steps: (0..steps).map(step).collect(),
                });
            }
        }
        Ok(forecasts)
    }
}

/// The `context` hours before `origin`, for one track after another.
fn windows(tracks: &[&Track], origin: Hour, context: usize) -> Vec<f32> {
    let mut volumes = vec![0.0; tracks.len() * context];
    for (track, row) in tracks.iter().zip(volumes.chunks_mut(context)) {
        let (offset, known) = track.within(origin - context as i64..origin);
        row[offset..].iter_mut().zip(known).for_each(|(cell, &bytes)| *cell = bytes as f32);
    }
    volumes
}
