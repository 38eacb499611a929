//! Exporters that share an address, repeat themselves, reboot, or announce their sampling late.

use std::net::Ipv4Addr;

use etherparse::PacketBuilder;
use flowseer_decoding::datagram::build::{Field, Header, data, put, set, template};
use flowseer_decoding::datagram::{Delivery, Tunnel};
use flowseer_evaluation::synthetic::Export;
use flowseer_operators::settings::{ExporterSettings, Settings};
use flowseer_operators::tally::Counter;

use crate::harness::operators::{Message, Pipeline, replay, replay_with};
use crate::recovery::NOON;

const PEER: u128 = 0xcb00_7109;

fn header(second: i64, sequence: u32) -> Header {
    Header { exported: NOON + second, uptime: 86_400_000 + 1_000 * second as u32, sequence, domain: 1 }
}

fn delivered(second: i64, delivery: Delivery, payload: Vec<u8>) -> Message {
    Message::Delivered(
        Export { exporter: Ipv4Addr::new(192, 0, 2, 1).into(), received: (NOON + second).start(), payload },
        delivery,
    )
}

fn from(port: u16, second: i64, payload: Vec<u8>) -> Message {
    delivered(second, Delivery::from_port(port), payload)
}

fn flow(host: u128, bytes: u128, more: &[Field]) -> Vec<Field> {
    [&[(8, 0x0a00_0000 + host, 4), (12, PEER, 4), (1, bytes, 4)], more].concat()
}

fn totals(pipeline: &Pipeline) -> Vec<u64> {
    pipeline.outputs.totals().into_values().collect()
}

/// The same, whether or not the pipeline restarts after each message.
fn counted(messages: &[Message]) -> Vec<u64> {
    let mut restarted = Pipeline::new(&Settings::default(), 1);
    for message in messages {
        restarted.feed(0, message);
        restarted.restart();
    }
    let straight = totals(&replay(messages));
    assert_eq!(straight, totals(&restarted.finish()));
    straight
}

#[test]
fn a_repeated_datagram_counts_once_in_volumes_and_rates_even_with_a_stuck_sequence() {
    let [one, other] = [100, 7].map(|bytes| header(0, 0).ipfix_record(&flow(1, bytes, &[])));
    let messages = [from(1, 0, one.clone()), from(1, 0, other.clone()), from(2, 1, one), from(1, 40, other)];
    let pipeline =
        replay_with(|settings| settings.rates.streams = [("all".into(), "true".into())].into(), &messages);
    let records: u64 =
        pipeline.outputs.rates.iter().filter(|rate| &*rate.stream == "all").map(|rate| rate.flows).sum();
    assert_eq!(
        (counted(&messages), records, pipeline.tally.get(Counter::RepeatedDatagrams)),
        (vec![107], 2, 2)
    );
}

#[test]
fn processes_behind_one_address_keep_their_own_templates_and_rates() {
    let layouts = [flow(1, 5, &[]), Vec::from_iter(flow(2, 7, &[]).into_iter().rev())];
    let mut messages = Vec::new();
    for (process, rate) in [(0, 1_000), (1, 10)] {
        let second = 60 * i64::from(process);
        messages.push(from(
            41_001 + process,
            second,
            header(second, 0).ipfix(&[set(2, &template(256, &layouts[usize::from(process)]))]),
        ));
        messages.push(from(
            41_001 + process,
            second,
            header(second, 0).ipfix_options(&[(149, 1, 4), (34, rate, 4)]),
        ));
    }
    for (sequence, process) in [(1, 0), (1, 1), (2, 1), (2, 0)] {
        let second = 70 + i64::from(sequence);
        messages.push(from(
            41_001 + process,
            second,
            header(second, sequence).ipfix(&[data(256, &layouts[usize::from(process)])]),
        ));
    }
    assert_eq!(counted(&messages), [10_000, 140]);
}

#[test]
fn a_process_that_changes_its_port_or_announces_from_another_keeps_its_templates() {
    let fields = flow(1, 5, &[]);
    let templates = header(0, 700).v9(1, &[set(0, &template(256, &fields))]);
    let records = |port: fn(u32) -> u16| {
        (1..6)
            .map(move |n| from(port(n), n.into(), header(n.into(), n).v9(1, &[data(256, &flow(1, 5, &[]))])))
    };
    for port in [|_| 2, |n| 100 + n as u16] {
        assert_eq!(
            counted(&Vec::from_iter([from(1, 0, templates.clone())].into_iter().chain(records(port)))),
            [25]
        );
        assert_eq!(counted(&Vec::from_iter(records(port).chain([from(1, 6, templates.clone())]))), [25]);
    }
}

#[test]
fn after_a_reboot_data_waits_for_its_new_template() {
    let old = flow(1, 5, &[]);
    let new = Vec::from_iter(flow(1, 70, &[(7, 80, 2)]).into_iter().rev());
    let rebooted =
        |second: i64, sequence| Header { uptime: 1_000 * (second as u32 - 100), ..header(second, sequence) };
    let v9 = [
        header(0, 900).v9_record(&old),
        rebooted(200, 1).v9(1, &[data(256, &new)]),
        rebooted(260, 2).v9_record(&new),
    ];
    let ipfix = [
        header(0, 900).ipfix_record(&old),
        rebooted(200, 0).ipfix(&[data(256, &new)]),
        rebooted(260, 1).ipfix_record(&new),
    ];
    for (payloads, new_port) in [(&v9, 1), (&v9, 2), (&ipfix, 1)] {
        let messages = [(1, 0), (new_port, 200), (new_port, 260)]
            .into_iter()
            .zip(payloads)
            .map(|((port, second), payload)| from(port, second, payload.clone()));
        assert_eq!(counted(&Vec::from_iter(messages)), [145]);
    }
}

#[test]
fn records_before_their_samplers_rate_are_revised_by_it_across_a_close() {
    let record = |second, sampler| {
        from(1, second, header(second, second as u32).ipfix_record(&flow(sampler, 3, &[(48, sampler, 1)])))
    };
    let rate = |second, sampler, rate| {
        from(1, second, header(second, second as u32).ipfix_options(&[(48, sampler, 1), (50, rate, 4)]))
    };
    let messages = [
        record(3_500, 1),
        record(3_501, 2),
        record(3_800, 1),
        rate(3_900, 1, 1_000),
        record(3_901, 1),
        rate(4_000, 2, 10),
        rate(4_100, 1, 50),
    ];
    assert_eq!(counted(&messages), [9_000, 30]);
    assert_eq!(replay(&messages).tally.get(Counter::Records), 4);
    let with = |entry: ExporterSettings| {
        let addresses = vec!["192.0.2.1/32".parse().unwrap()];
        totals(&replay_with(
            |settings| settings.exporters = vec![ExporterSettings { addresses, ..entry }],
            &messages,
        ))
    };
    assert_eq!(with(ExporterSettings { default_sampling_rate: Some(10), ..Default::default() }), [9_000, 30]);
    assert_eq!(with(ExporterSettings { sampling_rate: Some(2), ..Default::default() }), [18, 6]);
}

#[test]
fn a_rate_holds_for_its_template_or_for_the_whole_system_as_its_scope_says() {
    let of_template = header(0, 0).ipfix_options(&[(145, 256, 2), (34, 100, 4)]);
    let sampled = flow(1, 1, &[]);
    let whole = flow(2, 1, &[]);
    let both = header(1, 1).ipfix(&[
        set(2, &[template(256, &sampled), template(257, &whole)].concat()),
        data(256, &sampled),
        data(257, &whole),
    ]);
    assert_eq!(counted(&[from(1, 0, of_template), from(1, 1, both)]), [100, 1]);
    for (scope, expected) in [(144, [10, 10]), (149, [10, 1])] {
        let other_domain = Header { domain: 2, ..header(2, 0) }.ipfix_record(&whole);
        let payloads = [
            header(0, 0).ipfix_options(&[(scope, 1, 4), (34, 10, 4)]),
            header(1, 1).ipfix_record(&sampled),
            other_domain,
        ];
        assert_eq!(
            counted(&Vec::from_iter((0..).zip(payloads).map(|(second, payload)| from(1, second, payload)))),
            expected
        );
    }
}

#[test]
fn a_rate_with_its_bytes_reversed_is_mended_and_an_impossible_one_is_left_out() {
    let rates = [1_000_u32.swap_bytes(), 1_024_u32.swap_bytes(), 65_536, 2_000_000_001];
    let messages = (1..)
        .zip(rates)
        .map(|(host, rate)| from(1, 0, header(0, 0).v9_record(&flow(host, 2, &[(34, rate.into(), 4)]))));
    let pipeline = replay(&Vec::from_iter(messages));
    assert_eq!(
        (totals(&pipeline), pipeline.tally.get(Counter::ImplausibleRecords)),
        (vec![2_000, 2_048, 131_072], 1)
    );
    assert!(pipeline.exporters.iter().all(|(_, seen)| seen.warning().unwrap().contains("sampling rate")));
}

#[test]
fn element_23_adds_to_the_volume_only_in_templates_where_it_counts_the_replies() {
    let counters = |second, (bytes, packets), (other, others)| {
        from(
            1,
            second,
            header(second, second as u32).v9_record(&flow(
                1,
                bytes,
                &[(2, packets, 4), (23, other, 4), (24, others, 4)],
            )),
        )
    };
    let as_they_left = [
        counters(0, (1_000, 10), (1_000, 10)),
        counters(1, (15_000, 10), (7_500, 5)),
        counters(2, (640, 10), (1_200, 10)),
    ];
    assert_eq!(counted(&as_they_left), [16_640]);
    assert_eq!(
        counted(&[counters(0, (150_000, 100), (2_600, 50)), counters(1, (84, 1), (84, 1))]),
        [152_768]
    );
}

#[test]
fn deltas_whose_start_never_moves_land_in_their_own_hours() {
    for timeout in [60, 300, 1_800] {
        let record = |end: i64| {
            let times = [(150, NOON.0 as u128, 4), (151, (NOON + end).0 as u128, 4)];
            from(1, end, header(end, end as u32).ipfix_record(&flow(1, 1_000 * timeout as u128, &times)))
        };
        let pipeline = replay(&Vec::from_iter((1..=10_800 / timeout).map(|count| record(count * timeout))));
        assert_eq!(Vec::from_iter(pipeline.outputs.hourly().into_values()), [3_600_000; 3]);
    }
}

fn ip(source: [u8; 4], destination: [u8; 4], protocol: u8, payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    PacketBuilder::ipv4(source, destination, 64).write(&mut packet, protocol.into(), payload).unwrap();
    packet
}

fn ethernet(ether_type: u16, payload: &[u8]) -> Vec<u8> {
    [&[2; 12][..], &ether_type.to_be_bytes(), payload].concat()
}

fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    [&[0, 1][..], &port.to_be_bytes(), &(payload.len() as u16 + 8).to_be_bytes(), &[0, 0], payload].concat()
}

/// An IPFIX record of a frame of 1,000 bytes, with its start in a field of variable length.
fn frame_record(frame: &[u8]) -> Vec<u8> {
    let mut record = Vec::new();
    put(&mut record, &[(1_000, 2), (frame.len() as u128, 1)]);
    record.extend(frame);
    header(0, 0).ipfix(&[set(2, &template(256, &[(312, 0, 2), (315, 0, 0xffff)])), set(256, &record)])
}

#[test]
fn a_frame_counts_for_the_innermost_packet_that_has_a_device() {
    let tenant = |source| ip(source, [198, 51, 100, 7], 17, &udp(443, &[]));
    let tunnel = |protocol, payload: &[&[u8]]| {
        ethernet(0x0800, &ip([10, 255, 0, 1], [203, 0, 113, 1], protocol, &payload.concat()))
    };
    let vxlan = |source| {
        tunnel(
            17,
            &[&udp(4_789, &[&[8, 0, 0, 0, 0, 0, 1, 0][..], &ethernet(0x0800, &tenant(source))].concat())],
        )
    };
    let inner = tenant([10, 0, 0, 5]);
    let label = [0, 1, 1, 64];
    let device = |frame: &[u8], decapsulation| {
        let totals =
            replay(&[delivered(0, Delivery { decapsulation, ..Delivery::default() }, frame_record(frame))])
                .outputs
                .totals();
        Vec::from_iter(totals.into_iter().map(|(device, bytes)| format!("{device} {bytes}"))).concat()
    };
    for frame in [
        ethernet(0x8100, &[&[0, 7, 8, 0][..], &inner].concat()),
        ethernet(0x8847, &[&[0, 2, 0, 64][..], &label, &inner].concat()),
        ethernet(0x8847, &[&label[..], &[0; 4], &ethernet(0x0800, &inner)].concat()),
        ethernet(0x8847, &[&label[..], &[0x3c; 12], &[8, 0], &inner].concat()),
        vxlan([10, 0, 0, 5]),
        tunnel(4, &[&inner]),
        tunnel(47, &[&[0x20, 0, 0x65, 0x58, 0, 0, 0, 9], &ethernet(0x0800, &inner)]),
        tunnel(17, &[&udp(6_081, &[&[1, 0, 0x08, 0][..], &[0; 8], &inner].concat())]),
        tunnel(
            17,
            &[&udp(
                2_152,
                &[&[0x34, 0xff, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0x85, 1, 0, 9, 0][..], &inner].concat(),
            )],
        ),
    ] {
        assert_eq!(device(&frame, None), "10.0.0.5 1000", "{frame:02x?}");
        // However it is cut, nothing panics.
        (0..frame.len()).step_by(7).for_each(|length| {
            let mut decoder = flowseer_decoding::datagram::Decoder::default();
            let payload = frame_record(&frame[..length]);
            let datagram = flowseer_decoding::datagram::Datagram {
                exporter: Default::default(),
                received: NOON.start(),
                payload: &payload,
                delivery: Delivery::default(),
            };
            decoder.decode(datagram, &mut Default::default()).unwrap();
        });
    }
    assert_eq!(device(&vxlan([8, 8, 8, 8]), None), "10.255.0.1 1000");
    assert_eq!(device(&vxlan([8, 8, 8, 8]), Some(Tunnel::Vxlan)), "");
    assert_eq!(device(&vxlan([10, 0, 0, 5]), Some(Tunnel::Vxlan)), "10.0.0.5 1000");
    assert_eq!(device(&tunnel(4, &[&inner]), Some(Tunnel::Vxlan)), "");
}

#[test]
fn copies_from_two_ports_are_one_process_whichever_comes_first() {
    let mut messages = Vec::new();
    for count in 0..8 {
        let header = header(10 * count, count as u32);
        let fields = flow(1, 100, &[(7, 50_000 + count as u128, 2)]);
        let payload =
            header.v9(1, &[if count == 0 { set(0, &template(256, &fields)) } else { data(256, &fields) }]);
        let ports = if count % 2 == 0 { [1, 2] } else { [2, 1] };
        messages.extend(ports.map(|port| from(port, 10 * count, payload.clone())));
    }
    assert_eq!(counted(&messages), [700]);
}

#[test]
fn a_sequence_that_stands_still_or_counts_its_own_records_is_no_reboot() {
    let fields = flow(1, 5, &[]);
    for sequences in [[0, 0, 0], [30, 31, 32]] {
        let first = header(0, sequences[0]).ipfix(&[
            set(2, &template(256, &fields)),
            data(256, &fields),
            data(256, &fields),
        ]);
        let later = [1, 2].map(|minute| {
            from(1, 60 * minute, header(60 * minute, sequences[minute as usize]).ipfix(&[data(256, &fields)]))
        });
        assert_eq!(counted(&[&[from(1, 0, first)][..], &later].concat()), [20]);
    }
}
