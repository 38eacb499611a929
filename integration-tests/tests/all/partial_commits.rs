//! On live traffic `aggregate` commits each second's counts ahead of its other sums and its state.

use flowseer_evaluation::synthetic::{Generator, Scenario};
use flowseer_schemas::Second;
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::topics::Topic;
use rdkafka::Message;

use crate::harness::kafka::Kafka;
use crate::harness::loads::LoadOutputs;
use crate::harness::{Sandbox, wait_until};
use crate::live::start_run;

/// Three minutes before an hour's end.
const START: Second = Second(1_704_110_220);
const SECONDS: i64 = 330;
/// Each of these seconds is waited for, as on a live topic. The last stretch holds the close of the hour.
const PACED: [std::ops::Range<i64>; 2] = [170..185, 294..304];
const KILLED_AFTER: [i64; 3] = [175, 182, 298];

#[test]
fn a_crash_between_two_whole_commits_loses_and_repeats_nothing() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    sandbox.set("kafka.client.session_timeout_ms", "6000");
    let mut others = sandbox.start("run --role devices --role rates --role loads");
    let start_aggregate = || {
        let mut run = sandbox.start("run --role aggregate");
        run.wait_for("aggregate: working on", 1);
        run
    };
    let mut aggregate = start_aggregate();
    let has_partial_commit_last = || {
        let last = kafka
            .messages(Topic::AggregateState)
            .into_iter()
            .max_by_key(|entry| entry.timestamp().to_millis());
        String::from_utf8_lossy(last.unwrap().key().unwrap()).contains("covered-offset")
    };
    let mut crashes_after_partial_commits = 0;
    let scenario = Scenario { start: START, flush_seconds: vec![1, 1, 2], ..Scenario::default() };
    for (second, exports) in Generator::new(&scenario).unwrap().take(SECONDS as usize) {
        exports.iter().for_each(|export| kafka.datagram(export, 4));
        let (from, to) = (second.start(), (second + 1).start());
        kafka.heartbeat(&Heartbeat::Live { collector: "a".to_owned(), from, to }, 4);
        if PACED.iter().any(|stretch| stretch.contains(&(second - START))) {
            kafka.flush();
            wait_until("the second is published", || kafka.last_second() >= Some(second));
        }
        if KILLED_AFTER.contains(&(second - START)) {
            crashes_after_partial_commits += usize::from(has_partial_commit_last());
            drop(aggregate);
            aggregate = start_aggregate();
        }
    }
    kafka.flush();
    assert!(crashes_after_partial_commits > 0);
    kafka.wait_for(&mut others, START + SECONDS);
    LoadOutputs::wait_for(&kafka, &mut others, START + SECONDS);
    aggregate.stop();
    others.stop();

    let mut calm = Sandbox::new();
    let reference = Kafka::at(&kafka.brokers, &mut calm);
    let mut run = start_run(calm.set("kafka.flows_topic", &kafka.input));
    reference.wait_for(&mut run, START + SECONDS);
    LoadOutputs::wait_for(&reference, &mut run, START + SECONDS);
    run.stop();
    reference.outputs().assert_all_kinds_present();
    kafka.outputs().assert_equals(reference.outputs());
    LoadOutputs::of_topics(&kafka).assert_identical(LoadOutputs::of_topics(&reference));
    assert_eq!(kafka.counters(), reference.counters());
}
