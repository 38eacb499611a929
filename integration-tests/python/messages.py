"""Made-up output messages, written to real topics."""

import json
import time
from datetime import UTC, datetime, timedelta

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic


def hour(ahead=0):
    """Near the end of an hour it waits for the next, so that a test does not straddle the two."""
    left = 3600 - time.time() % 3600
    time.sleep(left + 0.1 if left < 20 else 0)
    start = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + timedelta(hours=ahead)
    return start.strftime("%Y-%m-%dT%H:%M:%SZ")


def device_forecast(device, volume=100, origin=0, elephant=False):
    step = {"p_active": 0.9, "p_elephant": 0.75 if elephant else 0.0, "active": True, "elephant": elephant}
    steps = [{"step": n, **step, "bytes_p50": volume, "bytes_p90": volume} for n in range(1, 7)]
    return {
        "origin": hour(origin),
        "device": device,
        "model": "m",
        "valid_until": hour(origin + 6),
        "steps": steps,
    }


def publish(kafka, name, messages):
    """Takes pairs of key and value. A value of None is a tombstone."""
    topic, config = f"{kafka.prefix}.{name}.v1", {"bootstrap.servers": kafka.brokers}
    admin, producer = AdminClient(config), Producer(config)
    if topic not in admin.list_topics(timeout=30).topics:
        admin.create_topics([NewTopic(topic, 2)])[topic].result()
    for key, value in messages:
        producer.produce(topic, key=key, value=value and json.dumps(value))
    assert producer.flush(30) == 0
