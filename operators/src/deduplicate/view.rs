//! One point's side of a comparison.

use flowseer_state::sums::Point;

/// What one point has seen of one channel of a device.
#[derive(Clone, Copy)]
pub struct View {
    pub point: Point,
    pub bytes: u64,
    /// The variance of `bytes`, from packet sampling.
    pub variance: f64,
    /// Less two deviations of the sampling error, so that of two equal points the more exact one comes first.
    pub least_bytes: u64,
    pub lowest_hash: u32,
}

pub fn total_bytes(views: &[View]) -> u64 {
    views.iter().fold(0, |sum, view| view.bytes.saturating_add(sum))
}
