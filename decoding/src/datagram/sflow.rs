//! sFlow version 5: each flow sample is one packet, counted by the length of its frame.

use std::net::IpAddr;

use super::sampled_frame::{Tunnel, describe};
use super::wire::Cursor;
use super::{Datagram, DomainId, Numbering, Protocol};
use crate::packet::IpPacket;
use crate::{Address, Direction, Fault, Flow, FlowColumns, Sampling};

const FLOW_SAMPLE: u32 = 1;
const EXPANDED_FLOW_SAMPLE: u32 = 3;

/// Stands for the switch itself, as a packet's source or destination.
const INTERNAL_INTERFACE: u32 = 0x3fff_ffff;

const RAW_HEADER: u32 = 1;
const ETHERNET_FRAME: u32 = 2;
const IPV4_DATA: u32 = 3;
const IPV6_DATA: u32 = 4;
const EXTENDED_NAT: u32 = 1_007;

/// A frame's check sequence and some tags.
const MAX_STRIPPED: u32 = 64;

const ETHERNET_HEADER: u32 = 1;
const IPV4_HEADER: u32 = 11;
const IPV6_HEADER: u32 = 12;

/// The agent, the sub-agent and the sequence number.
fn header(cursor: &mut Cursor<'_>) -> Result<(Option<Address>, u32, u32), Fault> {
    let _version = cursor.u32()?;
    let agent = address(cursor)?.filter(|agent| !IpAddr::is_loopback(&agent.ip()));
    Ok((agent, cursor.u32()?, cursor.u32()?))
}

pub fn agent_and_sequence(payload: &[u8]) -> Option<(Option<Address>, u32)> {
    header(&mut Cursor::new(payload, "its header")).ok().map(|(agent, _, sequence)| (agent, sequence))
}

pub fn decode(datagram: Datagram<'_>, columns: &mut FlowColumns) -> Result<Numbering, Fault> {
    let mut cursor = Cursor::new(datagram.payload, "its header");
    let (agent, sub_agent, sequence) = header(&mut cursor)?;
    let _uptime = cursor.u32()?;
    let samples = cursor.u32()?;
    // The agent's address stays the same whichever interface or relay the datagram took.
    let agent = agent.filter(|_| !datagram.delivery.use_source_address);
    let exporter = agent.unwrap_or(datagram.exporter);
    let mut cursor = Cursor::new(cursor.rest, "a sample");
    let mut flows = Vec::new();
    for _ in 0..samples {
        if let (format @ (FLOW_SAMPLE | EXPANDED_FLOW_SAMPLE), sample) = tagged(&mut cursor)? {
            let flow = flow_sample(sample, format == EXPANDED_FLOW_SAMPLE, datagram.delivery.decapsulation)?;
            flows.push(Flow { exporter, process: sub_agent.into(), received: datagram.received, ..flow });
        }
    }
    columns.extend(&flows);
    // Domains belong to the sender, which could otherwise claim any number of agents.
    let number = (exporter.bits() as u32).wrapping_mul(0x9e37_79b1) ^ sub_agent;
    let domain = DomainId { exporter: datagram.exporter, protocol: Protocol::Sflow, number, process: 0 };
    Ok(Numbering { domain, exporter, sequence, step: Some(1), has_held: false, uptime: 0 })
}

fn address(cursor: &mut Cursor<'_>) -> Result<Option<Address>, Fault> {
    let length = match cursor.u32()? {
        0 => 0,
        1 => 4,
        2 => 16,
        _ => return Err(Fault::Malformed("an sFlow address is neither IPv4 nor IPv6")),
    };
    Ok(Address::from_slice(cursor.take(length)?).and_then(Address::specified))
}

/// A format, and the data that has it. A vendor's formats are above 4,095.
fn tagged<'a>(cursor: &mut Cursor<'a>) -> Result<(u32, Cursor<'a>), Fault> {
    let format = cursor.u32()?;
    let length = cursor.u32()?;
    Ok((format, Cursor::new(cursor.take(length as usize)?, "a sample")))
}

fn flow_sample(mut sample: Cursor<'_>, expanded: bool, only: Option<Tunnel>) -> Result<Flow, Fault> {
    // A kind and an index: in two words, or packed into one. Kind 0 is an interface.
    let interface = |sample: &mut Cursor<'_>, index_bits: u32| {
        let first = sample.u32()?;
        let (kind, index) = if expanded {
            (first, sample.u32()?)
        } else {
            (first >> index_bits, first & ((1 << index_bits) - 1))
        };
        Ok::<_, Fault>((kind == 0 && index > 0 && index != INTERNAL_INTERFACE).then_some(index))
    };
    let _sequence = sample.u32()?;
    let source = interface(&mut sample, 24)?;
    let rate = sample.u32()?;
    let _pool = sample.u32()?;
    let _drops = sample.u32()?;
    let in_if = interface(&mut sample, 30)?;
    let out_if = interface(&mut sample, 30)?;
    let sides = [(in_if, Direction::Ingress), (out_if, Direction::Egress)];
    let mut flow = Flow {
        packets: Some(1),
        sampling_rate: (rate > 0).then_some(rate),
        sampling: if rate > 0 { Sampling::Record } else { Sampling::Unstated },
        direction: sides.iter().find(|(side, _)| source.is_some() && *side == source).map(|side| side.1),
        in_if,
        out_if,
        ..Flow::default()
    };
    let mut ip_length = None;
    for _ in 0..sample.u32()? {
        let (format, mut record) = tagged(&mut sample)?;
        match format {
            RAW_HEADER => raw_header(record, &mut flow, only)?,
            ETHERNET_FRAME => flow.bytes = flow.bytes.or(Some(record.u32()?.into())),
            IPV4_DATA | IPV6_DATA => {
                let length = if format == IPV4_DATA { 4 } else { 16 };
                ip_length = Some(record.u32()?.into());
                flow.protocol = record.u32()?.try_into().ok();
                flow.src_addr = Address::from_slice(record.take(length)?);
                flow.dst_addr = Address::from_slice(record.take(length)?);
                (flow.src_port, flow.dst_port) =
                    (record.u32()?.try_into().ok(), record.u32()?.try_into().ok());
            }
            EXTENDED_NAT => {
                flow.nat_dst_addr = address(&mut record).and_then(|_source| address(&mut record))?
            }
            _ => {}
        }
    }
    Ok(Flow { bytes: flow.bytes.or(ip_length), ..flow })
}

fn raw_header(mut record: Cursor<'_>, flow: &mut Flow, only: Option<Tunnel>) -> Result<(), Fault> {
    let protocol = record.u32()?;
    let frame_length = record.u32()?;
    let stripped = record.u32()?;
    let length = record.u32()?;
    let header = record.take(length as usize)?;
    flow.bytes = Some(frame_length.into());
    let packet = match protocol {
        ETHERNET_HEADER => IpPacket::in_ethernet(header),
        IPV4_HEADER | IPV6_HEADER => IpPacket::parse(header),
        _ => None,
    };
    packet
        .into_iter()
        .for_each(|packet| describe(flow, header, packet, stripped.min(MAX_STRIPPED).into(), only));
    Ok(())
}
