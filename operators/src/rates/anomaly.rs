//! Finds sustained gaps between a stream's forecast and its counts.
//!
//! The last three seconds are held against the forecast that was made before them, which they cannot have pulled
//! along. The unit is the model's usual error: that of the recent past, or its own interval if that is wider, as
//! in the second of a flush.

use std::collections::VecDeque;
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::{Anomaly, AnomalyKind, RateStep};
use serde::{Deserialize, Serialize};

/// How many seconds in a row start an event, and end it.
pub const SUSTAINED: usize = 3;
/// Each of them has to be this share of the threshold away.
const EACH_SECOND: f64 = 0.6;
const MEMORY_SECONDS: usize = 600;
const MIN_MEMORY_SECONDS: usize = 120;
const REFRESH_SECONDS: i64 = 10;
/// For normal errors: the width of a 90% interval, and the size that four fifths stay below, in deviations.
const INTERVAL_DEVIATIONS: f64 = 3.29;
const FOUR_FIFTHS_DEVIATIONS: f64 = 1.28;
/// A level that lasts this long is the new normal.
const MAX_EVENT_SECONDS: i64 = 300;
/// For this long the model may take a return to the old level for a change.
const REBOUND_SECONDS: i64 = 150;
const MIN_PERIOD_SECONDS: i64 = 10;
/// A flush is at most this many times the size of the earlier ones.
const FLUSH_GROWTH: f64 = 3.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Event {
    start: Second,
    /// Of the last second that was still off.
    end: Second,
    /// 1 for a surge, and -1 for a drop.
    sign: f64,
    expected: f64,
    unit: f64,
    /// The flows up to `end`, and since.
    seen: f64,
    seen_since: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Detector {
    /// The model's own forecasts at the last origins, and the counts of the last seconds; oldest first.
    forecasts: VecDeque<Vec<RateStep>>,
    counts: VecDeque<f64>,
    errors: VecDeque<f32>,
    usual_error: Option<f64>,
    /// When the counts were off, and by how many flows a second, event or not.
    excursions: VecDeque<(Second, f64)>,
    excused_until: Second,
    open: Option<Event>,
    last: Option<Event>,
}

impl Event {
    fn mean(self) -> f64 {
        self.seen / (self.end - self.start) as f64
    }

    fn excess(self) -> f64 {
        self.mean() - self.expected
    }

    fn message(self, stream: &Arc<str>, is_over: bool) -> Anomaly {
        Anomaly {
            start: self.start,
            end: is_over.then_some(self.end),
            stream: stream.clone(),
            kind: if self.sign > 0.0 { AnomalyKind::Surge } else { AnomalyKind::Drop },
            expected: self.expected,
            seen: self.mean(),
        }
    }
}

impl Detector {
    /// To be called for every origin in turn, with the count of the second that ends there and the new forecast.
    /// An event is returned when it is found, and again when it is over.
    pub fn observe(
        &mut self,
        stream: &Arc<str>,
        origin: Second,
        count: f64,
        forecast: &[RateStep],
        threshold: f64,
    ) -> Option<Anomaly> {
        self.counts.push_back(count);
        self.counts.drain(..self.counts.len().saturating_sub(SUSTAINED));
        self.forecasts.push_back(forecast[..SUSTAINED].to_vec());
        let before = (self.forecasts.len() > SUSTAINED).then(|| self.forecasts.pop_front())??;
        let found = self.excursion(origin, &before, threshold);
        self.learn(origin, (count - before[SUSTAINED - 1].flows.max(0.0)).abs(), found);

        if let Some(event) = &mut self.open {
            event.seen_since += count;
            if event.sign * (count - event.expected) > EACH_SECOND * threshold * event.unit {
                (event.end, event.seen) = (origin, event.seen + std::mem::take(&mut event.seen_since));
            }
            let is_over = origin - event.end >= SUSTAINED as i64 || origin - event.start >= MAX_EVENT_SECONDS;
            return is_over.then(|| self.interrupt(stream))?;
        }
        let event = found.filter(|event| event.start >= self.excused_until)?;
        if self.is_rebound(event, threshold) || self.is_regular(event) {
            self.excused_until = origin + 1;
            return None;
        }
        self.open = Some(event);
        Some(event.message(stream, false))
    }

    /// Ends the open event, if there is one.
    pub fn interrupt(&mut self, stream: &Arc<str>) -> Option<Anomaly> {
        self.last = Some(self.open.take()?);
        self.last.map(|event| event.message(stream, true))
    }

    fn excursion(&self, origin: Second, before: &[RateStep], threshold: f64) -> Option<Event> {
        let usual = self.usual_error?;
        let unit = |step: &RateStep| usual.max((step.high - step.low) / INTERVAL_DEVIATIONS).max(1.0);
        let scores =
            before.iter().zip(&self.counts).map(|(step, count)| (count - step.flows.max(0.0)) / unit(step));
        let mean = |sum: f64| sum / SUSTAINED as f64;
        let score = mean(scores.clone().sum());
        let is_off = score.abs() > threshold
            && scores.into_iter().all(|each| each * score.signum() > EACH_SECOND * threshold);
        is_off.then(|| Event {
            start: origin - SUSTAINED as i64,
            end: origin,
            sign: score.signum(),
            expected: mean(before.iter().map(|step| step.flows.max(0.0)).sum()),
            unit: mean(before.iter().map(unit).sum()),
            seen: self.counts.iter().sum(),
            seen_since: 0.0,
        })
    }

    /// The usual error is a quantile, so that earlier events hardly raise it.
    fn learn(&mut self, origin: Second, error: f64, found: Option<Event>) {
        self.errors.push_back(error as f32);
        self.errors.drain(..self.errors.len().saturating_sub(MEMORY_SECONDS));
        if origin.0.rem_euclid(REFRESH_SECONDS) == 0 && self.errors.len() >= MIN_MEMORY_SECONDS {
            let mut errors = Vec::from(self.errors.clone());
            let four_fifths = *errors.select_nth_unstable_by(self.errors.len() * 4 / 5, f32::total_cmp).1;
            self.usual_error = Some(f64::from(four_fifths) / FOUR_FIFTHS_DEVIATIONS);
        }
        self.excursions.retain(|&(start, _)| origin - start <= MEMORY_SECONDS as i64 + REFRESH_SECONDS);
        self.excursions.extend(found.map(|event| (event.start, event.excess())));
    }

    fn is_rebound(&self, event: Event, threshold: f64) -> bool {
        self.last.is_some_and(|last| {
            let is_back = (event.mean() - last.expected).abs() < threshold * last.unit;
            event.start - last.end < REBOUND_SECONDS && event.sign != last.sign && is_back
        })
    }

    /// A flush that lasts for seconds, and comes too rarely for the model to see it coming, has come twice before
    /// at the same interval and in a like size.
    fn is_regular(&self, event: Event) -> bool {
        let ages = self
            .excursions
            .iter()
            .filter(|&&(_, excess)| (0.0..FLUSH_GROWTH).contains(&(event.excess() / excess)))
            .map(|&(start, _)| event.start - start);
        ages.clone().any(|period| {
            period >= MIN_PERIOD_SECONDS && ages.clone().any(|age| (age - 2 * period).abs() <= 2)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against a model that always says 100, within 10 or so. Each event's start, end and what was seen.
    fn events(extra: impl Fn(i64) -> f64) -> Vec<(i64, Option<i64>, f64)> {
        let (mut detector, forecast) =
            (Detector::default(), [RateStep { step: 1, flows: 100.0, low: 84.0, high: 116.0 }; SUSTAINED]);
        let found = (0..2_000).filter_map(|second| {
            detector.observe(&"all".into(), Second(second + 1), 100.0 + extra(second), &forecast, 4.5)
        });
        found.map(|event| (event.start.0, event.end.map(|end| end.0), event.seen)).collect()
    }

    fn during(seconds: std::ops::Range<i64>, flows: f64) -> impl Fn(i64) -> f64 {
        move |second| if seconds.contains(&second) { flows } else { 0.0 }
    }

    #[test]
    fn a_surge_or_a_drop_is_one_event_that_is_told_when_found_and_when_over() {
        assert_eq!(events(during(500..510, 60.0)), [(500, None, 160.0), (500, Some(510), 160.0)]);
        let with_a_pause = |second| during(500..520, -60.0)(second) + during(508..510, 60.0)(second);
        assert_eq!(events(with_a_pause), [(500, None, 40.0), (500, Some(520), 46.0)]);
    }

    #[test]
    fn what_is_short_or_small_is_none() {
        assert_eq!(events(during(500..502, 900.0)), []);
        assert_eq!(events(during(500..560, 35.0)), []);
    }

    #[test]
    fn a_long_flush_is_an_event_only_until_it_has_shown_its_period() {
        let with_a_surge =
            |second| during(200..205, 500.0)(second % 240) + during(1_400..1_405, 5_000.0)(second);
        let starts: Vec<_> = events(with_a_surge).iter().map(|event| event.0).collect();
        assert_eq!(starts, [200, 200, 440, 440, 1_400, 1_400]);
    }
}
