//! How far in receive time one input partition is. It never moves back.
//!
//! Evidence is only ever given for seconds that the partition has not passed yet. So a lane holds all
//! the evidence for a window by the time that it may close it.

use std::collections::BTreeMap;

use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::stored::{self, Changes, State};
use flowseer_schemas::{Millis, Second};
use serde::{Deserialize, Serialize};

use super::clock_steps::{ListeningTime, PendingJump};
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
    #[serde(skip)]
    listening: ListeningTime,
    #[serde(skip)]
    jump: PendingJump,
}

impl Progress {
    /// Returns the second that the partition is in for this datagram, which stays `disorder` seconds behind
    /// the newest. The datagram is late if that is past its own.
    pub fn datagram(&mut self, received: Millis, disorder: i64, timeout_millis: i64) -> Second {
        let second = received.second();
        self.resume(second + disorder);
        let reached = received - disorder * Second::MILLIS;
        let watermark = self.passed.map(Second::start);
        let tolerance = timeout_millis + disorder * Second::MILLIS;
        let is_believed = self.jump.believes(reached, watermark, tolerance);
        if is_believed && watermark.is_some_and(|watermark| reached - watermark > tolerance) {
            // Datagrams have gone on for longer than the time-out, and no heartbeat has come.
            self.collectors.clear();
        }
        if self.collectors.is_empty() && Some(second) >= self.passed {
            self.evidence.heard.insert(second..second + 1);
            self.passed = self.passed.max(is_believed.then_some(second - disorder));
        }
        self.passed.map_or(second, |passed| passed.max(second - disorder))
    }

    /// For a partition that has gone quiet: no message speaks against a pending jump any more.
    pub fn follow_pending_jump(&mut self) {
        if let Some(newest) = self.jump.take().filter(|_| self.collectors.is_empty()) {
            self.passed = self.passed.max(Some(newest.second()));
        }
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
            Heartbeat::Recorded { at } => self.recorded(at, disorder, timeout_millis),
            Heartbeat::Lost { from, to } => {
                self.evidence.lost.insert(from.second()..to.second() + 1);
                return Ok(());
            }
            Heartbeat::Live { ref collector, from, to } => {
                self.listened(collector, from, to, timeout_millis)?;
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

    /// A recording is in order, so its jumps are believed at once.
    fn recorded(&mut self, at: Millis, disorder: i64, timeout_millis: i64) {
        let second = at.second();
        self.resume(second + disorder);
        self.jump.take();
        self.collectors.retain(|_, stretch| at - stretch.to <= timeout_millis);
        self.follow_collectors(timeout_millis);
        if self.collectors.is_empty() && Some(second) >= self.passed {
            self.evidence.heard.insert(second..second + 1);
            self.passed = self.passed.max(Some(second - disorder));
        }
    }

    fn listened(
        &mut self,
        collector: &str,
        from: Millis,
        to: Millis,
        timeout_millis: i64,
    ) -> Result<(), Fault> {
        self.resume(to.second());
        self.jump.take();
        let stretch = match self.collectors.get(collector).copied() {
            None if self.collectors.len() >= MAX_COLLECTORS => {
                return Err(Fault::OverLimit { what: "collectors", limit: MAX_COLLECTORS });
            }
            Some(known)
                if from <= known.to && self.listening.is_step(collector, to - from, timeout_millis) =>
            {
                // Nobody listened during the step. The old time holds the watermark for one time-out, as a
                // collector that has died would, in case the clock steps back.
                let old_time = format!("{collector} before its clock stepped");
                self.listening.hear(&old_time, 0);
                self.collectors.insert(old_time, known);
                Stretch { from: to, to }
            }
            Some(known) if from <= known.to && known.to - to <= timeout_millis => {
                Stretch { from: known.from, to: to.max(known.to) }
            }
            _ => Stretch { from, to },
        };
        self.listening.hear(collector, to - from.max(stretch.from));
        self.collectors.insert(collector.to_owned(), stretch);
        let first_whole = (stretch.from + (Second::MILLIS - 1)).second();
        let first = self.passed.map_or(first_whole, |passed| passed.max(first_whole));
        self.evidence.listened.insert(first..stretch.to.second());

        // Being behind another collector's clock is not enough to be given up on: that clock may be the wrong one.
        self.collectors.retain(|name, stretch| {
            to - stretch.to <= timeout_millis || self.listening.silence(name) <= timeout_millis
        });
        self.follow_collectors(timeout_millis);
        Ok(())
    }

    /// The slowest collector sets the pace, unless it is so far behind the watermark that its data is late anyway.
    fn follow_collectors(&mut self, timeout_millis: i64) {
        self.listening.retain(|name| self.collectors.contains_key(name));
        let is_in_time =
            |to: &Millis| self.passed.is_none_or(|passed| passed.start() - *to <= timeout_millis);
        let slowest = self.collectors.values().map(|stretch| stretch.to).filter(is_in_time).min();
        self.passed = self.passed.max(slowest.map(Millis::second));
    }

    pub fn save(&self, prefix: &str, changes: &mut Changes) -> stored::Result<()> {
        changes.put(format!("{prefix}progress"), self)?;
        changes.put(format!("{prefix}clock-steps"), &(&self.listening, self.jump))
    }

    pub fn restore(state: &State, prefix: &str) -> stored::Result<Self> {
        let (listening, jump) = stored::get(state, &format!("{prefix}clock-steps"))?;
        Ok(Self { listening, jump, ..stored::get(state, &format!("{prefix}progress"))? })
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

    /// Heartbeats of 100 ms through these seconds, from each collector with its clock so many seconds off.
    fn listen(progress: &mut Progress, seconds: std::ops::Range<i64>, collectors: &[(&str, i64)]) {
        for now in (1_000 * seconds.start..1_000 * seconds.end).step_by(100) {
            for &(collector, error) in collectors {
                progress.datagram(Millis(now + 1_000 * error), 0, 10_000);
                beat(progress, collector, now + 1_000 * error, now + 1_000 * error + 100);
            }
        }
    }

    fn listened(progress: &mut Progress) -> Vec<(i64, i64)> {
        progress.report().evidence.listened.iter().map(|span| (span.start.0, span.end.0)).collect()
    }

    #[test]
    fn a_step_of_one_clock_does_not_move_the_watermark_past_the_other() {
        for (step, lasts) in [(1_800, 1), (15, 1), (15, 100), (1_800, 100), (-1_800, 100), (-15, 100)] {
            let mut progress = Progress::default();
            listen(&mut progress, 5_000..5_010, &[("good", 0), ("bad", 0)]);
            if step > 0 {
                beat(&mut progress, "bad", 5_010_000, 5_010_000 + 1_000 * step);
            }
            for second in 5_010..5_200 {
                let error = if second < 5_010 + lasts { step } else { 0 };
                listen(&mut progress, second..second + 1, &[("bad", error), ("good", 0)]);
                let behind = Second(second + 1) - progress.passed.unwrap();
                assert!((0..=11).contains(&behind), "{behind} s behind after a step of {step} s");
            }
            assert_eq!(progress.passed, Some(Second(5_200)));
            assert_eq!(listened(&mut progress)[0], (5_000, 5_200));
        }
    }

    #[test]
    fn a_lone_collector_is_followed_only_if_its_step_lasts_and_the_step_is_a_gap() {
        for (lasts, observed) in
            [(1, vec![(0, 10), (11, 60), (1_810, 1_811)]), (50, vec![(0, 10), (1_810, 1_860)])]
        {
            let mut progress = Progress::default();
            listen(&mut progress, 0..10, &[("lone", 0)]);
            beat(&mut progress, "lone", 10_000, 1_810_000);
            listen(&mut progress, 10..10 + lasts, &[("lone", 1_800)]);
            listen(&mut progress, 10 + lasts..60, &[("lone", 0)]);
            assert_eq!(progress.passed, Some(Second(observed[1].1)));
            assert_eq!(listened(&mut progress), observed);
        }
    }

    #[test]
    fn a_lone_collector_that_steps_back_is_followed_again_from_the_watermark_on() {
        let mut progress = Progress::default();
        listen(&mut progress, 100..110, &[("lone", 0)]);
        listen(&mut progress, 110..200, &[("lone", -60)]);
        assert_eq!((progress.passed, listened(&mut progress)), (Some(Second(140)), vec![(100, 140)]));
    }

    #[test]
    fn without_heartbeats_a_jump_is_followed_once_it_lasts_and_nothing_speaks_against_it() {
        let mut progress = Progress::default();
        let mut receive = |second: i64| {
            progress.datagram(Second(second).start(), 1, 10_000);
            progress.passed.unwrap().0
        };
        for second in 0..100 {
            assert_eq!((receive(second), receive(second + 1_800)), (second - 1, second - 1));
        }
        assert_eq!([1_900, 1_905, 1_911].map(&mut receive), [98, 98, 1_910]);
        assert_eq!(receive(5_000), 1_910);
        progress.follow_pending_jump();
        assert_eq!(progress.passed, Some(Second(4_999)));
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
