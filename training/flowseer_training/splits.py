"""Training, validation and test periods. They follow one another, or overlapping windows would leak."""

from typing import NamedTuple

from .errors import UserError


class Split(NamedTuple):
    """In hours, seconds or five-minute windows from the start of the series."""

    train: range
    validation: range
    test: range

    @classmethod
    def by_time(
        cls, length: int, validate_from: int | None, test_from: int | None, least: int, unit: str
    ) -> "Split":
        """By default the last 15% is for the test, and the 15% before it for validation."""
        test_from = int(0.85 * length) if test_from is None else test_from
        validate_from = int(test_from * 70 / 85) if validate_from is None else validate_from
        split = cls(range(validate_from), range(validate_from, test_from), range(test_from, length))
        if min(map(len, split)) < least or test_from > length:
            raise UserError(
                f"training, validation and the test need {least} {unit} each, which by default takes "
                f"{int(least / 0.15) + 1} in all. The backtest has {length}, and they would get "
                + ", ".join(str(len(part)) for part in split)
            )
        return split
