"""From a filled topic to volumes and rates: all roles of `run`, beside Kafka Streams."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from .bench import Bench, Cpu, Jvm, Usage, spread, table
from .constant_models import write_constant_models
from .outputs import Published, run_flowseer
from .traffic import Outputs, Workload
from .workload import PARTITIONS, fill

HEADLINE = Workload(100_000, 60_000_000)
SHORT = Workload(1_000, 50_000, rate=10_000, overrun=1)
# It runs past the hour's end, so that long flows are divided between two hours.
REALISTIC = Workload(
    100_000, 10_000_000, rate=50_000, overrun=60, sampling=100, ipv6=True, in_series=True, active_timeout=1800
)
DESCRIPTIONS = {
    "plain": "IPv4, unsampled",
    "small-datagrams": "IPv4, unsampled",
    "realistic": "1:100 sampling, a quarter IPv6, routers in series, 30-minute active time-outs",
}
NAMES = {"paged": "Kafka Streams, packed pages", "keyed": "Kafka Streams, an entry a device"}
JVM = [
    "-XX:+UseSerialGC",
    "-Xmx4g",
    "-Xmn256m",
    "-XX:-UseDynamicNumberOfCompilerThreads",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
]


class Streams:
    """One JVM, which runs a job at a time."""

    def __init__(self, bench: Bench, layout: str) -> None:
        built = Path(os.environ["FLOWSEER_CACHE"]) / "streams/target"
        self.bench, self.layout = bench, layout
        options = [*JVM, "-XX:TieredStopAtLevel=1"] if bench.short else JVM
        self.process = bench.spawn(
            "java", *options, "-cp", f"{built}/classes:{built}/dependency/*", "peer.Main", bench.brokers
        )
        self.jvm = Jvm(self.process.child.pid)

    def run(self, topic: str, truth: Outputs) -> tuple[Usage, Cpu]:
        bench, process, published = self.bench, self.process, Published(self.bench)
        cpu, broker, started = self.jvm.cpu(), bench.broker_cpu(), time.monotonic()
        process.tell(f"{self.layout} {topic} {PARTITIONS} {published.prefix}")
        published.wait(truth, process)
        usage = Usage(self.jvm.cpu().since(cpu), time.monotonic() - started, process.peak_megabytes())
        broker = bench.broker_cpu().since(broker)
        process.tell("stop")
        process.wait_for(f"stopped {published.prefix}")
        published.check(truth)
        bench.delete(published.prefix)
        return usage, broker


def warm_up(bench: Bench, peers: list[Streams], workload: Workload) -> None:
    # It runs past the hour's end, so that the peer's division of flows between hours is checked too.
    smaller = replace(workload, flows=min(workload.flows // 4, 5_000_000), overrun=1, seed=2)
    topic = f"{bench.prefix()}.flows"
    truth = fill(bench.brokers, topic, smaller)
    for peer in 2 * peers:
        peer.run(topic, truth)
    bench.delete(topic)


def workloads(bench: Bench) -> list[tuple[str, Workload]]:
    """Those that the command line chooses, each with its kind."""
    if bench.short:
        tiny = replace(REALISTIC, devices=1_000, flows=20_000, rate=5_000, overrun=1)
        known = [("plain", SHORT), ("realistic", tiny)]
    else:
        known = [
            ("plain", Workload(1_000, 20_000_000)),
            ("plain", HEADLINE),
            ("plain", Workload(1_000_000, 20_000_000)),
            ("small-datagrams", Workload(100_000, 6_000_000, records=2)),
            ("realistic", REALISTIC),
        ]
    options = bench.options
    chosen = [
        (kind, workload)
        for kind, workload in known
        if options.workload in (None, kind) and (not options.devices or workload.devices in options.devices)
    ]
    if not chosen:
        listing = ", ".join(f"{kind} with {workload.devices} devices" for kind, workload in known)
        raise SystemExit(f"throughput has no such workload, only: {listing}")
    return chosen


def layouts(bench: Bench, workload: Workload) -> list[str]:
    # The peer knows neither IPv6, nor sampling, nor de-duplication.
    if workload.ipv6 or workload.sampling > 1 or workload.in_series:
        return []
    # The keyed layout is many times slower, so it runs once, and on one workload.
    return ["paged", "keyed"] if bench.options.usual_peer and workload in (HEADLINE, SHORT) else ["paged"]


def measure(bench: Bench, workload: Workload, constant_models: Path) -> dict[str, list[tuple[Usage, Cpu]]]:
    peers = [Streams(bench, layout) for layout in layouts(bench, workload)]
    if peers and not bench.short:
        warm_up(bench, peers, workload)

    topic = f"{bench.prefix()}.flows"
    truth = fill(bench.brokers, topic, workload)
    flowseer = partial(run_flowseer, bench, topic, truth)
    programs: dict[str, Callable[[], tuple[Usage, Cpu]]] = {
        "flowseer": flowseer,
        "flowseer, constant models": partial(flowseer, inference__models=str(constant_models)),
    }
    if bench.options.reference:
        programs["flowseer, reference binary"] = partial(flowseer, bench.options.reference)
    results = defaultdict(list)
    for repeat in range(1 if bench.short else bench.runs):
        for name, program in programs.items():
            results[name].append(program())
        for peer in peers[:1] if repeat else peers:
            results[NAMES[peer.layout]].append(peer.run(topic, truth))
    for peer in peers:
        peer.process.kill()
    bench.delete(topic)
    return results


def run(bench: Bench) -> None:
    constant_models = write_constant_models(bench.folder / "constant-models")
    print("Constant models leave out inference. Their inputs are still built, and forecasts published.\n")
    for kind, workload in workloads(bench):
        results = measure(bench, workload, constant_models)
        cpu = {name: [usage.cpu.total for usage, _ in runs] for name, runs in results.items()}
        print(
            f"{workload.devices:,} devices, {workload.total_records:,} synthetic flow records, "
            f"{workload.records} to a datagram; {DESCRIPTIONS[kind]}:\n"
        )
        table(
            [
                "Program",
                "M records per CPU-second",
                "flowseer's lead",
                "Broker's CPU, s",
                "Wall, s",
                "Peak, MB",
            ],
            *(
                [
                    name,
                    spread([workload.total_records / 1e6 / seconds for seconds in cpu[name]]),
                    f"{statistics.median(cpu[name]) / statistics.median(cpu['flowseer']):.2f}x",
                    spread([broker.total for _, broker in runs], 1),
                    spread([usage.wall for usage, _ in runs], 1),
                    spread([usage.peak_megabytes for usage, _ in runs], 0),
                ]
                for name, runs in results.items()
            ),
        )
        print()
