"""The telemetry paper's shapes, with the settings that it trains each under."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    widths: tuple[int, ...]
    relu: bool
    dropout: float
    learning_rate: float
    batch: int


SHAPES = {
    "web-hourly": Shape((64, 32, 32, 32, 32), False, 0.1, 0.005, 150),
    "web-generic": Shape((256,) * 3, False, 0.2, 0.003, 300),
    "all-hourly": Shape((32, 16, 16, 16), True, 0.2, 0.005, 150),
    "all-generic": Shape((64,) * 4, True, 0.2, 0.005, 300),
}
