"""What ten times the flows, ten times the devices and a second `aggregate` worker cost."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

from .bench import Bench, Usage, share_evenly, spread, table, wait_until
from .outputs import Published, run_flowseer
from .traffic import Traffic, Workload
from .workload import PARTITIONS, Collector, fill

MEASURES: dict[str, tuple[Callable[[Usage], float], int]] = {
    "Wall, s": (lambda usage: usage.wall, 1),
    "CPU, s": (lambda usage: usage.cpu.total, 2),
    "Peak, MB": (lambda usage: usage.peak_megabytes, 0),
}


def measure(bench: Bench, workload: Workload, runs: int) -> list[Usage]:
    topic = f"{bench.prefix()}.flows"
    truth = fill(bench.brokers, topic, workload)
    usages = [run_flowseer(bench, topic, truth)[0] for _ in range(runs)]
    bench.delete(topic)
    return usages


def compare(bench: Bench, workloads: Sequence[Workload], runs: int) -> None:
    """Each row's medians are also given as multiples of the row's before."""
    rows, before = [], dict[str, float]()
    for workload in workloads:
        usages, row = measure(bench, workload, runs), [f"{workload.devices:,}", f"{workload.flows:,}"]
        for name, (pick, digits) in MEASURES.items():
            values = [pick(usage) for usage in usages]
            median = statistics.median(values)
            row += [spread(values, digits), f"{median / before[name]:.2f}x" if name in before else ""]
            before[name] = median
        rows.append(row)
    table(["Devices", "Flows", *(cell for name in MEASURES for cell in (name, "Growth"))], *rows)
    print()


def aggregate_seconds(bench: Bench, workload: Workload, count: int) -> float:
    """The CPU time of so many workers together, from the moment at which the input appears."""
    published = Published(bench)
    topic = f"{published.prefix}.input"
    bench.create(topic, PARTITIONS)
    start = partial(
        bench.flowseer, kafka__prefix=published.prefix, kafka__flows_topic=topic, flows__format="raw"
    )
    workers = [start("run --role aggregate") for _ in range(count)]
    downstream = start("run --role devices --role rates")
    settled = partial(share_evenly, workers, "aggregate", PARTITIONS)

    # In one transaction the whole input appears at once, when all workers have joined.
    settings = {"linger.ms": 50, "transactional.id": topic, "transaction.timeout.ms": 600_000}
    collector = Collector(bench.brokers, topic, Traffic(workload), settings)
    collector.producer.init_transactions()
    collector.producer.begin_transaction()
    truth = collector.close_hour()
    wait_until("the workers share the partitions", settled, seconds=60)
    before = sum(worker.cpu().total for worker in workers)
    collector.producer.commit_transaction()
    published.wait(truth, downstream, *workers)
    seconds = sum(worker.cpu().total for worker in workers) - before

    assert settled(), "the partitions changed hands"
    for process in downstream, *workers:
        process.kill()
    published.check(truth)
    bench.delete(published.prefix)
    return seconds


def run(bench: Bench) -> None:
    if bench.short:
        runs, shared = 1, Workload(1_000, 200_000)
        series = [[Workload(1_000, 10_000), Workload(1_000, 100_000)]]
    else:
        runs, shared = bench.runs, Workload(100_000, 20_000_000)
        series = [
            [Workload(100_000, flows) for flows in (3_000_000, 30_000_000)],
            [Workload(devices, 10_000_000) for devices in (10_000, 100_000, 1_000_000)],
        ]
    for workloads in series:
        compare(bench, workloads, runs)

    nanoseconds: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(runs):
        for count, values in nanoseconds.items():
            values.append(1e9 * aggregate_seconds(bench, shared, count) / shared.flows)
    one = statistics.median(nanoseconds[1])
    table(
        ["`aggregate` workers", "CPU per flow, ns", "Against one"],
        *(
            [str(count), spread(values, 0), f"{statistics.median(values) / one:.2f}x"]
            for count, values in nanoseconds.items()
        ),
    )
