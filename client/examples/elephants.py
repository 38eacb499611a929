"""Prints the devices that are forecast to be elephants this hour, and again whenever that changes.

Usage: elephants.py BROKERS [PREFIX]. It needs the package confluent-kafka.
"""

import json
import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition


def present_step(forecast: dict[str, Any]) -> dict[str, Any] | None:
    """None if the forecast is stale, which says nothing about the device."""
    hours = max(0, (datetime.now(UTC) - datetime.fromisoformat(forecast["origin"])) // timedelta(hours=1))
    return forecast["steps"][hours] if hours < len(forecast["steps"]) else None


def summary(forecasts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    steps = {forecast["device"]: present_step(forecast) for forecast in forecasts}
    elephants = sorted(device for device, step in steps.items() if step and step["elephant"])
    return {"elephants": elephants, "stale": sum(step is None for step in steps.values())}


def follow(brokers: str, prefix: str = "flowseer") -> None:
    topic = f"{prefix}.device-forecasts.v1"
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": f"{prefix}.client",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",
        }
    )
    metadata = consumer.list_topics(topic, timeout=10).topics[topic]
    if metadata.error:
        raise KafkaException(metadata.error)
    # The topic is compacted, so every start reads it all, and joins no group.
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in metadata.partitions])

    forecasts: dict[bytes | None, dict[str, Any]] = {}
    unread: set[int | None] = set(metadata.partitions)
    shown = None
    while True:
        message = consumer.poll(1.0)
        if message is None:
            if not unread and (report := summary(forecasts.values())) != shown:
                print(json.dumps(shown := report), flush=True)
        elif error := message.error():
            if error.code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
            else:
                print(error, file=sys.stderr)
        elif value := message.value():
            forecasts[message.key()] = json.loads(value)
        else:
            # A tombstone: the device is no longer forecast.
            forecasts.pop(message.key(), None)


if __name__ == "__main__":
    follow(*sys.argv[1:])
