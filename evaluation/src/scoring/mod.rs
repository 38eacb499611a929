//! Scores forecasts against what then happened, beside baselines that need no model.
//!
//! [`Outcomes`] and [`RateOutcomes`] hold each forecast until its outcome is known. The rest add up what they hand
//! over, in memory that does not grow with the number of forecasts. Forecasts and baselines are scored on the same
//! cases. Gaps and partial hours are left out.

mod admission;
mod devices;
mod flushing;
mod loads;
mod odds;
mod outcomes;
mod overview;
mod rates;
mod roster;
mod streams;

pub use self::admission::{AdmissionScores, AdmissionSimulator, Comparison};
pub use self::devices::{Confusion, Confusions, DeviceScorer, DeviceScores, TaskScores};
pub use self::loads::{LoadScorer, LoadScores};
pub use self::outcomes::{Detail, Outcomes, Settled, TASKS};
pub use self::overview::{Elephant, Hours, Overview};
pub use self::rates::{Errors, Outcome, RateOutcomes};
pub use self::streams::{StreamScorer, StreamScores};

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
