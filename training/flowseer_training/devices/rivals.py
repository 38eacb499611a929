"""The gaNet-C paper's models, and LightGBM. Each is fitted, and returns how it predicts."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from lightgbm import LGBMClassifier
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from ..fitting import Cases, fit
from .features import as_sequence
from .ganet import Block, GaNet, log_loss
from .notation import Design, Layers

Predict = Callable[[Tensor], Tensor]
# From the training cases, the validation cases, the number of epochs and the seed.
Rival = Callable[[Cases, Cases, int, int], Predict]

EPOCH_CASES = 50_000
# The same for all, or their times could not be compared.
THREADS = torch.get_num_threads()


class Seq2Seq(nn.Module):
    """An LSTM encodes the last 24 hours. Another unrolls the steps, each from the one before."""

    def __init__(self, inputs: int, steps: int, attends: bool, width: int = 32) -> None:
        super().__init__()
        sequence, rest = as_sequence(torch.zeros(1, inputs))
        self.steps, self.attends = steps, attends
        self.encoder = nn.LSTM(sequence.shape[2], width, batch_first=True)
        self.decoder = nn.LSTMCell(1 + rest.shape[1], width)
        self.last = nn.Linear(2 * width if attends else width, 1)

    def forward(self, features: Tensor) -> Tensor:
        sequence, rest = as_sequence(features)
        encoded, (hidden, cell) = self.encoder(sequence)
        state, previous, logits = (hidden[0], cell[0]), sequence[:, -1, :1], []
        for _ in range(self.steps):
            state = self.decoder(torch.cat([previous, rest], dim=1), state)
            summary = state[0]
            if self.attends:
                weights = (encoded @ summary.unsqueeze(2)).softmax(dim=1)
                summary = torch.cat([summary, (weights * encoded).sum(dim=1)], dim=1)
            logits.append(self.last(summary))
            previous = logits[-1].sigmoid()
        return torch.cat(logits, dim=1)


def neural(build: Callable[[int, Tensor], nn.Module]) -> Rival:
    """`build` is given the number of inputs, and the mean of the labels."""

    def rival(train: Cases, validation: Cases, epochs: int, seed: int) -> Predict:
        torch.manual_seed(seed)
        network = build(train[0].shape[1], train[1].mean(dim=0))
        loss = (
            network.loss
            if isinstance(network, GaNet)
            else lambda features, labels: log_loss(network(features), labels)
        )
        fit(network, loss, train, validation, epochs, EPOCH_CASES, title=type(network).__name__)
        return torch.no_grad()(
            lambda features: torch.cat([network(part).sigmoid() for part in features.split(8192)])
        )

    return rival


def plain(*layers: str) -> Rival:
    shape: Layers = layers
    return neural(lambda inputs, prior: Block(shape, inputs, len(prior)))


def classical(build: Callable[..., LogisticRegression]) -> Rival:
    """One classifier for each step."""

    def rival(train: Cases, _validation: Cases, _epochs: int, seed: int) -> Predict:
        features, labels = train[0].numpy(), train[1].numpy().T
        fitted = [
            (build(random_state=seed) if np.ptp(step) else DummyClassifier()).fit(features, step)
            for step in labels
        ]
        return lambda features: torch.tensor(
            np.array([step.predict_proba(features.numpy()) @ step.classes_ for step in fitted]).T
        ).float()

    return rival


def ganet(design: Design) -> Rival:
    return neural(partial(GaNet, design))


RIVALS: dict[str, Rival] = {
    "logistic regression": classical(partial(LogisticRegression, max_iter=300)),
    "random forest": classical(
        partial(RandomForestClassifier, 30, min_samples_leaf=20, max_samples=0.3, n_jobs=THREADS)
    ),
    "LightGBM": classical(
        partial(
            LGBMClassifier,
            n_estimators=150,
            learning_rate=0.07,
            colsample_bytree=0.5,
            min_child_samples=100,
            n_jobs=THREADS,
            verbose=-1,
        )
    ),
    "FC": plain("FC", "FC", "FC"),
    "CNN": plain("CNN", "CNN", "FC", "FC"),
    "LSTM": plain("LSTM", "FC", "FC"),
    "CNN+LSTM": plain("CNN", "LSTM", "FC", "FC"),
    "seq2seq": neural(lambda inputs, prior: Seq2Seq(inputs, len(prior), attends=False)),
    "seq2seq with attention": neural(lambda inputs, prior: Seq2Seq(inputs, len(prior), attends=True)),
} | {
    str(design): ganet(design)
    for design in (
        Design(),
        Design("(3 FC)*2"),
        Design("(6 FC)*5"),
        Design("(1 LSTM + 1 FC)*3"),
        Design("(3 FC)*2", "I-A"),
        Design("(3 FC)*2", "I-B"),
        Design("(1 LSTM + 1 FC) + (3 FC)*2", "II"),
        Design("(1 LSTM + 1 FC) + (3 FC)*2", "II-A"),
    )
}
