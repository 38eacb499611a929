//! Loads: what is counted for which group, their gaps and revisions, and their forecasts.

use std::collections::{BTreeMap, BTreeSet};

use flowseer_decoding::Flow;
use flowseer_operators::groups::GroupSettings;
use flowseer_operators::settings::{ExporterSettings, Settings};
use flowseer_operators::tally::Counter;
use flowseer_schemas::messages::{AnomalyKind, CauseField, Direction, LoadForecast, Rate};
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{FiveMinutes, Second};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::harness::flows::{START, address, flow};
use crate::harness::kafka::Kafka;
use crate::harness::loads::LoadOutputs;
use crate::harness::operators::Pipeline;
use crate::harness::{Sandbox, traffic, wait_until};
use crate::live::start_run;

const PEER: &str = "203.0.113.9";

fn group(settings: Value) -> GroupSettings {
    serde_json::from_value(settings).unwrap()
}

fn pipeline(groups: Value, change: impl FnOnce(&mut Settings)) -> Pipeline {
    let mut settings = Settings { groups: serde_json::from_value(groups).unwrap(), ..Settings::default() };
    settings.rates.streams.clear();
    change(&mut settings);
    settings.validate().unwrap();
    Pipeline::new(&settings, 1)
}

fn through(in_if: u32, out_if: u32, flow: Flow) -> Flow {
    Flow { in_if: Some(in_if), out_if: Some(out_if), ..flow }
}

fn window(number: i64) -> FiveMinutes {
    START.five_minutes() + number
}

#[test]
fn each_kind_of_group_gets_the_traffic_that_crosses_its_edge() {
    let groups = json!({
        "campus": {"networks": ["10.20.0.0/16", "fd00::/16"]},
        "lab": {"networks": ["10.20.1.0/24"]},
        "north-campus": {"networks": ["10.20.0.0/16"], "site": "north"},
        "cloud": {"networks": ["203.0.113.0/24"]},
        "uplinks": {"interfaces": ["if1@192.0.2.1", "if1@192.0.2.2"]},
    });
    let mut pipeline = pipeline(groups, |settings| {
        let addresses = vec!["192.0.2.2/32".parse().unwrap()];
        settings.exporters =
            vec![ExporterSettings { addresses, site: Some("north".into()), ..Default::default() }];
    });
    let download = through(1, 2, flow(PEER, "10.20.1.5", 0..10, 1));
    let flows = [
        download,
        // The same packets again, as they leave the router.
        Flow { direction: Some(flowseer_decoding::Direction::Egress), ..download },
        through(2, 3, flow("10.20.1.5", "10.20.2.5", 0..10, 20)),
        through(2, 4, flow("10.20.1.5", "10.9.0.1", 0..10, 300)),
        Flow { reverse_bytes: Some(50_000), ..through(3, 1, flow("fd00::7", "2001:db8::1", 0..10, 4_000)) },
        // Another site has the same addresses.
        Flow { exporter: address("192.0.2.2"), bytes: Some(6_000), sampling_rate: Some(100), ..download },
    ];
    pipeline.listen(0..420, &flows);
    let expected = [
        ("campus", [650_001, 4_300]),
        ("cloud", [0, 600_001]),
        ("if1@192.0.2.1", [50_001, 4_000]),
        ("if1@192.0.2.2", [600_000, 0]),
        ("if2@192.0.2.1", [320, 1]),
        ("if2@192.0.2.2", [0, 600_000]),
        ("if3@192.0.2.1", [4_000, 50_020]),
        ("if4@192.0.2.1", [0, 300]),
        ("lab", [600_001, 320]),
        ("network", [650_001, 4_000]),
        ("north", [600_000, 0]),
        ("north-campus", [600_000, 0]),
        ("uplinks", [650_001, 4_000]),
    ];
    assert_eq!(
        pipeline.load_outputs.totals(),
        expected.map(|(group, bytes)| (group.to_owned(), bytes)).into()
    );
}

#[test]
fn one_unsampled_router_s_loads_are_exact_and_its_interfaces_have_their_announced_names() {
    let mut pipeline =
        pipeline(json!({"by-name": {"interfaces": ["uplink@192.0.2.1", "uplink@192.0.2.2"]}}), |_| ());
    let exports = traffic::exports();
    exports
        .iter()
        .for_each(|export| pipeline.feed(0, &crate::harness::operators::Message::Datagram(export.clone())));
    let outputs = pipeline.finish().load_outputs;

    let mut truth = BTreeMap::<(String, Direction), BTreeMap<FiveMinutes, f64>>::new();
    let flows = traffic::decode(&exports);
    for flow in &flows {
        let (start, end) = (flow.start.unwrap(), flow.end.unwrap().max(flow.start.unwrap() + 1));
        let inward = flow.in_if == Some(1);
        let mut series = vec![("network".to_owned(), if inward { Direction::In } else { Direction::Out })];
        series.extend(
            [(flow.in_if, Direction::In), (flow.out_if, Direction::Out)]
                .map(|(number, way)| (format!("if{}@{}", number.unwrap(), flow.exporter), way)),
        );
        for window in (start.second().five_minutes().0..=(end - 1).second().five_minutes().0).map(FiveMinutes)
        {
            let share =
                (end.min((window + 1).start()) - start.max(window.start())) as f64 / (end - start) as f64;
            for key in &series {
                *truth.entry(key.clone()).or_default().entry(window).or_default() +=
                    share * flow.bytes.unwrap() as f64;
            }
        }
    }
    assert!(truth.len() > 20);
    for ((group, direction), truth) in truth {
        let loads = outputs.series(&group, direction);
        // A record that spans windows is cut at whole bytes.
        assert!(
            truth.iter().all(|(window, bytes)| (loads[window] as f64 - bytes).abs() < 20.0),
            "{group}: {loads:?} {truth:?}"
        );
        assert_eq!(loads.values().sum::<u64>(), truth.values().sum::<f64>().round() as u64, "{group}");
    }
    let totals = outputs.totals();
    assert_eq!(
        totals["by-name"],
        [0, 1].map(|way| totals["if1@192.0.2.1"][way] + totals["if1@192.0.2.2"][way])
    );
    let label = |group: &str| {
        outputs.forecasts.iter().rfind(|forecast| &*forecast.group == group).unwrap().label.clone()
    };
    // The three speak v9, IPFIX and v5.
    assert_eq!(
        ["if3@192.0.2.1", "if1@192.0.2.2", "if1@192.0.2.3"].map(label),
        [Some("offices".into()), Some("uplink".into()), None]
    );
}

#[test]
fn late_bytes_revise_their_windows_and_an_outage_is_a_gap_and_not_silence() {
    let mut pipeline = pipeline(json!({}), |_| ());
    let flows = [flow(PEER, "10.0.0.1", 0..100, 10), flow(PEER, "10.0.0.2", 150..1_050, 9_000)];
    pipeline.listen(0..1_350, &flows);
    pipeline.listen(2_400..2_820, &[]);
    let outputs = &pipeline.load_outputs;
    let inward = outputs.loads.iter().filter(|load| load.direction == Some(Direction::In));
    let published = Vec::from_iter(
        inward.map(|load| (load.as_of - window(0), load.time - window(0), load.bytes, load.observed)),
    );
    let expected = [
        (1, 0, 10, 1.0),
        (2, 1, 0, 1.0),
        (3, 2, 0, 1.0),
        (4, 0, 1_510, 1.0),
        (4, 1, 3_000, 1.0),
        (4, 2, 3_000, 1.0),
        (4, 3, 1_500, 1.0),
        (5, 4, 0, 0.5),
        (9, 8, 0, 1.0),
    ];
    assert_eq!(published, expected);
    assert_eq!(
        Vec::from_iter(outputs.gaps.iter().map(|gap| (gap.start - START, gap.end - START))),
        [(1_500, 2_400)]
    );
}

#[test]
fn groups_and_streams_come_and_go_and_are_never_published_for_a_time_that_was_not_counted() {
    let mut pipeline = pipeline(json!({"old": {"networks": ["10.0.0.0/24"]}}), |settings| {
        settings.rates = Default::default()
    });
    let flows = Vec::from_iter((0..3_000).map(|second| flow(PEER, "10.0.0.1", second..second, 100)));
    pipeline.listen(0..700, &flows);
    pipeline.change_settings(|settings| {
        settings.groups = [("new".into(), group(json!({"networks": ["10.0.0.0/25"]})))].into();
        settings.rates.streams = [("all", "incoming"), ("tcp", "protocol = 6")]
            .map(|(name, sql)| (name.to_owned(), sql.to_owned()))
            .into();
    });
    pipeline.listen(700..3_000, &flows);
    let loads = |group| pipeline.load_outputs.series(group, Direction::In);
    assert_eq!(loads("old"), [(window(0), 30_000)].into());
    assert_eq!(loads("new"), (5..9).map(|number| (window(number), 30_000)).collect());
    assert_eq!(loads("network").len(), 9);
    let rates = |stream: &str| {
        Vec::from_iter(
            pipeline
                .outputs
                .rates
                .iter()
                .filter(|rate| &*rate.stream == stream)
                .map(|rate: &Rate| rate.flows),
        )
    };
    assert_eq!((rates("all"), rates("tcp"), rates("web").len()), (vec![1; 3_000], vec![1; 2_225], 700));
}

#[test]
fn interfaces_past_the_limit_are_counted_and_those_in_the_settings_always_have_room() {
    let mut pipeline = pipeline(json!({"if9@192.0.2.1": {"capacity": "1 Gbit/s"}}), |settings| {
        settings.loads.max_interfaces = 2
    });
    let flows = Vec::from_iter(
        (1..10).map(|number| Flow { in_if: Some(number), ..flow(PEER, "10.0.0.1", 0..10, 100) }),
    );
    pipeline.listen(0..420, &flows);
    let totals = pipeline.load_outputs.totals();
    assert_eq!(Vec::from_iter(totals.keys()), ["if1@192.0.2.1", "if2@192.0.2.1", "if9@192.0.2.1", "network"]);
    assert_eq!((totals["network"], pipeline.tally.get(Counter::OverGroupLimitBytes)), ([900, 0], 600));
}

/// A steady 100 MB in each window, of which four fifths are in flows that are reported every 30 minutes.
fn mostly_long_flows(hours: i64, seed: u64) -> Vec<Flow> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut flows = Vec::new();
    for end in (0..hours * 3_600).step_by(10) {
        let mut bytes = |mean: f64| (mean * rng.random_range(0.5..1.5)) as u64;
        let [short, long] = [bytes(2e7 / 30.0), bytes(8e7 / 30.0)];
        let port = Some((end / 10 % 50_000) as u16 + 1_024);
        flows.push(Flow { src_port: port, ..flow(PEER, "10.0.0.1", end - 1..end, short) });
        flows.push(Flow { src_port: port, ..flow(PEER, "10.0.0.2", end - 1_800..end, long) });
    }
    flows
}

#[test]
fn long_flows_that_are_reported_late_are_not_taken_for_a_drop() {
    let mut pipeline = pipeline(json!({}), |_| ());
    pipeline.listen(0..3 * 3_600, &mostly_long_flows(3, 1));
    let outputs = &pipeline.load_outputs;
    let at_close = outputs
        .loads
        .iter()
        .find(|load| (load.time, load.direction) == (window(20), Some(Direction::In)))
        .unwrap();
    assert!(at_close.bytes < 40_000_000, "{at_close:?}");
    // From the first half hour on.
    for forecast in outputs
        .forecasts
        .iter()
        .filter(|forecast| forecast.direction == Some(Direction::In) && forecast.origin >= window(6))
    {
        let is_near = |bytes: u64| (85_000_000..115_000_000).contains(&bytes);
        assert!(
            is_near(forecast.latest_bytes.unwrap()) && is_near(forecast.steps[0].bytes_p50),
            "{:?} {:?}",
            forecast.latest_bytes,
            forecast.steps[0]
        );
    }
}

#[test]
fn a_transfer_and_an_outage_are_events_and_the_transfer_is_named() {
    let mut pipeline = pipeline(json!({}), |_| ());
    let mut flows = mostly_long_flows(30, 2);
    let (surge, drop) = (25 * 3_600, 28 * 3_600);
    for start in (surge..surge + 1_500).step_by(60) {
        flows.push(Flow {
            dst_port: Some(873),
            ..flow("198.51.100.7", "10.0.0.77", start..start + 60, 100_000_000)
        });
    }
    flows.retain(|flow| !(drop..drop + 2_400).contains(&(flow.received.second() - START)));
    pipeline.listen(0..30 * 3_600, &flows);
    let events = Vec::from_iter(pipeline.load_outputs.anomalies.iter().filter(|event| event.end.is_some()));
    let [transfer, outage] = events[..] else { panic!("{events:?}") };
    assert_eq!(
        (transfer.kind, transfer.start, transfer.end),
        (AnomalyKind::Surge, START + surge, Some(START + surge + 1_500))
    );
    assert_eq!((&*transfer.stream, transfer.group.as_deref()), ("loads/network/in", Some("network")));
    let causes =
        BTreeSet::from_iter(transfer.causes.iter().take(3).map(|cause| (cause.field, &*cause.value)));
    assert_eq!(
        causes,
        [
            (CauseField::SrcAddr, "198.51.100.7"),
            (CauseField::DstAddr, "10.0.0.77"),
            (CauseField::DstPort, "873")
        ]
        .into()
    );
    assert!(outage.kind == AnomalyKind::Drop && (outage.start - (START + drop)).abs() <= 300, "{outage:?}");
}

#[test]
fn a_table_of_loads_is_forecast_from_its_first_window_and_a_missing_row_is_not_zero() {
    let sandbox = Sandbox::new();
    let row =
        |number: i64| format!("{},Uplink,{}\n", window(number), 1_000_000_000 + number % 7 * 10_000_000);
    sandbox.write(
        "loads.csv",
        format!(
            "Time,Group,Bytes\n{}",
            (0..400).filter(|number| !(200..203).contains(number)).map(row).collect::<String>()
        ),
    );
    sandbox.write("flowseer.toml", "[groups.Uplink]\ncapacity = \"1 Mbit/s\"\nsteps = 288");
    assert!(
        sandbox
            .run("--config flowseer.toml backtest loads.csv --only loads --out backtest")
            .contains("Loads: The median is off")
    );
    let outputs = sandbox.loads();
    assert_eq!((outputs.last().len(), outputs.forecasts.len(), outputs.gaps.len()), (397, 400, 1));
    for forecast in &outputs.forecasts {
        assert_eq!((forecast.direction, forecast.steps.len()), (None, 288));
        assert!(
            (500_000_000..2_000_000_000).contains(&forecast.steps[0].bytes_p50),
            "{:?}",
            forecast.steps[0]
        );
    }
    assert!(outputs.forecasts[399].steps[0].p_over_capacity > Some(0.99));

    sandbox.write(
        "hourly.csv",
        format!("time,group,bytes\n{}", (0..48).step_by(12).map(row).collect::<String>()),
    );
    sandbox.refuses("backtest hourly.csv --out x", &["a row for every five minutes"]);
}

#[test]
fn mistakes_in_a_group_are_refused_by_name() {
    let sandbox = Sandbox::new();
    for (settings, phrase) in [
        ("[groups.a]\nnetworks = [\"10.0.0.0/8\"]\ncapacity = \"10 GB\"", "a rate with a unit"),
        ("[groups.a]\ninterfaces = [\"eth0\"]", "if3@192.0.2.1"),
        ("[groups.a]\nnetworks = [\"10.0.0.0/8\"]\nsite = \"north\"", "has its site"),
        ("[groups.a]\nnetworks = [\"10.0.0.0/8\"]\nsteps = 289", "outside 1 to 288"),
        ("[groups.network]\nnetworks = [\"10.0.0.0/8\"]", "exists anyway"),
    ] {
        sandbox.write("flowseer.toml", settings);
        sandbox.refuses("--config flowseer.toml settings", &["groups.", phrase]);
    }
    sandbox.write("flowseer.toml", "[groups.a]\ncapacity = \"1 Gbit/s\"");
    sandbox.run("generate --out a.pcap --duration 10m");
    sandbox.refuses(
        "--config flowseer.toml backtest a.pcap --out backtest",
        &["groups.a", "either `networks` or `interfaces`"],
    );

    sandbox.write("flowseer.toml", "[groups]\nhalf.interfaces = [\"if1@192.0.2.1\", \"Gi0/9@192.0.2.1\"]\nnone.interfaces = [\"if1@192.0.2.99\"]");
    sandbox.run("--config flowseer.toml backtest a.pcap --only loads --out backtest");
    let (notes, groups) =
        (sandbox.scores("backtest")["input"]["notes"].to_string(), sandbox.loads().totals());
    assert!(
        ["Gi0/9@192.0.2.1", "offices", "if1@192.0.2.99"].iter().all(|name| notes.contains(name)),
        "{notes}"
    );
    assert_eq!(["network", "half", "none"].map(|group| groups.contains_key(group)), [true, false, false]);
}

#[test]
fn live_loads_overruns_and_causes_equal_a_backtest_s_and_are_served() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    let groups = "[groups.network]\ncapacity = \"1 kbit/s\"\n[groups.low]\nnetworks = [\"10.0.0.0/26\"]\ncapacity_in = \"10 Tbit/s\"";
    sandbox.write("flowseer.toml", groups);
    sandbox.environment("FLOWSEER_CONFIG", "flowseer.toml").set("loads.max_interfaces", "3");
    let end: Second = crate::harness::now().second();
    let start = (end - 9_000).hour().first_second();
    sandbox.run(&format!(
        "generate --out a.pcap --start {start} --duration {}s --flows-per-second 2",
        end - start
    ));
    // A device that has never been heard of moves 34 GB, early in the last hour that has had a check.
    let hour = (end - 480).hour();
    sandbox.write(
        "surprise.csv",
        format!(
            "start,end,src_addr,dst_addr,bytes\n{hour},{},10.9.9.9,203.0.113.1,34000000000",
            hour.first_second() + 30
        ),
    );
    let mut run = start_run(&sandbox);
    sandbox.run("produce a.pcap surprise.csv");
    let last = sandbox.backtest("a.pcap surprise.csv").rates.last().unwrap().second;
    kafka.wait_for(&mut run, last);
    LoadOutputs::wait_for(&kafka, &mut run, last);
    wait_until("the overrun is published", || {
        kafka.counters().contains_key("overruns")
            && LoadOutputs::of_topics(&kafka).overruns.iter().any(|overrun| &*overrun.device == "10.9.9.9")
    });
    run.stop();

    // A backtest closes the last windows too, and they revise earlier ones.
    let origin = (last - 120).five_minutes();
    let [live, backtest] = [LoadOutputs::of_topics(&kafka), sandbox.loads()].map(|mut outputs| {
        outputs.loads.retain(|load| load.as_of == load.time + 1 && load.as_of <= origin && load.bytes > 0);
        outputs.forecasts.retain(|forecast| forecast.origin <= origin);
        outputs.overruns.retain(|overrun| overrun.as_of <= origin);
        outputs.anomalies.retain(|event| event.end.is_some_and(|end| end + 400 < last));
        outputs
    });
    assert!(!live.forecasts.is_empty() && !live.overruns.is_empty());
    live.assert_equals(backtest);
    let newest = kafka
        .values::<LoadForecast>(Topic::LoadForecasts)
        .into_iter()
        .rfind(|forecast| &*forecast.series == "low/in")
        .unwrap();
    assert_eq!((newest.steps.len(), newest.capacity_bytes), (72, Some(375_000_000_000_000)));

    let mut serve = sandbox.start("serve --listen 127.0.0.1:0");
    let mut scraped = sandbox.set("metrics.listen", "127.0.0.1:0").start("serve --listen 127.0.0.1:0");
    for process in [&mut serve, &mut scraped] {
        process.wait_for("the dashboard is at", 1);
        wait_until("serve has read the topics", || process.get("/readyz").0 == 200);
    }
    let ask = |path: &str| serde_json::from_str::<Value>(&serve.get(&format!("/api/v1/{path}")).1).unwrap();
    let network = ask("groups/network");
    assert!(network["in"]["state"] == "fresh" && network["in"]["full_at"].is_string(), "{network}");
    assert_eq!(
        (&ask("groups/low")["in"]["full_at"], &ask("groups/absent")["out"]["state"]),
        (&Value::Null, &json!("unknown"))
    );
    assert_eq!(ask("groups")["groups"][0]["group"], "network");
    let metric = |name: &str| scraped.metric(name);
    assert_eq!(metric("group_capacity_bits_per_second{direction=\"in\",group=\"network\"}"), Some(1_000.0));
    assert!(
        metric("group_headroom_bits_per_second{direction=\"in\",group=\"network\",horizon=\"6h\"}").unwrap()
            < 0.0
    );
    assert_eq!(
        metric("group_over_capacity_probability{direction=\"in\",group=\"low\",horizon=\"1h\"}")
            .map(|chance| chance < 0.01),
        Some(true)
    );
    assert!(!scraped.get("/metrics").1.contains("10.9.9.9"));
    let (device, overruns) = (ask("devices/10.9.9.9"), metric("overrun_devices").unwrap());
    // In an hour's first minutes, no check has been made yet.
    if crate::harness::now().hour() == hour {
        assert!(device["overrun"]["bytes"] == 34_000_000_000_u64 && overruns >= 1.0, "{device}");
        assert_eq!(ask("overruns")["overruns"][0]["device"], "10.9.9.9");
    }
}
