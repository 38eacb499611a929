//! Tells the addresses that a scanner has probed from devices.

use flowseer_schemas::Device;
use flowseer_state::devices::{Reports, Samples};
use flowseer_state::sums::{DeviceBytes, NO_HASH, RECEIVED, SENT, Side};

/// Of one hour, before scaling. An exporter that shows only one direction has more even of an uploader's small replies.
const MAX_BYTES: u64 = 4_000;

/// A prefix gets that much again for so many of its addresses, up to a /16.
const ADDRESSES_PER_ALLOWANCE: u64 = 16;
const MAX_HOST_BITS: u8 = 16;

pub struct ProbeTest {
    /// For each of the reports' points, and none for one that does not tell directions.
    max_bytes: Vec<Option<u64>>,
}

impl ProbeTest {
    pub fn new(reports: &Reports, samples: &Samples) -> Self {
        let max_bytes = reports.points.iter().map(|point| {
            let flows = samples.points.get(point).into_iter().flat_map(|sample| &sample.flows);
            let rate = flows.map(|flow| flow.sampling_rate).max().unwrap_or(1);
            (point.side != Side::Undirected).then_some(MAX_BYTES * u64::from(rate))
        });
        Self { max_bytes: max_bytes.collect() }
    }

    /// Whether one address's rows show that it has sent nothing, and has received only a few small records.
    pub fn holds(&self, rows: &[(Device, u32, DeviceBytes)]) -> bool {
        // A scan probes each address of a prefix, and a few times at most.
        let times = match rows[0].0 {
            Device::Prefix(prefix) => {
                (1 << (prefix.max_prefix_len() - prefix.prefix_len()).min(MAX_HOST_BITS))
                    / ADDRESSES_PER_ALLOWANCE
            }
            Device::Named(_) => 0,
        };
        rows.iter().all(|(_, place, seen)| {
            seen.bytes[SENT] == 0
                && seen.lowest_hash[RECEIVED] == NO_HASH
                && Some(seen.bytes[RECEIVED])
                    <= self.max_bytes[*place as usize].map(|bytes| bytes * (1 + times))
        })
    }
}
