"""What is exported for devices: raw series in; probabilities and volumes out."""

import torch
from torch import Tensor, nn

from .features import WeekFeatures, task_input
from .ganet import Block, GaNet
from .notation import Design

TASKS = ("active", "elephant")
OUTPUTS = ["p_active", "p_elephant", "bytes_p50", "bytes_p90"]
QUANTILES = (0.5, 0.9)


class DeviceModel(nn.Module):
    """A gaNet-C for each task, and a plain network for the volume's quantiles, over the same features."""

    # For each task, the factor and the offset that calibrate its logits.
    calibration: Tensor

    def __init__(self, design: Design, priors: Tensor, history: int) -> None:
        super().__init__()
        self.steps, self.states_only = priors.shape[1], design.states_only
        self.features = WeekFeatures(self.steps, history)
        inputs = task_input(torch.zeros(1, self.features.width), 0, self.states_only).shape[1]
        self.networks = nn.ModuleList(GaNet(design, inputs, prior) for prior in priors)
        self.volume = Block(("FC",) * 3, self.features.width, 2 * self.steps, width=96)
        self.register_buffer("calibration", torch.tensor([[1.0, 0.0]] * len(TASKS)))

    def logits(self, features: Tensor) -> list[Tensor]:
        return [
            network(task_input(features, task, self.states_only))
            for task, network in enumerate(self.networks)
        ]

    def log_quantiles(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Of log(1 + volume / the device's own scale). Quantiles survive such a change of units."""
        outputs = self.volume(features)
        median = outputs[:, : self.steps]
        return median, median + outputs[:, self.steps :].abs()

    def probabilities(self, features: Tensor) -> list[Tensor]:
        # ONNX Runtime's sigmoid is an approximation that can overshoot by a rounding error.
        calibrated = [
            self.calibration[task, 0] * logits + self.calibration[task, 1]
            for task, logits in enumerate(self.logits(features))
        ]
        return [logits.sigmoid().clamp(0, 1) for logits in calibrated]

    def forward(self, volumes: Tensor, thresholds: Tensor, observed: Tensor) -> tuple[Tensor, ...]:
        features, scale = self.features(volumes, thresholds, observed)
        quantiles = [scale * (quantile.clamp(0, 8).exp() - 1) for quantile in self.log_quantiles(features)]
        return *self.probabilities(features), *quantiles
