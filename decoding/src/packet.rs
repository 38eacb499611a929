//! From a link-layer frame to the IP packet in it, for captures and for sFlow's sampled headers.

use etherparse::{EtherType, IpNumber, LaxIpPayloadSlice, LaxNetSlice, LaxSlicedPacket};

use crate::Address;

const MPLS: EtherType = EtherType(0x8847);
const PPPOE_SESSION: EtherType = EtherType(0x8864);
const PPPOE_HEADERS: usize = 8;
pub const MAX_PSEUDOWIRES: u8 = 2;
/// Of a jumbo frame.
const MAX_PACKET_BYTES: usize = 9_216;

/// An IP packet, of which the end may be missing.
pub struct IpPacket<'a> {
    pub source: Address,
    pub destination: Address,
    /// Where in memory it starts.
    start: usize,
    /// Of the whole packet, as its header says.
    pub length: usize,
    pub net: LaxNetSlice<'a>,
    pub payload: LaxIpPayloadSlice<'a>,
}

impl<'a> IpPacket<'a> {
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        Self::of(LaxSlicedPacket::from_ip(packet).ok()?.net?)
    }

    pub fn in_ethernet(frame: &'a [u8]) -> Option<Self> {
        let (header, rest) = frame.split_first_chunk::<14>()?;
        Self::after_ether_type([header[12], header[13]], rest)
    }

    /// Steps over VLAN tags, MPLS labels, pseudowires and PPPoE.
    pub fn after_ether_type(ether_type: [u8; 2], rest: &'a [u8]) -> Option<Self> {
        Self::nested(ether_type, rest, MAX_PSEUDOWIRES)
    }

    fn nested(ether_type: [u8; 2], rest: &'a [u8], depth: u8) -> Option<Self> {
        let sliced = LaxSlicedPacket::from_ether_type(EtherType(u16::from_be_bytes(ether_type)), rest);
        if let Some(net) = sliced.net {
            return Self::of(net);
        }
        let inner = sliced.ether_payload()?;
        match inner.ether_type {
            MPLS => Self::after_mpls(inner.payload, depth),
            PPPOE_SESSION => Self::parse(inner.payload.get(PPPOE_HEADERS..)?),
            _ => None,
        }
    }

    /// MPLS does not say what it carries. That is IP, or a pseudowire's Ethernet frame with or without a control word
    /// (RFC 4448). A MAC address can start as IP does, so IP has to have a length that makes sense.
    pub fn after_mpls(labels: &'a [u8], depth: u8) -> Option<Self> {
        let bottom = labels.as_chunks::<4>().0.iter().position(|label| label[2] & 1 == 1)?;
        let payload = labels.get(4 + 4 * bottom..)?;
        let ethernet = |skipped: usize| {
            let (header, rest) = payload.get(skipped..)?.split_first_chunk::<14>()?;
            Self::nested([header[12], header[13]], rest, depth.checked_sub(1)?)
        };
        let is_sound = |packet: &Self| packet.length >= 20 && packet.length <= MAX_PACKET_BYTES;
        match payload.first()? >> 4 {
            0 => ethernet(4).or_else(|| ethernet(0)),
            4 | 6 => {
                Self::parse(payload).filter(is_sound).or_else(|| ethernet(0)).or_else(|| Self::parse(payload))
            }
            _ => ethernet(0),
        }
    }

    fn of(net: LaxNetSlice<'a>) -> Option<Self> {
        let (source, destination, start, length) = match &net {
            LaxNetSlice::Ipv4(ip) => {
                let header = ip.header();
                let address = |octets| Address::v4(u32::from_be_bytes(octets));
                (
                    address(header.source()),
                    address(header.destination()),
                    header.slice().as_ptr().addr(),
                    header.total_len().into(),
                )
            }
            LaxNetSlice::Ipv6(ip) => {
                let header = ip.header();
                let length = header.slice().len() + usize::from(header.payload_length());
                (header.source().into(), header.destination().into(), header.slice().as_ptr().addr(), length)
            }
            LaxNetSlice::Arp(_) => return None,
        };
        Some(Self { source, destination, start, length, payload: net.ip_payload_ref()?.clone(), net })
    }

    /// The bytes of link headers before it, in the frame that it was found in.
    pub fn offset_in(&self, frame: &[u8]) -> usize {
        self.start - frame.as_ptr().addr()
    }

    pub fn ports(&self) -> Option<(u16, u16)> {
        let has_ports = matches!(self.payload.ip_number, IpNumber::TCP | IpNumber::UDP | IpNumber::SCTP);
        let &[a, b, c, d] =
            self.payload.payload.first_chunk().filter(|_| has_ports && !self.payload.fragmented)?;
        Some((u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])))
    }
}
