//! Credits each flow to its devices and hours, and sums those shares with DataFusion.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, FixedSizeBinaryArray, Int64Array, RecordBatch, UInt64Array,
};
use arrow::datatypes::{Int64Type, UInt64Type};
use flowseer_schemas::{Hour, Millis};

use super::{Batch, Gathered};
use crate::Result;
use crate::device::DeviceMap;
use crate::flow::Address;
use crate::partial::DeviceSum;
use crate::query::Query;
use crate::settings::{DeviceSettings, seconds};
use crate::tally::Counter;

const SUM: &str =
    "SELECT close, hour, device, sum(bytes), bool_or(sent) FROM shares GROUP BY close, hour, device";

/// 70 TB: above any real record, and low enough that no batch can overflow its sum.
const MAX_RECORD_BYTES: u64 = 1 << 46;

/// Spreads `bytes` evenly from `start` to `end`, and gives each hour from `first` on its part.
/// Returns the bytes that lie before `first`. All parts add up to `bytes` exactly.
#[inline]
pub fn split_by_hour(
    start: Millis,
    end: Millis,
    bytes: u64,
    first: Hour,
    mut part: impl FnMut(Hour, u64),
) -> u64 {
    // A flow that ends on the stroke of an hour has spent no time in it.
    let last = (end - 1).max(start).hour();
    if last < first {
        return bytes;
    }
    if last == start.hour() {
        part(last, bytes);
        return 0;
    }
    let bytes_before = |hour: Hour| {
        let elapsed = hour.start().clamp(start, end) - start;
        (u128::from(bytes) * elapsed as u128 / (end - start) as u128) as u64
    };
    let first = first.max(start.hour());
    for hour in (first.0..=last.0).map(Hour) {
        part(hour, bytes_before(hour + 1) - bytes_before(hour));
    }
    bytes_before(first)
}

#[derive(Default)]
struct Shares {
    close: Vec<i64>,
    hour: Vec<i64>,
    device: Vec<u8>,
    bytes: Vec<u64>,
    sent: Vec<bool>,
}

impl Shares {
    #[inline]
    fn push(&mut self, close: Hour, hour: Hour, device: Address, bytes: u64, sent: bool) {
        self.close.push(close.0);
        self.hour.push(hour.0);
        self.device.extend_from_slice(&device.0);
        self.bytes.push(bytes);
        self.sent.push(sent);
    }

    fn into_batch(self) -> Result<RecordBatch> {
        let columns: [(_, ArrayRef); 5] = [
            ("close", Arc::new(Int64Array::from(self.close))),
            ("hour", Arc::new(Int64Array::from(self.hour))),
            ("device", Arc::new(FixedSizeBinaryArray::try_new(16, self.device.into(), None)?)),
            ("bytes", Arc::new(UInt64Array::from(self.bytes))),
            ("sent", Arc::new(BooleanArray::from(self.sent))),
        ];
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}

pub struct DeviceSummer {
    query: Query,
    grace_seconds: i64,
    revision_hours: i64,
}

impl DeviceSummer {
    pub fn new(settings: &DeviceSettings) -> Result<Self> {
        Ok(Self {
            query: Query::sql("shares", Shares::default().into_batch()?.schema(), SUM)?,
            grace_seconds: seconds(settings.grace),
            revision_hours: settings.revision_hours.into(),
        })
    }

    pub(super) fn sum(
        &mut self,
        batch: &Batch<'_>,
        devices: &DeviceMap,
        gathered: &mut Gathered,
    ) -> Result<()> {
        let shares = self.shares(batch, gathered);
        for sums in self.query.run(shares.into_batch()?)? {
            let (close, hour) =
                (sums.column(0).as_primitive::<Int64Type>(), sums.column(1).as_primitive::<Int64Type>());
            let (bytes, sent) = (sums.column(3).as_primitive::<UInt64Type>(), sums.column(4).as_boolean());
            let keys = sums.column(2).as_fixed_size_binary().value_data().as_chunks().0;
            gathered.sums.extend(keys.iter().enumerate().map(|(row, &key)| DeviceSum {
                close: Hour(close.value(row)),
                hour: Hour(hour.value(row)),
                device: Some(devices.device(Address(key))),
                bytes: bytes.value(row),
                sent: sent.value(row),
            }));
        }
        Ok(())
    }

    fn shares(&self, batch: &Batch<'_>, gathered: &mut Gathered) -> Shares {
        let flows = batch.flows;
        let mut shares = Shares::default();
        let mut unmatched_hours = BTreeSet::new();
        let mut counted = [0_u64; Counter::ALL.len()];
        let mut count = |counter: Counter, amount: u64| counted[counter as usize] += amount;
        for row in 0..flows.len() {
            let bytes = flows.bytes.values[row].saturating_mul(flows.sampling_rate.values[row].max(1).into());
            if bytes > MAX_RECORD_BYTES {
                count(Counter::ImplausibleRecords, 1);
                continue;
            }
            let (family, unmatched) = match flows.src_addr.get(row).or(flows.dst_addr.get(row)) {
                Some(address) if address.is_v4() => (Counter::Ipv4Bytes, Some(Counter::UnmatchedIpv4Bytes)),
                Some(_) => (Counter::Ipv6Bytes, Some(Counter::UnmatchedIpv6Bytes)),
                None => (Counter::AddresslessBytes, None),
            };
            count(family, bytes);

            let (src, dst) = (batch.src_devices[row], batch.dst_devices[row]);
            let open = (batch.arrivals[row] - self.grace_seconds).hour();
            let too_old = split_by_hour(
                flows.start[row],
                flows.end[row],
                bytes,
                open - self.revision_hours,
                |hour, part| {
                    let close = open.max(hour);
                    src.into_iter().for_each(|device| shares.push(close, hour, device, part, true));
                    dst.into_iter().for_each(|device| shares.push(close, hour, device, part, false));
                    if src.or(dst).is_none() {
                        unmatched_hours.insert((close, hour));
                    }
                },
            );
            match (src, dst) {
                (None, None) => unmatched.into_iter().for_each(|counter| count(counter, bytes)),
                (Some(_), Some(_)) => {
                    count(Counter::BytesBetweenDevices, bytes);
                    count(Counter::TooOldBytes, 2 * too_old);
                }
                _ => count(Counter::TooOldBytes, too_old),
            }
        }
        Counter::ALL.iter().for_each(|&counter| gathered.tally.add(counter, counted[counter as usize]));
        let no_device = |(close, hour)| DeviceSum { close, hour, device: None, bytes: 0, sent: false };
        gathered.sums.extend(unmatched_hours.into_iter().map(no_device));
        shares
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parts(start: i64, end: i64, bytes: u64, first: i64) -> (u64, Vec<(i64, u64)>) {
        let mut parts = Vec::new();
        let before = split_by_hour(Millis(start), Millis(end), bytes, Hour(first), |hour, part| {
            parts.push((hour.0, part))
        });
        (before, parts)
    }

    #[test]
    fn bytes_follow_the_time_spent_in_each_hour() {
        const MINUTE: i64 = 60_000;
        assert_eq!(parts(45 * MINUTE, 75 * MINUTE, 3_600_000, 0), (0, vec![(0, 1_800_000), (1, 1_800_000)]));
        assert_eq!(parts(45 * MINUTE, 60 * MINUTE, 10, 0), (0, vec![(0, 10)]));
        assert_eq!(parts(60 * MINUTE, 60 * MINUTE, 10, 0), (0, vec![(1, 10)]));
        assert_eq!(parts(0, 180 * MINUTE, 30, 2), (20, vec![(2, 10)]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_split_flow_adds_up_exactly(
            start in -200 * Hour::MILLIS..200 * Hour::MILLIS,
            duration in prop_oneof![0..10_i64, 0..100 * Hour::MILLIS],
            bytes in prop_oneof![0..100_u64, any::<u64>()],
            first in -250..250_i64,
        ) {
            let (before, parts) = parts(start, start + duration, bytes, first);
            prop_assert_eq!(before + parts.iter().map(|(_, part)| part).sum::<u64>(), bytes);
            let hours = Millis(start).hour().0.max(first)..=Millis(start + duration).hour().0;
            prop_assert!(parts.iter().all(|(hour, _)| hours.contains(hour)));
        }
    }
}
