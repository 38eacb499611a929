//! Writes flows as NetFlow v5, NetFlow v9 or IPFIX datagrams.

use flowseer_schemas::{Millis, Second};

use flowseer_decoding::Flow;
use flowseer_decoding::datagram::build::{Field, Header, put, record, set, template};

/// With IPv6 records and the templates, a datagram still fits an Ethernet frame.
const RECORDS_PER_DATAGRAM: usize = 19;
const TEMPLATE_REFRESH_SECONDS: i64 = 60;
const IPV4_TEMPLATE: u16 = 256;
const IPV6_TEMPLATE: u16 = 257;
const NAMES_TEMPLATE: u16 = 258;
const NAME_BYTES: usize = 16;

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

    fn uptime(&self, time: Option<Millis>) -> u32 {
        (time.unwrap_or_default() - self.boot) as u32
    }

    fn next_sequence(&mut self, step: usize) -> u32 {
        let next = self.sequence.wrapping_add(step as u32);
        std::mem::replace(&mut self.sequence, next)
    }

    fn v5(&mut self, now: Second, flows: &[Flow]) -> Vec<u8> {
        let mut out = Vec::new();
        let sequence = self.next_sequence(flows.len());
        let count = flows.len() as u128;
        let uptime = self.uptime(Some(now.start())).into();
        put(
            &mut out,
            &[(5, 2), (count, 2), (uptime, 4), (now.0 as u128, 4), (0, 4), (sequence.into(), 4), (0, 4)],
        );
        for flow in flows {
            let [src, dst] = [flow.src_addr, flow.dst_addr].map(|address| address.unwrap_or_default().bits());
            put(&mut out, &[(src, 4), (dst, 4), (0, 4), (number(flow.in_if), 2), (number(flow.out_if), 2)]);
            put(&mut out, &[(number(flow.packets), 4), (number(flow.bytes), 4)]);
            put(&mut out, &[(self.uptime(flow.start).into(), 4), (self.uptime(flow.end).into(), 4)]);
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
    fn fields(&self, flow: &Flow, v4: bool) -> [Field; 11] {
        let (src, dst, length) = if v4 { (8, 12, 4) } else { (27, 28, 16) };
        let [start, end] = match self.protocol {
            Protocol::Ipfix => [(152, flow.start), (153, flow.end)]
                .map(|(element, time)| (element, time.unwrap_or_default().0 as u128, 8)),
            _ => [(22, self.uptime(flow.start).into(), 4), (21, self.uptime(flow.end).into(), 4)],
        };
        [
            (src, flow.src_addr.unwrap_or_default().bits(), length),
            (dst, flow.dst_addr.unwrap_or_default().bits(), length),
            (7, number(flow.src_port), 2),
            (11, number(flow.dst_port), 2),
            (4, number(flow.protocol), 1),
            (1, number(flow.bytes), 8),
            (2, number(flow.packets), 4),
            (10, number(flow.in_if), 2),
            (14, number(flow.out_if), 2),
            start,
            end,
        ]
    }

    fn templated(&mut self, now: Second, flows: &[Flow]) -> Vec<u8> {
        let families = [(IPV4_TEMPLATE, true), (IPV6_TEMPLATE, false)];
        let mut sets = Vec::new();
        let mut count = flows.len();
        if self.templates_sent.is_none_or(|sent| now - sent >= TEMPLATE_REFRESH_SECONDS) {
            let templates = families.map(|(id, v4)| template(id, &self.fields(&Flow::default(), v4)));
            sets.push(set(if self.protocol == Protocol::V9 { 0 } else { 2 }, &templates.concat()));
            (self.templates_sent, count) = (Some(now), count + families.len());
        }
        for (id, v4) in families {
            let mut body = Vec::new();
            flows
                .iter()
                .filter(|flow| is_v4(flow) == v4)
                .for_each(|flow| record(&mut body, &self.fields(flow, v4)));
            sets.extend((!body.is_empty()).then(|| set(id, &body)));
        }
        self.datagram(now, &sets, count, flows.len())
    }

    /// Options that give interfaces their names, which have up to 16 bytes. v5 has none.
    pub fn interface_names(&mut self, now: Second, names: &[(u32, &str)]) -> Option<Vec<u8>> {
        let mut definition = Vec::new();
        // One scope field, the interface, and then its name. v9 gives the lengths of the two parts, in bytes.
        let (set_id, start, scope) = match self.protocol {
            Protocol::V5 => return None,
            Protocol::V9 => (1, [4, 4], 2),
            Protocol::Ipfix => (3, [2, 1], 10),
        };
        put(
            &mut definition,
            &[NAMES_TEMPLATE.into(), start[0], start[1], scope, 4, 82, NAME_BYTES as u128]
                .map(|word| (word, 2)),
        );
        let mut body = Vec::new();
        for (number, name) in names {
            body.extend(
                number
                    .to_be_bytes()
                    .into_iter()
                    .chain(name.bytes().chain(std::iter::repeat(0)).take(NAME_BYTES)),
            );
        }
        Some(self.datagram(
            now,
            &[set(set_id, &definition), set(NAMES_TEMPLATE, &body)],
            1 + names.len(),
            names.len(),
        ))
    }

    /// `count` is that of all records, and `data_records` leaves out the templates.
    fn datagram(&mut self, now: Second, sets: &[Vec<u8>], count: usize, data_records: usize) -> Vec<u8> {
        let header = Header { exported: now, uptime: self.uptime(Some(now.start())), sequence: 0, domain: 1 };
        match self.protocol {
            Protocol::V9 => Header { sequence: self.next_sequence(1), ..header }.v9(count, sets),
            _ => Header { sequence: self.next_sequence(data_records), ..header }.ipfix(sets),
        }
    }
}
