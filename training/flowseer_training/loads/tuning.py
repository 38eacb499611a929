"""Adapts the load model to one network. A network has few links, so synthetic ones are mixed in: without them
the model would learn those few by heart, and forget what it knows of all others."""

import logging
from pathlib import Path

import numpy as np
import torch

from ..contract import Exported
from ..splits import Split
from .cases import draw_cases
from .model import LoadModel
from .scores import cases_at, score_model
from .sources import LENGTH
from .synthetic import synthetic_links
from .table import LoadSeries
from .train import export_loads, fit_loads, import_model
from .windows import USUAL_STEPS

log = logging.getLogger(__name__)

SYNTHETIC_SEEDS = range(4_000_000, 4_000_400)
CASES, EPOCH_CASES, VALIDATION_CASES = 100_000, 4_096, 2_048
BATCH = 128
TUNING_RATE, FRESH_RATE = 1e-4, 1.5e-3


def tune_loads(series: LoadSeries, split: Split, in_use: Path, path: Path, epochs: int, seed: int) -> None:
    """Starts from the weights of `in_use` if it has this design, and otherwise from nothing."""
    torch.manual_seed(seed)
    rng, count = np.random.default_rng(seed), len(series.links)
    data = f"{count} links from {series.first} to {series.time(split.train.stop)}, and synthetic ones"
    log.info("training on %s", data)
    if model := import_model(in_use):
        # The credits for the data behind those weights stay with them.
        rate, data = TUNING_RATE, f"{data}; before that {Exported(in_use).card.training_data}"
    else:
        log.info("the load model in use has no weights to start from, so training starts from nothing")
        model, rate = LoadModel(), FRESH_RATE

    # Each link comes twice, cut off where training and validation end, so that no outcome lies beyond them.
    links = np.full((2 * count + len(SYNTHETIC_SEEDS), max(split.test.start, LENGTH)), np.nan, np.float32)
    learnt, held_out, synthetic = range(count), range(count, 2 * count), range(2 * count, len(links))
    links[learnt, : split.train.stop] = series.links[:, : split.train.stop]
    links[held_out, : split.validation.stop] = series.links[:, : split.validation.stop]
    links[synthetic, :LENGTH] = synthetic_links(SYNTHETIC_SEEDS)

    own = draw_cases(links, learnt, split.train, CASES, rng)
    others = draw_cases(links, synthetic, range(1, LENGTH - USUAL_STEPS), len(own[0]), rng)
    train = tuple(torch.cat(parts) for parts in zip(own, others, strict=True))
    validation = draw_cases(links, held_out, split.validation, VALIDATION_CASES, rng)
    fit_loads(model, links, train, validation, epochs, EPOCH_CASES, BATCH, rate)

    origins = np.array(split.validation)
    scores = score_model(model, *cases_at(links[held_out], origins, VALIDATION_CASES))
    export_loads(model, links, validation, data, scores, path)
