//! Reads a data set into the flow columns, one column after another.

use flowseer_schemas::Millis;

use super::domain::Rates;
use super::element::Element::*;
use super::element::set_of;
use super::message::Header;
use super::record::{OtherCounters, Record, Records};
use super::template::Section;
use super::times::{TIME_ELEMENTS, end_from_uptime, start_from_uptimes};
use crate::datagram::{sampled_frame, sender};
use crate::packet::IpPacket;
use crate::{Address, Column, Flow, FlowColumns, Sampling};

const V4: u64 = set_of(&[SrcV4, DstV4]);
const V6: u64 = set_of(&[SrcV6, DstV6]);
const ADDRESSES: u64 = V4 | V6 | StationV4.bit();
const UPTIMES: u64 = set_of(&[StartUptime, EndUptime]);
const MILLIS: u64 = set_of(&[StartMillis, EndMillis]);
const OWN_SAMPLING: u64 =
    set_of(&[SamplerId, SamplingInterval, RandomInterval, PacketInterval, SampleSize, SamplingProbability]);

/// Fills a column from one element, if the template has it.
#[inline(always)]
fn copy<T: Copy + Default>(
    column: &mut Column<T>,
    first: usize,
    numbers: Option<impl Iterator<Item = u64>>,
    value: impl Fn(u64) -> Option<T>,
) {
    if let Some(numbers) = numbers {
        column.fill(first, numbers.map(value));
    }
}

/// What is known of a data set beside its records.
pub struct Context<'a> {
    pub header: &'a Header,
    pub rates: Rates<'a>,
    pub boot: Option<Millis>,
    /// Whether element 23 counts the reverse direction.
    pub is_biflow: bool,
}

/// For records that hold the start of a packet in place of addresses. They are few, and go row by row.
pub fn read_with_sections(
    records: Records<'_>,
    sections: &[Section<'_>],
    context: &Context<'_>,
    flows: &mut FlowColumns,
) {
    let mut stated = FlowColumns::default();
    read(records, context, &mut stated);
    let describe = |(mut flow, &section): (Flow, &Section<'_>)| {
        let (frame, packet) = match section {
            Section::Frame(frame) => (frame, IpPacket::in_ethernet(frame)),
            Section::Ip(packet) => (packet, IpPacket::parse(packet)),
        };
        flow.packets = flow.packets.or(Some(1));
        packet.into_iter().for_each(|packet| {
            sampled_frame::describe(&mut flow, frame, packet, 0, context.header.delivery.decapsulation)
        });
        flow
    };
    flows.extend(&Vec::from_iter(stated.iter().zip(sections).map(describe)));
}

pub fn read(records: Records<'_>, context: &Context<'_>, flows: &mut FlowColumns) {
    let Context { header, rates, boot, is_biflow } = *context;
    let first = flows.add_run(records.count, sender(header.domain), header.received, Some(header.exported));
    let has_any = |elements: u64| records.elements & elements != 0;
    let interface = |index| (index > 0).then_some(index as u32);
    copy(&mut flows.src_port, first, records.numbers(SrcPort), |port| Some(port as u16));
    copy(&mut flows.dst_port, first, records.numbers(DstPort), |port| Some(port as u16));
    copy(&mut flows.protocol, first, records.numbers(IpProtocol), |protocol| Some(protocol as u8));
    copy(&mut flows.in_if, first, records.numbers(InInterface), interface);
    copy(&mut flows.out_if, first, records.numbers(OutInterface), interface);
    copy(&mut flows.direction, first, records.numbers(FlowDirection), crate::Direction::from_number);
    copy(
        if is_biflow { &mut flows.reverse_bytes } else { &mut flows.post_bytes },
        first,
        records.numbers(PostBytes),
        Some,
    );
    copy(&mut flows.nat_dst_port, first, records.numbers(NatDstPort), |port| {
        (port > 0).then_some(port as u16)
    });
    if has_any(set_of(&[NatDstV4, NatDstV6])) {
        flows.nat_dst_addr.fill(first, records.iter().map(Record::nat_dst_addr));
    }

    // The usual templates get code of their own, which is compiled without the other elements.
    match records.elements & ADDRESSES {
        V4 => {
            copy(&mut flows.src_addr, first, records.numbers(SrcV4), |bits| Some(Address::v4(bits as u32)));
            copy(&mut flows.dst_addr, first, records.numbers(DstV4), |bits| Some(Address::v4(bits as u32)));
        }
        V6 => addresses(|| records.with(V6), first, flows),
        _ => addresses(|| records.iter(), first, flows),
    }
    match records.elements & TIME_ELEMENTS {
        UPTIMES => uptimes(records, header, boot, first, flows),
        MILLIS => {
            let time = |millis| (millis > 0).then_some(Millis(millis as i64));
            copy(&mut flows.start, first, records.numbers(StartMillis), time);
            copy(&mut flows.end, first, records.numbers(EndMillis), time);
        }
        _ => times(records, header, boot, first, flows),
    }

    if has_any(Bytes.bit()) {
        copy(&mut flows.bytes, first, records.numbers(Bytes), Some);
        copy(&mut flows.packets, first, records.numbers(Packets), Some);
        copy(&mut flows.reverse_bytes, first, records.numbers(ReverseBytes), Some);
        if has_any(Flows.bit()) {
            flows.flows.fill(first, records.iter().map(Record::flows));
        }
    } else {
        other_counters(&Vec::from_iter(records.iter().map(Record::other_counters)), first, flows);
    }
    if has_any(OWN_SAMPLING) || !rates.by_scope.is_empty() {
        flows.sampling.fill(first, records.iter().map(|_| Some(Sampling::Unstated)));
        let sources = &mut flows.sampling.values_mut()[first..];
        let rates = records.iter().zip(sources).map(|(record, source)| {
            let rate;
            (rate, *source) = rates.sampling(record);
            rate
        });
        flows.sampling_rate.fill(first, rates);
    }
}

#[inline(always)]
fn addresses<'a, I: Iterator<Item = Record<'a>>>(
    records: impl Fn() -> I,
    first: usize,
    flows: &mut FlowColumns,
) {
    flows.src_addr.fill(first, records().map(|record| record.addresses().0));
    flows.dst_addr.fill(first, records().map(|record| record.addresses().1));
}

fn uptimes(
    records: Records<'_>,
    header: &Header,
    boot: Option<Millis>,
    first: usize,
    flows: &mut FlowColumns,
) {
    let exported = header.exported;
    let uptime = header.uptime.or(boot.map(|boot| (exported - boot) as u32));
    copy(&mut flows.end, first, records.numbers(EndUptime), move |last| {
        Some(end_from_uptime(exported, uptime, last as u32))
    });
    if let Some((firsts, lasts)) = records.numbers(StartUptime).zip(records.numbers(EndUptime)) {
        let rows = firsts.zip(lasts).zip(&flows.end.values()[first..]);
        flows.start.fill(
            first,
            rows.map(|((first, last), &end)| Some(start_from_uptimes(end, first as u32, last as u32))),
        );
    }
}

fn times(records: Records<'_>, header: &Header, boot: Option<Millis>, first: usize, flows: &mut FlowColumns) {
    let times = Vec::from_iter(records.iter().map(|record| record.times(header, boot)));
    flows.start.fill(first, times.iter().map(|&(start, _)| start));
    flows.end.fill(first, times.iter().map(|&(_, end)| end));
}

fn other_counters(counters: &[OtherCounters], first: usize, flows: &mut FlowColumns) {
    flows.bytes.fill(first, counters.iter().map(|record| record.bytes));
    flows.reverse_bytes.fill(first, counters.iter().map(|record| record.reverse_bytes));
    flows.packets.fill(first, counters.iter().map(|record| record.packets));
    flows.flows.fill(first, counters.iter().map(|record| record.flows));
    flows.counts.fill(first, counters.iter().map(|record| Some(record.counts)));
    flows.flow_id.fill(first, counters.iter().map(|record| record.flow_id));
}
