//! What `aggregate` keeps for each input partition beside its decoder, and what Akvorado's relay keeps.

use std::collections::{BTreeMap, BTreeSet};

use flowseer_schemas::{Address, Millis, Second};
use serde::{Deserialize, Serialize};

use crate::entries::versions;

versions!(PartitionWatermark => 2, RunningTotal => 1, LongFlow => 2, Partitioning => 2, RelayPosition => 1);

/// A collector whose heartbeats are still heard.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Collector {
    /// The time that its heartbeats have covered without a break.
    pub from: Millis,
    pub to: Millis,
    /// What [`PartitionWatermark::listening_time`] showed at its last heartbeat.
    pub heard_at: i64,
    /// The milliseconds that its last heartbeat covered.
    pub last_span: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PartitionWatermark {
    /// No more is expected from the seconds before this one.
    pub watermark: Option<Second>,
    pub last_heartbeat: Option<Second>,
    pub collectors: BTreeMap<String, Collector>,
    /// A stopwatch that runs on the milliseconds that heartbeats cover. Unlike a collector's clock, it cannot step.
    pub listening_time: i64,
    /// The first and the newest receive time of a jump that is not believed yet.
    pub pending_jump: Option<(Millis, Millis)>,
    pub swept_minute: Option<i64>,
    /// Messages before the next one were deleted unread.
    pub lost: bool,
    /// The exporters that have not been heard since a collector died.
    pub missing: BTreeMap<Address, Missing>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Missing {
    pub since: Second,
    /// The device stage has been told of the time before this.
    pub told_until: Second,
}

/// The latest record of a long flow, in case the next one states the same start.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LongFlow {
    pub start: Millis,
    pub end: Millis,
    pub expires: Second,
}

/// What has been counted of a flow whose records state running totals. Each pair is forward and reverse, and the
/// larger of `updates` and `total` has been counted.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RunningTotal {
    pub updates: [u64; 2],
    pub total: [u64; 2],
    pub end: Millis,
    pub ended: bool,
    pub arrival: Second,
}

/// Whether partitions have been added to the input, which moves exporters between them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Partitioning {
    /// How many the input had when the pipeline began.
    pub first: u32,
    /// How many it had when this one was last read.
    pub last: u32,
    /// Until this receive time, an exporter that is new to this partition may have come from another.
    pub moves_until: Option<Millis>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RelayPosition {
    /// The slot of each partition's last relayed message.
    pub slots: BTreeMap<u32, Option<Second>>,
    pub last_heartbeat: Option<Second>,
    /// Partitions whose messages before the next one were deleted unread.
    pub lost: BTreeSet<u32>,
}
