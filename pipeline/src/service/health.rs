//! Whether a process is alive and ready, as its threads report it.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A thread that waits for Kafka still reports. One that is silent for this long has been dropped from its group.
const STUCK_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Health(Mutex<BTreeMap<&'static str, (Instant, bool)>>);

impl Health {
    pub fn report(&self, part: &'static str, ready: bool) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(part, (Instant::now(), ready));
    }

    /// The error names the parts that are stuck.
    pub fn alive(&self) -> Result<(), String> {
        self.all("stuck", |reported, _| reported.elapsed() < STUCK_AFTER)
    }

    pub fn ready(&self) -> Result<(), String> {
        if self.0.lock().unwrap_or_else(PoisonError::into_inner).is_empty() {
            return Err("starting".to_owned());
        }
        self.alive().and(self.all("not ready", |_, ready| ready))
    }

    fn all(&self, otherwise: &str, holds: impl Fn(Instant, bool) -> bool) -> Result<(), String> {
        let parts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let failing: Vec<_> = parts
            .iter()
            .filter(|&(_, &(reported, ready))| !holds(reported, ready))
            .map(|(&part, _)| part)
            .collect();
        if failing.is_empty() { Ok(()) } else { Err(format!("{otherwise}: {}", failing.join(", "))) }
    }
}
