"""A real Prometheus and Alertmanager on loopback, which send the chart's alerts to a webhook."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

from chart import PROMETHEUS_TOOLS
from harness import get, wait_until
from loopback import free_port


@contextmanager
def webhook():
    """Yields its URL, and a list that grows by each notification that it receives."""
    notifications = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", notifications
        finally:
            server.shutdown()


def start_server(sandbox, program, config, *options):
    """Returns its address once it is ready."""
    address = f"127.0.0.1:{free_port()}"
    (sandbox.folder / f"{program}.json").write_text(json.dumps(config))
    common = [f"--config.file={program}.json", f"--web.listen-address={address}"]
    process = sandbox.spawn(PROMETHEUS_TOOLS / program, *common, *options, env={})

    def is_ready():
        assert process.poll() is None, process.log()
        try:
            return get(f"http://{address}/-/ready")[0] == 200
        except OSError:
            return False

    wait_until(f"{program} is ready", is_ready)
    return address


def start_alertmanager(sandbox, webhook_url):
    """Returns its address. It sends the firing alerts of one name together, again every second or two."""
    timing = {"group_wait": "0s", "group_interval": "1s", "repeat_interval": "1s"}
    config = {
        "route": {"receiver": "test", "group_by": ["alertname"]} | timing,
        "receivers": [{"name": "test", "webhook_configs": [{"url": webhook_url, "send_resolved": False}]}],
    }
    # An empty address switches clustering off.
    options = ["--storage.path=alertmanager", "--cluster.listen-address="]
    return start_server(sandbox, "prometheus-alertmanager", config, *options)


class Prometheus:
    def __init__(self, sandbox, manifest, ports, alertmanager):
        """Scrapes `ports` every second, with the labels that the ServiceMonitor would give them."""
        rules = manifest.all("PrometheusRule")["alerts"]["spec"]
        (sandbox.folder / "rules.json").write_text(json.dumps(rules))
        service = manifest.all("Service")["metrics"]["metadata"]
        targets = {
            "targets": [f"127.0.0.1:{port}" for port in ports],
            "labels": {"namespace": service["namespace"]},
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{"job_name": service["name"], "static_configs": [targets]}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
        }
        # An alert may fire before Prometheus has found Alertmanager, and is by default resent after a minute.
        options = ["--storage.tsdb.path=prometheus", "--rules.alert.resend-delay=1s"]
        self.address = start_server(sandbox, "prometheus", config, *options)

    def query(self, expression):
        status, answer = get(f"http://{self.address}/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, answer
        return answer["data"]["result"]
