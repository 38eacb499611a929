//! Credits each flow to its devices and hours, and sums those shares with DataFusion.
//!
//! DataFusion groups by one integer several times as fast as by close, hour, exporter and address. So the first three
//! are numbered as a *source*, an IPv6 address is numbered too, and both numbers go into one word.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array, UInt64Array};
use arrow::datatypes::{UInt8Type, UInt64Type};
use flowseer_decoding::Address;
use flowseer_schemas::{Hour, Millis, Second};
use foldhash::HashMap;

use super::intake::Row;
use super::keys::{Samples, flow_key};
use super::split::split_by_hour;
use crate::Result;
use crate::device::DeviceMap;
use crate::partial::{DeviceSums, Share};
use crate::query::Query;
use crate::settings::{DeviceSettings, seconds};
use crate::tally::{Counter, Tally};

const SUM: &str =
    "SELECT source_device, sum(bytes), sum(unscaled), min(key), max(sent) FROM shares GROUP BY source_device";
/// Below the source's number, and above the device's.
const IS_V6: u64 = 1 << 32;
const SOURCE_SHIFT: u32 = 33;
/// A query takes this many rows at most. The more, the fewer sums the lane gets.
const MAX_ROWS: usize = 1 << 19;
/// And this many bytes, far enough below 2^64 that no sum can overflow.
const MAX_BYTES: u64 = 1 << 62;

struct Line {
    source_device: u64,
    bytes: u64,
    unscaled: u64,
    key: u64,
    sent: bool,
}

fn table(lines: &[Line]) -> Result<RecordBatch> {
    fn column(lines: &[Line], value: impl Fn(&Line) -> u64) -> ArrayRef {
        Arc::new(UInt64Array::from(Vec::from_iter(lines.iter().map(value))))
    }
    Ok(RecordBatch::try_from_iter([
        ("source_device", column(lines, |line| line.source_device)),
        ("bytes", column(lines, |line| line.bytes)),
        ("unscaled", column(lines, |line| line.unscaled)),
        ("key", column(lines, |line| line.key)),
        ("sent", Arc::new(UInt8Array::from(Vec::from_iter(lines.iter().map(|line| u8::from(line.sent)))))),
    ])?)
}

/// A close, an hour and an exporter.
type SourceId = (Hour, Hour, Address);

struct Source {
    sums: DeviceSums,
    /// No higher key can be among the exporter's lowest.
    highest_sampled: u64,
}

/// One partition's shares that have not been summed yet.
#[derive(Default)]
pub struct Shares {
    lines: Vec<Line>,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: u64,
    sources: Vec<Source>,
    /// Of the flows that are being added: the hour that is open, and the source of the last flow within one hour.
    open: Hour,
    last: (Range<Millis>, usize),
    source_numbers: HashMap<SourceId, usize>,
    v6_devices: Vec<Address>,
    v6_numbers: HashMap<Address, u32>,
    pub samples: Samples,
}

impl Shares {
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Turns the lines so far into columns, while they are still in the cache. Returns whether it is time to sum.
    pub fn seal(&mut self) -> Result<bool> {
        self.batches.push(table(&self.lines)?);
        self.rows += self.lines.len();
        self.lines.clear();
        Ok(self.rows >= MAX_ROWS || self.bytes >= MAX_BYTES)
    }

    fn source(&mut self, hour: Hour, exporter: Address) -> usize {
        let (close, id) = (self.open.max(hour), (self.open.max(hour), hour, exporter));
        let number = *self.source_numbers.entry(id).or_insert(self.sources.len());
        if number == self.sources.len() {
            let sums = DeviceSums { close, hour, exporter, shares: Vec::new() };
            self.sources.push(Source { sums, highest_sampled: u64::MAX });
        }
        number
    }

    #[inline]
    fn number(&mut self, device: Address) -> u64 {
        if device.is_v4() {
            return (device.bits() as u32).into();
        }
        let number = *self.v6_numbers.entry(device).or_insert(self.v6_devices.len() as u32);
        self.v6_devices.extend((number as usize == self.v6_devices.len()).then_some(device));
        IS_V6 | u64::from(number)
    }

    /// A key of the sample travels as a share of no bytes.
    #[cold]
    fn sample(&mut self, source: usize, lowest_key: u64, device: Address, devices: &DeviceMap) {
        let Source { sums, highest_sampled } = &mut self.sources[source];
        let is_new;
        (is_new, *highest_sampled) =
            self.samples.admit((sums.close, sums.hour, sums.exporter), (lowest_key, device));
        sums.shares
            .extend(is_new.then(|| (devices.device(device), Share { lowest_key, ..Share::default() })));
    }
}

pub struct DeviceSummer {
    query: Query,
    devices: DeviceMap,
    grace_seconds: i64,
    revision_hours: i64,
}

impl DeviceSummer {
    pub fn new(settings: &DeviceSettings) -> Result<Self> {
        Ok(Self {
            query: Query::sql("shares", table(&[])?.schema(), SUM)?,
            devices: DeviceMap::new(settings),
            grace_seconds: seconds(settings.grace),
            revision_hours: settings.revision_hours.into(),
        })
    }

    /// To be called before flows of another exporter or another second of arrival are added.
    pub(super) fn begin(&self, arrival: Second, shares: &mut Shares) {
        (shares.open, shares.last) = ((arrival - self.grace_seconds).hour(), Default::default());
    }

    #[inline(always)]
    pub(super) fn add(&self, row: &Row, shares: &mut Shares, tally: &mut Tally) {
        let (bytes, ends) = (row.volume(), u64::from(row.src_is_device) + u64::from(row.dst_is_device));
        let (family, unmatched) = match row.src_addr.or(row.dst_addr) {
            Some(address) if address.is_v4() => (Counter::Ipv4Bytes, Some(Counter::UnmatchedIpv4Bytes)),
            Some(_) => (Counter::Ipv6Bytes, Some(Counter::UnmatchedIpv6Bytes)),
            None => (Counter::AddresslessBytes, None),
        };
        tally.add(family, bytes);
        match ends {
            0 => unmatched.into_iter().for_each(|counter| tally.add(counter, bytes)),
            1 => {}
            _ => tally.add(Counter::BytesBetweenDevices, bytes),
        }
        shares.bytes = shares.bytes.saturating_add(ends * bytes);

        // Nearly every flow lies within the same hour as the one before it.
        let (hour, source) = shares.last.clone();
        if hour.contains(&row.start) && row.end < hour.end {
            self.credit(row, source, bytes, shares);
        } else {
            tally.add(Counter::TooOldBytes, ends * self.split(row, shares));
        }
    }

    /// Returns the bytes that are too old.
    #[inline(never)]
    fn split(&self, row: &Row, shares: &mut Shares) -> u64 {
        split_by_hour(row.start, row.end, row.volume(), shares.open - self.revision_hours, |hour, part| {
            let source = shares.source(hour, row.exporter);
            shares.last = (hour.start()..(hour + 1).start(), source);
            self.credit(row, source, part, shares);
        })
    }

    #[inline(always)]
    fn credit(&self, row: &Row, source: usize, bytes: u64, shares: &mut Shares) {
        let (key, rate) = (flow_key(row), u64::from(row.sampling_rate.unwrap_or(1).max(1)));
        let unscaled = if rate == 1 { bytes } else { bytes / rate };
        let (src, dst) = (
            (row.src_addr.unwrap_or_default(), row.bytes > Some(0)),
            (row.dst_addr.unwrap_or_default(), row.reverse_bytes > Some(0)),
        );
        // Which end is the device is a coin's toss, and a wrong guess at a branch costs more than all of this.
        let mut end = select_unpredictable(row.src_is_device, src, dst);
        for _ in 0..u8::from(row.src_is_device) + u8::from(row.dst_is_device) {
            let (address, sent) = std::mem::replace(&mut end, dst);
            let device = self.devices.key(address);
            let source_device = (source as u64) << SOURCE_SHIFT | shares.number(device);
            shares.lines.push(Line { source_device, bytes, unscaled, key, sent });
            if key <= shares.sources[source].highest_sampled {
                shares.sample(source, key, device, &self.devices);
            }
        }
    }

    pub(super) fn sum(&mut self, shares: &mut Shares, into: &mut Vec<DeviceSums>) -> Result<()> {
        if shares.sources.is_empty() {
            return Ok(());
        }
        shares.seal()?;
        for sums in self.query.run(std::mem::take(&mut shares.batches))? {
            let [groups, bytes, unscaled, keys] =
                [0, 1, 2, 3].map(|column| sums.column(column).as_primitive::<UInt64Type>().values());
            let sent = sums.column(4).as_primitive::<UInt8Type>().values();
            for (row, &group) in groups.iter().enumerate() {
                let device = if group & IS_V6 == 0 {
                    Address::v4(group as u32)
                } else {
                    shares.v6_devices[group as u32 as usize]
                };
                let share = Share {
                    bytes: bytes[row],
                    unscaled: unscaled[row],
                    lowest_key: keys[row],
                    sent: sent[row] > 0,
                };
                shares.sources[(group >> SOURCE_SHIFT) as usize]
                    .sums
                    .shares
                    .push((self.devices.device(device), share));
            }
        }
        into.extend(shares.sources.drain(..).map(|source| source.sums));
        let (lines, samples) = (std::mem::take(&mut shares.lines), std::mem::take(&mut shares.samples));
        *shares = Shares { lines, samples, ..Shares::default() };
        Ok(())
    }
}
