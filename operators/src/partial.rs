//! What `aggregate` hands to a lane: one input partition's sums since the last time, and its progress.

use std::sync::Arc;

use flowseer_decoding::Address;
use flowseer_schemas::{Hour, Second};
use serde::{Deserialize, Serialize};

use crate::coverage::Evidence;
use crate::device::Device;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub partition: u32,
    /// How many partitions the input has; a lane waits for them all.
    pub partitions: u32,
    /// The partition has passed every second before this one.
    pub passed: Option<Second>,
    pub last_heartbeat: Option<Second>,
    /// The partition has been quiet, and was just found to be read to its end.
    pub idle: bool,
    pub evidence: Evidence,
}

/// What one exporter has reported for one hour.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceSums {
    /// The hour at whose close they apply. It is later than `hour` for a revision.
    pub close: Hour,
    pub hour: Hour,
    pub exporter: Address,
    /// With none, this only tells that the hour had records.
    pub shares: Vec<(Device, Share)>,
}

/// What one exporter has reported of one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub bytes: u64,
    /// Before scaling by the sampling rate, which shows how much the exporter really saw.
    pub unscaled: u64,
    /// The lowest hash of its flows' addresses and ports.
    pub lowest_key: u64,
    pub sent: bool,
}

impl Share {
    pub fn merge(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.unscaled = self.unscaled.saturating_add(other.unscaled);
        self.lowest_key = self.lowest_key.min(other.lowest_key);
        self.sent |= other.sent;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamCounts {
    pub stream: Arc<str>,
    pub counts: Vec<(Second, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partial<Row> {
    pub rows: Vec<Row>,
    pub report: Report,
}
