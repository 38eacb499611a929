"""Tests of the Helm chart, with the tools that `./just k8s-test` fetches."""

import os
import uuid

import pytest

from harness import Sandbox, needs


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        yield sandbox


@pytest.fixture
def settings():
    brokers = needs("the Kafka that ./just k8s-test starts", os.environ.get("FLOWSEER_KAFKA__BROKERS"))
    kafka = {"brokers": brokers, "prefix": f"test-{uuid.uuid4().hex[:8]}"}
    return {"kafka": kafka, "collect": {"allowed": ["127.0.0.1"]}}
