//! Writes flows as NetFlow v5, NetFlow v9 or IPFIX datagrams.

use flowseer_schemas::{Millis, Second};

use crate::flow::Flow;

/// With IPv6 records and the templates, a datagram still fits an Ethernet frame.
const RECORDS_PER_DATAGRAM: usize = 20;
const TEMPLATE_REFRESH_SECONDS: i64 = 60;
const IPV4_TEMPLATE: u16 = 256;
const IPV6_TEMPLATE: u16 = 257;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V5,
    V9,
    Ipfix,
}

pub struct Encoder {
    pub protocol: Protocol,
    boot: Millis,
    sequence: u32,
    templates_sent: Option<Second>,
}

/// Appends the low `length` bytes of each value.
pub fn put(out: &mut Vec<u8>, fields: &[(u128, usize)]) {
    fields.iter().for_each(|&(value, length)| out.extend_from_slice(&value.to_be_bytes()[16 - length..]));
}

/// A v9 or IPFIX set around `body`.
pub fn set(id: u16, body: &[u8]) -> Vec<u8> {
    [&id.to_be_bytes(), &(body.len() as u16 + 4).to_be_bytes(), body].concat()
}

fn is_v4(flow: &Flow) -> bool {
    flow.src_addr.is_some_and(|address| address.is_v4())
}

fn number(value: Option<impl Into<u128>>) -> u128 {
    value.map_or(0, Into::into)
}

impl Encoder {
    pub fn new(protocol: Protocol, boot: Millis) -> Self {
        Self { protocol, boot, sequence: 0, templates_sent: None }
    }

    pub fn encode(&mut self, now: Second, flows: &[Flow]) -> Vec<Vec<u8>> {
        let datagram = |flows| {
            if self.protocol == Protocol::V5 { self.v5(now, flows) } else { self.templated(now, flows) }
        };
        flows.chunks(RECORDS_PER_DATAGRAM).map(datagram).collect()
    }

    fn uptime(&self, time: Millis) -> u128 {
        ((time - self.boot) as u32).into()
    }

    fn next_sequence(&mut self, step: usize) -> u128 {
        let next = self.sequence.wrapping_add(step as u32);
        std::mem::replace(&mut self.sequence, next).into()
    }

    fn v5(&mut self, now: Second, flows: &[Flow]) -> Vec<u8> {
        let (mut out, sequence) = (Vec::new(), self.next_sequence(flows.len()));
        let (count, uptime) = (flows.len() as u128, self.uptime(now.start()));
        put(&mut out, &[(5, 2), (count, 2), (uptime, 4), (now.0 as u128, 4), (0, 4), (sequence, 4), (0, 4)]);
        for flow in flows {
            let [src, dst] = [flow.src_addr, flow.dst_addr].map(|address| address.unwrap_or_default().bits());
            put(&mut out, &[(src, 4), (dst, 4), (0, 8), (number(flow.packets), 4), (number(flow.bytes), 4)]);
            put(&mut out, &[(self.uptime(flow.start), 4), (self.uptime(flow.end), 4)]);
            put(
                &mut out,
                &[
                    (number(flow.src_port), 2),
                    (number(flow.dst_port), 2),
                    (0, 2),
                    (number(flow.protocol), 1),
                    (0, 9),
                ],
            );
        }
        out
    }

    /// Element numbers with their values and lengths, which give both the template and the record.
    fn fields(&self, flow: &Flow, v4: bool) -> [(u16, u128, usize); 9] {
        let (src, dst, length) = if v4 { (8, 12, 4) } else { (27, 28, 16) };
        let [start, end] = match self.protocol {
            Protocol::Ipfix => [(152, flow.start.0 as u128, 8), (153, flow.end.0 as u128, 8)],
            _ => [(22, self.uptime(flow.start), 4), (21, self.uptime(flow.end), 4)],
        };
        [
            (src, flow.src_addr.unwrap_or_default().bits(), length),
            (dst, flow.dst_addr.unwrap_or_default().bits(), length),
            (7, number(flow.src_port), 2),
            (11, number(flow.dst_port), 2),
            (4, number(flow.protocol), 1),
            (1, number(flow.bytes), 8),
            (2, number(flow.packets), 4),
            start,
            end,
        ]
    }

    fn templated(&mut self, now: Second, flows: &[Flow]) -> Vec<u8> {
        let families = [(IPV4_TEMPLATE, true), (IPV6_TEMPLATE, false)];
        let (mut sets, mut count) = (Vec::new(), flows.len());
        if self.templates_sent.is_none_or(|sent| now - sent >= TEMPLATE_REFRESH_SECONDS) {
            let mut body = Vec::new();
            for (id, v4) in families {
                let fields = self.fields(&Flow::default(), v4);
                put(&mut body, &[(id.into(), 2), (fields.len() as u128, 2)]);
                fields.iter().for_each(|&(element, _, length)| {
                    put(&mut body, &[(element.into(), 2), (length as u128, 2)])
                });
            }
            sets = set(if self.protocol == Protocol::V9 { 0 } else { 2 }, &body);
            (self.templates_sent, count) = (Some(now), count + families.len());
        }
        for (id, v4) in families {
            let mut body = Vec::new();
            for flow in flows.iter().filter(|flow| is_v4(flow) == v4) {
                put(&mut body, &self.fields(flow, v4).map(|(_, value, length)| (value, length)));
            }
            if !body.is_empty() {
                sets.extend(set(id, &body));
            }
        }
        let (mut out, seconds) = (Vec::new(), now.0 as u128);
        if self.protocol == Protocol::V9 {
            let (uptime, sequence) = (self.uptime(now.start()), self.next_sequence(1));
            put(&mut out, &[(9, 2), (count as u128, 2), (uptime, 4), (seconds, 4), (sequence, 4), (1, 4)]);
        } else {
            put(
                &mut out,
                &[
                    (10, 2),
                    (sets.len() as u128 + 16, 2),
                    (seconds, 4),
                    (self.next_sequence(flows.len()), 4),
                    (1, 4),
                ],
            );
        }
        out.extend(sets);
        out
    }
}
