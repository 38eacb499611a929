"""`flowseer study`"""

import shlex
from argparse import Namespace

import pandas as pd

from ..rates import study_report
from ..rates.study import Study
from ..rates.windows import DAY, Stream
from . import show


def train_command(args: Namespace, study: Study) -> str:
    """Its training period ends where the study's did."""
    words = ["flowseer", "train", str(args.folder), "--out=models", "--only=rates"]
    words += [f"--stream={study.stream.name}", f"--rate-steps={args.rate_steps}"]
    words += [f"--shape={args.shape}"] if args.shape else []
    for option, second in (("validate-from", study.day), ("test-from", study.day + DAY // 2)):
        words.append(f"--{option}={pd.Timestamp(study.stream.first + second, unit='s'):%Y-%m-%dT%H:%MZ}")
    return shlex.join(words)


def run(args: Namespace) -> None:
    for stream in Stream.load_all(args.folder, args.stream):
        study = Study(stream, args.hours, args.shape, args.rate_steps, args.epochs, args.seed)
        forecasts, out = study.run(), args.out / stream.file_name()
        table = study_report.summary(forecasts, args.hours)
        advice = "\n".join(study_report.recommendation(table, study.skipped, train_command(args, study)))
        out.mkdir(parents=True, exist_ok=True)
        study_report.by_hour(forecasts).to_csv(out / "by-hour.csv", index=False)
        study_report.plot(forecasts, out)
        table.to_csv(out / "summary.csv")
        (out / "recommendation.txt").write_text(advice + "\n")
        show(f"Stream {stream.name!r}, hours {args.hours} of the last day; all the rest is in {out}", table)
        print(advice + "\n")
