//! Hashes of flows, by which the device lane finds out which exporters see the same traffic.

use std::collections::BTreeSet;

use flowseer_decoding::Address;
use flowseer_schemas::Hour;
use foldhash::HashMap;

use super::intake::Row;
use crate::partial::Share;

const MAX_SAMPLES: usize = 4_096;

#[inline]
fn fold(one: u64, other: u64) -> u64 {
    let product = u128::from(one) * u128::from(other);
    (product >> 64) as u64 ^ product as u64
}

#[inline]
fn mix(value: u64) -> u64 {
    fold(value, 0x9e37_79b9_7f4a_7c15)
}

/// A hash that is stored, so it has to be the same in every process and release.
pub fn stable_hash(words: &[u128]) -> u64 {
    mix(words
        .iter()
        .fold(0x243f_6a88_85a3_08d3, |hash, &word| mix(mix(hash ^ (word >> 64) as u64) ^ word as u64)))
}

/// Stored too. The two directions of a connection differ, since they may take different routers.
#[inline]
pub fn flow_key(row: &Row) -> u64 {
    // Exporters disagree on which port holds ICMP's type, and some formats know no protocol.
    let ports = match row.protocol {
        Some(1 | 58) => 0,
        _ => u64::from(row.src_port.unwrap_or(0)) << 16 | u64::from(row.dst_port.unwrap_or(0)),
    };
    let (src, dst) = (row.src_addr.unwrap_or_default().bits(), row.dst_addr.unwrap_or_default().bits());
    // Every flow pays for this, so its multiplications run side by side.
    let low = fold(src as u64 ^ 0x243f_6a88_85a3_08d3, dst as u64 ^ 0x1319_8a2e_0370_7344);
    let high = fold((src >> 64) as u64 ^ 0xa409_3822_299f_31d0, (dst >> 64) as u64 ^ 0x082e_fa98_ec4e_6c89);
    mix(low ^ high.wrapping_add(mix(ports)))
}

/// The lowest keys that a partition has sent on, by close, hour and exporter. This only spares the lane keys
/// that it would drop, so it is not stored.
#[derive(Default)]
pub struct Samples(HashMap<(Hour, Hour, Address), BTreeSet<(u64, Address)>>);

impl Samples {
    /// Whether the key of this device is new among the lowest, and the highest key that can still be.
    pub fn admit(&mut self, of: (Hour, Hour, Address), key: (u64, Address)) -> (bool, u64) {
        if self.0.len() >= MAX_SAMPLES {
            self.0.clear();
        }
        let keys = self.0.entry(of).or_default();
        let is_new = keys.insert(key) && (keys.len() <= Share::SAMPLE_KEYS || keys.pop_last() != Some(key));
        (is_new, keys.last().filter(|_| keys.len() == Share::SAMPLE_KEYS).map_or(u64::MAX, |&(key, _)| key))
    }

    pub fn forget_before(&mut self, close: Hour) {
        self.0.retain(|&(of, _, _), _| of >= close);
    }
}
