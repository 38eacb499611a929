"""What is exported for loads: two weeks of bytes in; a day of means and quantiles out.

The history is folded into days, so that each of the coming 24 hours lines up with the same hour of the 14
days before. The time of day is not needed for that. The network then works in three stages:

1. `SimilarDays` averages the past days into a few profiles of the coming one.
2. Each coming hour gets a vector, from its own past and from the latest windows. `Mixer` layers refine them.
3. For each step, the vector says how to blend simple forecasts into the median, and how far off the other
   quantiles lie.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .clock import Clock, stretched, unstretched
from .features import MEMORIES, History, LoadFeatures, Units, known_mean
from .windows import DAY, DAYS, HOUR, STEPS

QUANTILES = (0.1, 0.5, 0.9, 0.99)
HOURS = DAY // HOUR
PROFILES = 3
RECENT = 3 * HOUR
WIDTH = 112
LAYERS = 3
# Real links surprise the network more often than the synthetic ones that it learns from. So the 10% and the
# 90% quantile are published this many times as far from the median as it has learnt.
WIDENING = 1.08


def squash(values: Tensor) -> Tensor:
    """Leaves ordinary values as they are, and keeps a wild one from swamping a layer."""
    return 6 * (values / 6).tanh()


class Dense(nn.Module):
    """`nn.Linear` with the weights laid out as in ONNX. The export then keeps their names, and `train` can
    start from the weights of an exported model."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.randn(outputs) * 0.01)

    def forward(self, values: Tensor) -> Tensor:
        return values @ self.weight + self.bias


class SimilarDays(nn.Module):
    """Weighs each past day by its age, its shape and how much its eve resembled the last 24 hours."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.read = Dense(4 * HOURS, width)
        self.age = nn.Parameter(torch.randn(DAYS, width) * 0.3)
        self.compare = nn.Parameter(torch.randn(DAYS, DAYS) * 0.1)
        self.score = nn.Sequential(Dense(width, width), nn.ReLU(), Dense(width, PROFILES, 0.3))

    def forward(
        self, days: Tensor, known: Tensor, hourly: Tensor, hourly_known: Tensor
    ) -> tuple[Tensor, ...]:
        """The profiles of the coming day, and how far the last day lay above the same blend of the days
        before it. Both are [batch, PROFILES, DAY]."""
        eves, eves_known = (nn.functional.pad(part[:, :-1], (0, 0, 1, 0)) for part in (hourly, hourly_known))
        misses = (eves - hourly[:, -1:]) * eves_known * hourly_known[:, -1:]
        inputs = squash(torch.cat([hourly, hourly_known, misses, misses.abs()], 2))
        vectors = (self.read(inputs) + self.age).relu()
        weights = squash(self.score(vectors + self.compare @ vectors)).transpose(1, 2).softmax(2)

        profiles = weights @ days / (weights @ known + 1e-6)
        cover = weights[:, :, 1:] @ known[:, :-1]
        surprises = (days[:, -1:] * cover - weights[:, :, 1:] @ days[:, :-1]) / (cover + 1e-6)
        return profiles, surprises * known[:, -1:]


class Mixer(nn.Module):
    """Lets the hours exchange what they know, and then works on each alone. So few layers learn well
    without normalisation, which would add a third to the time in ONNX Runtime."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.across = nn.Parameter(torch.randn(HOURS, HOURS) * 0.03)
        self.within = nn.Sequential(Dense(width, 2 * width), nn.ReLU(), Dense(2 * width, width, 0.5))
        self.share = nn.Parameter(torch.randn(width) * 0.5)

    def forward(self, hours: Tensor) -> Tensor:
        mixed: Tensor = hours + self.within(hours + self.across @ hours * self.share)
        return mixed


class Forecast(NamedTuple):
    """Each is [batch, STEPS]. The quantiles are in the row's own units, and the mean is in bytes."""

    units: Units
    quantiles: list[Tensor]
    mean: Tensor


def by_hour(rows: Tensor) -> Tensor:
    """[batch, rows, DAY] to [batch, HOURS, rows * HOUR]."""
    return torch.unflatten(rows, 2, (HOURS, HOUR)).transpose(1, 2).flatten(2)


class LoadModel(nn.Module):
    def __init__(self, width: int = WIDTH, layers: int = LAYERS) -> None:
        super().__init__()
        self.clock = Clock()
        self.features = LoadFeatures()
        self.similar_days = SimilarDays()
        past = (PROFILES + 1 + 7) * HOUR + 3 * DAYS
        present = (2 + PROFILES) * RECENT + (1 + PROFILES) * HOURS + 2 * HOUR + LoadFeatures.summary_width
        self.read_past = Dense(past, width)
        self.read_present = nn.Sequential(
            Dense(present, 256), nn.ReLU(), Dense(256, 192), nn.ReLU(), Dense(192, 2 * width)
        )
        self.lead = nn.Parameter(torch.randn(HOURS, width) * 0.3)
        self.relevance = nn.Parameter(torch.randn(HOURS, width) * 0.5)
        self.mixers = nn.Sequential(*(Mixer(width) for _ in range(layers)))
        # For each step: a weight for each rule, an offset, three distances and two terms of the mean.
        self.rules = 2 * PROFILES + 3 + len(MEMORIES[:2])
        self.head = Dense(width, (self.rules + 6) * HOUR, 0.03)

    def read(self, history: History) -> tuple[Tensor, Tensor]:
        """A vector for each coming hour, and the simple forecasts as [batch, rules, STEPS]."""
        days, known, loads = (
            part.unflatten(1, (DAYS, DAY)) for part in (history.scaled, history.known, history.loads)
        )
        hours, hours_known = (part.unflatten(2, (HOURS, HOUR)) for part in (days, known))
        hourly_known = hours_known.mean(3)
        hourly = hours.mean(3) / hourly_known.clamp(min=0.01)
        profiles, surprises = self.similar_days(days, known, hourly, hourly_known)

        # Means of bytes show the bursts that means of logarithms hide.
        in_bytes = history.units.scaled(known_mean(loads, known, 1)) * known.amax(1)
        # Jobs that run every hour, or several times in one, fall on the same minutes.
        ripples = (hours[:, -1] - hourly[:, -1, :, None]) * hours_known[:, -1]
        minutes = [known_mean(ripples[:, -last:], hours_known[:, -1, -last:], 1) for last in (4, HOURS)]

        past = [
            by_hour(torch.cat([profiles, in_bytes[:, None], days[:, -7:]], 1)),
            torch.cat([hourly, hourly_known, hours.amax(3)], 1).transpose(1, 2),
        ]
        present = [
            history.scaled[:, -RECENT:],
            history.known[:, -RECENT:],
            surprises[:, :, -RECENT:].flatten(1),
            hourly[:, -1],
            surprises.unflatten(2, (HOURS, HOUR)).mean(3).flatten(1),
            *minutes,
            history.summary,
        ]
        for_all, by_lead = self.read_present(squash(torch.cat(present, 1)))[:, None].chunk(2, 2)
        vectors = self.read_past(squash(torch.cat(past, 2))) + for_all + by_lead * self.relevance + self.lead

        constants = torch.cat([history.levels[:, :2], surprises[:, :, -2:].mean(2)], 1)
        rules = [
            profiles,
            days[:, -1:],
            torch.stack(minutes, 1).repeat(1, 1, HOURS),
            constants[:, :, None].expand(-1, -1, STEPS),
        ]
        return vectors, torch.cat(rules, 1)

    def forecast(self, loads: Tensor) -> Forecast:
        pace = self.clock(loads)
        history: History = self.features(stretched(loads, pace))
        vectors, rules = self.read(history)
        answers = self.head(self.mixers(vectors))
        answers = answers.unflatten(2, (-1, HOUR)).transpose(1, 2).flatten(2)
        blend, answers = answers.split([self.rules, 6], 1)
        answers = unstretched(torch.cat([(blend * rules).sum(1, keepdim=True), answers], 1), pace)
        centre, distances, terms = answers.split([2, 3, 2], 1)

        median = centre.sum(1)
        below, above, far_above = (squash(distances) - 1).exp().unbind(1)
        quantiles = [median - below, median, median + above, median + above + far_above]

        # The mean is a blend of the quantiles, plus a term for bursts too rare to show even in the highest.
        units = history.units
        p10, p50, p90, p99 = (units.in_bytes(quantile.detach()) for quantile in quantiles)
        body, tail = terms.unbind(1)
        rare = (squash(tail) - 3.5).exp() * (p99 - p90 + units.mean * units.spread.clamp(max=1))
        return Forecast(units, quantiles, (p10 + p50) / 2 + (body - 0.8).sigmoid() * (p90 - p10) + rare)

    def forward(self, loads: Tensor) -> tuple[Tensor, ...]:
        units, (p10, median, p90, p99), mean = self.forecast(loads)
        below, above = ((WIDENING - 1) * (quantile - median) for quantile in (p10, p90))
        quantiles = [p10 + below, median, p90 + above, p99 + above]
        # A history of nothing but zeros has no scale, so zero is the only forecast that needs none.
        alive = (units.mean > 0).float()
        outputs = [mean * alive, units.in_bytes(quantiles[0]) * alive]
        for quantile in quantiles[1:]:
            # `exp` is an approximation, which could swap two quantiles that are nearly equal.
            outputs.append(torch.maximum(outputs[-1], units.in_bytes(quantile) * alive))
        return tuple(outputs)
