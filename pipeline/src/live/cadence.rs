//! When `aggregate` commits, and what.
//!
//! The rate stage needs its counts as soon as a second has ended. The other stages need their sums only every five
//! minutes, and those are large. So live traffic gets a partial commit for each second, which holds the counts alone,
//! and a whole one now and then, in the middle of a second.

use std::time::{Duration, Instant};

/// Nobody waits for a backlog's next seconds, and a larger batch has fewer sums for its flows.
const BACKLOG_BATCH: Duration = Duration::from_secs(5);
/// Such a batch stops growing at an hour of receive time, so that few windows are open downstream.
const MAX_BATCH_SECONDS: i64 = 3_600;
/// No window can close until a watermark moves, so a commit waits for that, but no longer than this.
const LONGEST_BATCH: Duration = Duration::from_secs(2);
/// A heartbeat reaches all partitions at about the same time, and one commit should take it from all.
const STRAGGLER_WAIT: Duration = Duration::from_millis(20);
/// Between two whole commits. It is also how much a successor may have to read again.
const WHOLE_INTERVAL: Duration = Duration::from_secs(15);
/// A whole commit follows a partial one after this, by when the rate stage has published.
const WHOLE_DELAY: Duration = Duration::from_millis(250);
/// A batch in which a watermark has moved further is catching up.
const MAX_LIVE_SECONDS: i64 = 3;

/// How the partitions' watermarks have moved in the present batch.
#[derive(Clone, Copy, Default)]
pub struct Movement {
    /// Partitions that are not idle.
    pub active: usize,
    /// Partitions whose watermark has moved.
    pub advanced: usize,
    /// The furthest that one has moved.
    pub seconds: i64,
    /// Whether one has passed the time at which a window of five minutes closes.
    pub closes_window: bool,
}

#[derive(Default)]
pub struct Cadence {
    /// None before the first commit, which has to be whole.
    last_whole: Option<Instant>,
    is_whole_due: bool,
    has_input: bool,
    /// How long the batch had lasted when the first watermark moved.
    first_advance: Option<Duration>,
}

impl Cadence {
    pub fn hear(&mut self) {
        self.has_input = true;
    }

    /// How long the batch should last, which has had `elapsed`.
    pub fn batch_time(&mut self, movement: Movement, elapsed: Duration, is_backlog: bool) -> Duration {
        match movement.advanced {
            0 if self.is_whole_due => WHOLE_DELAY,
            0 => LONGEST_BATCH,
            _ if is_backlog && movement.seconds < MAX_BATCH_SECONDS => BACKLOG_BATCH,
            advanced if advanced >= movement.active => Duration::ZERO,
            _ => *self.first_advance.get_or_insert(elapsed) + STRAGGLER_WAIT,
        }
    }

    /// Ends the batch. Returns whether its commit is a partial one.
    pub fn end_batch(&mut self, movement: Movement, must_be_whole: bool) -> bool {
        let is_live = std::mem::take(&mut self.has_input) && movement.seconds <= MAX_LIVE_SECONDS;
        let since_whole = self.last_whole.filter(|_| is_live && !self.is_whole_due && !must_be_whole);
        self.first_advance = None;
        self.is_whole_due =
            since_whole.is_some_and(|since| movement.closes_window || since.elapsed() > WHOLE_INTERVAL);
        since_whole.is_some()
    }

    pub fn note_whole_commit(&mut self) {
        self.last_whole = Some(Instant::now());
    }
}
