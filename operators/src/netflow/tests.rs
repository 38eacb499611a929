use std::net::IpAddr;

use flowseer_schemas::{Millis, Second};
use netflow_parser::{NetflowPacket, NetflowParser};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::flow::Flow;
use crate::synthetic::wire::{put, set};
use crate::synthetic::{Export, Generator, Scenario};

/// The export time of every datagram built here: 2024-01-01T12:00:30Z.
const T: Millis = Millis(1_704_110_430_000);

/// An element's number, value and length.
type Field = (u16, u128, usize);

fn template(id: u16, fields: &[Field]) -> Vec<u8> {
    let mut body = Vec::new();
    put(&mut body, &[(id.into(), 2), (fields.len() as u128, 2)]);
    fields.iter().for_each(|&(number, _, length)| put(&mut body, &[(number.into(), 2), (length as u128, 2)]));
    body
}

fn data(id: u16, fields: &[Field]) -> Vec<u8> {
    let mut body = Vec::new();
    fields.iter().for_each(|&(_, value, length)| put(&mut body, &[(value, length)]));
    set(id, &body)
}

fn v9(uptime: u32, domain: u32, sets: &[Vec<u8>]) -> Vec<u8> {
    let mut out = Vec::new();
    put(
        &mut out,
        &[(9, 2), (1, 2), (uptime.into(), 4), (T.second().0 as u128, 4), (0, 4), (domain.into(), 4)],
    );
    [out, sets.concat()].concat()
}

fn ipfix(sets: &[Vec<u8>]) -> Vec<u8> {
    let (mut out, sets) = (Vec::new(), sets.concat());
    put(&mut out, &[(10, 2), (sets.len() as u128 + 16, 2), (T.second().0 as u128, 4), (0, 4), (1, 4)]);
    [out, sets].concat()
}

fn v9_record(uptime: u32, fields: &[Field]) -> Vec<u8> {
    v9(uptime, 1, &[set(0, &template(256, fields)), data(256, fields)])
}

fn ipfix_record(fields: &[Field]) -> Vec<u8> {
    ipfix(&[set(2, &template(256, fields)), data(256, fields)])
}

/// The first field is the scope.
fn ipfix_options(fields: &[Field]) -> Vec<u8> {
    let mut definition = template(300, fields);
    definition.splice(4..4, [0, 1]);
    ipfix(&[set(3, &definition), data(300, fields)])
}

#[derive(Default)]
struct Collector {
    decoder: Decoder,
    flows: FlowColumns,
}

impl Collector {
    fn from(&mut self, exporter: u32, payload: &[u8]) -> Result<(), Fault> {
        self.decoder
            .decode(Datagram { exporter: Address::v4(exporter), received: T, payload }, &mut self.flows)
    }
}

fn decode(datagrams: &[Vec<u8>]) -> Vec<Flow> {
    let mut collector = Collector::default();
    datagrams.iter().for_each(|payload| collector.from(1, payload).unwrap());
    collector.flows.iter().collect()
}

/// The last flow's start and end, in milliseconds from the export time.
fn times(datagrams: &[Vec<u8>]) -> (i64, i64) {
    let flow = decode(datagrams).pop().unwrap();
    (flow.start - T, flow.end - T)
}

fn generated(seconds: usize) -> Vec<Export> {
    Generator::new(&Scenario::default()).unwrap().take(seconds).flat_map(|(_, exports)| exports).collect()
}

#[test]
fn an_independent_parser_reads_the_same_records_from_all_three_protocols() {
    use netflow_parser::variable_versions::field_value::FieldValue;
    use netflow_parser::variable_versions::{ipfix, v9};

    // The generator's templates start with the two addresses, and have the bytes in sixth place.
    fn summary<Name>(fields: &[(Name, FieldValue)]) -> (IpAddr, IpAddr, u64) {
        let address = |index: usize| IpAddr::try_from(&fields[index].1).unwrap();
        (address(0), address(1), u64::try_from(&fields[5].1).unwrap())
    }
    let (mut ours, mut parser, mut theirs, mut versions) =
        (Collector::default(), NetflowParser::default(), Vec::new(), BTreeSet::new());
    for Export { payload, .. } in generated(600) {
        ours.from(1, &payload).unwrap();
        versions.insert(payload[1]);
        for packet in parser.parse_bytes(&payload).packets {
            match packet {
                NetflowPacket::V5(packet) => {
                    theirs.extend(
                        packet
                            .flowsets
                            .iter()
                            .map(|flow| (flow.src_addr.into(), flow.dst_addr.into(), flow.d_octets.into())),
                    );
                }
                NetflowPacket::V9(packet) => packet.flowsets.iter().for_each(|set| {
                    if let v9::FlowSetBody::Data(data) = &set.body {
                        theirs.extend(data.fields.iter().map(|fields| summary(fields)));
                    }
                }),
                NetflowPacket::IPFix(packet) => packet.flowsets.iter().for_each(|set| {
                    if let ipfix::FlowSetBody::Data(data) = &set.body {
                        theirs.extend(data.fields.iter().map(|fields| summary(fields)));
                    }
                }),
                other => panic!("{other:?}"),
            }
        }
    }
    let ours: Vec<_> = ours
        .flows
        .iter()
        .map(|flow| (flow.src_addr.unwrap().ip(), flow.dst_addr.unwrap().ip(), flow.bytes.unwrap()))
        .collect();
    assert_eq!(versions, [5, 9, 10].into());
    assert!(ours.len() > 1_000 && ours.iter().any(|flow| flow.0.is_ipv6()));
    assert_eq!(ours, theirs);
}

#[test]
fn uptimes_wrap_and_may_pass_the_header() {
    assert_eq!(times(&[v9_record(5_000, &[(22, 4_294_962_296, 4), (21, 4_000, 4)])]), (-10_000, -1_000));
    assert_eq!(times(&[v9_record(66_892_000, &[(22, 66_888_064, 4), (21, 66_892_160, 4)])]), (-3_936, 160));
}

#[test]
fn integers_have_the_width_that_the_template_gives() {
    let datagram = [v9_record(100_000, &[(22, 90_000, 8), (21, 95_000, 8), (1, 70_000, 3)])];
    assert_eq!((times(&datagram), decode(&datagram)[0].bytes), ((-10_000, -5_000), Some(70_000)));
}

#[test]
fn ipfix_times_are_absolute_then_from_the_boot_time_then_from_the_export() {
    let relative = ipfix_record(&[(22, 90_000, 4), (21, 95_000, 4)]);
    assert_eq!(times(std::slice::from_ref(&relative)), (-5_000, 0));
    let boot = ipfix_options(&[(149, 1, 4), (160, T.0 as u128 - 100_000, 8)]);
    assert_eq!(times(&[boot, relative]), (-10_000, -5_000));
    let both = [(22, 1, 4), (21, 2, 4), (152, T.0 as u128 - 700, 8), (153, T.0 as u128 - 300, 8)];
    assert_eq!(times(&[ipfix_record(&both)]), (-700, -300));
    let ntp = |second: Second| ((second.0 as u128 + 2_208_988_800) << 32) | 1 << 31;
    assert_eq!(
        times(&[ipfix_record(&[(154, ntp(T.second() - 2), 8), (155, ntp(T.second() - 1), 8)])]),
        (-1_500, -500)
    );
    assert_eq!(times(&[ipfix_record(&[(1, 1, 4)])]), (0, 0));
}

#[test]
fn out_bytes_stand_in_and_never_add() {
    for (stated, out, expected) in [(1_500, 0, 1_500), (134, 134, 134), (0, 96, 96)] {
        assert_eq!(decode(&[v9_record(0, &[(1, stated, 4), (23, out, 4)])])[0].bytes, Some(expected));
    }
}

#[test]
fn each_sampler_has_its_own_rate() {
    let flows = decode(&[
        ipfix_options(&[(302, 1, 4), (34, 2_000, 4)]),
        ipfix_options(&[(302, 2, 4), (305, 1, 4), (306, 499, 4)]),
        ipfix_options(&[(302, 3, 4), (305, 1, 4), (309, 1, 4), (310, 256, 4)]),
        ipfix_record(&[(1, 100, 4), (48, 1, 1)]),
        ipfix_record(&[(1, 100, 4), (302, 2, 4)]),
        ipfix_record(&[(1, 100, 4), (302, 3, 4)]),
        ipfix_record(&[(1, 100, 4), (302, 4, 4)]),
    ]);
    assert_eq!(
        flows.iter().map(|flow| flow.sampling_rate).collect::<Vec<_>>(),
        [Some(2_000), Some(500), Some(256), None]
    );
}

#[test]
fn templates_belong_to_their_exporter_and_domain() {
    let layouts: [&[Field]; 2] =
        [&[(8, 7, 4), (12, 8, 4), (1, 100, 4)], &[(1, 100, 4), (8, 7, 4), (12, 8, 4)]];
    let senders = [(1, 1, layouts[0]), (1, 2, layouts[1]), (2, 1, layouts[1])];
    let mut collector = Collector::default();
    for (exporter, domain, fields) in senders {
        collector.from(exporter, &v9(0, domain, &[set(0, &template(256, fields))])).unwrap();
    }
    for (exporter, domain, fields) in senders {
        collector.from(exporter, &v9(0, domain, &[data(256, fields)])).unwrap();
    }
    assert_eq!(collector.flows.bytes.values, [100; 3]);
}

#[test]
fn variable_length_and_enterprise_fields_are_stepped_over() {
    let mut definition = Vec::new();
    // A source port, a name of any length, a vendor's own element 1, and the real byte count.
    put(
        &mut definition,
        &[
            (256, 2),
            (4, 2),
            (7, 2),
            (2, 2),
            (82, 2),
            (0xffff, 2),
            (0x8001, 2),
            (4, 2),
            (9, 4),
            (1, 2),
            (4, 2),
        ],
    );
    let short = [&[0, 80, 2, b'e', b'0'][..], &[9; 4], &[0, 0, 0, 11]].concat();
    let long = [&[0, 81, 255, 1, 0][..], &[b'x'; 256], &[9; 4], &[0, 0, 0, 22]].concat();
    let flows = decode(&[ipfix(&[set(2, &definition), set(256, &[short, long, vec![0; 3]].concat())])]);
    assert_eq!(
        flows.iter().map(|flow| (flow.src_port, flow.bytes)).collect::<Vec<_>>(),
        [(Some(80), Some(11)), (Some(81), Some(22))]
    );
}

#[test]
fn a_datagram_that_is_cut_off_counts_for_nothing() {
    for Export { payload, .. } in generated(40) {
        let mut collector = Collector::default();
        assert!(collector.from(1, &payload[..payload.len() - 1]).is_err());
        assert!(collector.flows.is_empty());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_datagrams_yield_at_most_a_record_a_byte(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let mut collector = Collector::default();
        for Export { mut payload, .. } in generated(25) {
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut payload) = *byte);
            let before = collector.flows.len();
            let _ = collector.from(1, &payload);
            prop_assert!(collector.flows.len() - before <= payload.len());
        }
    }
}
