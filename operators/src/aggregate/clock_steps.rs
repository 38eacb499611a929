//! Tells a collector's clock that has stepped from time that has really passed.
//!
//! A watermark never moves back, so following a wrong clock for one message would close windows that the other
//! collectors are still filling. Time therefore has to pass in small steps before a jump is believed.

use std::collections::BTreeMap;

use flowseer_schemas::Millis;
use serde::{Deserialize, Serialize};

/// A heartbeat that covers this many times as long as its collector's previous one spans a step of the clock.
const STEP_FACTOR: i64 = 10;

/// Receive times far ahead of the watermark, since the last message that was on time.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct PendingJump(Option<(Millis, Millis)>);

impl PendingJump {
    /// Whether the watermark may follow `received`. A time more than `tolerance` milliseconds ahead is believed once
    /// such times have gone on for that long, with no message on time among them.
    pub fn believes(&mut self, received: Millis, watermark: Option<Millis>, tolerance: i64) -> bool {
        let Some(watermark) = watermark.filter(|&watermark| received >= watermark) else { return true };
        let (first, newest) = self.0.unwrap_or((received, received));
        let (first, newest) = (first.min(received), newest.max(received));
        let is_believed = received - watermark <= tolerance || received - first >= tolerance;
        self.0 = (!is_believed).then_some((first, newest));
        is_believed
    }

    /// Ends the wait, and returns the newest receive time that was waiting.
    pub fn take(&mut self) -> Option<Millis> {
        self.0.take().map(|(_, newest)| newest)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Cadence {
    /// What [`ListeningTime::elapsed`] showed at the collector's last heartbeat.
    heard_at: i64,
    last_span: i64,
}

/// A stopwatch that runs on the milliseconds that heartbeats cover. Unlike a collector's clock, it cannot step.
#[derive(Default, Serialize, Deserialize)]
pub struct ListeningTime {
    elapsed: i64,
    collectors: BTreeMap<String, Cadence>,
}

impl ListeningTime {
    /// Whether a heartbeat of `span` milliseconds is too long to be this collector's next one.
    pub fn is_step(&self, collector: &str, span: i64, timeout: i64) -> bool {
        let last_span = self.collectors.get(collector).map_or(0, |cadence| cadence.last_span);
        last_span > 0 && span > timeout.max(STEP_FACTOR * last_span)
    }

    pub fn hear(&mut self, collector: &str, span: i64) {
        let known = self.collectors.get(collector).copied();
        // Collectors listen side by side, so their spans do not add up.
        self.elapsed = self.elapsed.max(known.map_or(self.elapsed, |cadence| cadence.heard_at) + span);
        let last_span = known.filter(|_| span == 0).map_or(span, |cadence| cadence.last_span);
        self.collectors.insert(collector.to_owned(), Cadence { heard_at: self.elapsed, last_span });
    }

    /// For how many milliseconds others have been heard since this collector was.
    pub fn silence(&self, collector: &str) -> i64 {
        self.elapsed - self.collectors.get(collector).map_or(0, |cadence| cadence.heard_at)
    }

    pub fn retain(&mut self, is_known: impl Fn(&str) -> bool) {
        self.collectors.retain(|collector, _| is_known(collector));
    }
}
