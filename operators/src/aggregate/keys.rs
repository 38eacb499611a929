//! Hashes of flows, by which the device lane finds out which exporters see the same traffic.

use flowseer_decoding::Address;
use flowseer_schemas::Hour;
use flowseer_schemas::hash::{fold, mix};
use foldhash::HashMap;

use super::intake::Row;
use crate::sample::Sample;

const MAX_SAMPLES: usize = 4_096;

/// It is stored. The two directions of a connection differ, since they may take different routers.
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
pub struct Samples(HashMap<(Hour, Hour, Address), Sample<Address>>);

impl Samples {
    /// Whether the key of this device is new among the lowest, and the highest key that can still be.
    pub fn admit(&mut self, of: (Hour, Hour, Address), key: (u64, Address)) -> (bool, u64) {
        if self.0.len() >= MAX_SAMPLES {
            self.0.clear();
        }
        let sample = self.0.entry(of).or_default();
        (sample.offer(key), sample.highest())
    }

    pub fn forget_before(&mut self, close: Hour) {
        self.0.retain(|&(of, _, _), _| of >= close);
    }
}
