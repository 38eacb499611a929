//! Scores forecasts against what then happened, beside baselines that need no model.
//!
//! Forecasts and baselines are scored on the same cases. Gaps and partial hours are left out.

mod devices;
mod rates;

pub use self::devices::{Confusion, DeviceScorer, DeviceScores, SettledHour, TaskScores};
pub use self::rates::{RateScorer, StreamScores};
