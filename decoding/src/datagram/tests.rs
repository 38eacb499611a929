//! What the decoder makes of single datagrams. The integration tests follow such cases on to volumes.

use flowseer_schemas::Second;

use super::build::{Field, Header, data, put, set, template};
use super::*;
use crate::{Flow, Sampling};

/// 2024-01-01T12:00:30Z
const T: Millis = Millis(1_704_110_430_000);
const HEADER: Header = Header { exported: Second(T.0 / 1_000), uptime: 0, sequence: 0, domain: 1 };
const BYTES: &[Field] = &[(1, 100, 4)];

#[derive(Default)]
struct Collector {
    decoder: Decoder,
    out: Decoded,
}

impl Collector {
    fn from(&mut self, exporter: u32, payload: &[u8]) -> Result<(), Fault> {
        self.decoder.decode(
            Datagram { exporter: Address::v4(exporter), received: T, payload, delivery: Default::default() },
            &mut self.out,
        )
    }
}

fn decode(datagrams: &[Vec<u8>]) -> Vec<Flow> {
    let mut collector = Collector::default();
    datagrams.iter().for_each(|payload| collector.from(1, payload).unwrap());
    collector.out.flows.iter().collect()
}

/// The last flow's start and end, in milliseconds from the export time.
fn times(datagrams: &[Vec<u8>]) -> (i64, i64) {
    let flow = decode(datagrams).pop().unwrap();
    (flow.start.unwrap() - T, flow.end.unwrap() - T)
}

fn v9_record(uptime: u32, fields: &[Field]) -> Vec<u8> {
    Header { uptime, ..HEADER }.v9_record(fields)
}

#[test]
fn pitfall_01_the_uptime_wraps_during_a_flow() {
    assert_eq!(times(&[v9_record(5_000, &[(22, 4_294_962_296, 4), (21, 4_000, 4)])]), (-10_000, -1_000));
}

#[test]
fn pitfall_02_a_flow_ends_after_its_headers_uptime() {
    assert_eq!(times(&[v9_record(66_892_000, &[(22, 66_888_064, 4), (21, 66_892_160, 4)])]), (-3_936, 160));
}

#[test]
fn pitfall_04_ipfix_times_are_absolute_then_from_the_boot_time_then_from_the_export() {
    let relative = HEADER.ipfix_record(&[(22, 90_000, 4), (21, 95_000, 4)]);
    assert_eq!(times(std::slice::from_ref(&relative)), (-5_000, 0));
    let boot = HEADER.ipfix_options(&[(149, 1, 4), (160, T.0 as u128 - 100_000, 8)]);
    assert_eq!(times(&[boot, relative]), (-10_000, -5_000));
    let both = [(22, 1, 4), (21, 2, 4), (152, T.0 as u128 - 700, 8), (153, T.0 as u128 - 300, 8)];
    assert_eq!(times(&[HEADER.ipfix_record(&both)]), (-700, -300));
    let ntp = |second: Second| ((second.0 as u128 + 2_208_988_800) << 32) | 1 << 31;
    let ntp_times = [(154, ntp(T.second() - 2), 8), (155, ntp(T.second() - 1), 8)];
    assert_eq!(times(&[HEADER.ipfix_record(&ntp_times)]), (-1_500, -500));
    assert_eq!(decode(&[HEADER.ipfix_record(BYTES)])[0].end, None);
}

#[test]
fn pitfall_06_integers_have_the_width_that_the_template_gives() {
    let datagram = [v9_record(100_000, &[(22, 90_000, 8), (21, 95_000, 8), (1, 70_000, 3)])];
    assert_eq!((times(&datagram), decode(&datagram)[0].bytes), ((-10_000, -5_000), Some(70_000)));
}

#[test]
fn uptimes_from_another_clock_keep_only_their_duration() {
    assert_eq!(times(&[v9_record(20_412_178, &[(22, 621_761_700, 4), (21, 621_770_700, 4)])]), (-9_000, 0));
}

#[test]
fn each_sampler_and_interface_has_its_own_rate() {
    let flows = decode(&[
        HEADER.ipfix_options(&[(302, 1, 4), (34, 2_000, 4)]),
        HEADER.ipfix_options(&[(302, 2, 4), (311, 0.001_f64.to_bits().into(), 8)]),
        HEADER.ipfix_options(&[(302, 3, 4), (305, 1, 4), (309, 1, 4), (310, 256, 4)]),
        HEADER.ipfix_options(&[(10, 7, 4), (34, 64, 4)]),
        HEADER.ipfix_record(&[(48, 1, 1)]),
        HEADER.ipfix_record(&[(302, 2, 4)]),
        HEADER.ipfix_record(&[(302, 3, 4)]),
        HEADER.ipfix_record(&[(10, 7, 4)]),
        HEADER.ipfix_record(&[(10, 8, 4)]),
        HEADER.ipfix_record(&[(302, 4, 4)]),
    ]);
    let rates: Vec<_> = flows.iter().map(|flow| flow.sampling_rate).collect();
    assert_eq!(rates, [Some(2_000), Some(1_000), Some(256), Some(64), None, None]);
    assert_eq!(flows[5].sampling, Sampling::UnknownSampler);
}

#[test]
fn variable_length_and_enterprise_fields_are_stepped_over() {
    let mut definition = Vec::new();
    // A source port, a name of any length, a vendor's own element 1, and the real byte count.
    put(
        &mut definition,
        &[
            (256 << 16 | 4, 4),
            (7 << 16 | 2, 4),
            (82 << 16 | 0xffff, 4),
            (0x8001_0004, 4),
            (9, 4),
            (1 << 16 | 4, 4),
        ],
    );
    let short = [&[0, 80, 2, b'e', b'0'][..], &[9; 4], &[0, 0, 0, 11]].concat();
    let long = [&[0, 81, 255, 1, 0][..], &[b'x'; 256], &[9; 4], &[0, 0, 0, 22]].concat();
    let flows =
        decode(&[HEADER.ipfix(&[set(2, &definition), set(256, &[short, long, vec![0; 3]].concat())])]);
    let read: Vec<_> = flows.iter().map(|flow| (flow.src_port, flow.bytes)).collect();
    assert_eq!(read, [(Some(80), Some(11)), (Some(81), Some(22))]);
}

#[test]
fn a_withdrawal_over_udp_is_ignored() {
    for withdrawn in [256, 2] {
        let withdrawal = HEADER.ipfix(&[set(2, &template(withdrawn, &[]))]);
        let overtaken = HEADER.ipfix(&[data(256, &[(1, 7, 4)])]);
        let flows = decode(&[HEADER.ipfix_record(BYTES), withdrawal, overtaken]);
        assert_eq!(flows.iter().map(|flow| flow.bytes).collect::<Vec<_>>(), [Some(100), Some(7)]);
    }
}

#[test]
fn held_data_waits_for_its_sampling_rate_too() {
    let sampled: &[Field] = &[(1, 100, 4), (48, 1, 1)];
    let early = HEADER.ipfix(&[data(256, sampled)]);
    let defined = HEADER.ipfix(&[set(2, &template(256, sampled))]);
    let flows = decode(&[early.clone(), defined.clone(), HEADER.ipfix_options(&[(48, 1, 1), (50, 500, 4)])]);
    assert_eq!(flows.iter().map(|flow| flow.sampling_rate).collect::<Vec<_>>(), [Some(500)]);

    let mut collector = Collector::default();
    [early, defined].iter().for_each(|payload| collector.from(1, payload).unwrap());
    collector.decoder.sweep(T + 60_000, &mut collector.out);
    assert_eq!(collector.out.flows.len(), 1, "it does not wait for ever");
}

#[test]
fn data_whose_template_never_comes_is_given_back_as_a_datagram_of_its_own() {
    let mut collector = Collector::default();
    collector
        .from(1, &HEADER.ipfix(&[data(300, BYTES), set(2, &template(256, BYTES)), data(256, BYTES)]))
        .unwrap();
    assert_eq!(collector.decoder.missing_templates(Address::v4(1)), [300]);
    collector.decoder.sweep(T + Hour::MILLIS, &mut collector.out);
    assert_eq!((collector.out.flows.len(), collector.out.abandoned.len()), (1, 0));
    collector.decoder.sweep(T + Hour::MILLIS + 1, &mut collector.out);
    let abandoned = collector.out.abandoned.pop().unwrap();
    assert_eq!(
        (abandoned.payload, abandoned.fault),
        (HEADER.ipfix(&[data(300, BYTES)]), Fault::MissingTemplate(300))
    );
}

#[test]
fn a_greedy_exporter_is_refused_and_costs_the_others_nothing() {
    let mut collector = Collector::default();
    collector.from(1, &HEADER.ipfix_record(BYTES)).unwrap();
    let mut refusal = |datagram: &dyn Fn(u16) -> Vec<u8>| {
        let fault = (256..20_000).find_map(|id| {
            collector.from(2, &datagram(id)).err().or(collector.out.abandoned.pop().map(|set| set.fault))
        });
        fault.unwrap().to_string()
    };
    assert!(refusal(&|id| HEADER.ipfix(&[set(2, &template(id, BYTES))])).contains("exporter's templates"));
    assert!(
        refusal(&|id| Header { sequence: id.into(), ..HEADER }.ipfix(&[set(60_000, &[1; 60_000])]))
            .contains("wait for a template")
    );
    assert!(
        refusal(&|id| Header { domain: id.into(), ..HEADER }.ipfix(&[])).contains("domains of an exporter")
    );
    assert!(refusal(&|_| vec![0; 70_000]).contains("bytes in a datagram"));

    collector.from(1, &HEADER.ipfix(&[data(256, BYTES)])).unwrap();
    collector.from(3, &HEADER.ipfix(&[data(256, BYTES), set(2, &template(256, BYTES))])).unwrap();
    assert_eq!(collector.out.flows.len(), 3);
}

#[test]
fn an_interface_scope_of_no_length_is_no_scope() {
    let mut definition = Vec::new();
    put(&mut definition, &[300, 4, 4, 2, 0, 34, 4].map(|value| (value, 2)));
    let options = HEADER.v9(2, &[set(1, &definition), data(300, &[(34, 50, 4)])]);
    assert_eq!(decode(&[options, v9_record(0, BYTES)])[0].sampling_rate, Some(50));
}
