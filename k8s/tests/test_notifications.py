"""From flows in Kafka to a notification, through the chart's pods and rules, Prometheus and Alertmanager."""

from alerting import Prometheus, start_alertmanager, webhook
from chart import render
from harness import wait_until
from node import Pod

GROUPS = {
    "network": {"capacity": "1 kbit/s"},
    "roomy": {"networks": ["10.0.0.0/8"], "capacity": "10000 Gbit/s"},
}


def test_a_group_that_will_fill_reaches_the_webhook(sandbox, settings):
    monitoring = {"alerts": {"enabled": True, "fillForSeconds": 0}}
    manifest = render("plain", settings=settings | {"groups": GROUPS}, monitoring=monitoring)
    worker = Pod(sandbox, manifest, "worker").start()
    serve = Pod(sandbox, manifest, "serve").start()

    with webhook() as (url, notifications):
        ports = [worker.port("metrics"), serve.port("metrics")]
        prometheus = Prometheus(sandbox, manifest, ports, start_alertmanager(sandbox, url))
        wait_until("the pods pass their probes", lambda: worker.passes_probes() and serve.passes_probes())
        # It goes on after the history, since serve exposes only forecasts that are fresh.
        generate = worker.exec("generate --devices 20 --flows-per-second 2 --duration 3h --live")

        def both_groups_are_scraped():
            for process in [generate, worker.process, serve.process]:
                assert process.poll() is None, process.log()
            chances = prometheus.query("flowseer_group_over_capacity_probability")
            return {sample["metric"]["group"] for sample in chances} == set(GROUPS)

        def warnings():
            return [
                sent for sent in notifications if sent["groupLabels"]["alertname"] == "FlowseerGroupWillFill"
            ]

        wait_until("Prometheus has the forecasts of both groups", both_groups_are_scraped)
        # By the second notification from now, an alert for the roomy group would have been among them.
        earlier = len(warnings())
        wait_until("the webhook is notified", lambda: len(warnings()) >= earlier + 2, seconds=30)
        assert not prometheus.query('ALERTS{alertname="FlowseerGroupWillFill", group="roomy"}')

    alerts = [alert for sent in warnings() for alert in sent["alerts"]]
    assert {(alert["status"], alert["labels"]["group"]) for alert in alerts} == {("firing", "network")}
    for alert in alerts:
        summary = alert["annotations"]["summary"]
        assert summary.startswith(f"network ({alert['labels']['direction']}) has a chance of ")
        assert "% of passing its capacity within 1h." in summary
