//! Finds sustained gaps between a stream's forecast and its counts.
//!
//! The last three seconds are held against the forecast that was made before them, which they cannot have pulled
//! along. The unit is the model's usual error of the recent past, kept near what its own interval says: that
//! widens for the second of a flush, and is quicker to follow a change of level.

use std::collections::VecDeque;
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::{Anomaly, AnomalyKind, RateStep};
use flowseer_state::rates as stored;

/// How many seconds in a row start an event.
pub const SUSTAINED: usize = 3;
/// Each of them has to be this share of the threshold away. Nearer than that, a second is calm.
const EACH_SECOND: f64 = 0.5;
const CALM_SECONDS: i64 = 10;
pub const MEMORY_SECONDS: usize = 600;
const MIN_MEMORY_SECONDS: usize = 120;
const REFRESH_SECONDS: i64 = 10;
/// For normal errors: the width of a 90% interval, and the median size, in deviations.
const INTERVAL_DEVIATIONS: f64 = 3.29;
const MEDIAN_DEVIATIONS: f64 = 0.6745;
/// The least and the most that the unit is, in deviations of the model's own interval.
const UNIT_BOUNDS: [f64; 2] = [0.8, 1.05];
/// The least that it is, as a share of the usual error, however sure the model claims to be.
const LEAST_USUAL: f64 = 0.7;
/// By then the model has followed a new level, and a further gap is an event of its own.
const SETTLING_SECONDS: i64 = 20;
/// A level that lasts this long is the new normal.
const MAX_EVENT_SECONDS: i64 = 300;
/// For this long the model may take a return to the old level for a change.
const REBOUND_SECONDS: i64 = 150;
/// An earlier flush has to be at least this share of the one that it excuses.
const FLUSH_LIKENESS: f64 = 0.6;
/// What a replay needs around an event: the usual error, two events before it with their rebounds, and its end.
pub const LOOK_BACK_SECONDS: i64 = MEMORY_SECONDS as i64 + 2 * (MAX_EVENT_SECONDS + REBOUND_SECONDS);
/// From an event's start until its end is known.
pub const LONGEST_EVENT_SECONDS: i64 = MAX_EVENT_SECONDS + CALM_SECONDS;
pub const SUSTAINED_SECONDS: i64 = SUSTAINED as i64;

#[derive(Clone, Copy)]
struct Event {
    start: Second,
    /// Of the last second that was still off.
    end: Second,
    /// These three are in flows per second.
    expected: f64,
    seen: f64,
    /// How far from `expected` a second is still calm.
    tolerance: f64,
    /// 1 for a surge, and -1 for a drop.
    sign: f64,
}

#[derive(Clone, Default)]
pub struct Detector {
    /// The model's own forecasts at the last origins, oldest first.
    forecasts: VecDeque<Vec<RateStep>>,
    errors: VecDeque<f32>,
    usual_error: Option<f64>,
    /// Until then, a gap only continues one that was excused or has had its event.
    known_until: Second,
    open: Option<Event>,
    last: Option<Event>,
}

fn mean(counts: &[u64]) -> f64 {
    counts.iter().map(|&count| count as f64).sum::<f64>() / counts.len() as f64
}

impl Event {
    /// `counts` end at `origin`.
    fn end_at(&mut self, end: Second, counts: &[u64], origin: Second) {
        let index = |second: Second| counts.len().saturating_sub((origin - second) as usize);
        (self.end, self.seen) = (end, mean(&counts[index(self.start)..index(end)]));
    }

    fn is_undone_by(self, later: Self) -> bool {
        later.sign != self.sign && (later.seen - self.expected).abs() < self.tolerance
    }

    fn message(self, stream: &Arc<str>, is_over: bool) -> Anomaly {
        Anomaly {
            start: self.start,
            end: is_over.then_some(self.end),
            stream: stream.clone(),
            kind: if self.sign > 0.0 { AnomalyKind::Surge } else { AnomalyKind::Drop },
            expected: self.expected,
            seen: self.seen,
            group: None,
            direction: None,
            causes: Vec::new(),
        }
    }
}

impl Detector {
    pub fn restore(stored: stored::Detector) -> Self {
        let event = |stored::Event { start, end, expected, seen, tolerance, sign }| Event {
            start,
            end,
            expected,
            seen,
            tolerance,
            sign,
        };
        let step = |&(step, flows, low, high)| RateStep { step, flows, low, high };
        Self {
            forecasts: stored.forecasts.iter().map(|steps| steps.iter().map(step).collect()).collect(),
            errors: stored.errors,
            usual_error: stored.usual_error,
            known_until: stored.known_until,
            open: stored.open.map(event),
            last: stored.last.map(event),
        }
    }

    pub fn stored(&self) -> stored::Detector {
        let event = |Event { start, end, expected, seen, tolerance, sign }| stored::Event {
            start,
            end,
            expected,
            seen,
            tolerance,
            sign,
        };
        let step = |&RateStep { step, flows, low, high }| (step, flows, low, high);
        stored::Detector {
            forecasts: self.forecasts.iter().map(|steps| steps.iter().map(step).collect()).collect(),
            errors: self.errors.clone(),
            usual_error: self.usual_error,
            known_until: self.known_until,
            open: self.open.map(event),
            last: self.last.map(event),
        }
    }

    /// To be called for every origin in turn, with the counts up to it and the new forecast. An event is told
    /// when it is found, and again when it is over.
    pub fn observe(
        &mut self,
        stream: &Arc<str>,
        origin: Second,
        counts: &[u64],
        forecast: &[RateStep],
        threshold: f64,
        told: &mut Vec<Anomaly>,
    ) {
        self.forecasts.push_back(forecast[..SUSTAINED].to_vec());
        let counts = &counts[counts.len().saturating_sub(MEMORY_SECONDS)..];
        let before = (self.forecasts.len() > SUSTAINED).then(|| self.forecasts.pop_front()).flatten();
        let (Some(before), Some(latest)) = (before, counts.last_chunk::<SUSTAINED>()) else { return };
        let found = self.excursion(origin, &before, latest, threshold);
        let count = latest[SUSTAINED - 1] as f64;
        self.learn(origin, (count - before[SUSTAINED - 1].flows.max(0.0)).abs());

        let is_new =
            found.is_some_and(|event| std::mem::replace(&mut self.known_until, origin) <= event.start);
        let found = found.filter(|&event| {
            let is_rebound =
                |earlier: Event| event.start - earlier.end < REBOUND_SECONDS && earlier.is_undone_by(event);
            is_new
                && has_moved(event, counts)
                && !self.open.or(self.last).is_some_and(is_rebound)
                && !is_regular(event, counts)
        });
        if let Some(open) = &mut self.open {
            if let Some(next) = found.filter(|next| next.start - open.start >= SETTLING_SECONDS) {
                open.end_at(open.end.min(next.start), counts, origin);
            } else {
                if open.sign * (count - open.expected) > open.tolerance {
                    open.end_at(origin, counts, origin);
                }
                if origin - open.end < CALM_SECONDS && origin - open.start < MAX_EVENT_SECONDS {
                    return;
                }
            }
            told.extend(self.interrupt(stream));
        }
        self.open = found;
        told.extend(found.map(|event| event.message(stream, false)));
    }

    /// Ends the open event, if there is one.
    pub fn interrupt(&mut self, stream: &Arc<str>) -> Option<Anomaly> {
        self.last = Some(self.open.take()?);
        self.last.map(|event| event.message(stream, true))
    }

    fn excursion(
        &self,
        origin: Second,
        before: &[RateStep],
        latest: &[u64],
        threshold: f64,
    ) -> Option<Event> {
        let usual = self.usual_error?;
        let unit = |step: &RateStep| {
            let [least, most] = UNIT_BOUNDS.map(|share| share * (step.high - step.low) / INTERVAL_DEVIATIONS);
            usual.max(least).min(most).max(LEAST_USUAL * usual).max(1.0)
        };
        let scores =
            before.iter().zip(latest).map(|(step, &count)| (count as f64 - step.flows.max(0.0)) / unit(step));
        let per_second = |sum: f64| sum / SUSTAINED as f64;
        let score = per_second(scores.clone().sum());
        let is_off = score.abs() > threshold
            && scores.into_iter().all(|each| each * score.signum() > EACH_SECOND * threshold);
        is_off.then(|| Event {
            start: origin - SUSTAINED as i64,
            end: origin,
            expected: per_second(before.iter().map(|step| step.flows.max(0.0)).sum()),
            seen: mean(latest),
            tolerance: EACH_SECOND * threshold * per_second(before.iter().map(unit).sum()),
            sign: score.signum(),
        })
    }

    /// The usual error is a median, so that earlier events hardly raise it.
    fn learn(&mut self, origin: Second, error: f64) {
        self.errors.push_back(error as f32);
        self.errors.drain(..self.errors.len().saturating_sub(MEMORY_SECONDS));
        if origin.0.rem_euclid(REFRESH_SECONDS) == 0 && self.errors.len() >= MIN_MEMORY_SECONDS {
            let mut errors = Vec::from(self.errors.clone());
            let median = *errors.select_nth_unstable_by(self.errors.len() / 2, f32::total_cmp).1;
            self.usual_error = Some(f64::from(median) / MEDIAN_DEVIATIONS);
        }
    }
}

/// Otherwise the forecast has strayed, as it can while an earlier event is in its context.
fn has_moved(event: Event, counts: &[u64]) -> bool {
    let mut recent = counts[counts.len().saturating_sub(SETTLING_SECONDS as usize)..].to_vec();
    recent.sort_unstable();
    event.sign * (event.seen - recent[recent.len() / 2] as f64) > event.tolerance
}

/// The start or the end of a flush that the model did not see coming. The counts have made such a leap twice
/// before, at one interval, give or take a second.
fn is_regular(event: Event, counts: &[u64]) -> bool {
    let is_alike = |seconds_ago: usize| {
        let around = counts[..counts.len().saturating_sub(seconds_ago)].last_chunk::<{ 2 * SUSTAINED }>();
        let leap = around.map_or(0.0, |around| mean(&around[SUSTAINED..]) - mean(&around[..SUSTAINED]));
        leap / (event.seen - event.expected) >= FLUSH_LIKENESS
    };
    (2 * SUSTAINED..MEMORY_SECONDS / 2)
        .any(|period| is_alike(period) && (2 * period - 1..=2 * period + 1).any(is_alike))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against a model that says 100, within 10 or so, plus `learnt`. Each event's start, end and what was seen.
    fn events_with(extra: impl Fn(i64) -> f64, learnt: impl Fn(i64) -> f64) -> Vec<(i64, Option<i64>, f64)> {
        let counts = Vec::from_iter((0..2_000).map(|second| (100.0 + extra(second)) as u64));
        let mut detector = Detector::default();
        let mut told = Vec::new();
        for origin in 1..counts.len() as i64 {
            let flows = 100.0 + learnt(origin);
            let forecast = [RateStep { step: 1, flows, low: flows - 20.0, high: flows + 20.0 }; SUSTAINED];
            detector.observe(
                &"all".into(),
                Second(origin),
                &counts[..origin as usize],
                &forecast,
                4.4,
                &mut told,
            );
        }
        told.iter().map(|event| (event.start.0, event.end.map(|end| end.0), event.seen)).collect()
    }

    fn events(extra: impl Fn(i64) -> f64) -> Vec<(i64, Option<i64>, f64)> {
        events_with(extra, |_| 0.0)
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
    fn a_long_surge_is_one_event_whether_or_not_the_model_follows_and_one_on_top_is_another() {
        let plateau = during(500..600, 100.0);
        let one = [(500, None, 200.0), (500, Some(600), 200.0)];
        assert_eq!(events(&plateau), one);
        assert_eq!(events_with(&plateau, during(505..615, 100.0)), one);
        let on_top =
            events_with(|second| plateau(second) + during(550..560, 80.0)(second), during(505..600, 100.0));
        assert_eq!(on_top[1..], [(500, Some(550), 200.0), (550, None, 280.0), (550, Some(560), 280.0)]);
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
