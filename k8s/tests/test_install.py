"""The chart on a real API server."""

import copy
import json

import pytest

from chart import EXAMPLES, Refused
from cluster import Cluster
from harness import Sandbox, wait_until

OTHER_SETTINGS = {"threshold": {"percentile": 99.5}}


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("cluster")) as sandbox:
        yield Cluster(sandbox)


@pytest.fixture
def cluster(control_plane):
    control_plane.enter_restricted_namespace()
    return control_plane


def admit(cluster, template):
    metadata = template["metadata"] | {"name": "trial"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    return cluster.create(pod, "--dry-run=server")["spec"]


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_is_installed_upgraded_and_removed(cluster, example):
    manifest = cluster.release("install", example)
    for template in manifest.pods().values():
        pod = admit(cluster, template)
        assert "serviceAccountToken" not in json.dumps(pod["volumes"])
        assert not pod["enableServiceLinks"]
        for container in pod.get("initContainers", []) + pod["containers"]:
            assert container["securityContext"]["readOnlyRootFilesystem"]

    privileged = copy.deepcopy(template)
    privileged["spec"]["containers"][0]["securityContext"] = {"privileged": True}
    with pytest.raises(Refused, match=r'violates PodSecurity "restricted:latest": privileged'):
        admit(cluster, privileged)

    def templates():
        return {item["metadata"]["name"]: item["spec"]["template"] for item in cluster.get("deployments")}

    installed = templates()
    cluster.release("upgrade", example)
    assert templates() == installed
    upgraded = cluster.release("upgrade", example, settings=OTHER_SETTINGS)
    assert all(template != installed[name] for name, template in templates().items())

    kinds = ",".join({item["kind"] for item in upgraded.objects})

    def ours():
        return [item for item in cluster.get(kinds) if item["metadata"]["name"].startswith("flowseer")]

    assert len(ours()) == len(upgraded.objects)
    cluster.helm("uninstall", "flowseer")
    assert not ours()


def test_everything_at_once_fits_the_longest_name(cluster):
    cluster.release("install", "full strimzi-scram", name="n" * 53)


def test_the_generated_token_outlives_an_upgrade(cluster):
    def token(verb, **values):
        return cluster.release(verb, "plain", **values).all("Secret")["token"]["data"]["token"]

    assert token("install") == token("upgrade", settings=OTHER_SETTINGS) != token("install", name="second")


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_drain_may_take_one_worker_at_a_time(cluster, replicas):
    cluster.release(
        "install", "gpu", perRole=False, autoscaling={"by": "none"}, worker={"replicas": replicas}
    )
    wait_until("the pods exist", lambda: len(cluster.get("pods")) == replicas)
    names = [pod["metadata"]["name"] for pod in cluster.get("pods")]
    # What a node would report.
    ready = json.dumps({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
    for name in names:
        cluster.kubectl("patch", "pod", name, "--subresource=status", "--patch", ready)
    cluster.kubectl("wait", "pdb/flowseer-worker", f"--for=jsonpath={{.status.currentHealthy}}={replicas}")

    def evict(name):
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        path = f"/api/v1/namespaces/{cluster.namespace}/pods/{name}/eviction"
        cluster.kubectl("create", "--raw", path, "-f-", stdin=eviction)

    evict(names[0])
    for name in names[1:]:
        with pytest.raises(Refused, match="disruption budget"):
            evict(name)
