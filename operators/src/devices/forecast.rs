//! Feeds the tracked devices' histories to the model, a batch at a time.

use flowseer_schemas::Hour;
use flowseer_schemas::messages::{DeviceForecast, DeviceStep, Threshold};

use super::history::{History, Track};
use crate::Result;
use crate::inference::{HourlyContext, Model};

const BATCH_DEVICES: usize = 1_024;

pub fn forecast(
    model: &mut Model,
    history: &History,
    origin: Hour,
    steps: usize,
) -> Result<Vec<DeviceForecast>> {
    let (context, cutoffs) = (model.card.context, model.card.cutoffs.clone().unwrap_or_default());
    let first = origin - context as i64;
    let tracked: Vec<&Track> = history.tracks().filter(|track| track.last_active() >= first).collect();
    let per_hour = |value: fn(&Threshold) -> f32| {
        (first.0..origin.0).map(|hour| history.threshold(Hour(hour)).map_or(0.0, value)).collect()
    };
    let shared = HourlyContext {
        origin,
        thresholds: per_hour(|hour| hour.bytes as f32),
        observed: per_hour(|hour| hour.observed),
    };

    let mut forecasts = Vec::with_capacity(tracked.len());
    for tracks in tracked.chunks(BATCH_DEVICES) {
        let [p_active, p_elephant, median, high] =
            model.devices(&windows(tracks, origin, context), &shared)?;
        for (row, track) in tracks.iter().enumerate() {
            let step = |index: usize| {
                let (cell, bytes) =
                    (row * model.card.steps + index, |bytes: f32| (bytes.round() as i64).max(0) as u64);
                let is_elephant = p_elephant[cell] >= cutoffs.elephant[index];
                // An elephant is active, which two separate networks do not know.
                DeviceStep {
                    step: index as u16 + 1,
                    p_active: p_active[cell].max(p_elephant[cell]),
                    p_elephant: p_elephant[cell],
                    active: is_elephant || p_active[cell] >= cutoffs.active[index],
                    elephant: is_elephant,
                    bytes_p50: bytes(median[cell]),
                    bytes_p90: bytes(high[cell].max(median[cell])),
                }
            };
            let (device, model, valid_until) =
                (track.name.clone(), model.name.clone(), origin + steps as i64);
            forecasts.push(DeviceForecast {
                origin,
                device,
                model,
                valid_until,
                steps: (0..steps).map(step).collect(),
            });
        }
    }
    Ok(forecasts)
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
