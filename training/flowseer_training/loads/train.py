"""Trains the load model, from nothing or from an exported one, and exports it."""

from pathlib import Path

import onnx
import torch
from torch import Tensor

from ..contract import OUTPUTS, Card, export
from ..fitting import Cases, fit
from ..series import Floats
from .cases import cut, only_ages
from .loss import forecast_loss
from .model import LoadModel
from .windows import CONTEXT, STEPS, WINDOW_SECONDS


def fit_loads(
    model: LoadModel,
    links: Floats,
    train: Cases,
    validation: Cases,
    epochs: int,
    epoch_size: int,
    batch: int,
    learning_rate: float,
) -> None:
    """The cases only point into `links`. Cut out in advance, each would take 17 kB."""
    loads = torch.from_numpy(links).to("cuda" if torch.cuda.is_available() else "cpu")
    sizes = loads.nanmean(1, keepdim=True)

    def loss(rows: Tensor, origins: Tensor, newest: Tensor, oldest: Tensor) -> Tensor:
        history, outcomes = cut(loads, rows, origins)
        forecast = model.forecast(only_ages(history, newest, oldest))
        return forecast_loss(forecast, outcomes, sizes[rows])

    # Without normalisation, full steps at the start would throw the network far off.
    warm_up = epoch_size // batch
    fit(model, loss, train, validation, epochs, epoch_size, "loads", batch, learning_rate, warm_up)


def import_model(path: Path) -> LoadModel | None:
    """The network in an exported file. None if there is no such file, or it has another design."""
    if not path.exists():
        return None
    stored = {part.name: onnx.numpy_helper.to_array(part) for part in onnx.load(path).graph.initializer}
    model = LoadModel()
    wanted = model.state_dict()
    if any(name not in stored or stored[name].shape != weights.shape for name, weights in wanted.items()):
        return None
    model.load_state_dict({name: torch.tensor(stored[name]) for name in wanted})
    return model


def export_loads(
    model: LoadModel, links: Floats, cases: Cases, training_data: str, scores: dict[str, float], path: Path
) -> None:
    """The export is checked on some of `cases`."""
    rows, origins, newest, oldest = (part[:64].repeat(2) for part in cases)
    history = only_ages(cut(torch.from_numpy(links), rows, origins)[0], newest, oldest)
    rounded = {f"validation_{name}".replace(" ", "_"): round(value, 4) for name, value in scores.items()}
    card = Card("day-mixer", "loads", WINDOW_SECONDS, CONTEXT, STEPS, training_data, rounded)
    export(model, card, {"loads": history}, OUTPUTS["loads"], path)
