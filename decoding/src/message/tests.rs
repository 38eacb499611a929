use prost::Message;

use super::*;
use crate::text::cells::Tz;

/// 2024-07-24T17:49:55Z
const WRITTEN: Millis = Millis(1_721_843_395_000);

fn json(payload: &str, zone: Option<Tz>) -> Result<Vec<Flow>, Fault> {
    let mut flows = Vec::new();
    json_flows(
        payload.as_bytes(),
        Calendar { zone, ..Calendar::default() },
        WRITTEN,
        &mut KeyOrder::default(),
        &mut flows,
    )
    .map(|()| flows)
}

#[test]
fn pitfall_20_goflow2_protobuf_is_read_with_and_without_its_length() {
    let framed = |length: u8| {
        let body = [&[8, 3, 0x48, 0x64, 0x62, length][..], &vec![0; length.into()]].concat();
        let mut prefix = Vec::new();
        prost::encoding::encode_varint(body.len() as u64, &mut prefix);
        [prefix, body].concat()
    };
    // The lengths include 8, which a bare message starts with, a brace, and two-byte ones.
    let payloads =
        [vec![8, 3, 0x48, 0x64], vec![4, 8, 3, 0x48, 0x64]].into_iter().chain((0..128).map(framed));
    for payload in payloads {
        assert_eq!(
            DetectedFormat::of(&payload),
            DetectedFormat::Readable(Format::Goflow2Protobuf),
            "{payload:?}"
        );
        assert_eq!(goflow2::flow(&payload, WRITTEN).unwrap().bytes, Some(100));
    }
}

#[test]
fn goflow2_protobuf_that_is_cut_or_has_a_field_of_another_type_is_refused() {
    let good = [8, 3, 0x32, 4, 10, 0, 0, 1, 0x48, 0xe8, 7];
    let flow = goflow2::flow(&good, WRITTEN).unwrap();
    assert_eq!((flow.src_addr.unwrap().to_string(), flow.bytes), ("10.0.0.1".to_owned(), Some(1_000)));
    for bad in [
        &good[..3],
        &good[..7],
        &good[..10],
        &[8, 3, 0x0a, 0],
        &[8, 3, 0x30, 0],
        &[8, 3, 0x4a, 0],
        &[8, 3, 0x32, 1, 9],
    ] {
        assert!(goflow2::flow(bad, WRITTEN).is_err(), "{bad:?}");
    }
}

#[test]
fn goflow2_counters_of_every_width_are_read_among_unknown_fields() {
    use prost::encoding::{fixed32, fixed64, uint64};
    for bytes in (0..64).flat_map(|shift| [1 << shift, u64::MAX >> shift]) {
        let mut message = vec![8, 3];
        fixed32::encode(1_000, &7, &mut message);
        fixed64::encode(1_001, &7, &mut message);
        uint64::encode(9, &bytes, &mut message);
        assert_eq!(goflow2::flow(&message, WRITTEN).unwrap().bytes, Some(bytes));
    }
    let too_wide = [&[8, 3, 0x48][..], &[0xff; 9], &[2]].concat();
    assert!(goflow2::flow(&too_wide, WRITTEN).is_err());
}

#[test]
fn nanoseconds_are_exact_and_an_unset_clock_stays_in_1970() {
    let flow = json(
        r#"{"time_received_ns":1721843394999999999,"time_flow_end_ns":502000000000,"bytes":1,"src_addr":""}"#,
        None,
    )
    .unwrap()[0];
    assert_eq!((flow.received, flow.end, flow.src_addr), (WRITTEN - 1, Some(Millis(502_000)), None));
}

#[test]
fn a_time_that_has_wrapped_is_unknown() {
    let flow = json(r#"{"time_flow_start_ns":18446744068709551616,"bytes":1}"#, None).unwrap()[0];
    assert_eq!((flow.start, flow.bytes), (None, Some(1)));
}

#[test]
fn every_spelling_of_pmaccts_times_gives_the_same_instant() {
    for (start, arrival, zone) in [
        ("2024-07-24 17:45:00.000000", "2024-07-24 17:49:01.000000", None),
        ("2024-07-24 19:45:00.000000", "2024-07-24 19:49:01.000000", None),
        ("2024-07-24 23:30:00.000000", "2024-07-24 23:34:01.000000", None),
        ("2024-07-24 10:45:00.000000", "2024-07-24 10:49:01.000000", None),
        ("2024-07-24 19:45:00.000000", "2024-07-24 19:49:01.000000", Some(Tz::Europe__Prague)),
        ("1721843100.000000", "1721843341.000000", None),
        ("2024-07-24T19:45:00.000000+02:00", "2024-07-24T19:49:01.000000+02:00", None),
    ] {
        let row = format!(
            r#"{{"event_type":"purge","ip_src":"10.0.0.1","ip_proto":"6","timestamp_start":"{start}",
                "timestamp_end":"0000-00-00 00:00:00.000000","timestamp_arrival":"{arrival}","bytes":9,"flows":3}}"#
        );
        let flow = json(&row, zone).unwrap()[0];
        assert_eq!(
            (flow.start, flow.end, flow.received),
            (Some(WRITTEN - 295_000), None, WRITTEN - 54_000),
            "{start}"
        );
        assert_eq!((flow.protocol, flow.flows), (Some(6), Some(3)));
    }
}

#[test]
fn a_message_may_hold_several_rows_and_markers_and_counts_whole_or_not_at_all() {
    let row = r#"{"event_type":"purge","ip_src":"10.0.0.1","bytes":9}"#;
    let flows = json(&format!("{{\"event_type\":\"purge_init\"}}\n{row}\n{row}\n"), None).unwrap();
    assert_eq!(
        flows.iter().map(|flow| (flow.bytes, flow.received)).collect::<Vec<_>>(),
        [(Some(9), WRITTEN); 2]
    );
    assert!(json(&format!("{row}\n{}", &row[..20]), None).is_err());
}

#[test]
fn other_spellings_of_numbers_and_of_no_time_change_nothing() {
    let plain = json(r#"{"sa":"10.0.0.1","ibyt":520,"dir":0,"te":"1970-01-01T01:00:00.000"}"#, None);
    assert_eq!(json(r#"{"SA":"10.0.0.1","ibyt":520.0,"dir":"0","te":"01.01.1970 00:00"}"#, None), plain);
    assert_eq!(plain.unwrap()[0].end, None);
}

#[test]
fn other_producers_are_named() {
    let raw = akvorado::RawFlow {
        time_received: 1_721_843_395,
        payload: vec![0, 9],
        source_address: vec![1; 16],
        ..Default::default()
    };
    for (payload, name) in [
        (&raw.encode_to_vec()[..], "akvorado"),
        (br#"{"AgentID":"192.0.2.1","Header":{}}"#, "vflow"),
        (br#"{"fields":{},"name":"netflow","tags":{}}"#, "Telegraf"),
        (br#"{"Type":"IPFIX","SamplerAddress":"192.0.2.1"}"#, "goflow2 v1"),
        (&[8, 3, 0x10, 0xc3, 0x86, 0x85, 0xb5, 6], "goflow"),
        (&[8, 0x80, 0x10, 0x10, 1], "NetObserv"),
        (&[0x45, 0, 0, 40, 0, 0, 0, 0, 64, 17, 0, 0], "tee"),
        (b"GET / HTTP/1.1", "nothing known"),
    ] {
        assert!(
            DetectedFormat::of(payload).to_string().contains(name),
            "{name}: {}",
            DetectedFormat::of(payload)
        );
    }
}
