import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def flowseer():
    binary = Path(os.environ["CARGO_TARGET_DIR"]) / "debug" / "flowseer"

    def run(*arguments):
        subprocess.run([binary, *map(str, arguments)], check=True, capture_output=True)

    return run


@pytest.fixture(scope="session")
def devices_backtest(flowseer, tmp_path_factory):
    """Three synthetic days, with timeouts so long that hours are revised several times."""
    folder = tmp_path_factory.mktemp("devices")
    options = "--duration 3days --flows-per-second 0.5 --devices 60 --flush-seconds 30,60 --active-timeout 6h"
    flowseer("generate", *options.split(), "--out", folder / "flows.pcap")
    flowseer("backtest", folder / "flows.pcap", "--only", "devices", "--out", folder / "starters")
    return folder


@pytest.fixture(scope="session")
def rates_backtest(flowseer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rates")
    flowseer("generate", "--duration", "1h", "--flows-per-second", 30, "--out", folder / "flows.pcap")
    flowseer("backtest", folder / "flows.pcap", "--only", "rates", "--out", folder / "starters")
    return folder
