"""The two ways of installing, each used from another folder and with none of the recipes' variables."""

import json
import os
import subprocess
import sys

import pytest

from harness import REPOSITORY, get, wait_until

pytestmark = pytest.mark.install


def succeed(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def new_environment(folder, package):
    succeed(sys.executable, "-m", "venv", folder)
    succeed(folder / "bin/pip", "install", package)


@pytest.fixture
def user(kafka):
    kafka.environment = {
        "PATH": os.defpath,
        "FLOWSEER_KAFKA__BROKERS": kafka.brokers,
        "FLOWSEER_KAFKA__PREFIX": kafka.prefix,
    }
    return kafka


def assert_works(user):
    user.run("generate --out flows.pcap --duration 20m")
    user.run("backtest flows.pcap --out results")
    assert json.loads((user.folder / "results/scores.json").read_text())["rates"]["all"]["cases"] > 0
    assert "uPlot" in (user.folder / "results/report.html").read_text()

    user.start("run")
    user.start("generate --duration 65m --live --flows-per-second 1")
    _, address = user.serve()

    def is_forecasting():
        status = get(f"{address}/api/v1/status")[1]
        return status["rates"]["state"] == status["devices"]["state"] == "fresh"

    wait_until("both roles forecast", is_forecasting)


def test_the_wheel_finds_onnx_runtime_and_python_by_itself(user):
    # Unoptimised, to share the tests' build.
    options = ["--no-deps", "--wheel-dir", user.folder, "--config-settings", "build-args=--profile dev"]
    succeed(sys.executable, "-m", "pip", "wheel", *options, REPOSITORY)
    [wheel], environment = user.folder.glob("flowseer-*.whl"), user.folder / "environment"
    new_environment(environment, f"{wheel}[cpu]")
    user.binary = environment / "bin/flowseer"
    assert_works(user)
    assert f"{environment}/bin/python3 lacks packages" in user.run("train results --out models", code=1)


def test_cargo_install_from_git_says_how_to_get_onnx_runtime(user):
    options = ["--locked", "--debug", "--root", user.folder / "cargo"]
    succeed("cargo", "install", *options, "--git", REPOSITORY.as_uri(), "flowseer", cwd=user.folder)
    user.binary = user.folder / "cargo/bin/flowseer"
    assert "`pip install onnxruntime`" in user.run("run", code=1)
    new_environment(user.folder / "environment", "onnxruntime")
    user.environment["VIRTUAL_ENV"] = str(user.folder / "environment")
    assert_works(user)
