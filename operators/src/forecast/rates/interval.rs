//! Widens or narrows a model's interval until it would have covered the wanted share of recent seconds.
//!
//! This is conformalised quantile regression over a sliding window. It is what lets one model give
//! honest intervals on traffic that it never saw.

use std::collections::VecDeque;

use flowseer_schemas::Second;
use flowseer_schemas::messages::RateStep;

use crate::settings::{RateSettings, seconds};

/// The margin is set anew whenever the clock second divides by this.
const REFRESH_SECONDS: usize = 10;
/// With fewer seconds of outcomes than this, the model's own interval stands.
const MIN_SECONDS: usize = 30;

pub struct Calibration {
    share: f64,
    window_seconds: usize,
    steps: usize,
    /// The model's own forecasts whose last step is still to come, newest first.
    awaited: VecDeque<Vec<RateStep>>,
    /// How far each outcome lay outside its interval, in widths; negative inside it.
    misses: VecDeque<f64>,
    margin: f64,
}

/// One flow is added, so that an interval of no width can still be widened.
fn width(step: &RateStep) -> f64 {
    (step.high - step.low).max(0.0) + 1.0
}

impl Calibration {
    pub fn new(settings: &RateSettings) -> Self {
        Self {
            share: settings.interval,
            window_seconds: seconds(settings.calibration) as usize,
            steps: settings.steps,
            awaited: VecDeque::new(),
            misses: VecDeque::new(),
            margin: 0.0,
        }
    }

    /// How many earlier origins an interval can depend on.
    pub fn look_back(&self) -> usize {
        self.window_seconds + self.steps + REFRESH_SECONDS
    }

    /// To be called for every origin in turn, with the count of the second that ends there.
    pub fn adjust(&mut self, origin: Second, latest: u64, mut steps: Vec<RateStep>) -> Vec<RateStep> {
        let actual = latest as f64;
        let due = self.awaited.iter().enumerate().map(|(age, forecast)| &forecast[age]);
        self.misses.extend(due.map(|step| (step.low - actual).max(actual - step.high) / width(step)));
        self.misses.drain(..self.misses.len().saturating_sub(self.window_seconds * self.steps));
        self.awaited.truncate(self.steps - 1);
        self.awaited.push_front(steps.clone());

        if origin.0.rem_euclid(REFRESH_SECONDS as i64) == 0 && self.misses.len() >= MIN_SECONDS * self.steps {
            let mut misses = Vec::from(self.misses.clone());
            let rank = ((misses.len() as f64 * self.share) as usize).min(misses.len() - 1);
            self.margin = *misses.select_nth_unstable_by(rank, f64::total_cmp).1;
        }
        for step in &mut steps {
            let margin = self.margin * width(step);
            step.flows = step.flows.max(0.0);
            step.low = (step.low - margin).clamp(0.0, step.flows);
            step.high = (step.high + margin).max(step.flows);
        }
        steps
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn too_narrow_and_too_wide_intervals_both_come_to_cover_nine_tenths() {
        for half_width in [20.0, 900.0] {
            let mut rng = ChaCha8Rng::seed_from_u64(1);
            let mut calibration = Calibration::new(&RateSettings::default());
            let raw =
                RateStep { step: 1, flows: 1_000.0, low: 1_000.0 - half_width, high: 1_000.0 + half_width };
            let mut latest = 1_000;
            let mut covered = 0;
            for second in 0..11_000 {
                let step = calibration.adjust(Second(second), latest, vec![raw; 5])[0];
                latest = rng.random_range(800..1_200);
                covered += i32::from(second >= 1_000 && (step.low..=step.high).contains(&(latest as f64)));
            }
            assert!((8_850..9_150).contains(&covered), "{covered} of 10,000");
        }
    }
}
