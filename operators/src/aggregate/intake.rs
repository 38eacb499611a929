//! From what an exporter said to what is counted: its sampling rate, filters, clock, NAT and running totals.

use flowseer_decoding::{Address, Counts, Flow, Sampling};
use flowseer_schemas::{Hour, Millis, Second};

use super::totals::Totals;
use crate::device::DeviceMap;
use crate::exporters::{Rules, Seen, Sightings};
use crate::settings::Settings;
use crate::tally::{Counter, Tally};

/// 70 TB: above any real record, and low enough that no batch can overflow its sum.
const MAX_RECORD_BYTES: u64 = 1 << 46;
/// No exporter keeps a flow for this long after its last packet.
const MAX_HOLD_MILLIS: i64 = 2 * Hour::MILLIS;

/// A flow as it is counted.
pub struct Row {
    pub exporter: Address,
    pub received: Millis,
    /// The second that the partition was in when the flow came.
    pub arrival: Second,
    pub start: Millis,
    pub end: Millis,
    pub flows: u32,
    pub src_addr: Option<Address>,
    pub dst_addr: Option<Address>,
    pub src_is_device: bool,
    pub dst_is_device: bool,
    pub src_port: Option<u16>,
    pub dst_port: Option<u16>,
    pub protocol: Option<u8>,
    pub bytes: Option<u64>,
    pub reverse_bytes: Option<u64>,
    pub packets: Option<u64>,
    pub sampling_rate: Option<u32>,
    pub in_if: Option<u32>,
    pub out_if: Option<u32>,
}

impl Row {
    /// Both ways, and scaled by sampling.
    #[inline]
    pub fn volume(&self) -> u64 {
        let both_ways = self.bytes.unwrap_or(0).saturating_add(self.reverse_bytes.unwrap_or(0));
        both_ways.saturating_mul(self.sampling_rate.unwrap_or(1).into())
    }
}

pub struct Intake {
    devices: DeviceMap,
    rules: Rules,
    max_skew_millis: i64,
}

impl Intake {
    pub fn new(settings: &Settings) -> Self {
        Self {
            devices: DeviceMap::new(&settings.devices),
            rules: Rules::new(&settings.exporters),
            max_skew_millis: settings.flows.max_clock_skew.as_millis() as i64,
        }
    }

    /// `flows` are of one exporter, and came while their partition was in the second `arrival`.
    pub fn admit(
        &mut self,
        flows: &[Flow],
        arrival: Second,
        totals: &mut Totals,
        (tally, exporters): (&mut Tally, &mut Sightings),
        mut count: impl FnMut(&Row, &mut Tally),
    ) {
        let Some(last) = flows.last() else { return };
        let (rule, mut unlisted) = (self.rules.of(last.exporter), Seen::default());
        let seen = exporters.of(last.exporter).unwrap_or(&mut unlisted);
        seen.records += flows.len() as u64;
        seen.clock_skew_seconds = last.exported.map(|exported| exported.second() - last.received.second());
        (seen.sampling_rate, seen.sampling_source) = rule.sampling(last);
        tally.add(Counter::Records, flows.len() as u64);

        let mut all_reported = 0;
        for flow in flows {
            let ((sampling_rate, sampling), (start, end, shifted)) =
                (rule.sampling(flow), times(flow, self.max_skew_millis));
            // Before translation the source is the real host, and after it the destination is.
            let (src_addr, dst_addr) = (flow.src_addr, flow.nat_dst_addr.or(flow.dst_addr));
            let mut row = Row {
                exporter: flow.exporter,
                received: flow.received,
                arrival,
                start,
                end,
                flows: flow.flows.unwrap_or(1),
                src_addr,
                dst_addr,
                src_is_device: src_addr.is_some_and(|address| self.devices.is_device(address)),
                dst_is_device: dst_addr.is_some_and(|address| self.devices.is_device(address)),
                src_port: flow.src_port,
                dst_port: flow.nat_dst_port.or(flow.dst_port),
                protocol: flow.protocol,
                bytes: flow.bytes.filter(|&bytes| bytes > 0).or(flow.post_bytes).or(flow.bytes),
                reverse_bytes: flow.reverse_bytes,
                packets: flow.packets,
                sampling_rate,
                in_if: flow.in_if,
                out_if: flow.out_if,
            };
            let reported = row.volume();
            if reported > MAX_RECORD_BYTES {
                tally.add(Counter::ImplausibleRecords, 1);
                continue;
            }
            all_reported += reported;
            seen.unknown_sampler_records += u64::from(sampling == Sampling::UnknownSampler);
            if !rule.keeps(flow) {
                tally.add(Counter::FilteredBytes, reported);
                continue;
            }
            if flow.counts != Counts::Delta {
                totals.reduce(flow, &mut row, tally);
                tally.add(Counter::RestatedBytes, reported - row.volume());
            }
            if shifted {
                tally.add(Counter::ShiftedRecords, 1);
            }
            count(&row, tally);
        }
        seen.bytes = seen.bytes.saturating_add(all_reported);
        tally.add(Counter::ReportedBytes, all_reported);
    }
}

/// The start and the end on the collector's clock, and whether they had to be moved for that.
#[inline]
fn times(flow: &Flow, max_skew_millis: i64) -> (Millis, Millis, bool) {
    let received = flow.received;
    let end = flow.end.or(flow.exported).or(flow.start).unwrap_or(received);
    let start = flow.start.map_or(end, |start| start.min(end));
    let mut shift = match flow.exported {
        Some(exported) if (received - exported).saturating_abs() > max_skew_millis => received - exported,
        // Without the time of export, only the flow's own age can show a clock that is behind.
        None if received - end > MAX_HOLD_MILLIS => received - end,
        _ => 0,
    };
    if end + shift > received + max_skew_millis {
        shift = received - end;
    }
    (start + shift, end + shift, shift != 0)
}
