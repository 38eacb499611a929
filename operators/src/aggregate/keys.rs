//! Hashes of flows, by which the device lane finds out which exporters see the same traffic.

use std::collections::BTreeSet;

use flowseer_decoding::Address;
use flowseer_schemas::Hour;
use foldhash::HashMap;

use super::columns::FlowColumns;
use crate::partial::Share;

const MAX_SAMPLES: usize = 4_096;

/// A hash that is stored, so it has to be the same in every process and release.
#[inline]
pub fn stable_hash(words: &[u128]) -> u64 {
    let mix = |value: u64| {
        let product = u128::from(value) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    };
    mix(words
        .iter()
        .fold(0x243f_6a88_85a3_08d3, |hash, &word| mix(mix(hash ^ (word >> 64) as u64) ^ word as u64)))
}

/// The two directions of a connection differ, since they may take different routers.
#[inline]
pub fn flow_key(flows: &FlowColumns, row: usize) -> u64 {
    let protocol = flows.protocol.values[row];
    // Exporters disagree on which port holds ICMP's type, and some formats know no protocol.
    let ports = match protocol {
        1 | 58 => 0,
        _ => u128::from(flows.src_port.values[row]) << 16 | u128::from(flows.dst_port.values[row]),
    };
    stable_hash(&[flows.src_addr.values[row].bits(), flows.dst_addr.values[row].bits(), ports])
}

/// The lowest keys that a partition has sent on, by close, hour and exporter. This only spares the lane keys
/// that it would drop, so it is not stored.
#[derive(Default)]
pub struct Samples(HashMap<(Hour, Hour, Address), Sample>);

#[derive(Default)]
struct Sample {
    keys: BTreeSet<(u64, Address)>,
    /// Once it is full.
    highest: Option<u64>,
}

impl Samples {
    /// Whether the key of this device is new among the lowest.
    #[inline]
    pub fn admit(&mut self, of: (Hour, Hour, Address), key: (u64, Address)) -> bool {
        if self.0.len() >= MAX_SAMPLES {
            self.0.clear();
        }
        let sample = self.0.entry(of).or_default();
        if sample.highest.is_some_and(|highest| key.0 > highest) || !sample.keys.insert(key) {
            return false;
        }
        if sample.keys.len() > Share::SAMPLE_KEYS {
            sample.keys.pop_last();
            sample.highest = sample.keys.last().map(|&(key, _)| key);
        }
        true
    }

    pub fn forget_before(&mut self, close: Hour) {
        self.0.retain(|&(of, _, _), _| of >= close);
    }
}
