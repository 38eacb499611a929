"""From a filled topic to volumes and rates: all roles of `run`, beside Kafka Streams."""

import os
import statistics
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .bench import TICKS, Bench, Cpu, Usage, spread, table
from .outputs import Published, run_flowseer
from .traffic import Outputs, Workload
from .workload import PARTITIONS, fill

HEADLINE = Workload(100_000, 60_000_000)
FULL = [
    Workload(1_000, 20_000_000),
    HEADLINE,
    Workload(1_000_000, 20_000_000),
    Workload(100_000, 6_000_000, records=2),
]
SHORT = Workload(1_000, 50_000, rate=10_000, overrun=1)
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

    def cpu(self) -> Cpu:
        """Without the JIT compiler's threads, which in a long-running service come to rest."""
        cpu = self.process.cpu()
        for thread in Path(f"/proc/{self.process.child.pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                name, _, rest = (thread / "stat").read_text().rpartition(")")
                if "CompilerThre" in name:
                    cpu = cpu.since(Cpu(*(int(ticks) / TICKS for ticks in rest.split()[11:13])))
        return cpu

    def run(self, topic: str, truth: Outputs) -> tuple[Usage, Cpu]:
        bench, process, published = self.bench, self.process, Published(self.bench)
        cpu, broker, started = self.cpu(), bench.broker_cpu(), time.monotonic()
        process.tell(f"{self.layout} {topic} {PARTITIONS} {published.prefix}")
        published.wait(truth, process)
        usage = Usage(self.cpu().since(cpu), time.monotonic() - started, process.peak_megabytes())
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


def measure(bench: Bench, workload: Workload) -> dict[str, list[tuple[Usage, Cpu]]]:
    # The keyed layout is many times slower, so it runs once, and on one workload.
    layouts = ["paged", "keyed"] if workload in (HEADLINE, SHORT) else ["paged"]
    peers = [Streams(bench, layout) for layout in layouts]
    if not bench.short:
        warm_up(bench, peers, workload)

    topic = f"{bench.prefix()}.flows"
    truth = fill(bench.brokers, topic, workload)
    results = defaultdict(list)
    for repeat in range(1 if bench.short else bench.runs):
        results["flowseer"].append(run_flowseer(bench, topic, truth))
        for peer in peers[:1] if repeat else peers:
            results[NAMES[peer.layout]].append(peer.run(topic, truth))
    for peer in peers:
        peer.process.kill()
    bench.delete(topic)
    return results


def run(bench: Bench) -> None:
    for workload in [SHORT] if bench.short else FULL:
        results = measure(bench, workload)
        cpu = {name: [usage.cpu.total for usage, _ in runs] for name, runs in results.items()}
        print(f"{workload.devices:,} devices, {workload.flows:,} flows, {workload.records} to a datagram:\n")
        table(
            [
                "Program",
                "M flows per CPU-second",
                "flowseer's lead",
                "Broker's CPU, s",
                "Wall, s",
                "Peak, MB",
            ],
            *(
                [
                    name,
                    spread([workload.flows / 1e6 / seconds for seconds in cpu[name]]),
                    f"{statistics.median(cpu[name]) / statistics.median(cpu['flowseer']):.2f}x",
                    spread([broker.total for _, broker in runs], 1),
                    spread([usage.wall for usage, _ in runs], 1),
                    spread([usage.peak_megabytes for usage, _ in runs], 0),
                ]
                for name, runs in results.items()
            ),
        )
        print()
