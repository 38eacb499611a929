//! Points that sample the same traffic each estimate it. The largest estimate is too high on average, and their mean
//! is nearer to the truth than any of them.

use super::view::{View, total_bytes};

/// Estimates that are more deviations apart than this are not of the same traffic.
const MAX_DEVIATIONS: f64 = 3.0;

fn variance(views: &[View]) -> f64 {
    views.iter().map(|view| view.variance).sum()
}

/// The bytes of a device's `base`, averaged with each set of `copies` that has seen all of it too. A copy is a point
/// that adds nothing, and comes with the points that it shares traffic with.
pub fn average(base: &[View], copies: &[(View, &[View])], is_within: impl Fn(&View, &View) -> bool) -> u64 {
    if variance(base) == 0.0 {
        return total_bytes(base);
    }
    // No two points of a layer share traffic, so they add up.
    let mut layers: Vec<Vec<View>> = Vec::new();
    for (view, sharing) in copies {
        let is_apart = |member: &View| sharing.iter().all(|other| other.point != member.point);
        match layers.iter_mut().find(|layer| layer.iter().all(is_apart)) {
            Some(layer) => layer.push(*view),
            None => layers.push(vec![*view]),
        }
    }
    let agrees = |layer: &&[View]| {
        let difference = total_bytes(base).abs_diff(total_bytes(layer)) as f64;
        variance(layer) > 0.0
            && difference <= MAX_DEVIATIONS * (variance(base) + variance(layer)).sqrt()
            && base.iter().all(|point| layer.iter().any(|other| is_within(point, other)))
    };
    let mut weighted = 0.0;
    let mut weights = 0.0;
    for estimate in layers.iter().map(Vec::as_slice).filter(agrees).chain([base]) {
        // This is inverse to the sampling rate, and so does not favour the estimate that came out low.
        let weight = total_bytes(estimate) as f64 / variance(estimate);
        weighted += weight * total_bytes(estimate) as f64;
        weights += weight;
    }
    (weighted / weights).round() as u64
}
