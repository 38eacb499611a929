"""Finds how many windows a link's day has, and stretches time so that it has 288.

The pipeline's own windows are exact. Imported history may not be: a poller that sleeps five minutes between
readings and takes five seconds for each has 283 to a day, so last week's peak lies almost three hours from
where it is looked for.
"""

import math

import torch
from torch import Tensor, nn

from .windows import CONTEXT, DAY, HOUR, STEPS

# The lengths of a day that are tried.
LENGTHS = torch.arange(DAY - 12, DAY + 12.1, 0.125, dtype=torch.float64)
# How much the likeness of windows that are 1 to 7 days apart counts. Only a week apart do the weekends match.
DAYS_APART = (1.0, 0.5, 0.2, 0.1, 0.1, 0.2, 10.0)
# Another length is believed only if it leaves less than this share of the mismatch.
EVIDENCE = 0.6
# The history is compared in blocks of two hours. The transform is longer by a week, so that it does not wrap.
BLOCK = 2 * HOUR
BLOCKS = CONTEXT // BLOCK - 1
TRANSFORM = 256
LEAST_PAIRS = 24


class Clock(nn.Module):
    waves: Tensor
    combs: Tensor
    paces: Tensor

    def __init__(self) -> None:
        super().__init__()
        frequencies = torch.arange(TRANSFORM // 2 + 1, dtype=torch.float64) * 2 * math.pi / TRANSFORM
        angles = torch.arange(BLOCKS)[:, None] * frequencies
        combs = sum(
            weight * (frequencies[:, None] * days * LENGTHS / BLOCK).cos()
            for days, weight in enumerate(DAYS_APART, 1)
        )
        # This window smooths over neighbouring lags, so that lags between whole blocks are judged fairly.
        taper = (frequencies / 2).cos() ** 2 * torch.where(frequencies == 0, 1, 2) / TRANSFORM
        self.register_buffer("waves", torch.cat([angles.cos(), angles.sin()], 1).float(), persistent=False)
        self.register_buffer("combs", (taper[:, None] * combs).float(), persistent=False)
        self.register_buffer("paces", (LENGTHS / DAY).float(), persistent=False)

    def forward(self, loads: Tensor) -> Tensor:
        """Each row's day as a share of 288 windows, in a column. It is exactly 1 for most rows."""
        blocks = loads.unflatten(1, (-1, BLOCK)).mean(2)
        changes = (blocks[:, 1:] - blocks[:, :-1]) / (blocks[:, 1:] + blocks[:, :-1] + 1e-15)
        is_known = changes >= -1
        known, changes = is_known.float(), torch.where(is_known, changes, 0)

        # The squared differences at every lag are sums of correlations, which are products of spectra.
        of_known, of_changes, of_squares = (part @ self.waves for part in (known, changes, changes * changes))
        pairs, energy, likeness = (
            product.unflatten(1, (2, -1)).sum(1) @ self.combs
            for product in (of_known * of_known, of_known * of_squares, of_changes * of_changes)
        )
        mismatch = torch.where(pairs > LEAST_PAIRS, 1.02 - likeness / energy.clamp(min=1e-6), 1)
        least, best = mismatch.min(1, keepdim=True)
        nominal = mismatch[:, len(LENGTHS) // 2, None]
        return torch.where((least < EVIDENCE * nominal) & (least < 0.4), self.paces[best], 1)


def stretched(loads: Tensor, pace: Tensor) -> Tensor:
    """The history with 288 windows to a day. The newest window stays in its place."""
    ages = torch.arange(CONTEXT - 1, -1, -1, device=loads.device)
    places = (CONTEXT - 0.5 - ages * pace).clamp(min=0).long()
    return loads.gather(1, places)


def unstretched(steps: Tensor, pace: Tensor) -> Tensor:
    """Forecasts of [batch, rows, STEPS] from a stretched history, by the link's own windows again."""
    places = (torch.arange(STEPS, device=steps.device) / pace + 0.5).long().clamp(max=STEPS - 1)
    return steps.gather(2, places[:, None].expand(-1, steps.shape[1], -1))
