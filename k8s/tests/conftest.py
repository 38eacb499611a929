"""Tests of the Helm chart, with the tools that `./just k8s-test` fetches."""

import pytest

from harness import Sandbox


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        yield sandbox
