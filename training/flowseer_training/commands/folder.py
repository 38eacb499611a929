"""The folder that `train` writes: the models in use, with those that it has trained in their places."""

import json
import shutil
from pathlib import Path
from typing import Any

from ..contract import Exported
from ..errors import UserError

REPORT = "training.json"
FORMAT = 1

Report = dict[str, Any]


class ModelFolder:
    """It is put together in `staging`, and `out` changes only at the end. What earlier runs trained stays."""

    def __init__(self, out: Path, in_use: Path, staging: Path) -> None:
        self.out, self.staging = out, Path(shutil.copytree(in_use, staging))
        for path in staging.iterdir():
            Exported(path)
        # By "devices", "loads" or "rates/STREAM".
        self.reports: dict[str, Report] = {}
        if (out / REPORT).exists():
            for title, report in json.loads((out / REPORT).read_text())["trained"].items():
                self.add(title, report, [out / name for name in report["files"]])
        elif any(out.glob("*.onnx")):
            raise UserError(f"{out} has models that `train` did not write; choose another --out")

    def add(self, title: str, report: Report, files: list[Path]) -> None:
        for path in list(self.staging.glob("rates-*.onnx")):
            if (stream := Exported(path).card.stream) is not None and f"rates/{stream}" == title:
                path.unlink()
        for path in files:
            shutil.copy(path, self.staging)
        self.reports[title] = report | {"files": sorted(path.name for path in files)}

    def publish(self) -> None:
        report = json.dumps({"format": FORMAT, "trained": self.reports}, indent=2)
        (self.staging / REPORT).write_text(report + "\n")
        names = {new.replace(self.out / new.name).name for new in list(self.staging.iterdir())}
        for old in self.out.glob("*.onnx"):
            if old.name not in names:
                old.unlink()
