//! From what an exporter said to what is counted: its sampling rate, filters, clock, NAT and running totals.

use flowseer_decoding::{Counts, Flow, Sampling};
use flowseer_schemas::{Hour, Millis, Second};

use super::Gathered;
use super::columns::{FlowColumns, Row};
use super::totals::Totals;
use crate::exporters::{Rules, Seen};
use crate::settings::Settings;
use crate::tally::Counter;

/// 70 TB: above any real record, and low enough that no batch can overflow its sum.
const MAX_RECORD_BYTES: u64 = 1 << 46;
/// No exporter keeps a flow for this long after its last packet.
const MAX_HOLD_MILLIS: i64 = 2 * Hour::MILLIS;

pub struct Intake {
    rules: Rules,
    max_skew_millis: i64,
}

fn scaled(row: &Row) -> u64 {
    let both_ways = row.bytes.unwrap_or(0).saturating_add(row.reverse_bytes.unwrap_or(0));
    both_ways.saturating_mul(row.sampling_rate.unwrap_or(1).into())
}

impl Intake {
    pub fn new(settings: &Settings) -> Self {
        Self {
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
        columns: &mut FlowColumns,
        gathered: &mut Gathered,
    ) {
        let (Some(last), Gathered { tally, exporters, .. }) = (flows.last(), gathered) else { return };
        let (rule, mut unlisted) = (self.rules.of(last.exporter), Seen::default());
        let seen = exporters.of(last.exporter).unwrap_or(&mut unlisted);
        seen.records += flows.len() as u64;
        seen.clock_skew_seconds = last.exported.map(|exported| exported.second() - last.received.second());
        (seen.sampling_rate, seen.sampling_source) = rule.sampling(last);
        tally.add(Counter::Records, flows.len() as u64);

        for flow in flows {
            let ((sampling_rate, sampling), (start, end, shifted)) =
                (rule.sampling(flow), times(flow, self.max_skew_millis));
            let mut row = Row {
                exporter: flow.exporter,
                received: flow.received,
                arrival,
                start,
                end,
                flows: flow.flows.unwrap_or(1),
                // Before translation the source is the real host, and after it the destination is.
                src_addr: flow.src_addr,
                dst_addr: flow.nat_dst_addr.or(flow.dst_addr),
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
            let reported = scaled(&row);
            if reported > MAX_RECORD_BYTES {
                tally.add(Counter::ImplausibleRecords, 1);
                continue;
            }
            seen.bytes = seen.bytes.saturating_add(reported);
            seen.unknown_sampler_records += u64::from(sampling == Sampling::UnknownSampler);
            tally.add(Counter::ReportedBytes, reported);
            if !rule.keeps(flow) {
                tally.add(Counter::FilteredBytes, reported);
                continue;
            }
            if flow.counts != Counts::Delta {
                totals.reduce(flow, &mut row, tally);
                tally.add(Counter::RestatedBytes, reported - scaled(&row));
            }
            tally.add(Counter::ShiftedRecords, shifted.into());
            columns.push(&row);
        }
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
