"""Turns raw loads into series that have neither a unit nor a time of day."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .windows import CONTEXT, DAY, HOUR, WEEK

# Averages that look back about a window, half an hour, two hours, a day and a week. Their weights fade as a
# power of the age and never reach zero, so each has a value however long ago the last known window was.
MEMORIES = (0.5, 10.0, 60.0, 600.0, 3000.0)
# The rules "as the last window", "as an hour ago", "as yesterday" and "as last week".
LAGS = (1, HOUR, DAY, WEEK)


class Units(NamedTuple):
    """Each row's own units, as columns. A load is read as (log(1 + bytes / floor) - centre) / spread."""

    floor: Tensor
    centre: Tensor
    spread: Tensor
    mean: Tensor

    def scaled(self, loads: Tensor) -> Tensor:
        return ((loads / self.floor + 1).log() - self.centre) / self.spread

    def in_bytes(self, scaled: Tensor) -> Tensor:
        return self.floor * ((scaled * self.spread + self.centre).clamp(0, 25).exp() - 1)


class History(NamedTuple):
    units: Units
    # [batch, CONTEXT]. `known` is 1 or 0, and the other two are 0 where it is 0.
    known: Tensor
    loads: Tensor
    scaled: Tensor
    # [batch, MEMORIES]: the averages of `scaled`.
    levels: Tensor
    # [batch, LoadFeatures.summary_width]: how long, how skewed and how predictable the series is.
    summary: Tensor


def known_mean(values: Tensor, known: Tensor, dim: int) -> Tensor:
    """`values` must be 0 where they are not known. So is the mean of none."""
    return values.sum(dim) / known.sum(dim).clamp(min=1)


def errors_of_rules(scaled: Tensor, known: Tensor) -> list[Tensor]:
    """How far off each simple rule has been lately. This fits the quantiles to a link that is new to us."""
    columns = []
    for lag in LAGS:
        both = known[:, -DAY:] * known[:, -DAY - lag : -lag]
        errors = (scaled[:, -DAY:] - scaled[:, -DAY - lag : -lag]).abs() * both
        columns += [known_mean(errors, both, 1), known_mean(errors[:, -2 * HOUR :], both[:, -2 * HOUR :], 1)]
        columns.append(errors.amax(1))
    return [(torch.stack(columns, 1) + 0.003).log() / 2 + 1]


class LoadFeatures(nn.Module):
    summary_width = 3 * len(MEMORIES) + 3 + 3 * len(LAGS)
    fading: Tensor

    def __init__(self) -> None:
        super().__init__()
        ages = torch.arange(CONTEXT - 1, -1, -1)[:, None]
        self.register_buffer("fading", (1 + ages / torch.tensor(MEMORIES)) ** -4, persistent=False)

    def forward(self, raw: Tensor) -> History:
        # NaN fails every comparison.
        is_known = raw >= 0
        known, loads = is_known.float(), torch.where(is_known, raw, 0)
        weights = (known @ self.fading).clamp(min=1e-20)

        def averages(values: Tensor) -> Tensor:
            return values @ self.fading / weights

        means = averages(loads)
        mean = means[:, -1:]
        # The floor keeps the logarithm of silence finite. Square roots keep bursts from setting it.
        floor = (0.02 * averages(loads.sqrt())[:, -1:] ** 2 + 1e-4 * mean).clamp(min=1e-15)
        logs = (loads / floor + 1).log()
        log_levels = averages(logs)
        centre = log_levels[:, -2:-1]
        deviations = (logs - centre) * known
        # A few windows that happen to agree do not show that the link is steady.
        doubt = 0.03 + 0.5 / known.sum(1, keepdim=True).clamp(min=1).sqrt()
        spread = averages(deviations * deviations)[:, -1:].sqrt() + doubt

        units, scaled = Units(floor, centre, spread, mean), deviations / spread
        levels = (log_levels - centre) / spread
        summary = [
            levels,
            units.scaled(means),
            weights.log() / 4,
            spread.log(),
            centre - 3,
            scaled.amax(1, keepdim=True) / 2,
            *errors_of_rules(scaled, known),
        ]
        return History(units, known, loads, scaled, levels, torch.cat(summary, 1))
