//! How far in receive time one input partition is. It never moves back.
//!
//! Evidence is only ever given for seconds that the partition has not passed yet. So a lane holds all
//! the evidence for a window by the time that it may close it.

use std::collections::BTreeMap;

use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::{Millis, Second};
use serde::{Deserialize, Serialize};

use crate::coverage::Evidence;
use crate::partial::Report;
use flowseer_decoding::Fault;

const MAX_COLLECTORS: usize = 1_024;

/// The time that a collector's heartbeats have covered without a break.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Stretch {
    from: Millis,
    to: Millis,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    pub passed: Option<Second>,
    last_heartbeat: Option<Second>,
    collectors: BTreeMap<String, Stretch>,
    swept_minute: Option<i64>,
    /// Messages before the next one were deleted unread.
    pub lost: bool,
    #[serde(skip)]
    evidence: Evidence,
}

impl Progress {
    /// Returns the second that the partition is in for this datagram, which stays `disorder` seconds behind
    /// the newest. The datagram is late if that is past its own.
    pub fn datagram(&mut self, received: Millis, disorder: i64, timeout_millis: i64) -> Second {
        let second = received.second();
        self.resume(second + disorder);
        self.follow_collectors(received, timeout_millis);
        if self.collectors.is_empty() && Some(second) >= self.passed {
            self.evidence.heard.insert(second..second + 1);
            self.passed = self.passed.max(Some(second - disorder));
        }
        self.passed.map_or(second, |passed| passed.max(second - disorder))
    }

    /// Once in each minute that the partition is in: the time, for clearing out what has grown old.
    pub fn time_to_sweep(&mut self) -> Option<Second> {
        let passed = self.passed?;
        let minute = passed.0.div_euclid(60);
        (self.swept_minute.replace(minute) != Some(minute)).then_some(passed)
    }

    pub fn heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        disorder: i64,
        timeout_millis: i64,
    ) -> Result<(), Fault> {
        match *heartbeat {
            Heartbeat::Recorded { at } => drop(self.datagram(at, disorder, timeout_millis)),
            Heartbeat::Lost { from, to } => {
                self.evidence.lost.insert(from.second()..to.second() + 1);
                return Ok(());
            }
            Heartbeat::Live { ref collector, from, to } => {
                self.resume(to.second());
                let stretch = match self.collectors.get(collector) {
                    Some(known) if from <= known.to => Stretch { from: known.from, to: to.max(known.to) },
                    None if self.collectors.len() >= MAX_COLLECTORS => {
                        return Err(Fault::OverLimit { what: "collectors", limit: MAX_COLLECTORS });
                    }
                    _ => Stretch { from, to },
                };
                self.collectors.insert(collector.clone(), stretch);
                let first_whole = (stretch.from + (Second::MILLIS - 1)).second();
                let first = self.passed.map_or(first_whole, |passed| passed.max(first_whole));
                self.evidence.listened.insert(first..stretch.to.second());
                self.follow_collectors(to, timeout_millis);
            }
        }
        self.last_heartbeat = self.last_heartbeat.max(Some(heartbeat.time().second()));
        Ok(())
    }

    fn resume(&mut self, second: Second) {
        if std::mem::take(&mut self.lost) {
            self.evidence.lost.insert(self.passed.unwrap_or_default()..second + 1);
        }
    }

    /// While any collector is heard, the slowest one sets the pace.
    fn follow_collectors(&mut self, now: Millis, timeout_millis: i64) {
        self.collectors.retain(|_, stretch| now - stretch.to <= timeout_millis);
        self.passed = self.passed.max(self.collectors.values().map(|stretch| stretch.to.second()).min());
    }

    pub fn report(&mut self) -> Report {
        let Self { passed, last_heartbeat, .. } = *self;
        Report { passed, last_heartbeat, evidence: std::mem::take(&mut self.evidence), ..Report::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beat(progress: &mut Progress, collector: &str, from: i64, to: i64) {
        let heartbeat =
            Heartbeat::Live { collector: collector.to_owned(), from: Millis(from), to: Millis(to) };
        progress.heartbeat(&heartbeat, 0, 10_000).unwrap();
    }

    #[test]
    fn the_slowest_collector_still_heard_sets_the_pace() {
        let mut progress = Progress::default();
        beat(&mut progress, "slow", 0, 1_000);
        beat(&mut progress, "fast", 0, 9_000);
        assert_eq!(progress.datagram(Millis(9_500), 0, 10_000), Second(9));
        assert_eq!(progress.passed, Some(Second(1)));
        beat(&mut progress, "fast", 9_000, 11_001);
        assert_eq!(progress.passed, Some(Second(11)));
        assert_eq!(progress.datagram(Millis(1_500), 0, 10_000), Second(11));
    }

    #[test]
    fn only_whole_seconds_of_unbroken_heartbeats_are_covered() {
        let mut progress = Progress::default();
        for (from, to) in [(500, 1_400), (1_400, 3_100), (3_200, 6_000)] {
            beat(&mut progress, "a", from, to);
        }
        let listened: Vec<_> = progress.report().evidence.listened.iter().collect();
        assert_eq!(listened, [Second(1)..Second(3), Second(4)..Second(6)]);
    }
}
