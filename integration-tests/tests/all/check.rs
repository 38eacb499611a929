//! `check`, `settings` and `completions`.

use flowseer_schemas::topics::Topic;

use crate::harness::brokers::Broker;
use crate::harness::kafka::Kafka;
use crate::harness::{Sandbox, free_port, succeed};
use crate::live::start_run;

/// The lines that ask for something to be mended.
fn to_mend(sandbox: &Sandbox) -> Vec<String> {
    sandbox.fails("check").lines().filter_map(|line| line.strip_prefix("MEND  ").map(str::to_owned)).collect()
}

#[test]
fn check_passes_a_new_and_a_running_pipeline_disturbs_neither_and_names_what_to_mend() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    assert!(sandbox.run("check").contains(&format!("`run` will create {}", kafka.input)));
    assert_eq!(kafka.partitions(Topic::Flows), 0, "it creates nothing");

    let mut run = start_run(&sandbox);
    sandbox.run("generate --start 2024-01-01T00:55:00Z --duration 10m");
    kafka.wait_for(&mut run, flowseer_schemas::Second(1_704_071_100));
    let report = sandbox.run("check");
    for phrase in [
        "of 3 exporters",
        "on provider cpu",
        "it fits the settings",
        "received since 2024-01-01T01:05",
        "Nothing to mend",
    ] {
        assert!(report.contains(phrase), "{report}");
    }
    assert!(!run.stop().contains("starting over"));

    (0..2_000).for_each(|_| kafka.send(0, "192.0.2.9", b"rubbish", &[("received", "1")]));
    kafka.flush();
    let found = to_mend(sandbox.set("devices.networks", "[\"203.0.113.0/24\"]"));
    let expected = [
        "`devices.networks` was",
        "devices-state",
        "rates-state",
        "loads-state",
        "2000 of them would be set aside",
        "IPv4 bytes match no device",
        "IPv6 bytes",
    ];
    assert!(
        found.len() == 7 && found.iter().zip(expected).all(|(line, phrase)| line.contains(phrase)),
        "{found:#?}"
    );
}

#[test]
fn a_lone_broker_that_wants_three_replicas_of_its_transaction_log_is_named() {
    let Some(broker) = Broker::single_with("transaction.state.log.replication.factor=3") else { return };
    let mut sandbox = Sandbox::new();
    Kafka::at(&broker.address, &mut sandbox);
    let setting = "transaction.state.log.replication.factor=3";
    sandbox.refuses("run", &[setting]);
    sandbox.refuses("deploy --reset", &[setting]);
    let found = to_mend(&sandbox);
    assert!(found.len() == 1 && found[0].contains(setting), "{found:#?}");
}

#[test]
fn check_goes_on_after_a_fault_and_tells_all() {
    let mut sandbox = Sandbox::new();
    sandbox.set("kafka.brokers", &format!("127.0.0.1:{}", free_port())).set("kafka.connect_timeout", "1s");
    let found = to_mend(sandbox.set("rates.streams.odd", "colour = 1").set("inference.models", "absent"));
    let expected = [
        "rates.streams.odd",
        "devices.onnx is missing",
        "rates.onnx is missing",
        "loads.onnx is missing",
        "cannot reach Kafka",
    ];
    assert!(
        found.len() == 5 && found.iter().zip(expected).all(|(line, phrase)| line.contains(phrase)),
        "{found:#?}"
    );
}

#[test]
fn the_settings_in_force_can_be_read_back_and_hold_no_secret() {
    let mut sandbox = Sandbox::new();
    sandbox.write(
        "given.toml",
        "[[exporters]]\naddresses = ['192.0.2.1']\nlayer = 'edge'\n[kafka.client]\n'ssl.key.pem' = 'hunter2'",
    );
    sandbox.set("devices.grace", "90s").set("kafka.sasl.password", "hunter2").set("serve.token", "hunter2");
    sandbox.set("kafka.tls.key_file", "hunter2");
    let printed = sandbox.run("settings --config given.toml");
    assert!(printed.contains("grace = \"1m 30s\"") && printed.contains("layer = \"edge\""), "{printed}");
    assert!(!printed.contains("hunter2") && printed.matches("(hidden)").count() == 3, "{printed}");
    let other = Sandbox::new();
    other.write("printed.toml", &printed);
    assert_eq!(other.run("settings --config printed.toml"), printed);
}

#[test]
fn bash_completes_commands_and_options() {
    let sandbox = Sandbox::new();
    let ask = "complete_on() { COMP_WORDS=(\"$@\"); COMP_CWORD=$(($# - 1)); _flowseer \"$1\" \"${@: -1}\" \"${@: -2:1}\"; echo \"${COMPREPLY[@]}\"; }";
    sandbox.write(
        "try.sh",
        format!(
            "{}\n{ask}\ncomplete_on flowseer back\ncomplete_on flowseer backtest --ag",
            sandbox.run("completions bash")
        ),
    );
    assert_eq!(succeed(&mut sandbox.program("bash", "try.sh")), "backtest\n--against\n");
}
