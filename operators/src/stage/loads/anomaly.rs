//! Finds loads that are far outside their forecast for several windows.
//!
//! The last windows are held against the forecast that was made before them, which they cannot have pulled along.

use flowseer_schemas::FiveMinutes;
use flowseer_schemas::messages::{AnomalyKind, LoadStep};
use flowseer_state::loads::{Bounds, Detector, LoadEvent};

use super::lateness::Completeness;

/// How many windows in a row make an event.
pub const SUSTAINED: usize = 3;
/// A level that lasts this long is the new normal. For as long again, the way back is no event.
pub const MAX_EVENT_WINDOWS: i64 = 12;
/// 100 kbit/s. Less is nothing to wake anyone for, however quiet the link is otherwise.
const MIN_GAP_BYTES: f32 = 3.75e6;

/// The newest loads of a series, oldest first.
pub struct Latest {
    pub reported: [f32; SUSTAINED],
    /// The share of each that is usually known by now.
    pub complete: [f32; SUSTAINED],
}

impl Latest {
    pub fn new(reported: [f32; SUSTAINED], completeness: &Completeness) -> Self {
        Self { reported, complete: std::array::from_fn(|place| completeness[SUSTAINED - 1 - place]) }
    }

    /// Only what has been reported counts for a surge, and a drop has to be one of what is due by now. A load that is
    /// not known is neither.
    fn is_beyond(&self, place: usize, kind: AnomalyKind, bar: f32) -> bool {
        match kind {
            AnomalyKind::Surge => self.reported[place] > bar,
            AnomalyKind::Drop => self.reported[place] < bar * self.complete[place],
        }
    }
}

/// The load from which a window is far outside its forecast.
fn bar(kind: AnomalyKind, [p10, p50, p99]: Bounds) -> f32 {
    match kind {
        AnomalyKind::Surge => p99 + (p99 - p50).max(MIN_GAP_BYTES),
        AnomalyKind::Drop => p10 - (p10 / 2.0).max(MIN_GAP_BYTES),
    }
}

pub enum Change {
    /// The event is in [`Detector::open`], and has no causes yet.
    Began,
    Ended(LoadEvent, FiveMinutes),
}

/// To be called at every close that forecasts the series. `may_begin` is false while the model has too little history.
pub fn observe(
    detector: &mut Detector,
    origin: FiveMinutes,
    latest: &Latest,
    forecast: &[LoadStep],
    may_begin: bool,
) -> Option<Change> {
    let bounds = |step: &LoadStep| [step.bytes_p10, step.bytes_p50, step.bytes_p99].map(|bytes| bytes as f32);
    detector.forecasts.push_back(forecast.iter().take(SUSTAINED).map(bounds).collect());
    let before = (detector.forecasts.len() > SUSTAINED).then(|| detector.forecasts.pop_front()).flatten();
    if let Some(open) = &detector.open {
        let goes_on = latest.is_beyond(SUSTAINED - 1, open.kind, open.normal);
        if goes_on && origin - open.start < MAX_EVENT_WINDOWS {
            return None;
        }
        let end = origin - i64::from(!goes_on);
        detector.quiet_until = end + MAX_EVENT_WINDOWS;
        return detector.open.take().map(|event| Change::Ended(event, end));
    }
    let before = before.filter(|before| {
        may_begin && before.len() == SUSTAINED && origin - SUSTAINED as i64 >= detector.quiet_until
    })?;
    let holds = |&kind: &AnomalyKind| {
        (0..SUSTAINED).all(|place| latest.is_beyond(place, kind, bar(kind, before[place])))
    };
    let kind = [AnomalyKind::Surge, AnomalyKind::Drop].into_iter().find(holds)?;
    let sum = |values: &[f32]| values.iter().map(|&value| f64::from(value)).sum::<f64>();
    detector.open = Some(LoadEvent {
        start: origin - SUSTAINED as i64,
        kind,
        normal: bar(kind, before[SUSTAINED - 1]),
        expected: sum(&Vec::from_iter(before.iter().map(|[_, p50, _]| *p50))) / SUSTAINED as f64,
        seen: sum(&latest.reported)
            / if kind == AnomalyKind::Drop { sum(&latest.complete) } else { SUSTAINED as f64 },
        causes: Vec::new(),
    });
    Some(Change::Began)
}
