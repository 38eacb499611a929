//! What `aggregate` hands to the other roles: sums since its last commit, and its partitions' watermarks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowseer_schemas::{Address, Device, FiveMinutes, Hour, Millis, Second};
use serde::{Deserialize, Serialize};

use crate::entries::versions;

versions!(Stamped<RateCounts> => 1, Stamped<CountDetails> => 2, Stamped<DeviceSums> => 2);

/// Marks sums, in this release and all later ones. Those of format version 1 may also have no key.
pub const MESSAGE_KEY: &[u8] = b"sums";

/// Marks history that `produce` has written into a role's input.
pub const HISTORY_KEY: &[u8] = b"history";
/// The header that holds [`CountDetails`]. Workers of format version 1 pass over it, and still read the counts.
pub const DETAILS_HEADER: &str = "details";

/// A revision of the settings, and their hash. It comes first in every version of the sums.
pub type Stamp = (u32, u64);

#[derive(Serialize, Deserialize)]
pub struct Stamped<T>(pub Stamp, pub T);

/// Stretches of seconds, each from its start to its excluded end.
pub type Spans = Vec<(Second, Second)>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// Seconds for which a collector's heartbeats vouch.
    pub heartbeats: Spans,
    /// Seconds in which a datagram arrived with no collector to vouch for the time around it.
    pub data: Spans,
    /// Seconds of which some messages were deleted unread. They are not observed, whatever else was.
    pub lost: Spans,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatermarkUpdate {
    pub partition: u32,
    /// How many partitions the input has. A window waits for them all.
    pub partitions: u32,
    pub watermark: Option<Second>,
    pub last_heartbeat: Option<Second>,
    /// The partition has been quiet, and was just found to be read to its end.
    pub idle: bool,
    /// What has been observed since the last update.
    pub coverage: Coverage,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputPartition {
    pub watermark: Option<Second>,
    /// How far the furthest partition was when this one last reported being idle.
    pub idle_mark: Option<Second>,
    /// Some of its updates were deleted unread.
    pub lost: bool,
}

/// The updates of all partitions so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watermarks {
    pub partitions: BTreeMap<u32, InputPartition>,
    pub expected: u32,
    pub last_heartbeat: Option<Second>,
    pub coverage: Coverage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamCounts {
    pub stream: Arc<str>,
    pub counts: Vec<(Second, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateCounts {
    pub streams: Vec<StreamCounts>,
    pub update: WatermarkUpdate,
}

/// What tells one flow's kind from another's, when the cause of an anomaly is looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FlowIdentity {
    pub exporter: Address,
    pub src_addr: Address,
    pub dst_addr: Address,
    pub src_port: u16,
    pub dst_port: u16,
    pub protocol: u8,
}

/// Some of a stream's flows in one second, each after its hash. Those with the lowest hashes are kept.
pub type SecondSample = Vec<(u32, FlowIdentity)>;

/// What comes with [`RateCounts`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CountDetails {
    /// The streams that the worker counts, with flows or without.
    pub counted: Vec<Arc<str>>,
    pub samples: Vec<(Arc<str>, Second, SecondSample)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Side {
    /// Also for records that do not say.
    Ingress,
    Egress,
    /// A table of volumes, or sums of format version 1. They do not tell what a device sent from what it received.
    Undirected,
}

/// An observation point: one place where packets are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Point {
    pub exporter: Address,
    /// The export process behind that address.
    pub process: u64,
    pub side: Side,
}

impl Point {
    pub fn undirected(exporter: Address) -> Self {
        Self { exporter, process: 0, side: Side::Undirected }
    }
}

/// A time in which an exporter was not heard, since its collector had died.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    pub exporter: Address,
    pub start: Second,
    pub end: Second,
}

/// Indexes into the pairs of [`DeviceBytes`].
pub const SENT: usize = 0;
pub const RECEIVED: usize = 1;

/// For a direction with no flows, or with nothing but received probes.
pub const NO_HASH: u32 = u32::MAX;

/// What one point has seen of one device, sent and received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceBytes {
    pub bytes: [u64; 2],
    /// The upper half of the lowest hash of its flows, or [`NO_HASH`].
    pub lowest_hash: [u32; 2],
}

/// One flow record, as evidence of which points see the same traffic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SampledFlow<Owner = Device> {
    /// Its bytes over its hash. A sample keeps the highest.
    pub priority: u32,
    /// The device that it counts for, or the part of a load.
    pub owner: Owner,
    pub is_received: bool,
    /// Of its addresses and ports.
    pub hash: u64,
    pub start: Millis,
    pub end: Millis,
    /// Those that fall in the window, scaled by the sampling rate.
    pub bytes: u64,
    /// As the exporter counted them, not scaled.
    pub packets: u32,
    pub sampling_rate: u32,
}

/// What one point has reported for one hour.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PointSums {
    /// The hour at whose close they apply. It is later than `hour` for a revision.
    pub close: Hour,
    pub hour: Hour,
    /// The five minutes at whose close they are first looked at for overruns.
    pub check: FiveMinutes,
    pub point: Point,
    pub devices: Vec<(Device, DeviceBytes)>,
    pub sample: Vec<SampledFlow>,
}

/// A message for one shard. All shards get the same hours and watermarks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceSums {
    pub points: Vec<PointSums>,
    /// The closes that records were for, each with the hour that they fell in.
    pub hours: BTreeSet<(Hour, Hour)>,
    pub outages: Vec<Outage>,
    pub updates: Vec<WatermarkUpdate>,
}
