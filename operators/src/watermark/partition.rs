//! The watermark of one input partition. It never moves back.
//!
//! Coverage is only ever reported for seconds from the watermark on. So a stage knows all that was observed of a
//! window by the time that it may close it.

use flowseer_decoding::Fault;
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::{Millis, Second};
use flowseer_state::aggregate::{Collector, PartitionWatermark};
use flowseer_state::sums::WatermarkUpdate;

use super::coverage::Coverage;
use super::jump::believes;

const MAX_COLLECTORS: usize = 1_024;
/// A heartbeat that covers this many times as long as its collector's previous one spans a step of the clock.
const STEP_FACTOR: i64 = 10;

/// In its methods, `disorder` is how many seconds the format's messages may be out of order, and `timeout` is
/// `flows.collector_timeout` in milliseconds.
#[derive(Default)]
pub struct Watermark {
    pub state: PartitionWatermark,
    coverage: Coverage,
    /// When collectors died while another was listening. The caller takes these out.
    pub deaths: Vec<Millis>,
}

impl Watermark {
    pub fn restore(state: PartitionWatermark) -> Self {
        Self { state, ..Self::default() }
    }

    pub fn second(&self) -> Option<Second> {
        self.state.watermark
    }

    fn advance(&mut self, second: Option<Second>) {
        self.state.watermark = self.state.watermark.max(second);
    }

    /// Returns the second in which the datagram counts as having arrived. It is late if that is past its own.
    pub fn datagram(&mut self, received: Millis, disorder: i64, timeout: i64) -> Second {
        let second = received.second();
        self.resume(second + disorder);
        let reached = received - disorder * Second::MILLIS;
        let watermark = self.second().map(Second::start);
        let tolerance = timeout + disorder * Second::MILLIS;
        let is_believed = believes(&mut self.state.pending_jump, reached, watermark, tolerance);
        if is_believed && watermark.is_some_and(|watermark| reached - watermark > tolerance) {
            // Datagrams have gone on for longer than the time-out, and no heartbeat has come.
            self.state.collectors.clear();
        }
        self.follow_data(second, is_believed.then_some(second - disorder));
        self.second().map_or(second, |watermark| watermark.max(second - disorder))
    }

    /// With no collector to vouch for the time, the data itself moves the watermark.
    fn follow_data(&mut self, second: Second, reached: Option<Second>) {
        if self.state.collectors.is_empty() && Some(second) >= self.second() {
            self.coverage.data.insert(second..second + 1);
            self.advance(reached);
        }
    }

    /// For a partition that has gone quiet: no message speaks against a pending jump any more.
    pub fn follow_pending_jump(&mut self) {
        let jump = self.state.pending_jump.take().filter(|_| self.state.collectors.is_empty());
        self.advance(jump.map(|(_, newest)| newest.second()));
    }

    /// Once in each minute of the watermark: the time, for clearing out what has grown old.
    pub fn time_to_sweep(&mut self) -> Option<Second> {
        let watermark = self.second()?;
        let minute = watermark.0.div_euclid(60);
        (self.state.swept_minute.replace(minute) != Some(minute)).then_some(watermark)
    }

    pub fn heartbeat(&mut self, heartbeat: &Heartbeat, disorder: i64, timeout: i64) -> Result<(), Fault> {
        match *heartbeat {
            // A recording is in order, so its jumps are believed at once.
            Heartbeat::Recorded { at } => {
                self.resume(at.second() + disorder);
                self.state.collectors.retain(|_, collector| at - collector.to <= timeout);
                self.follow_collectors(timeout);
                self.follow_data(at.second(), Some(at.second() - disorder));
            }
            Heartbeat::Lost { from, to } => {
                self.coverage.lost.insert(from.second()..to.second() + 1);
                return Ok(());
            }
            Heartbeat::Live { ref collector, from, to } => self.listened(collector, from, to, timeout)?,
        }
        self.state.pending_jump = None;
        self.state.last_heartbeat = self.state.last_heartbeat.max(Some(heartbeat.time().second()));
        Ok(())
    }

    fn listened(&mut self, name: &str, from: Millis, to: Millis, timeout: i64) -> Result<(), Fault> {
        self.resume(to.second());
        let PartitionWatermark { collectors, listening_time, watermark, .. } = &mut self.state;
        let known = collectors.get(name).copied();
        let is_step =
            |known: Collector| known.last_span > 0 && to - from > timeout.max(STEP_FACTOR * known.last_span);
        let covered = match known {
            None if collectors.len() >= MAX_COLLECTORS => {
                return Err(Fault::OverLimit { what: "collectors", limit: MAX_COLLECTORS });
            }
            Some(known) if from <= known.to && is_step(known) => {
                // Nobody listened during the step. The old time holds the watermark for one time-out, as a
                // collector that has died would, in case the clock steps back.
                let old_time = Collector { heard_at: *listening_time, ..known };
                collectors.insert(format!("{name} before its clock stepped"), old_time);
                to..to
            }
            Some(known) if from <= known.to && known.to - to <= timeout => known.from..to.max(known.to),
            _ => from..to,
        };
        let span = to - from.max(covered.start);
        // Collectors listen side by side, so their spans do not add up.
        *listening_time = (*listening_time).max(known.map_or(*listening_time, |known| known.heard_at) + span);
        let last_span = known.filter(|_| span == 0).map_or(span, |known| known.last_span);
        let collector =
            Collector { from: covered.start, to: covered.end, heard_at: *listening_time, last_span };
        collectors.insert(name.to_owned(), collector);
        let first_whole = (covered.start + (Second::MILLIS - 1)).second();
        let first = watermark.map_or(first_whole, |watermark| watermark.max(first_whole));
        self.coverage.heartbeats.insert(first..covered.end.second());

        // Being behind another collector's clock is not enough to be given up on: that clock may be the wrong one.
        let is_dead =
            |other: &Collector| to - other.to > timeout && *listening_time - other.heard_at > timeout;
        let dead =
            Vec::from_iter(collectors.extract_if(.., |_, other| is_dead(other)).map(|(_, other)| other.to));
        // With no other collector listening, that time is a gap for all exporters anyway.
        self.deaths
            .extend(dead.into_iter().filter(|&death| collectors.values().any(|other| other.from <= death)));
        self.follow_collectors(timeout);
        Ok(())
    }

    /// The slowest collector sets the pace, unless it is so far behind the watermark that its data is late anyway.
    fn follow_collectors(&mut self, timeout: i64) {
        let is_in_time =
            |to: &Millis| self.second().is_none_or(|watermark| watermark.start() - *to <= timeout);
        let slowest = self.state.collectors.values().map(|collector| collector.to).filter(is_in_time).min();
        self.advance(slowest.map(Millis::second));
    }

    /// After messages were deleted unread, the time up to the next one is a gap.
    fn resume(&mut self, second: Second) {
        if std::mem::take(&mut self.state.lost) {
            self.coverage.lost.insert(self.second().unwrap_or_default()..second + 1);
        }
    }

    /// Its coverage is all since [`Self::forget_coverage`]. A stage may hear the same twice.
    pub fn update(&self) -> WatermarkUpdate {
        WatermarkUpdate {
            watermark: self.second(),
            last_heartbeat: self.state.last_heartbeat,
            coverage: self.coverage.stored(),
            ..WatermarkUpdate::default()
        }
    }

    pub fn forget_coverage(&mut self) {
        self.coverage = Coverage::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beat(watermark: &mut Watermark, collector: &str, from: i64, to: i64) {
        let heartbeat =
            Heartbeat::Live { collector: collector.to_owned(), from: Millis(from), to: Millis(to) };
        watermark.heartbeat(&heartbeat, 0, 10_000).unwrap();
    }

    #[test]
    fn the_slowest_collector_still_heard_sets_the_pace() {
        let mut watermark = Watermark::default();
        beat(&mut watermark, "slow", 0, 1_000);
        beat(&mut watermark, "fast", 0, 9_000);
        assert_eq!(watermark.datagram(Millis(9_500), 0, 10_000), Second(9));
        assert_eq!(watermark.second(), Some(Second(1)));
        beat(&mut watermark, "fast", 9_000, 11_001);
        assert_eq!(watermark.second(), Some(Second(11)));
        assert_eq!(watermark.datagram(Millis(1_500), 0, 10_000), Second(11));
    }

    /// Heartbeats of 100 ms through these seconds, from each collector with its clock so many seconds off.
    fn listen(watermark: &mut Watermark, seconds: std::ops::Range<i64>, collectors: &[(&str, i64)]) {
        for now in (1_000 * seconds.start..1_000 * seconds.end).step_by(100) {
            for &(collector, error) in collectors {
                watermark.datagram(Millis(now + 1_000 * error), 0, 10_000);
                beat(watermark, collector, now + 1_000 * error, now + 1_000 * error + 100);
            }
        }
    }

    fn listened(watermark: &mut Watermark) -> Vec<(i64, i64)> {
        watermark.update().coverage.heartbeats.iter().map(|(start, end)| (start.0, end.0)).collect()
    }

    #[test]
    fn a_step_of_one_clock_does_not_move_the_watermark_past_the_other() {
        for (step, lasts) in [(1_800, 1), (15, 1), (15, 100), (1_800, 100), (-1_800, 100), (-15, 100)] {
            let mut watermark = Watermark::default();
            listen(&mut watermark, 5_000..5_010, &[("good", 0), ("bad", 0)]);
            if step > 0 {
                beat(&mut watermark, "bad", 5_010_000, 5_010_000 + 1_000 * step);
            }
            for second in 5_010..5_200 {
                let error = if second < 5_010 + lasts { step } else { 0 };
                listen(&mut watermark, second..second + 1, &[("bad", error), ("good", 0)]);
                let behind = Second(second + 1) - watermark.second().unwrap();
                assert!((0..=11).contains(&behind), "{behind} s behind after a step of {step} s");
            }
            assert_eq!(watermark.second(), Some(Second(5_200)));
            assert_eq!(listened(&mut watermark)[0], (5_000, 5_200));
        }
    }

    #[test]
    fn a_lone_collector_is_followed_only_if_its_step_lasts_and_the_step_is_a_gap() {
        for (lasts, observed) in
            [(1, vec![(0, 10), (11, 60), (1_810, 1_811)]), (50, vec![(0, 10), (1_810, 1_860)])]
        {
            let mut watermark = Watermark::default();
            listen(&mut watermark, 0..10, &[("lone", 0)]);
            beat(&mut watermark, "lone", 10_000, 1_810_000);
            listen(&mut watermark, 10..10 + lasts, &[("lone", 1_800)]);
            listen(&mut watermark, 10 + lasts..60, &[("lone", 0)]);
            assert_eq!(watermark.second(), Some(Second(observed[1].1)));
            assert_eq!(listened(&mut watermark), observed);
        }
    }

    #[test]
    fn a_lone_collector_that_steps_back_is_followed_again_from_the_watermark_on() {
        let mut watermark = Watermark::default();
        listen(&mut watermark, 100..110, &[("lone", 0)]);
        listen(&mut watermark, 110..200, &[("lone", -60)]);
        assert_eq!((watermark.second(), listened(&mut watermark)), (Some(Second(140)), vec![(100, 140)]));
    }

    #[test]
    fn without_heartbeats_a_jump_is_followed_once_it_lasts_and_nothing_speaks_against_it() {
        let mut watermark = Watermark::default();
        let mut receive = |second: i64| {
            watermark.datagram(Second(second).start(), 1, 10_000);
            watermark.second().unwrap().0
        };
        for second in 0..100 {
            assert_eq!((receive(second), receive(second + 1_800)), (second - 1, second - 1));
        }
        assert_eq!([1_900, 1_905, 1_911].map(&mut receive), [98, 98, 1_910]);
        assert_eq!(receive(5_000), 1_910);
        watermark.follow_pending_jump();
        assert_eq!(watermark.second(), Some(Second(4_999)));
    }

    #[test]
    fn only_whole_seconds_of_unbroken_heartbeats_are_covered() {
        let mut watermark = Watermark::default();
        for (from, to) in [(500, 1_400), (1_400, 3_100), (3_200, 6_000)] {
            beat(&mut watermark, "a", from, to);
        }
        assert_eq!(listened(&mut watermark), [(1, 3), (4, 6)]);
    }
}
