//! What the start of a sampled frame tells of its flow: in sFlow's raw headers, and in IPFIX's frame sections.

use etherparse::IpNumber;

use crate::Flow;
use crate::packet::{IpPacket, MAX_PSEUDOWIRES};

const MAX_NESTING: usize = 4;
const ETHERNET_IN_IP: IpNumber = IpNumber(143);
const MPLS_IN_IP: IpNumber = IpNumber(137);
const TRANSPARENT_ETHERNET: [u8; 2] = [0x65, 0x58];
const UDP_HEADER: usize = 8;

/// The kinds that Akvorado can be told to look into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tunnel {
    IpInIp = 1,
    Gre = 2,
    Vxlan = 3,
    Srv6 = 4,
}

impl Tunnel {
    /// As Akvorado numbers them.
    pub fn from_number(number: i64) -> Option<Self> {
        [Self::IpInIp, Self::Gre, Self::Vxlan, Self::Srv6].into_iter().find(|&tunnel| tunnel as i64 == number)
    }

    fn carries(self, outer: &IpPacket<'_>) -> bool {
        match (self, outer.payload.ip_number) {
            (Self::IpInIp, IpNumber::IPV4 | IpNumber::IPV6) | (Self::Gre, IpNumber::GRE) => true,
            (Self::Vxlan, IpNumber::UDP) => matches!(outer.ports(), Some((_, 4_789 | 8_472))),
            (Self::Srv6, IpNumber::IPV4 | IpNumber::IPV6 | ETHERNET_IN_IP) => !outer.source.is_v4(),
            _ => false,
        }
    }
}

/// The packet that a tunnel's packet carries.
fn inside<'a>(outer: &IpPacket<'a>) -> Option<IpPacket<'a>> {
    let payload = Some(outer.payload.payload).filter(|_| !outer.payload.fragmented)?;
    let of_type = |ether_type, rest| match ether_type {
        TRANSPARENT_ETHERNET => IpPacket::in_ethernet(rest),
        _ => IpPacket::after_ether_type(ether_type, rest),
    };
    match outer.payload.ip_number {
        IpNumber::IPV4 | IpNumber::IPV6 => IpPacket::parse(payload),
        ETHERNET_IN_IP => IpPacket::in_ethernet(payload),
        MPLS_IN_IP => IpPacket::after_mpls(payload, MAX_PSEUDOWIRES),
        IpNumber::GRE => {
            // A checksum, a key and a sequence number take four bytes each (RFC 2890).
            let &[flags, _, high, low] = payload.first_chunk()?;
            of_type([high, low], payload.get(4 + 4 * (flags & 0xb0).count_ones() as usize..)?)
        }
        IpNumber::UDP => match (outer.ports()?.1, payload.get(UDP_HEADER..)?) {
            // VXLAN (RFC 7348), also on the port that Linux used first.
            (4_789 | 8_472, vxlan @ [flags, ..]) if flags & 0x08 != 0 => {
                IpPacket::in_ethernet(vxlan.get(8..)?)
            }
            // Geneve (RFC 8926).
            (6_081, geneve @ &[words @ ..0x40, _, high, low, ..]) => {
                of_type([high, low], geneve.get(8 + 4 * usize::from(words)..)?)
            }
            (6_635, labels) => IpPacket::after_mpls(labels, MAX_PSEUDOWIRES),
            (2_152, gtp) => IpPacket::parse(after_gtp(gtp)?),
            _ => None,
        },
        _ => None,
    }
}

/// The user's packet in GTP-U (3GPP TS 29.281).
fn after_gtp(gtp: &[u8]) -> Option<&[u8]> {
    let &[flags @ 0x30..0x38, 0xff, ..] = gtp else { return None };
    let mut end = if flags & 0x07 == 0 { 8 } else { 12 };
    // Each extension starts with its length in words, and ends with the type of the next.
    while flags & 0x04 != 0 && *gtp.get(end - 1)? != 0 {
        end += 4 * usize::from(*gtp.get(end).filter(|&&words| words > 0)?);
    }
    gtp.get(end..)
}

/// Fills in the flow's ends from `packet`, which lies in `frame`, and mends a size that is missing or too small.
///
/// `stripped` is how many bytes were taken off the frame's end. With `only`, a packet counts by what that kind of
/// tunnel carries in it, and any other has no ends.
pub fn describe(flow: &mut Flow, frame: &[u8], packet: IpPacket<'_>, stripped: u64, only: Option<Tunnel>) {
    // Some agents state the length of the header that they cut, which is less than the IP packet in it.
    if flow.bytes.is_none_or(|bytes| bytes < packet.length as u64) {
        flow.bytes = Some((packet.offset_in(frame) + packet.length) as u64 + stripped);
    }
    let outer = match only {
        Some(tunnel) => inside(&packet).filter(|_| tunnel.carries(&packet)),
        None => Some(packet),
    };
    flow.src_addr = outer.as_ref().map(|outer| outer.source);
    flow.dst_addr = outer.as_ref().map(|outer| outer.destination);
    let Some(outer) = outer else { return };
    (flow.src_port, flow.dst_port) = outer.ports().unzip();
    flow.protocol = Some(outer.payload.ip_number.0);
    if let Some(inner) = std::iter::successors(inside(&outer), inside).take(MAX_NESTING).last() {
        flow.inner_src_addr = Some(inner.source);
        flow.inner_dst_addr = Some(inner.destination);
        (flow.inner_src_port, flow.inner_dst_port) = inner.ports().unzip();
        flow.inner_protocol = Some(inner.payload.ip_number.0);
    }
}
