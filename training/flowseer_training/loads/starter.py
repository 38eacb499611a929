"""Trains the load model that ships inside the binary."""

import logging
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ..series import Floats
from .cases import draw_cases
from .derived import derived_links
from .model import LoadModel
from .scores import cases_at, score_model
from .sources import LENGTH
from .synthetic import synthetic_links
from .train import export_loads, fit_loads
from .windows import DAY, USUAL_STEPS, WEEK

log = logging.getLogger(__name__)

SYNTHETIC_SEEDS = range(57_000)
BITBRAINS_SEEDS = range(1_000_000, 1_003_000)
CESNET_SEEDS = range(2_000_000, 2_004_000)
VALIDATION_SEEDS = range(3_000_000, 3_002_000)
CESNET_HOURS = 20 * 168
CASES, VALIDATION_CASES = 16_000_000, 100_000
EPOCHS, EPOCH_CASES, BATCH, LEARNING_RATE = 16, 3_500_000, 4096, 1.5e-3
TRAINING_DATA = (
    f"{len(SYNTHETIC_SEEDS)} synthetic links. "
    f"{len(BITBRAINS_SEEDS)} links mixed from 1-23 July 2013 of GWA-T-12 Rnd, Grid Workloads Archive, "
    "by courtesy of Bitbrains IT Services Inc.: S. Shen, V. van Beek, A. Iosup, CCGrid 2015. "
    f"{len(CESNET_SEEDS)} links shaped after weeks 1-20 of CESNET-TimeSeries24: "
    "J. Koumar, K. Hynek, T. Cejka, P. Siska, doi:10.5281/zenodo.13382427, CC BY 4.0"
)


def read_series(path: Path, key: str, window: str) -> Floats:
    """A table of `time`, `key` and `bytes` as [series, windows], with NaN where it has no row."""
    table = pd.read_csv(path, parse_dates=["time"]).pivot(index=key, columns="time", values="bytes")
    windows = pd.date_range(table.columns.min(), table.columns.max(), freq=window)
    return table.reindex(columns=windows).to_numpy(np.float32, copy=True)


def on_all_cores(make: Callable[[range], Floats], seeds: range) -> Floats:
    with ProcessPoolExecutor() as pool:
        return np.concatenate(
            list(pool.map(make, [seeds[at : at + 125] for at in range(0, len(seeds), 125)]))
        )


def train_starter(cesnet: Path, bitbrains: Path, path: Path) -> None:
    volumes = np.nan_to_num(read_series(cesnet, "device", "1h")[:, :CESNET_HOURS])
    # The last week is left for choosing designs on.
    loads = read_series(bitbrains, "group", "5min")[:, :-WEEK]
    log.info("generating links")
    links = np.concatenate(
        [
            on_all_cores(synthetic_links, VALIDATION_SEEDS),
            on_all_cores(synthetic_links, SYNTHETIC_SEEDS),
            on_all_cores(partial(derived_links, real=loads, hourly=False), BITBRAINS_SEEDS),
            on_all_cores(partial(derived_links, real=volumes, hourly=True), CESNET_SEEDS),
        ]
    )
    held_out, learnt = range(len(VALIDATION_SEEDS)), range(len(VALIDATION_SEEDS), len(links))
    rng, origins = np.random.default_rng(0), range(1, LENGTH - USUAL_STEPS)
    train = draw_cases(links, learnt, origins, CASES, rng)
    validation = draw_cases(links, held_out, origins, VALIDATION_CASES, rng)

    log.info("training on %d links", len(learnt))
    torch.manual_seed(0)
    model = LoadModel()
    fit_loads(model, links, train, validation, EPOCHS, EPOCH_CASES, BATCH, LEARNING_RATE)
    scores = score_model(model, *cases_at(links[: held_out.stop], np.arange(WEEK, LENGTH - DAY)))
    log.info("on synthetic links that it did not learn from: %s", scores)
    export_loads(model, links, validation, TRAINING_DATA, scores, path)
