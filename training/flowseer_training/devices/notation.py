"""The paper's notation for a gaNet-C, as in `(2 LSTM + 1 FC)*2 + (3 FC)*2`, and its five types."""

import re
from dataclasses import dataclass

from ..errors import UserError

TYPES = ("I", "I-A", "I-B", "II", "II-A")
MAX_BLOCKS = MAX_LAYERS = 32

Layers = tuple[str, ...]


@dataclass(frozen=True)
class Design:
    notation: str = "(3 FC)*3"
    kind: str = "I"
    width: int = 64
    dropout: float = 0.0
    # Whether a block's last layer is linear, and not tanh.
    linear: bool = False
    # Whether the input is the paper's 24 states, and not a week's features.
    states_only: bool = False

    def __str__(self) -> str:
        return f"gaNet-C {self.kind} {self.notation}"

    def blocks(self) -> list[Layers]:
        """Each block's layers."""
        blocks = []
        for group in re.split(r"\+(?![^(]*\))", self.notation.upper().replace(" ", "")):
            match = re.fullmatch(
                r"\((\d{1,2}(?:FC|LSTM|CNN)(?:\+\d{1,2}(?:FC|LSTM|CNN))*)\)(?:\*(\d{1,2}))?", group
            )
            if not match:
                raise UserError(f"{self.notation!r} is not in the notation of `(2 LSTM + 1 FC)*2 + (3 FC)*2`")
            layers = tuple(
                kind for count, kind in re.findall(r"(\d+)([A-Z]+)", match[1]) for _ in range(int(count))
            )
            if "FC" not in layers or set(layers[layers.index("FC") :]) != {"FC"} or len(layers) > MAX_LAYERS:
                raise UserError(
                    f"in {group}, FC layers have to come last, with at most {MAX_LAYERS} layers in all"
                )
            blocks += [layers] * int(match[2] or 1)
        if not 1 <= len(blocks) <= MAX_BLOCKS:
            raise UserError(f"{self.notation!r} has {len(blocks)} blocks, and not 1 to {MAX_BLOCKS}")
        if self.kind.startswith("II") != (len(set(blocks)) > 1):
            raise UserError("types I, I-A and I-B have blocks of one shape, and types II and II-A of several")
        return blocks
