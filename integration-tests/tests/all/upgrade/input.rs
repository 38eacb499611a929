//! Three hours of synthetic traffic that give every kind of state something to hold at the moment of an upgrade.
//!
//! The stored samples hold offsets into these messages, so they must never change.

use std::net::Ipv4Addr;
use std::ops::Range;

use flowseer_decoding::Address;
use flowseer_decoding::datagram::build::{Field, Header, data, set, template};
use flowseer_decoding::message::akvorado::RawFlow;
use flowseer_evaluation::synthetic::Export;
use flowseer_schemas::raw::Heartbeat;
use prost::Message;

use crate::harness::kafka::Kafka;
use crate::recovery::NOON;

pub const MINUTES: i64 = 185;
pub const PARTITIONS: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Collect,
    Akvorado,
}

fn exports(minute: i64) -> Vec<Export> {
    let now = NOON + 60 * minute;
    let header = Header { exported: now, ..Header::default() };
    let age = minute as u128;
    let mut sent = Vec::new();

    // It samples, states running totals, and announces its template and its rate only once.
    let total: &[Field] =
        &[(12, 0x0a00_0001, 4), (85, 10 * (age + 1), 8), (150, NOON.0 as u128, 4), (151, now.0 as u128, 4)];
    if minute == 0 {
        sent.push((1, header.ipfix_options(&[(149, 1, 4), (34, 10, 4)])));
        sent.push((1, header.ipfix(&[set(2, &template(256, total))])));
    }
    sent.push((1, header.ipfix(&[data(256, total)])));

    // Two routers in series. Their flows last ten minutes, and so revise the hour before.
    for device in 2..8 {
        let (own, peer, length) = if device < 7 {
            ((8, 12), (0x0a00_0000 + device, 0xcb00_7101), 4)
        } else {
            ((27, 28), (0xfd00 << 112 | device, 0x2001_0db8 << 96), 16)
        };
        let (src, dst) = if (minute as u128 + device).is_multiple_of(3) { (peer.1, peer.0) } else { peer };
        let flow: &[Field] = &[
            (own.0, src, length),
            (own.1, dst, length),
            (7, 1_000 + age, 2),
            (11, 443, 2),
            (1, 600 * device * (1 + age % 7), 4),
            (150, (now - 600).max(NOON).0 as u128, 4),
            (151, now.0 as u128, 4),
        ];
        sent.extend([2, 4].map(|router| (router, header.v9_record(flow))));
    }

    // Its data waits for a template across the upgrade.
    let early: &[Field] = &[(8, 0x0a00_0009, 4), (12, 0x0a00_0001, 4), (1, age, 4)];
    match minute {
        125..135 => sent.push((3, header.ipfix(&[data(400, early)]))),
        140 => sent.push((3, header.ipfix(&[set(2, &template(400, early))]))),
        3 | 120 | 150 => sent.push((3, b"rubbish".to_vec())),
        _ => {}
    }
    let export = |(last, payload)| Export {
        exporter: Ipv4Addr::new(192, 0, 2, last).into(),
        received: now.start(),
        payload,
    };
    sent.into_iter().map(export).collect()
}

pub fn write(kafka: &Kafka, source: Source, minutes: Range<i64>) {
    for minute in minutes {
        for export in exports(minute) {
            if source == Source::Collect {
                kafka.datagram(&export, PARTITIONS);
                continue;
            }
            let source_address = Address::from(export.exporter).octets().to_vec();
            let raw = RawFlow {
                time_received: export.received.second().0,
                payload: export.payload,
                source_address,
                ..RawFlow::default()
            };
            kafka.send(0, "", &raw.encode_to_vec(), &[]);
        }
        if source == Source::Collect {
            let [from, to] = [minute, minute + 1].map(|minute| (NOON + 60 * minute).start());
            kafka.heartbeat(&Heartbeat::Live { collector: "c".to_owned(), from, to }, PARTITIONS);
        }
    }
    kafka.flush();
}
