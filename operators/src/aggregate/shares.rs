//! Credits each flow to its devices and hours, and sums those shares with DataFusion.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, FixedSizeBinaryArray, Int64Array, RecordBatch, UInt64Array,
};
use arrow::datatypes::{Int64Type, UInt64Type};
use flowseer_decoding::Address;
use flowseer_schemas::{Hour, Millis};

use super::keys::{Samples, flow_key};
use super::{Batch, Gathered};
use crate::Result;
use crate::device::DeviceMap;
use crate::partial::{DeviceSum, Share};
use crate::query::Query;
use crate::settings::{DeviceSettings, seconds};
use crate::tally::Counter;

const SUM: &str = "SELECT close, hour, device, exporter, sum(bytes), sum(unscaled), min(key), bool_or(sent)
    FROM shares GROUP BY close, hour, device, exporter";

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
    exporter: Vec<u8>,
    bytes: Vec<u64>,
    unscaled: Vec<u64>,
    key: Vec<u64>,
    sent: Vec<bool>,
}

impl Shares {
    #[inline]
    fn push(&mut self, close: Hour, hour: Hour, device: Address, exporter: Address, share: Share) {
        self.close.push(close.0);
        self.hour.push(hour.0);
        self.device.extend_from_slice(&device.0);
        self.exporter.extend_from_slice(&exporter.0);
        self.bytes.push(share.bytes);
        self.unscaled.push(share.unscaled);
        self.key.push(share.lowest_key);
        self.sent.push(share.sent);
    }

    fn into_batch(self) -> Result<RecordBatch> {
        let columns: [(_, ArrayRef); _] = [
            ("close", Arc::new(Int64Array::from(self.close))),
            ("hour", Arc::new(Int64Array::from(self.hour))),
            ("device", Arc::new(FixedSizeBinaryArray::try_new(16, self.device.into(), None)?)),
            ("exporter", Arc::new(FixedSizeBinaryArray::try_new(16, self.exporter.into(), None)?)),
            ("bytes", Arc::new(UInt64Array::from(self.bytes))),
            ("unscaled", Arc::new(UInt64Array::from(self.unscaled))),
            ("key", Arc::new(UInt64Array::from(self.key))),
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
        samples: &mut Samples,
        gathered: &mut Gathered,
    ) -> Result<()> {
        let shares = self.shares(batch, devices, samples, gathered);
        for sums in self.query.run(shares.into_batch()?)? {
            let [close, hour] = [0, 1].map(|column| sums.column(column).as_primitive::<Int64Type>());
            let [device, exporter] =
                [2, 3].map(|column| sums.column(column).as_fixed_size_binary().value_data().as_chunks().0);
            let [bytes, unscaled, key] =
                [4, 5, 6].map(|column| sums.column(column).as_primitive::<UInt64Type>());
            let sent = sums.column(7).as_boolean();
            gathered.sums.extend((0..sums.num_rows()).map(|row| DeviceSum {
                close: Hour(close.value(row)),
                hour: Hour(hour.value(row)),
                device: Some(devices.device(Address(device[row]))),
                exporter: Address(exporter[row]),
                share: Share {
                    bytes: bytes.value(row),
                    unscaled: unscaled.value(row),
                    lowest_key: key.value(row),
                    sent: sent.value(row),
                },
            }));
        }
        Ok(())
    }

    fn shares(
        &self,
        batch: &Batch<'_>,
        devices: &DeviceMap,
        samples: &mut Samples,
        gathered: &mut Gathered,
    ) -> Shares {
        let (flows, Gathered { sums, tally, .. }) = (batch.flows, gathered);
        let (mut shares, mut unmatched_hours) = (Shares::default(), BTreeSet::new());
        for row in 0..flows.len() {
            let (forward, reverse) = (flows.bytes.values[row], flows.reverse_bytes.values[row]);
            let (rate, exporter) = (u64::from(flows.sampling_rate.values[row].max(1)), flows.exporter[row]);
            let bytes = (forward + reverse) * rate;
            let (family, unmatched) = match flows.src_addr.get(row).or(flows.dst_addr.get(row)) {
                Some(address) if address.is_v4() => (Counter::Ipv4Bytes, Some(Counter::UnmatchedIpv4Bytes)),
                Some(_) => (Counter::Ipv6Bytes, Some(Counter::UnmatchedIpv6Bytes)),
                None => (Counter::AddresslessBytes, None),
            };
            tally.add(family, bytes);

            let (src, dst, lowest_key) =
                (batch.src_devices[row], batch.dst_devices[row], flow_key(flows, row));
            let open = (flows.arrival[row] - self.grace_seconds).hour();
            let too_old = split_by_hour(
                flows.start[row],
                flows.end[row],
                bytes,
                open - self.revision_hours,
                |hour, part| {
                    let (close, unscaled) = (open.max(hour), if rate == 1 { part } else { part / rate });
                    for (device, sent) in [(src, forward > 0), (dst, reverse > 0)] {
                        let Some(device) = device else { continue };
                        shares.push(
                            close,
                            hour,
                            device,
                            exporter,
                            Share { bytes: part, unscaled, lowest_key, sent },
                        );
                        // A key of the sample travels as a share of no bytes.
                        if samples.admit((close, hour, exporter), (lowest_key, device)) {
                            let share = Share { lowest_key, ..Share::default() };
                            sums.push(DeviceSum {
                                close,
                                hour,
                                device: Some(devices.device(device)),
                                exporter,
                                share,
                            });
                        }
                    }
                    if src.or(dst).is_none() {
                        unmatched_hours.insert((close, hour));
                    }
                },
            );
            match (src, dst) {
                (None, None) => unmatched.into_iter().for_each(|counter| tally.add(counter, bytes)),
                (Some(_), Some(_)) => {
                    tally.add(Counter::BytesBetweenDevices, bytes);
                    tally.add(Counter::TooOldBytes, 2 * too_old);
                }
                _ => tally.add(Counter::TooOldBytes, too_old),
            }
        }
        let no_device = |(close, hour)| DeviceSum {
            close,
            hour,
            device: None,
            exporter: Address::default(),
            share: Share::default(),
        };
        sums.extend(unmatched_hours.into_iter().map(no_device));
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
