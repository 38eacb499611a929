"""What each command does with its arguments."""

from argparse import Namespace

import pandas as pd

from ..errors import UserError
from ..splits import Split

UNITS = {"hours": "1h", "five-minute windows": "5min", "seconds": "1s"}


def split_of(args: Namespace, first: pd.Timestamp, length: int, unit: str, least: int) -> Split:
    """`unit` is a key of `UNITS`."""

    def index(text: str | None) -> int | None:
        try:
            return (
                None
                if text is None
                else int(
                    (pd.to_datetime(text, utc=True, format="ISO8601") - first) // pd.Timedelta(UNITS[unit])
                )
            )
        except ValueError:
            raise UserError(f"{text!r} is not a time such as 2024-03-25 or 2024-03-25T14:00Z") from None

    return Split.by_time(length, index(args.validate_from), index(args.test_from), least, unit)


def show(title: str, table: pd.DataFrame) -> None:
    print(f"{title}\n{table.to_string(float_format=lambda value: f'{value:.4f}', na_rep='')}\n", flush=True)
