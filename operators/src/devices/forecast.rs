//! Feeds the tracked devices' histories to the model, a batch at a time.

use flowseer_schemas::Hour;
use flowseer_schemas::messages::{DeviceForecast, DeviceStep, Threshold};

use super::history::History;
use super::track::Track;
use crate::Result;
use crate::inference::{HourlyContext, Model};

pub fn forecast(
    model: &mut Model,
    history: &History,
    origin: Hour,
    steps: usize,
) -> Result<Vec<DeviceForecast>> {
    let (name, context, stride) = (model.name.clone(), model.card.context, model.card.steps);
    let (cutoffs, first) = (model.card.cutoffs.clone().unwrap_or_default(), origin - context as i64);
    let tracked = Vec::from_iter(history.tracks().iter().filter(|track| track.is_active_since(first)));
    let per_hour = |value: fn(&Threshold) -> f32| {
        (first.0..origin.0).map(|hour| history.threshold(Hour(hour)).map_or(0.0, value)).collect()
    };
    let shared = HourlyContext {
        origin,
        thresholds: per_hour(|hour| hour.bytes as f32),
        observed: per_hour(|hour| hour.observed),
    };
    let fill = |track: &&Track, row: &mut [f32]| {
        track.within(first..origin).for_each(|(hour, bytes)| row[hour] = bytes as f32);
    };
    let read = |track: &&Track, row: usize, [p_active, p_elephant, median, high]: &[Vec<f32>; 4]| {
        let step = |index: usize| {
            let (cell, bytes) = (row * stride + index, |bytes: f32| (bytes.round() as i64).max(0) as u64);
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
        let (device, model, valid_until) = (track.name.clone(), name.clone(), origin + steps as i64);
        DeviceForecast { origin, device, model, valid_until, steps: (0..steps).map(step).collect() }
    };
    model.devices(&tracked, &shared, fill, read)
}
