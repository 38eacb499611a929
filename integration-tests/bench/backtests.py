"""Backtests of real tables, beside the bare ONNX Runtime on the same rows."""

import json
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow.parquet
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .bench import Bench, Usage, spread, table
from .outside import CESNET, CHECKOUT, WORLD_CUP, present

COSTS = ["Wall, s", "CPU, s", "Peak memory, MB"]
TOLERANCE = 1e-5
SAMPLED_BATCHES = 20
RATES_PER_BATCH = 256
HOUR, SECOND = pd.Timedelta(hours=1), pd.Timedelta(seconds=1)


def costs(usages: Sequence[Usage]) -> list[str]:
    return [
        spread([usage.wall for usage in usages]),
        spread([usage.cpu.total for usage in usages]),
        spread([usage.peak_megabytes for usage in usages], 0),
    ]


def assert_close(column: str, found: NDArray[Any], expected: NDArray[Any], largest: NDArray[Any]) -> None:
    """Probabilities must agree absolutely, and amounts relative to `largest`, that of the model's input."""
    assert found.shape == expected.shape and found.size, (column, found.shape, expected.shape)
    allowed = TOLERANCE * (1 if column.startswith("p_") else np.maximum(largest, np.abs(expected)))
    # Bytes are published as whole numbers.
    excess = np.abs(found - expected) - allowed - column.startswith("bytes_")
    assert (excess <= 0).all(), f"{column} is off by {excess.max()} more than is allowed"


class Batch(NamedTuple):
    inputs: dict[str, NDArray[Any]]
    origins: pd.DatetimeIndex
    devices: pd.Index | None = None


class Model:
    """A starter in ONNX Runtime, on one thread."""

    def __init__(self, name: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        file = CHECKOUT / f"pipeline/models/{name}.onnx"
        self.session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        card = json.loads(self.session.get_modelmeta().custom_metadata_map["flowseer"])
        self.context: int = card["context"]
        self.steps: int = card["steps"]

    def run(self, batch: Batch) -> dict[str, NDArray[Any]]:
        inputs = {wanted.name: batch.inputs[wanted.name] for wanted in self.session.get_inputs()}
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))


def device_batches(source: pd.DataFrame, results: Path, context: int) -> Iterator[Batch]:
    """One for each origin, since its devices share the thresholds. Only those come from the backtest."""
    thresholds = pd.read_parquet(results / "thresholds.parquet").set_index("hour")
    hours = pd.date_range(source["time"].min() - (context - 1) * HOUR, source["time"].max(), freq=HOUR)
    wide = source.pivot_table("bytes", "device", "time", "sum").reindex(columns=hours).fillna(0)
    volumes, shared = wide.to_numpy(np.float32), thresholds.reindex(hours, fill_value=0)
    limits, observed = (shared[column].to_numpy(np.float32)[None] for column in ("bytes", "observed"))
    for end in range(context, len(hours) + 1):
        window, origin = np.s_[:, end - context : end], hours[end - 1 : end] + HOUR
        tracked = np.flatnonzero(volumes[window].any(axis=1))
        inputs: dict[str, NDArray[Any]] = {
            "volumes": np.ascontiguousarray(volumes[window][tracked]),
            "thresholds": limits[window],
            "observed": observed[window],
            "origin": np.array([[origin[0].timestamp()]], np.int64),
        }
        yield Batch(inputs, origin, wide.index[tracked])


def rate_batches(source: pd.DataFrame, _: Path, context: int) -> Iterator[Batch]:
    seconds = pd.date_range(source["time"].min(), source["time"].max(), freq=SECOND)
    counts = source.set_index("time")["flows"].reindex(seconds).to_numpy(np.float64)
    windows = sliding_window_view(counts, context)
    unbroken = np.flatnonzero(~np.isnan(windows).any(axis=1))
    for start in range(0, len(unbroken), RATES_PER_BATCH):
        rows = unbroken[start : start + RATES_PER_BATCH]
        origins = seconds[rows + context - 1] + SECOND
        unix = origins.as_unit("s").to_series().astype("int64").to_numpy()
        yield Batch({"counts": windows[rows], "origins": unix[:, None]}, origins)


def compare(batch: Batch, outputs: dict[str, NDArray[Any]], forecasts: Path) -> None:
    published = pd.read_parquet(
        forecasts, filters=[("origin", ">=", batch.origins[0]), ("origin", "<=", batch.origins[-1])]
    )
    if batch.devices is None:
        # The pipeline calibrates the interval, so only the median is the model's own.
        key, window, expected = "origin", batch.inputs["counts"], {"flows": outputs["flows"]}
    else:
        assert set(published["device"]) == set(batch.devices), f"other devices at {batch.origins[0]}"
        key, window = "device", batch.inputs["volumes"]
        expected = outputs | {
            "p_active": np.maximum(outputs["p_active"], outputs["p_elephant"]),
            "bytes_p90": np.maximum(outputs["bytes_p90"], outputs["bytes_p50"]),
        }
    for column, values in expected.items():
        found = published.pivot(index=key, columns="step", values=column).to_numpy()
        assert_close(column, found, values, window.max(axis=1, keepdims=True))


def measure(bench: Bench, name: str, role: str, file: Path, short_rows: int) -> list[list[str]]:
    source = pd.read_csv(file, parse_dates=["time"], nrows=short_rows if bench.short else None)
    if bench.short:
        source.to_csv(file := bench.folder / f"{role}.csv", index=False)
    (bench.folder / (link := f"input-{file.name}")).symlink_to(file)
    model, results = Model(role), bench.folder / role
    batches = device_batches if role == "devices" else rate_batches
    forecasts = results / f"{role.removesuffix('s')}-forecasts.parquet"

    usages, scores, walls, cpus = [], set(), [], []
    for repeat in range(max(bench.runs, 2)):
        usages.append(bench.flowseer(f"backtest {link} --out {role}", inference__provider="cpu").wait())
        scores.add((results / "scores.json").read_text())
        published = pyarrow.parquet.read_metadata(forecasts).num_rows // model.steps
        wall = cpu = 0.0
        rows = sampled = 0
        for batch in batches(source, results, model.context):
            started, used = time.perf_counter(), time.thread_time()
            outputs = model.run(batch)
            wall, cpu = wall + time.perf_counter() - started, cpu + time.thread_time() - used
            if repeat == 0 and rows >= sampled * published / SAMPLED_BATCHES:
                compare(batch, outputs, forecasts)
                sampled += 1
            rows += len(batch.origins if batch.devices is None else batch.devices)
        assert rows == published, f"the backtest made {published} forecasts, and the peer {rows}"
        walls.append(wall)
        cpus.append(cpu)
    assert len(scores) == 1, "repeats gave different scores"

    times = statistics.median(usage.cpu.total for usage in usages) / statistics.median(cpus)
    work = [f"{name}, {len(source):,} rows", f"{published:,}"]
    return [
        [*work, "flowseer backtest", *costs(usages), f"{times:.2f}"],
        [*work, "ONNX Runtime alone", spread(walls), spread(cpus), "", "1"],
    ]


def run(bench: Bench) -> None:
    if not present(CESNET, WORLD_CUP):
        return
    table(
        ["Input", "Forecasts", "Program", *COSTS, "CPU over the floor"],
        *measure(bench, "CESNET", "devices", CESNET, short_rows=7_000),
        *measure(bench, "World Cup", "rates", WORLD_CUP, short_rows=3_600),
    )
    print(
        "\nONNX Runtime is timed inside its calls only. It runs in this process, so has no peak of its own."
    )
