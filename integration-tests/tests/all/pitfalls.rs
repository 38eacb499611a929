//! Known ways to miscount, each followed from its datagrams to the right volume. Those that end at a record's
//! times (1, 2, 4, 6) or framing (20) are tests of the decoding crate.

use std::net::Ipv4Addr;

use flowseer_decoding::datagram::build::{Field, Header, data, set, template};
use flowseer_decoding::{Direction, Flow};
use flowseer_evaluation::synthetic::Export;
use flowseer_operators::exporters::Seen;
use flowseer_operators::settings::{ExporterSettings, Settings};
use flowseer_operators::tally::Counter;
use flowseer_schemas::{Millis, Second};

use crate::harness::operators::{Message, Pipeline, replay, replay_with};

/// 2024-01-01T12:00:30Z
const T: Second = Second(1_704_110_430);
const HEADER: Header = Header { exported: T, uptime: 0, sequence: 0, domain: 1 };
const HOST: u128 = 0xc0a8_0105;
const PEER: u128 = 0xcb00_7109;

/// From the host to the peer.
fn flow(fields: &[Field]) -> Vec<Field> {
    [&[(8, HOST, 4), (12, PEER, 4)], fields].concat()
}

fn from(exporter: u8, received: Second, payload: Vec<u8>) -> Message {
    Message::Datagram(Export {
        exporter: Ipv4Addr::new(192, 0, 2, exporter).into(),
        received: received.start(),
        payload,
    })
}

fn record_at(minutes: i64, fields: &[Field]) -> Message {
    let exported = T + 60 * minutes;
    from(1, exported, Header { exported, ..HEADER }.ipfix_record(&flow(fields)))
}

fn record(fields: &[Field]) -> Message {
    record_at(0, fields)
}

fn options(fields: &[Field]) -> Message {
    from(1, T, HEADER.ipfix_options(fields))
}

/// Milliseconds since 1970, so many minutes after noon.
fn clock(minutes: i64) -> u128 {
    (T - 30 + 60 * minutes).start().0 as u128
}

/// The host's volumes, by hours after noon.
fn hours(pipeline: &Pipeline) -> Vec<(i64, u64)> {
    pipeline
        .outputs
        .hourly()
        .into_iter()
        .map(|((hour, device), bytes)| {
            assert_eq!(&*device, "192.168.1.5");
            (hour - T.hour(), bytes)
        })
        .collect()
}

fn seen(pipeline: &Pipeline) -> &Seen {
    pipeline.exporters.iter().last().unwrap().1
}

fn with_exporter(entry: ExporterSettings) -> impl FnOnce(&mut Settings) {
    move |settings| {
        settings
            .exporters
            .push(ExporterSettings { addresses: vec!["192.0.2.0/24".parse().unwrap()], ..entry })
    }
}

/// With a restart from the stored state after every message.
fn replay_restarting(messages: &[Message]) -> Pipeline {
    let mut settings = Settings::default();
    settings.rates.streams = [("all".to_owned(), "true".to_owned())].into();
    let mut pipeline = Pipeline::new(&settings, 1);
    for message in messages {
        pipeline.feed(0, message);
        pipeline.restart();
    }
    pipeline.finish()
}

#[test]
fn pitfall_03_an_end_before_the_start_keeps_its_bytes() {
    let payload = Header { uptime: 128_740_000, ..HEADER }.v9_record(&flow(&[
        (22, 128_738_007, 4),
        (21, 128_737_946, 4),
        (1, 116, 4),
    ]));
    assert_eq!(hours(&replay(&[from(1, T, payload)])), [(0, 116)]);
}

#[test]
fn pitfall_05_a_clock_that_is_hours_off_is_corrected_and_shown() {
    let ahead = Header { exported: T + 8 * 3_600, ..HEADER }.ipfix_record(&flow(&[
        (7, 9, 2),
        (1, 20, 4),
        (153, clock(8 * 60), 8),
    ]));
    let pipeline = replay(&[
        record(&[(1, 1, 4)]),
        from(2, T, ahead),
        from(1, T + 1, HEADER.ipfix_record(&flow(&[(1, 300, 4)]))),
    ]);
    assert_eq!((hours(&pipeline), seen(&pipeline).clock_skew_seconds), (vec![(0, 321)], Some(8 * 3_600)));
    assert_eq!(pipeline.tally.get(Counter::LateRecords), 0);
}

#[test]
fn times_that_a_collector_has_already_spoilt_lose_no_bytes() {
    let now = T.start();
    let wrap = 1_i64 << 32;
    let spoilt = |start: Millis, end: Millis| Flow {
        received: now,
        start: Some(start),
        end: Some(end),
        src_addr: Some(flowseer_decoding::Address::v4(HOST as u32)),
        bytes: Some(100),
        ..Flow::default()
    };
    let flows = vec![spoilt(now + wrap, now), spoilt(now, now - wrap), spoilt(Millis(1_000), Millis(2_000))];
    assert_eq!(hours(&replay(&[Message::Flows(flows)])), [(0, 300)]);
}

#[test]
fn pitfall_07_a_long_flow_is_spread_over_its_hours() {
    let pipeline = replay(&[record_at(15, &[(1, 3_600_000, 4), (152, clock(-15), 8), (153, clock(15), 8)])]);
    assert_eq!(hours(&pipeline), [(-1, 1_800_000), (0, 1_800_000)]);
}

fn asa(connection: u128, event: u128, sent: u128, received: u128) -> Message {
    record(&[(148, connection, 4), (233, event, 1), (231, sent, 4), (232, received, 4)])
}

#[test]
fn pitfall_08_an_asas_teardown_adds_only_what_its_updates_lacked() {
    let pipeline = replay_restarting(&[
        asa(7, 1, 0, 0),
        asa(7, 5, 2_557, 1_117),
        asa(7, 5, 31, 0),
        asa(7, 2, 2_588, 1_117),
    ]);
    assert_eq!((hours(&pipeline), pipeline.outputs.rates[0].flows), (vec![(0, 2_588 + 1_117)], 1));
    assert_eq!(pipeline.tally.get(Counter::RestatedBytes), 2_588 + 1_117);
    assert_eq!(hours(&replay(&[asa(7, 5, 10, 0), asa(8, 2, 5, 5), asa(7, 2, 100, 0)])), [(0, 110)]);
    assert_eq!(hours(&replay(&[asa(7, 2, 100, 0), asa(7, 5, 60, 0)])), [(0, 100)], "the teardown came first");
    let other_firewall = [1, 5, 2].map(|event| record(&[(148, 7, 4), (233, event, 1), (1, 100, 4)]));
    assert_eq!(hours(&replay(&other_firewall)), [(0, 300)]);
}

#[test]
fn pitfall_09_both_directions_of_one_record_count() {
    assert_eq!(hours(&replay(&[asa(7, 5, 100, 9_000)])), [(0, 9_100)]);
    assert_eq!(hours(&replay(&[record(&[(1, 100, 4), (0x1_0001, 9_000, 4)])])), [(0, 9_100)]);
}

#[test]
fn pitfall_10_running_totals_count_by_their_growth_in_the_hour_of_that_growth() {
    let total =
        |start, end, bytes| record_at(end, &[(85, bytes, 8), (152, clock(start), 8), (153, clock(end), 8)]);
    let growing = [total(0, 30, 1_000), total(0, 60, 2_500), total(0, 90, 4_000)];
    assert_eq!(hours(&replay_restarting(&growing)), [(0, 2_500), (1, 1_500)]);
    let [first, second, _] = growing;
    assert_eq!(
        hours(&replay(&[second, first, total(1, 2, 7)])),
        [(0, 2_507)],
        "a late record, and another flow"
    );
    assert_eq!(hours(&replay(&[record(&[(1, 10, 4), (85, 999, 4)])])), [(0, 10)]);
}

#[test]
fn pitfall_11_zero_out_bytes_overwrite_nothing_and_an_exporter_of_empty_flows_is_named() {
    assert_eq!(
        hours(&replay(&[record(&[(1, 1_500, 4), (23, 0, 4)]), record(&[(1, 0, 4), (23, 96, 4)])])),
        [(0, 1_596)]
    );
    assert!(seen(&replay(&[record(&[(1, 0, 4)])])).warning().unwrap().contains("empty"));
}

#[test]
fn pitfall_12_in_and_out_bytes_do_not_add() {
    assert_eq!(hours(&replay(&[record(&[(1, 134, 4), (23, 134, 4)])])), [(0, 134)]);
}

#[test]
fn pitfall_13_each_sampler_scales_its_own_flows() {
    let rates = [(1, 2_000), (2, 4_000)].map(|(sampler, rate)| options(&[(48, sampler, 1), (50, rate, 4)]));
    let flows = [1, 2].map(|sampler| record(&[(1, 100, 4), (48, sampler, 1)]));
    assert_eq!(hours(&replay_restarting(&[rates, flows].concat())), [(0, 600_000)]);
}

#[test]
fn pitfall_14_an_interval_of_one_is_not_a_rate_of_one() {
    let pipeline = replay(&[options(&[(149, 1, 4), (305, 1, 4), (306, 499, 4)]), record(&[(1, 100, 4)])]);
    assert_eq!(hours(&pipeline), [(0, 50_000)]);
    assert!(seen(&pipeline).to_string().contains("sampling 1:500 from its options"));
}

#[test]
fn pitfall_15_a_rate_that_is_never_announced_is_flagged_or_configured() {
    let unannounced = [record(&[(1, 100, 4), (48, 1, 1)])];
    let announced = [record(&[(1, 100, 4), (34, 5, 4)])];
    let unscaled = replay(&unannounced);
    assert_eq!(hours(&unscaled), [(0, 100)]);
    assert!(seen(&unscaled).warning().unwrap().contains("default_sampling_rate"));
    let default =
        || with_exporter(ExporterSettings { default_sampling_rate: Some(10_000), ..Default::default() });
    assert_eq!(hours(&replay_with(default(), &unannounced)), [(0, 1_000_000)]);
    assert_eq!(hours(&replay_with(default(), &announced)), [(0, 500)]);
    let overriding = with_exporter(ExporterSettings { sampling_rate: Some(7), ..Default::default() });
    assert_eq!(hours(&replay_with(overriding, &announced)), [(0, 700)]);
}

#[test]
fn pitfall_16_an_exporter_can_be_counted_in_one_direction_or_on_some_interfaces() {
    let both = [0, 1].map(|direction| record(&[(1, 1_000, 4), (61, direction, 1), (10, 1, 2), (14, 2, 2)]));
    assert_eq!(hours(&replay(&both)), [(0, 1_000)]);
    let ingress = replay_with(
        with_exporter(ExporterSettings { direction: Some(Direction::Ingress), ..Default::default() }),
        &both,
    );
    assert_eq!((hours(&ingress), ingress.tally.get(Counter::FilteredBytes)), (vec![(0, 1_000)], 1_000));

    let uplink = ExporterSettings {
        in_interfaces: Some(vec![3]),
        out_interfaces: Some(vec![3]),
        ..Default::default()
    };
    let flows = [(3, 1, 1), (1, 3, 20), (1, 2, 300)]
        .map(|(input, output, bytes)| record(&[(1, bytes, 4), (10, input, 2), (14, output, 2)]));
    assert_eq!(hours(&replay_with(with_exporter(uplink), &flows)), [(0, 21)]);
}

#[test]
fn pitfall_17_return_traffic_belongs_to_the_host_behind_nat() {
    let back = HEADER.ipfix_record(&[(8, PEER, 4), (12, 0xc633_6401, 4), (226, HOST, 4), (1, 320, 4)]);
    assert_eq!(
        hours(&replay(&[record(&[(1, 2_089, 4), (225, 0xc633_6401, 4), (226, 0, 4)]), from(1, T, back)])),
        [(0, 2_409)]
    );
}

#[test]
fn pitfall_18_template_ids_belong_to_their_exporter_and_domain() {
    let layouts: [&[Field]; 2] =
        [&[(8, HOST, 4), (12, PEER, 4), (1, 100, 4)], &[(1, 100, 4), (8, HOST, 4), (12, PEER + 1, 4)]];
    for senders in [[(1, 1), (1, 2)], [(1, 1), (2, 1)]] {
        let each = |content: fn(&[Field]) -> Vec<u8>| {
            let datagram = move |((exporter, domain), fields)| {
                from(exporter, T, Header { domain, ..HEADER }.v9(1, &[content(fields)]))
            };
            senders.into_iter().zip(layouts).map(datagram)
        };
        let messages: Vec<_> =
            each(|fields| set(0, &template(256, fields))).chain(each(|fields| data(256, fields))).collect();
        assert_eq!(hours(&replay(&messages)), [(0, 200)]);
    }
}

#[test]
fn pitfall_19_data_counts_before_its_template_and_after_a_restart() {
    let fields = flow(&[(1, 100, 4)]);
    let defined = from(1, T, HEADER.v9(1, &[set(0, &template(256, &fields))]));
    let used = from(1, T, HEADER.v9(1, &[data(256, &fields)]));
    for messages in [[defined.clone(), used.clone()], [used.clone(), defined]] {
        let pipeline = replay_restarting(&messages);
        assert_eq!(hours(&pipeline), [(0, 100)]);
        assert!(!seen(&pipeline).to_string().contains("missing"));
    }
    assert!(seen(&replay(&[used])).to_string().contains("templates missing: [256], 1 data sets given up"));
}

#[test]
fn what_was_never_received_is_counted_across_restarts() {
    let numbered = [1, 2, 5, 6, 8]
        .map(|sequence| from(1, T, Header { sequence, ..HEADER }.v9_record(&flow(&[(1, 1, 4)]))));
    assert!(
        seen(&replay_restarting(&numbered))
            .to_string()
            .contains("3 datagrams never received in 2 sequence gaps")
    );
}
