"""The telemetry paper's ways to choose training data."""

import re
from dataclasses import dataclass

from ..errors import UserError
from .windows import DAY, HOUR, WEEK

# A series that starts this much too late for a scheme still serves it.
SLACK_SECONDS = 60


@dataclass(frozen=True)
class Scheme:
    """LGW(w): one model from the last w hours.
    LHW(w): one for each hour of day, from the w hours before it. SHW(w) is the same with SARIMA.
    LHI(i): one for each hour of day, from its last i instances on that weekday.
    """

    kind: str
    amount: int

    @classmethod
    def parse(cls, text: str) -> "Scheme":
        match = re.fullmatch(r"(LGW|LHW|LHI)\(([1-9]\d{0,4})\)", text.upper().replace(" ", ""))
        if not match:
            raise UserError(f"the scheme {text!r} is not like LGW(24), LHW(6) or LHI(2)")
        return cls(match[1], int(match[2]))

    def __str__(self) -> str:
        return f"{self.kind}({self.amount})"

    def seconds(self, used_from: int, known_until: int) -> list[range]:
        """The training data of a model that is used from one second on, taken from before another. They start
        below zero where the series is too short."""
        if self.kind == "LGW":
            return [range(known_until - self.amount * HOUR, known_until)]
        if self.kind == "LHI":
            latest = used_from - WEEK * max(1, -((known_until - HOUR - used_from) // WEEK))
            return [
                range(latest - weeks * WEEK, latest - weeks * WEEK + HOUR)
                for weeks in reversed(range(self.amount))
            ]
        end = used_from - DAY * max(0, -((known_until - used_from) // DAY))
        return [range(end - self.amount * HOUR, end)]
