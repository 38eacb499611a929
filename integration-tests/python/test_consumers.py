"""The example consumers, on real Kafka."""

import json
import subprocess
import sys

from harness import REPOSITORY, built, wait_until
from messages import device_forecast, publish

VOLUMES = {"small": 100, "medium": 300, "large": 1_000, "huge": 5_000}


def admit(kafka, arguments, devices):
    command = [built("examples/admission"), *arguments.split()]
    answers = subprocess.check_output(command, input="\n".join(devices), env=kafka.environment, text=True)
    return {answer["device"]: answer for answer in map(json.loads, answers.splitlines())}


def test_the_controller_admits_throttles_defers_and_falls_back(kafka):
    forecasts = [(name, device_forecast(name, volume)) for name, volume in VOLUMES.items()]
    others = [("old", device_forecast("old", origin=-7)), ("gone", device_forecast("gone")), ("gone", None)]
    publish(kafka, "device-forecasts", forecasts + others)

    answers = admit(kafka, "--capacity 1000", [*VOLUMES, "old", "gone"])
    assert [(answer["decision"], answer["bytes"], answer["fallback"]) for answer in answers.values()] == [
        ("admit", None, False),
        ("admit", None, False),
        ("throttle", 600, False),
        ("defer", None, False),
        ("admit", None, True),
        ("admit", None, True),
    ]
    assert "1000 bytes are expected of it and 400 of smaller" in answers["large"]["reason"]
    assert "ran out at" in answers["old"]["reason"] and "no forecast" in answers["gone"]["reason"]

    careful = admit(kafka, "--capacity 1000 --margin 3 --fallback defer", ["medium", "large", "old"])
    assert [(answer["decision"], answer["bytes"]) for answer in careful.values()] == [
        ("throttle", 600),
        ("defer", None),
        ("defer", None),
    ]


def test_the_python_consumer_follows_elephants_through_tombstones_and_stale_forecasts(kafka):
    forecasts = [
        device_forecast("a", elephant=True),
        device_forecast("b", elephant=True, origin=-2),
        device_forecast("mouse"),
        device_forecast("old", elephant=True, origin=-6),
    ]
    publish(kafka, "device-forecasts", [(forecast["device"], forecast) for forecast in forecasts])
    consumer = kafka.spawn(
        sys.executable, REPOSITORY / "client/examples/elephants.py", kafka.brokers, kafka.prefix
    )

    def reports():
        return [json.loads(line) for line in consumer.log().splitlines() if line.endswith("}")]

    assert wait_until("it has read all", reports) == [{"elephants": ["a", "b"], "stale": 1}]
    publish(kafka, "device-forecasts", [("a", None)])
    assert wait_until("it has the tombstone", lambda: reports()[1:]) == [{"elephants": ["b"], "stale": 1}]
