//! From a link-layer frame to the IP packet in it, for captures and for sFlow's sampled headers.

use etherparse::{EtherType, IpNumber, LaxIpPayloadSlice, LaxNetSlice, LaxSlicedPacket};

use crate::Address;

const MPLS: EtherType = EtherType(0x8847);
const PPPOE_SESSION: EtherType = EtherType(0x8864);
const PPPOE_HEADERS: usize = 8;

/// An IP packet, of which the end may be missing.
pub struct IpPacket<'a> {
    pub source: Address,
    pub destination: Address,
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

    /// Steps over VLAN tags, MPLS labels and PPPoE.
    pub fn after_ether_type(ether_type: [u8; 2], rest: &'a [u8]) -> Option<Self> {
        let sliced = LaxSlicedPacket::from_ether_type(EtherType(u16::from_be_bytes(ether_type)), rest);
        if let Some(net) = sliced.net {
            return Self::of(net);
        }
        let inner = sliced.ether_payload()?;
        let skipped = match inner.ether_type {
            MPLS => 4 + 4 * inner.payload.as_chunks::<4>().0.iter().position(|label| label[2] & 1 == 1)?,
            PPPOE_SESSION => PPPOE_HEADERS,
            _ => return None,
        };
        Self::parse(inner.payload.get(skipped..)?)
    }

    fn of(net: LaxNetSlice<'a>) -> Option<Self> {
        let (source, destination) = match &net {
            LaxNetSlice::Ipv4(ip) => {
                let address = |octets| Address::v4(u32::from_be_bytes(octets));
                (address(ip.header().source()), address(ip.header().destination()))
            }
            LaxNetSlice::Ipv6(ip) => {
                (Address::from(ip.header().source()), Address::from(ip.header().destination()))
            }
            LaxNetSlice::Arp(_) => return None,
        };
        Some(Self { source, destination, payload: net.ip_payload_ref()?.clone(), net })
    }

    pub fn ports(&self) -> Option<(u16, u16)> {
        let has_ports = matches!(self.payload.ip_number, IpNumber::TCP | IpNumber::UDP | IpNumber::SCTP);
        let &[a, b, c, d] =
            self.payload.payload.first_chunk().filter(|_| has_ports && !self.payload.fragmented)?;
        Some((u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])))
    }
}
