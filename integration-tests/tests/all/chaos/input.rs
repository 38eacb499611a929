//! Synthetic traffic with heartbeats, faster than the clock, that gives every kind of state something to hold.

use std::net::Ipv4Addr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flowseer_decoding::datagram::build::{Field, Header, data, set, template};
use flowseer_decoding::datagram::{Decoded, Decoder};
use flowseer_evaluation::synthetic::{Export, Generator, Scenario};
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::{Hour, Second};

use crate::harness::kafka::Kafka;

/// 2024-01-01T00:00:00Z
pub const START: Second = Second(1_704_067_200);
pub const PARTITIONS: u32 = 4;
/// Only the first minutes of each hour are listened to. So many hours close, and no second is made in vain.
const LISTENED_SECONDS: i64 = 200;
/// An anomaly needs four and a half minutes without a gap before it.
const FLOODED_SECONDS: i64 = 299;
const FLOOD: std::ops::Range<i64> = 280..286;
const PAUSE_PER_SECOND: Duration = Duration::from_millis(8);

/// An exporter that samples, states running totals, sends data before its template, and reports some bytes too late.
fn awkward(second: Second) -> Vec<u8> {
    let header = Header { exported: second, ..Header::default() };
    let age = (second - START) as u128;
    let total: &[Field] = &[
        (8, 0x0a09_0001, 4),
        (12, 0xcb00_7101, 4),
        (85, 100 * age, 8),
        (150, START.0 as u128, 4),
        (151, second.0 as u128, 4),
    ];
    let early: &[Field] = &[(8, 0x0a09_0002, 4), (12, 0x0a09_0003, 4), (1, age, 4)];
    let id = 400 + (second.hour() - START.hour()) as u16;
    match second.0 % Hour::SECONDS {
        0 if second == START => header.ipfix_options(&[(149, 1, 4), (34, 10, 4)]),
        1 if second.hour() == START.hour() => header.ipfix(&[set(2, &template(257, total))]),
        10..20 => header.ipfix(&[data(id, early)]),
        150 => header.ipfix(&[set(2, &template(id, early))]),
        160 => header.ipfix_record(&[
            (8, 0x0a09_0004, 4),
            (1, 77, 4),
            (151, (second - 30 * Hour::SECONDS).0 as u128, 4),
        ]),
        161 => header.ipfix_record(&[(8, 0xcb00_7101, 4), (1, 88, 4)]),
        162 => format!("rubbish at {second}").into_bytes(),
        _ => header.ipfix(&[data(257, total)]),
    }
}

/// Writes while `feeding` holds, and then closes the last hour. `written` follows the heartbeats.
/// Returns the bytes that the records state.
pub fn feed(kafka: &Kafka, seed: u64, written: &Mutex<Second>, feeding: &AtomicBool) -> u64 {
    let scenario = Scenario {
        seed,
        start: START,
        devices: 60,
        flows_per_second: 3.0,
        flush_seconds: vec![1, 2, 5, 1, 1],
        ..Scenario::default()
    };
    let mut decoder = Decoder::default();
    let mut bytes = 0;
    let vouch = |from: Second, to: Second| {
        kafka.heartbeat(
            &Heartbeat::Live { collector: "chaos".to_owned(), from: from.start(), to: to.start() },
            PARTITIONS,
        );
        *written.lock().unwrap() = to;
    };
    for (second, mut exports) in Generator::new(&scenario).unwrap() {
        match second.0 % Hour::SECONDS {
            0 if !feeding.load(Ordering::SeqCst) => {
                vouch(second, second + LISTENED_SECONDS);
                break;
            }
            0 => vouch(second, second),
            1..LISTENED_SECONDS => {}
            LISTENED_SECONDS..FLOODED_SECONDS if has_flood(second.hour()) => {}
            _ => continue,
        }
        // A core router sees all that the first exporter does.
        let in_series = exports.iter().filter(|export| export.exporter == Ipv4Addr::new(192, 0, 2, 1));
        let copies: Vec<_> = in_series
            .map(|export| Export { exporter: Ipv4Addr::new(192, 0, 2, 100).into(), ..export.clone() })
            .collect();
        exports.extend(copies);
        exports.push(Export {
            exporter: Ipv4Addr::new(192, 0, 2, 200).into(),
            received: second.start(),
            payload: awkward(second),
        });
        exports.extend(flood(second));
        let mut decoded = Decoded::default();
        for export in &exports {
            let _ = decoder.decode(export.datagram(), &mut decoded);
            kafka.datagram(export, PARTITIONS);
        }
        bytes += decoded
            .flows
            .iter()
            .map(|flow| flow.bytes.unwrap() * u64::from(flow.sampling_rate.unwrap_or(1)))
            .sum::<u64>();
        vouch(second, second + 1);
        std::thread::sleep(PAUSE_PER_SECOND);
    }
    kafka.flush();
    bytes
}

fn has_flood(hour: Hour) -> bool {
    hour.0 % 3 == 1
}

/// Of a device that has had no traffic, so that there is an overrun as well as an anomaly.
fn flood(second: Second) -> Vec<Export> {
    let export = |number: u32| {
        let victim = 0x0a63_0000 + second.hour().0 as u128 % 65_536;
        let fields = [(8, 0xc612_0000 + u128::from(number), 4), (12, victim, 4), (1, 50_000_000, 4)];
        let header = Header { exported: second, sequence: number, ..Header::default() };
        Export {
            exporter: Ipv4Addr::new(192, 0, 2, 201).into(),
            received: second.start(),
            payload: header.ipfix_record(&fields),
        }
    };
    (0..if FLOOD.contains(&(second.0 % Hour::SECONDS)) { 40 } else { 0 }).map(export).collect()
}
