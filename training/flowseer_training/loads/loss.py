"""What the load model is trained to make small."""

import torch
from torch import Tensor

from ..fitting import pinball
from .model import QUANTILES, Forecast
from .windows import STEPS, USUAL_STEPS

# The outer quantiles have small losses by nature, and would be neglected without these.
QUANTILE_WEIGHTS = (1.5, 1.0, 1.5, 3.0)
BYTES_WEIGHT = 1.0
MEAN_WEIGHT = 0.1
# Bursts count in full up to about this many times a link's usual variation, and then ever less.
BURST = 30
# A mean of more than this many times the link's own counts as no more than that.
WILD = 50


def step_weights(device: torch.device) -> Tensor:
    """Anomalies are judged against the first steps, and few people ask for more than the usual ones."""
    steps = torch.arange(STEPS, device=device)
    weights = torch.where(steps < USUAL_STEPS, 1, 0.15) + 4 * (-steps / 4).exp()
    return weights / weights.mean()


def quantile_losses(forecast: Forecast, outcomes: Tensor) -> Tensor:
    """Pinball losses of the logarithm, which keep quiet times honest, and of the bytes, where peaks matter.
    Both are least at the same quantiles."""
    units = forecast.units
    variation = BURST * units.mean * units.spread.clamp(max=1) + units.floor

    def linear(loads: Tensor) -> Tensor:
        return BURST * ((loads - units.mean) / variation).asinh()

    scaled, in_bytes, silent = units.scaled(outcomes), linear(outcomes), outcomes == 0
    total = torch.zeros_like(outcomes)
    for quantile, share, weight in zip(forecast.quantiles, QUANTILES, QUANTILE_WEIGHTS, strict=True):
        # Anything below zero bytes is published as zero, which is exactly right for a silent window.
        errors = torch.where(silent, (scaled - quantile).clamp(max=0), scaled - quantile)
        byte_errors = in_bytes - linear(units.in_bytes(quantile))
        total = total + weight * (pinball(errors, share) + BYTES_WEIGHT * pinball(byte_errors, share))
    return total


def mean_losses(mean: Tensor, outcomes: Tensor, size: Tensor) -> Tensor:
    """Poisson deviance, which is least at the expected value whatever the distribution."""
    mean, outcomes = mean / size + 1e-4, outcomes / size + 1e-4
    return mean - outcomes + outcomes * (outcomes / mean).log()


def forecast_loss(forecast: Forecast, outcomes: Tensor, size: Tensor) -> Tensor:
    """`size` is a column of the links' mean loads, which makes all links count alike. It is the same for all
    cases of a link, so that the forecast means add up to the link's bytes."""
    counted = (outcomes >= 0) & (forecast.units.mean > 0)
    outcomes = torch.where(counted, outcomes, 0)
    # One wild forecast must not outweigh the rest of its batch.
    size = torch.maximum(size.nan_to_num(), forecast.mean.detach() / WILD).clamp(min=1e-6)
    losses = quantile_losses(forecast, outcomes) + MEAN_WEIGHT * mean_losses(forecast.mean, outcomes, size)
    return (losses * counted * step_weights(outcomes.device)).mean()
