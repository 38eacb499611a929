//! What a worker needs from the process that it runs in.

use std::time::Duration;

use anyhow::Result;
use flowseer_state::{Changes, State};

use crate::failure::Failure;

/// What a role has noticed in the input of one transaction. It counts only once that is committed.
pub trait Observations: Default {
    /// The amounts that the transaction adds to the totals in the counters topic.
    fn counters(&self) -> Vec<(&'static str, u64)>;
}

/// For the process's probes and metrics.
pub enum Event<'a, O> {
    Ready(bool),
    Assigned(&'a [u32]),
    Revoked(&'a [u32]),
    /// How long it took to load the state.
    Restored(Duration),
    Lag {
        partition: i32,
        messages: i64,
    },
    Committed {
        took: Duration,
        observed: &'a O,
    },
    Failed(Failure),
}

pub trait Host<O>: Sync {
    fn is_stopping(&self) -> bool;
    /// Returns early when the process is told to stop.
    fn sleep(&self, duration: Duration);
    fn tell(&self, role: &'static str, event: Event<'_, O>);
    /// Refuses state that was made under other settings. Returns what the `owned` partitions have to store of them.
    fn reconcile_settings(&self, state: &State, owned: &[u32]) -> Result<Changes>;
}
