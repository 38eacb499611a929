//! The UDP datagrams in a pcap or pcapng file.

mod container;
mod fragments;
mod ipfix_file;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::BufRead;

use etherparse::IpNumber;
use flowseer_schemas::Millis;
use pcap_file::DataLink;

pub use self::container::is_capture;
use self::container::{Container, Frame};
use self::fragments::Fragments;
pub use self::ipfix_file::{IpfixFile, is_ipfix_file};
use crate::Address;
use crate::packet::IpPacket;

const UDP_HEADER: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Udp { sender: Address, port: u16, received: Millis, payload: Vec<u8> },
    NotUdp,
    Unreadable(String),
}

/// Yields each packet's number, from 1 as Wireshark counts, with what it holds.
pub struct Capture<R: BufRead> {
    /// None once the file has ended or broken off.
    container: Option<Container<R>>,
    fragments: Fragments,
    number: u64,
    last_time: Option<Millis>,
    ready: VecDeque<(u64, Content)>,
}

impl<R: BufRead> Capture<R> {
    pub fn new(input: R) -> Result<Self, String> {
        let container = Some(Container::open(input)?);
        Ok(Self {
            container,
            fragments: Fragments::default(),
            number: 0,
            last_time: None,
            ready: VecDeque::new(),
        })
    }

    fn read_frame(&mut self) -> Option<()> {
        let Self { container, fragments, number, last_time, ready } = self;
        *number += 1;
        let outcome = container.as_mut()?.next_frame(|frame| {
            *last_time = Some(frame.time);
            udp_in(&frame, *number, fragments).unwrap_or_else(|reason| Some(Content::Unreadable(reason)))
        });
        match outcome {
            Ok(Some(content)) => ready.extend(content.map(|content| (*number, content))),
            Ok(None) => *container = None,
            Err(cause) => {
                let after =
                    last_time.map_or("before its first packet".to_owned(), |time| format!("after {time}"));
                ready.push_back((
                    *number,
                    Content::Unreadable(format!("the capture is {cause} here, {after}")),
                ));
                *container = None;
            }
        }
        let now = last_time.filter(|_| container.is_some());
        let incomplete =
            || Content::Unreadable("the other fragments of this IP packet are missing".to_owned());
        ready.extend(fragments.give_up(now).into_iter().map(|number| (number, incomplete())));
        Some(())
    }
}

impl<R: BufRead> Iterator for Capture<R> {
    type Item = (u64, Content);

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            self.read_frame()?;
        }
        self.ready.pop_front()
    }
}

fn ip_in<'a>(frame: &Frame<'a>) -> Result<Option<IpPacket<'a>>, String> {
    let data = frame.data;
    let cooked = |type_at: usize, length: usize| {
        let rest = data.get(length..)?;
        IpPacket::after_ether_type([data[type_at], data[type_at + 1]], rest)
    };
    Ok(match frame.link {
        DataLink::ETHERNET => IpPacket::in_ethernet(data),
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => IpPacket::parse(data),
        DataLink::NULL | DataLink::LOOP => data.get(4..).and_then(IpPacket::parse),
        DataLink::LINUX_SLL => cooked(14, 16),
        DataLink::LINUX_SLL2 => cooked(0, 20),
        other => {
            return Err(format!(
                "its link type is {other:?}, not Ethernet, raw IP, loopback or Linux cooked"
            ));
        }
    })
}

/// None for a fragment whose packet is not whole yet.
fn udp_in(frame: &Frame<'_>, number: u64, fragments: &mut Fragments) -> Result<Option<Content>, String> {
    const PARTIAL: &str = "only the start of the datagram was captured; raise the snap length";
    let Some(packet) = ip_in(frame)?.filter(|packet| packet.payload.ip_number == IpNumber::UDP) else {
        return Ok(Some(Content::NotUdp));
    };
    if packet.payload.incomplete {
        return Err(PARTIAL.to_owned());
    }
    let joined;
    let udp = if packet.payload.fragmented {
        let Some(whole) = fragments.add(&packet, number, frame.time)? else { return Ok(None) };
        joined = whole;
        &joined
    } else {
        packet.payload.payload
    };
    let header: &[u8; UDP_HEADER] = udp.first_chunk().ok_or(PARTIAL)?;
    let payload = udp.get(UDP_HEADER..u16::from_be_bytes([header[4], header[5]]).into());
    let payload = payload.ok_or("its UDP length does not fit the packet")?.to_vec();
    Ok(Some(Content::Udp {
        sender: packet.source,
        port: u16::from_be_bytes([header[0], header[1]]),
        received: frame.time,
        payload,
    }))
}
