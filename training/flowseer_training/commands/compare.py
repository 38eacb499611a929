"""`flowseer compare`"""

from argparse import Namespace

from ..devices.compare import compare
from ..devices.features import DAY
from ..series import HourlySeries
from . import show, split_of


def run(args: Namespace) -> None:
    series = HourlySeries.load(args.folder)
    split = split_of(args, series.first, len(series.observed), "hours", DAY // 4 + args.device_steps)
    args.out.mkdir(parents=True, exist_ok=True)
    table = compare(
        series,
        split,
        args.model,
        args.input == "states",
        args.cases,
        args.device_steps,
        args.epochs,
        args.seed,
    )
    table.to_csv(args.out / "comparison.csv", index=False)
    for task, rows in table[table["step"] == "all"].groupby("task"):
        show(
            f"{task}, all steps, from {series.time(split.test.start)}",
            rows.drop(columns=["task", "step"]).set_index("model"),
        )
    print(f"Each step is in {args.out / 'comparison.csv'}.")
