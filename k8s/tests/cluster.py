"""A real control plane on loopback. It has no nodes, so pods are admitted and never run."""

import json
import secrets

from chart import TOOLS, Manifest, Refused, helm, tool, with_values
from harness import wait_until
from loopback import certificate, free_port

CUSTOM_KINDS = {
    "keda.sh/v1alpha1": ["ScaledObject", "TriggerAuthentication"],
    "monitoring.coreos.com/v1": ["ServiceMonitor", "PrometheusRule"],
}


def stand_in(api, kind):
    """A definition that takes any content."""
    (group, version), plural = api.split("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


class Cluster:
    def __init__(self, sandbox):
        folder, token, port = sandbox.folder, secrets.token_hex(), free_port()
        self.folder, self.config, self.namespace = folder, folder / "kubeconfig", "default"
        (cert, key), store, peer = certificate(folder), *(f"http://127.0.0.1:{free_port()}" for _ in "12")
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(cert)}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.touch(0o600)
        self.config.write_text(json.dumps(config))

        def start(program, options):
            return sandbox.spawn(TOOLS / program, *options.split(), env={})

        start(
            "etcd",
            f"""--data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}
            --initial-cluster=default={peer}""",
        )
        self.server = start(
            "kube-apiserver",
            f"""--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --secure-port={port} --tls-cert-file={cert.name} --tls-private-key-file={key.name}
            --token-auth-file=tokens --authorization-mode=RBAC --endpoint-reconciler-type=none
            --service-account-issuer=test --service-account-key-file={key.name}
            --service-account-signing-key-file={key.name} --service-cluster-ip-range=10.96.0.0/16
            --allow-privileged""",
        )
        wait_until("the API server is ready", self.is_ready)
        start(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false "
            "--controllers=deployment,replicaset,disruption",
        )
        for api, kinds in CUSTOM_KINDS.items():
            for kind in kinds:
                self.create(stand_in(api, kind))
        self.kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")

    def is_ready(self):
        assert self.server.poll() is None, self.server.log()
        try:
            return self.kubectl("get", "--raw=/readyz")
        except Refused:
            return False

    def kubectl(self, *arguments, stdin=None):
        environment = {"HOME": self.folder, "KUBECONFIG": self.config}
        return tool(
            TOOLS / "kubectl", "--namespace", self.namespace, *arguments, stdin=stdin, env=environment
        )

    def create(self, item, *options):
        return json.loads(self.kubectl("create", "-f-", "--output=json", *options, stdin=json.dumps(item)))

    def get(self, kinds):
        return json.loads(self.kubectl("get", kinds, "--output=json"))["items"]

    def enter_restricted_namespace(self):
        self.namespace = f"test-{secrets.token_hex(4)}"
        metadata = {"name": self.namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def helm(self, *arguments):
        return helm("--namespace", self.namespace, *arguments, kubeconfig=self.config)

    def release(self, verb, examples, name="flowseer", **values):
        with_values([verb, "--namespace", self.namespace, name], examples, values, kubeconfig=self.config)
        return Manifest(self.helm("get", "manifest", name))
