"""Chooses the forecasts to learn from, and cuts them out of the links."""

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..fitting import Cases
from ..series import Floats
from .windows import CONTEXT, DAY, STEPS


def draw_cases(links: Floats, among: range, origins: range, count: int, rng: np.random.Generator) -> Cases:
    """For each case its link, its origin, and the ages of the newest and oldest windows that it shows.

    Three in ten see only a short history, as in the first hours and days of a new link. Some lack
    the newest windows, as after a gap."""
    rows = rng.integers(among.start, among.stop, count)
    # Of two origins the later is kept, since most forecasts are made with a long history.
    at = rng.integers(origins.start, origins.stop, (2, count)).max(axis=0)
    shown = np.where(rng.random(count) < 0.3, CONTEXT ** rng.random(count), CONTEXT).astype(np.int64)
    hidden = np.where(rng.random(count) < 0.06, DAY ** rng.random(count), 0).astype(np.int64)
    usable = ~np.isnan(links[rows, at])
    if not usable.any():
        raise UserError("a period has no observed window; move --validate-from or --test-from")
    return tuple(torch.from_numpy(part[usable]) for part in (rows, at, hidden + 1, hidden + shown))


def cut(links: Tensor, rows: Tensor, origins: Tensor) -> tuple[Tensor, Tensor]:
    """The history before each origin and the outcomes from it on, with NaN beyond the ends of the links."""
    windows = origins[:, None] + torch.arange(-CONTEXT, STEPS, device=links.device)
    inside = windows.clamp(0, links.shape[1] - 1)
    loads = torch.where(windows == inside, links[rows[:, None], inside], torch.nan)
    return loads[:, :CONTEXT], loads[:, CONTEXT:]


def only_ages(history: Tensor, newest: Tensor, oldest: Tensor) -> Tensor:
    ages = torch.arange(CONTEXT, 0, -1, device=history.device)
    return torch.where((ages >= newest[:, None]) & (ages <= oldest[:, None]), history, torch.nan)
