//! New models for a running pipeline, on real Apache Kafka.

use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::{DeviceForecast, RateForecast};
use flowseer_schemas::topics::Topic;

use crate::harness::kafka::Kafka;
use crate::harness::{Sandbox, repository, wait_until};
use crate::live::start_run;
use crate::recovery::{NOON, write_minutes};

/// A starter with other text of the same length in its card.
pub fn edited(file: &str, edits: &[(&str, &str)]) -> Vec<u8> {
    let mut onnx = std::fs::read(repository().join("pipeline/models").join(file)).unwrap();
    for (old, new) in edits {
        let place = onnx.windows(old.len()).rposition(|bytes| bytes == old.as_bytes()).unwrap();
        onnx[place..][..old.len()].copy_from_slice(new.as_bytes());
    }
    onnx
}

/// Each model's name, less its digest, and its first origin in minutes after noon.
fn takeovers(forecasts: impl Iterator<Item = (Second, Arc<str>)>) -> Vec<String> {
    let mut names: Vec<_> = forecasts.collect();
    names.sort();
    names.dedup_by(|later, earlier| later.1 == earlier.1);
    let describe = |(origin, model): &(Second, Arc<str>)| {
        format!("{} {}", model.rsplit_once('-').unwrap().0, (*origin - NOON) / 60)
    };
    names.iter().map(describe).collect()
}

pub fn device_takeovers(kafka: &Kafka) -> Vec<String> {
    let forecasts = kafka.values::<DeviceForecast>(Topic::DeviceForecasts);
    takeovers(forecasts.into_iter().map(|forecast| (forecast.origin.first_second(), forecast.model)))
}

fn rate_takeovers(kafka: &Kafka) -> Vec<String> {
    let forecasts = kafka.values::<RateForecast>(Topic::RateForecasts);
    assert!(
        forecasts.windows(2).all(|pair| pair[1].origin == pair[0].origin + 1),
        "a second is skipped or repeated"
    );
    takeovers(forecasts.into_iter().map(|forecast| (forecast.origin, forecast.model)))
}

#[test]
fn deployed_models_take_over_outlive_their_worker_and_can_be_taken_back() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    let mut run =
        start_run(sandbox.set("metrics.listen", "127.0.0.1:0").set("rates.streams.all", "incoming"));
    let advance = |run: &mut _, minutes: std::ops::Range<i64>| {
        write_minutes(&kafka, minutes.clone(), 4);
        kafka.wait_for(run, NOON + 60 * minutes.end);
    };
    advance(&mut run, 0..63);

    sandbox.write("devices.onnx", edited("devices.onnx", &[("ganet-c-", "trained-")]));
    sandbox.write("rates.onnx", edited("rates.onnx", &[("lstm-rates-", "any-stream-")]));
    sandbox.write(
        "rates-14.onnx",
        edited("rates.onnx", &[("lstm-rates-", "hour-of-14-"), (r#""hour": null"#, r#""hour":   14"#)]),
    );
    sandbox.write(
        "rates-dns.onnx",
        edited("rates.onnx", &[("lstm-rates-", "dns-stream-"), (r#""stream": null"#, r#""stream":"dns""#)]),
    );
    assert!(sandbox.log_of("deploy .").contains("the stream \"dns\", which is not in `rates.streams`"));
    run.wait_for("the deployed models take over", 2);
    assert!(sandbox.run("check --role devices").contains("deployed: trained-"));
    advance(&mut run, 63..123);
    assert_eq!(
        (run.metric("model_info{model=\"trained-"), run.metric("model_info{model=\"ganet-c-")),
        (Some(1.0), None)
    );

    // Past the command's own check, as if it had other settings than the workers.
    let mut elsewhere = Sandbox::new();
    elsewhere.write("devices.onnx", edited("devices.onnx", &[("90.0", "80.0")]));
    elsewhere.set("kafka.prefix", &kafka.prefix).refuses("deploy .", &["trained under"]);
    elsewhere.set("threshold.percentile", "80").run("deploy .");
    run.wait_for("are refused, and the old ones go on", 1);
    elsewhere.write("devices.onnx", "not a model");
    elsewhere.refuses("deploy .", &["cannot read it"]);
    advance(&mut run, 123..183);
    let [hits, actual] = ["hits", "actual"].map(|kind| {
        run.metric(&format!("device_answers_total{{by=\"last_hour\",kind=\"{kind}\",task=\"active\""))
    });
    assert_eq!((hits, actual, run.metric("refused_models_total")), (Some(8.0), Some(8.0), Some(1.0)));
    let [model, mean] =
        ["model", "mean_30s"].map(|by| run.metric(&format!("rate_error_total{{by=\"{by}\"")).unwrap());
    assert!(
        model < mean && run.metric("rate_cases_total{kind=\"all\"") == Some(5.0 * (183.0 * 60.0 - 154.0))
    );

    run.stop();
    let mut run = start_run(&sandbox);
    advance(&mut run, 183..243);
    sandbox.run("deploy --reset");
    run.wait_for("the configured models take over", 2);
    advance(&mut run, 243..303);
    wait_until("it says so", || run.metric("model_info{model=\"ganet-c-") == Some(1.0));

    assert_eq!(device_takeovers(&kafka), ["ganet-c 60", "trained 120", "ganet-c 300"]);
    assert_eq!(
        rate_takeovers(&kafka),
        ["lstm-rates 2", "any-stream 63", "hour-of-14 120", "any-stream 180", "lstm-rates 243"]
    );
}

#[test]
fn in_a_backlog_they_take_over_where_they_would_have_live_and_only_in_the_role_that_was_trained() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    sandbox.set("metrics.listen", "127.0.0.1:0").set("rates.streams.all", "incoming");
    let mut aggregate = sandbox.start("run --role aggregate");
    aggregate.wait_for("aggregate: working on", 1);
    let advance = |minutes: std::ops::Range<i64>| {
        write_minutes(&kafka, minutes.clone(), 4);
        let on_all_four = 4.0 * (NOON + 60 * minutes.end).0 as f64;
        wait_until("it is summed", || aggregate.metric("progress_timestamp_seconds") == Some(on_all_four));
    };
    sandbox.write("devices.onnx", edited("devices.onnx", &[("ganet-c-", "trained-")]));
    sandbox.write("rates.onnx", edited("rates.onnx", &[("lstm-rates-", "any-stream-")]));

    advance(0..63);
    sandbox.write("training.json", r#"{"format": 1, "trained": {"devices": {"better": false}}}"#);
    sandbox.refuses("deploy .", &["devices", "no better", "--force"]);
    assert!(sandbox.run("deploy . --if-better").starts_with("devices: the models in use stay"));
    sandbox.run("deploy . --force");
    advance(63..70);
    sandbox.write("devices.onnx", edited("devices.onnx", &[("ganet-c-", "unknown-")]));
    sandbox.write(
        "training.json",
        r#"{"format": 1, "trained": {"devices": {"better": null}, "rates/all": {"better": true}}}"#,
    );
    sandbox.run("deploy . --if-better");
    advance(70..123);
    let report = sandbox.run("check");
    assert!(
        ["deployed: trained-", "deployed: any-stream-"].iter().all(|name| report.contains(name)),
        "{report}"
    );

    kafka.wait_for(&mut sandbox.start("run --role devices,rates"), NOON + 123 * 60);
    assert_eq!(device_takeovers(&kafka), ["ganet-c 60", "trained 120"]);
    assert_eq!(rate_takeovers(&kafka), ["lstm-rates 2", "any-stream 70"]);
}
