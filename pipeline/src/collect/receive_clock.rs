//! The clock that stamps datagrams: the system's, less the steps that turn out to be mistakes.
//!
//! When the system clock steps, receive time goes on by the monotonic clock. The step is followed once it has lasted
//! for a while, unless the exporters' own clocks agree with the time before it.

use std::time::Instant;

use flowseer_decoding::datagram::export_time;
use flowseer_schemas::Millis;
use tracing::{info, warn};

use crate::clock;

/// Smaller steps, such as a leap second, are followed at once.
const MAX_UNQUESTIONED_MILLIS: i64 = 1_100;
const TRIAL_MILLIS: i64 = 30_000;
/// An exporter whose clock is further than this from both times has no say.
const MAX_WITNESS_MILLIS: i64 = 300_000;

/// A step that has not been followed yet.
struct Trial {
    ends: i64,
    step: i64,
    /// Datagrams that agree with the time before the step, less those that agree with the time after it.
    objections: i64,
}

pub struct ReceiveClock {
    started: Instant,
    /// The receive time at `started`.
    origin: Millis,
    trial: Option<Trial>,
    has_stepped: bool,
}

impl ReceiveClock {
    pub fn start() -> Self {
        Self { started: Instant::now(), origin: clock::now(), trial: None, has_stepped: false }
    }

    pub fn now(&mut self) -> Millis {
        self.read(clock::now(), self.started.elapsed().as_millis() as i64)
    }

    fn read(&mut self, system: Millis, uptime: i64) -> Millis {
        let step = system - (self.origin + uptime);
        let new_trial = Some(Trial { ends: uptime + TRIAL_MILLIS, step, objections: 0 });
        match &self.trial {
            _ if step.abs() <= MAX_UNQUESTIONED_MILLIS => {
                self.origin = self.origin + step;
                if self.trial.take().is_some() {
                    info!("the system clock agrees with receive time again");
                }
            }
            Some(trial) if (trial.step - step).abs() > MAX_UNQUESTIONED_MILLIS => self.trial = new_trial,
            Some(trial) if uptime < trial.ends => {}
            Some(trial) if trial.objections <= 0 => {
                warn!("receive time follows the system clock's step of {:+} s", step / 1_000);
                self.origin = self.origin + step;
                self.trial = None;
                self.has_stepped = true;
            }
            _ => {
                warn!(
                    "the system clock has stepped by {:+} s; receive time goes on without the step",
                    step / 1_000
                );
                self.trial = new_trial;
            }
        }
        self.origin + uptime
    }

    pub fn is_in_doubt(&self) -> bool {
        self.trial.is_some()
    }

    /// Lets the exporter of a datagram speak for or against the step on trial.
    pub fn witness(&mut self, payload: &[u8], received: Millis) {
        let Some((trial, exported)) = self.trial.as_mut().zip(export_time(payload)) else { return };
        let [before, after] = [received, received + trial.step].map(|time| (exported.start() - time).abs());
        if before.min(after) <= MAX_WITNESS_MILLIS {
            trial.objections += (after - before).signum();
        }
    }

    /// Whether a step has been followed since this was last asked.
    pub fn take_step(&mut self) -> bool {
        std::mem::take(&mut self.has_stepped)
    }
}

#[cfg(test)]
mod tests {
    use flowseer_decoding::datagram::build::Header;

    use super::*;

    const START: Millis = Millis(1_704_110_400_000);

    /// How many seconds receive time is off after two minutes, in which the system's and an exporter's clocks are off
    /// as these functions of the second say.
    fn error_after(system: impl Fn(i64) -> i64, exporter: impl Fn(i64) -> Option<i64>) -> (i64, bool) {
        let mut clock = ReceiveClock { origin: START, ..ReceiveClock::start() };
        let mut error = 0;
        for second in 0..120 {
            let truth = START + 1_000 * second;
            let received = clock.read(truth + 1_000 * system(second), 1_000 * second);
            if let Some(off) = exporter(second) {
                clock.witness(
                    &Header { exported: truth.second() + off, ..Header::default() }.ipfix(&[]),
                    received,
                );
            }
            error = (received - truth) / 1_000;
        }
        (error, clock.take_step())
    }

    #[test]
    fn a_step_is_followed_only_if_it_lasts_and_no_exporter_objects() {
        for step in [1_800, -1_800, 15, -15, 400_000_000] {
            let during = |seconds: std::ops::Range<i64>| {
                move |second| if seconds.contains(&second) { step } else { 0 }
            };
            assert_eq!(error_after(during(5..25), |_| None), (0, false));
            assert_eq!(error_after(during(5..120), |_| Some(0)), (0, false));
            assert_eq!(error_after(during(5..120), |_| None), (step, true));
            assert_eq!(error_after(during(5..120), |_| Some(step)), (step, true));
            assert_eq!(error_after(during(5..120), |_| Some(86_400)), (step, true));
        }
    }
}
