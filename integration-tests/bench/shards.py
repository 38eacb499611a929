"""An hour's close at 4 million devices: each of four `devices` workers, against a single one."""

import statistics

from .bench import Bench, spread, table
from .close import Close, measure, overlapping, seed
from .traffic import Traffic

WORKERS = (1, 4)


def report(closes: dict[int, list[Close]]) -> None:
    alone = [close.workers[0] for close in closes[1]]
    peak_alone = statistics.median(worker.peak for worker in alone)
    cpu_alone = statistics.median(worker.cpu for worker in alone)
    rows = []
    for count, runs in closes.items():
        # A row has the worker with the same shards from each run.
        for worker in zip(*(close.workers for close in runs), strict=True):
            shards = worker[0].shards
            peaks = [each.peak for each in worker]
            cpu = [each.cpu for each in worker]
            rows.append(
                [
                    str(count),
                    ", ".join(map(str, shards)) if count > 1 else "all",
                    spread(peaks, 0),
                    f"{statistics.median(peaks) / peak_alone:.0%}",
                    spread(cpu),
                    f"{statistics.median(cpu) / cpu_alone:.0%}",
                    spread([close.seconds for close in runs], 1),
                    spread([each.start_peak for each in worker], 0),
                ]
            )
    table(
        [
            "Workers",
            "Shards",
            "Peak in the close, MB",
            "Against one",
            "CPU in the close, s",
            "Against one",
            "Close, s",
            "Peak at the start, MB",
        ],
        *rows,
    )


def run(bench: Bench) -> None:
    for devices in bench.options.devices or [1_600 if bench.short else 4_000_000]:
        traffic = Traffic(overlapping(devices))
        pipelines = iter(seed(bench, traffic, bench.runs * len(WORKERS)))
        closes: dict[int, list[Close]] = {count: [] for count in WORKERS}
        for _ in range(bench.runs):
            for count, runs in closes.items():
                runs.append(measure(bench, next(pipelines), traffic, count))
        print(f"{devices:,} synthetic devices, with routers in series and revisions:\n")
        report(closes)
        print()
