//! When an input partition is idle, so that it holds no watermark back.

use std::time::{Duration, Instant};

use flowseer_kafka::worker::Input;

/// A partition is idle once it has been quiet for `kafka.idle_after` and the broker says that it is read to its end.
/// Quiet alone could also mean a slow or absent broker.
pub struct IdleTimer {
    idle_after: Duration,
    last_heard: Instant,
}

impl IdleTimer {
    pub fn new(idle_after: Duration) -> Self {
        Self { idle_after, last_heard: Instant::now() }
    }

    pub fn hear(&mut self) {
        self.last_heard = Instant::now();
    }

    pub fn is_quiet(&self) -> bool {
        self.last_heard.elapsed() > self.idle_after
    }

    pub fn is_idle(&self, input: &Input<'_>, partition: u32) -> bool {
        self.is_quiet() && input.is_read_to_end(partition)
    }
}
