//! Nothing leaves the machine but Kafka traffic. This watches the system calls, in a network namespace with no way out.

use std::collections::BTreeSet;

use crate::harness::{Sandbox, needs, repository, succeed};

/// Runs beside a broker of its own. ONNX Runtime reports some seconds after it is loaded, so `run` stays a while.
const SCRIPT: &str = r#"
unset ORT_DISABLE_TELEMETRY
watch() { strace --follow-forks --seccomp-bpf --trace=connect,sendto,sendmsg,sendmmsg --output "$1.trace" "${@:2}"; }
echo "$FLOWSEER_KAFKA__BROKERS" >broker
watch control "$FLOWSEER_TRAINING__PYTHON" -c 'import onnxruntime, sys, time; onnxruntime.InferenceSession(sys.argv[1]); time.sleep(15)' "$2/pipeline/models/rates.onnx" &
watch train "$1" train "$2/integration-tests/samples/v1/backtest" --out models --only rates --shape all-hourly --epochs 1 &
"$1" generate --duration 10m --out a.pcap
watch backtest "$1" backtest a.pcap --out results
"$1" produce a.pcap
watch run timeout --preserve-status 15 "$1" run
wait
test -f models/training.json
"#;

/// The addresses outside the process that a trace names, as `ADDRESS:PORT`.
fn destinations(trace: &str) -> BTreeSet<String> {
    let destination = |line: &str| {
        let (port, rest) = line.split_once("_port=htons(")?.1.split_once(')')?;
        Some(format!("{}:{port}", rest.split('"').nth(1)?))
    };
    trace.lines().filter_map(destination).collect()
}

#[test]
fn nothing_leaves_the_machine_but_kafka_traffic() {
    let sandbox = Sandbox::new();
    let isolated = "--map-root-user --net";
    let works = sandbox
        .program("unshare", isolated)
        .args(["strace", "true"])
        .output()
        .is_ok_and(|output| output.status.success());
    let Some(()) = needs("strace, and the right to make a network namespace", works.then_some(())) else {
        return;
    };
    sandbox.write("script", SCRIPT);
    let mut command = sandbox.program("unshare", isolated);
    command
        .args(["sh", "-c", "ip link set lo up && exec \"$@\"", "-"])
        .arg(repository().join("scripts/with-kafka"));
    command.args(["bash", "-e", "script"]).arg(sandbox.command("").get_program()).arg(repository());
    // ONNX Runtime keeps quiet in CI, and keeps what it has yet to send under the home folder.
    succeed(command.env_remove("CI").env("HOME", sandbox.path("")));

    let [control, train, backtest, run] = ["control", "train", "backtest", "run"]
        .map(|name| destinations(&sandbox.read(&format!("{name}.trace"))));
    assert!(!control.is_empty(), "left to itself ONNX Runtime reports, and this test has to see that");
    assert_eq!((train, backtest), Default::default());
    assert_eq!(run, [sandbox.read("broker").trim().to_owned()].into());
}
