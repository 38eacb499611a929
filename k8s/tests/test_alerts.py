"""The rendered alerts under `promtool test rules`: each is quiet, fires and clears."""

import json
from dataclasses import dataclass

import pytest

from chart import PROMTOOL, render, tool

# A story has three acts of this many steps: all is well, the fault, and all is well again.
ACT = 100


@dataclass
class Story:
    alert: str
    labels: dict[str, str]
    # By series: its value while all is well, and during the fault. A counter's is its growth in a step.
    # None is an absent series.
    series: dict[str, tuple[float | None, float | None]]
    step_minutes: int = 1


def steady(value):
    return (value, value)


def answers(by, hits):
    series = {"hits": hits, "predicted": steady(100), "actual": steady(100)}
    return {f'device_answers_total task="active",by="{by}",kind="{kind}"': series[kind] for kind in series}


def served(series, values):
    """The same series from two replicas of serve."""
    name, _, labels = series.partition(" ")
    return {f'{name} pod="serve-{replica}",{labels}': values for replica in "ab"}


def chance(group, direction, horizon):
    return f'group_over_capacity_probability group="{group}",direction="{direction}",horizon="{horizon}"'


RATES, DEVICES = 'forecast_age_seconds role="rates"', 'forecast_age_seconds role="devices"'
LOADS = 'forecast_age_seconds role="loads"'
ROLES = ["aggregate", "devices", "rates", "loads"]
FORECASTS_ARE_FRESH = {RATES: steady(1), DEVICES: steady(3720), LOADS: steady(420)}
ROLES_ARE_UP = {f'owned_partitions role="{role}"': steady(1) for role in ROLES}
SERVICES_ARE_UP = {"buffered_messages": steady(0), "groups_not_exported": steady(0)}
LOSSES = ["buffer_drops", "kernel_drops", "lost_messages", "over_device_limit_bytes", "refused_models"]
SHARES = {
    "late_records": "records",
    "undecodable_messages": "records",
    "too_old_bytes": "reported_bytes",
    "refused_datagrams": "received_datagrams",
}
STORIES = [
    # An hour and the grace is a normal age for devices, and far too old for rates.
    Story("ForecastsStale", {"role": "rates"}, {RATES: (1, 90), DEVICES: steady(3720)}),
    Story("ForecastsStale", {"role": "devices"}, {RATES: steady(1), DEVICES: (3720, 5000)}),
    Story(
        "ForecastsStale",
        {"role": "devices"},
        {f'{DEVICES},pod="working"': steady(3720), f'{DEVICES},pod="stuck"': (3720, 5000)},
    ),
    Story("ForecastsStale", {"role": "loads"}, FORECASTS_ARE_FRESH | {LOADS: (420, 1000)}),
    Story("ForecastsMissing", {"role": "rates"}, FORECASTS_ARE_FRESH | {RATES: (1, None)}),
    Story("ForecastsMissing", {"role": "devices"}, FORECASTS_ARE_FRESH | {DEVICES: (3720, None)}),
    Story("ForecastsMissing", {"role": "loads"}, FORECASTS_ARE_FRESH | {LOADS: (420, None)}),
    *(
        Story(
            "RoleDown",
            {"role": role},
            {
                f'owned_partitions role="{each}",pod="active"': (1, fault if each == role else 1)
                for each in ROLES
            }
            | {f'owned_partitions role="{role}",pod="standby"': (0, fault)}
            | SERVICES_ARE_UP,
        )
        for role in ROLES
        for fault in [0, None]
    ),
    Story("RoleDown", {"role": "collect"}, ROLES_ARE_UP | SERVICES_ARE_UP | {"buffered_messages": (0, None)}),
    Story("RoleDown", {"role": "serve"}, ROLES_ARE_UP | SERVICES_ARE_UP | {"groups_not_exported": (0, None)}),
    Story(
        "Lagging",
        {"role": "aggregate"},
        {f'lag_messages role="aggregate",partition="{partition}"': (500, 60_000) for partition in [0, 1]},
    ),
    *(Story("Discarding", {"counter": name}, {f"{name}_total": (0, 1)}) for name in LOSSES),
    *(
        Story("Discarding", {"counter": part}, {f"{part}_total": (1, 50), f"{whole}_total": steady(1000)})
        for part, whole in SHARES.items()
    ),
    *(
        Story(
            "ExporterSilent",
            {"exporter": "a"},
            {
                'exporter_records_total exporter="a"': (9, fault),
                'exporter_records_total exporter="b"': steady(9),
            },
        )
        for fault in [0, None]
    ),
    Story(
        "RatesBelowBaseline",
        {"stream": "web"},
        {
            f'rate_error_total stream="web",by="{by}"': errors
            for by, errors in {"model": (8, 14), "mean_30s": steady(10), "last_value": steady(20)}.items()
        },
        step_minutes=20,
    ),
    Story(
        "DevicesBelowBaseline",
        {"task": "active"},
        answers("model", (90, 60)) | answers("last_hour", steady(50)) | answers("yesterday", steady(80)),
        step_minutes=20,
    ),
    Story(
        "GroupWillFill",
        {"group": "uplink", "direction": "in"},
        served(chance("uplink", "in", "1h"), (0.4, 0.5))
        | served(chance("uplink", "in", "6h"), steady(0.9))
        | served(chance("uplink", "out", "1h"), steady(0.3)),
    ),
    Story(
        "RateAnomaly",
        {"stream": "web", "kind": "surge"},
        served('recent_anomalies stream="web",kind="surge"', (None, 1)),
    ),
    Story(
        "LoadAnomaly",
        {"group": "if3@192.0.2.1", "direction": "out", "kind": "drop"},
        served('recent_load_anomalies group="if3@192.0.2.1",direction="out",kind="drop"', (None, 1)),
    ),
    Story("Overruns", {}, served("overrun_devices", (0, 1))),
]


def input_series(series, namespace, acts):
    (name, _, labels), total, values = series.partition(" "), 0, []
    for value in (value for value in acts for _ in range(ACT)):
        total += value or 0
        values.append("_" if value is None else total if name.endswith("_total") else value)
    return {
        "series": f'flowseer_{name}{{namespace="{namespace}",job="flowseer-metrics",{labels}}}',
        "values": " ".join(map(str, values)),
    }


@pytest.fixture(scope="module")
def manifest():
    return render("full")


@pytest.mark.parametrize("story", STORIES, ids=lambda story: "-".join([story.alert, *story.labels.values()]))
def test_an_alert_fires_and_clears(manifest, tmp_path, story):
    check_story(manifest, tmp_path, story)


def test_the_values_set_the_chance_and_the_horizon(tmp_path):
    manifest = render("full", monitoring={"alerts": {"fillChance": 0.2, "fillHorizon": "24h"}})
    # A group with the default steps has no horizon of 24 hours, and is judged by its longest.
    for horizon in ["6h", "24h"]:
        series = served(chance("uplink", "in", horizon), (0.15, 0.25))
        check_story(
            manifest, tmp_path, Story("GroupWillFill", {"group": "uplink", "direction": "in"}, series)
        )


def test_the_values_set_how_many_overruns_are_normal(tmp_path):
    manifest = render("full", monitoring={"alerts": {"overrunDevices": 10}})
    check_story(manifest, tmp_path, Story("Overruns", {}, served("overrun_devices", (9, 10))))


def test_without_serve_no_alert_reads_its_metrics(manifest):
    left = render("full", serve={"enabled": False}).alerts()
    gone = {rule["alert"].removeprefix("Flowseer") for rule in manifest.alerts() if rule not in left}
    assert gone == {"GroupWillFill", "RateAnomaly", "LoadAnomaly", "Overruns", "RoleDown"}


def check_story(manifest, tmp_path, story):
    name, step = f"Flowseer{story.alert}", f"{story.step_minutes}m"
    rules = [rule for rule in manifest.alerts() if rule["alert"] == name]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "flowseer", "rules": rules}]}))
    inputs = []
    for series, (well, fault) in story.series.items():
        inputs.append(input_series(series, "flows", [well, fault, well]))
        # Another release, which does the opposite.
        inputs.append(input_series(series, "other", [fault, well, fault]))

    labels = story.labels | {"namespace": "flows", "job": "flowseer-metrics"}
    firing = {"labels": "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}", "value": 1}
    checks = [
        {
            "expr": 'count without (alertname, alertstate, severity) (ALERTS{alertstate="firing"})',
            "eval_time": f"{(act * ACT - 1) * story.step_minutes}m",
            "exp_samples": samples,
        }
        for act, samples in enumerate([[], [firing], []], start=1)
    ]
    test = {"interval": step, "input_series": inputs, "promql_expr_test": checks}
    file = {"rule_files": ["rules.json"], "evaluation_interval": step, "tests": [test]}
    (tmp_path / "test.json").write_text(json.dumps(file))
    tool(PROMTOOL, "test", "rules", tmp_path / "test.json")


def test_every_rule_has_a_story(manifest):
    for rule in manifest.alerts():
        told = [story.labels for story in STORIES if f"Flowseer{story.alert}" == rule["alert"]]
        own = {key: value for key, value in rule["labels"].items() if key != "severity"}
        assert any(own.items() <= labels.items() for labels in told), rule


def test_the_alerts_go_by_the_service_that_is_scraped(manifest):
    selector = manifest.all("ServiceMonitor")["metrics"]["spec"]["selector"]["matchLabels"].items()
    services = (item["metadata"] for item in manifest.all("Service").values())
    [job] = (service["name"] for service in services if selector <= service["labels"].items())
    assert all(f'job="{job}"' in rule["expr"] for rule in manifest.alerts())


def test_the_dashboard_shows_all_device_workers_together(manifest, tmp_path):
    values = {
        'tracked_devices pod="a"': 300,
        'tracked_devices pod="b"': 200,
        f'{DEVICES},pod="a"': 60,
        f'{DEVICES},pod="b"': 5000,
    }
    inputs = [input_series(series, "flows", [value]) for series, value in values.items()]
    checks = []
    for part, expected in ("tracked_devices", 500), ('role="devices"', 5000):
        [query] = (query for query in manifest.dashboard_queries() if part in query)
        query = query.replace("$namespace", "flows").replace("$job", "flowseer-metrics")
        checks.append(
            {"expr": query, "eval_time": "1m", "exp_samples": [{"labels": "{}", "value": expected}]}
        )
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (tmp_path / "test.json").write_text(json.dumps({"tests": [test]}))
    tool(PROMTOOL, "test", "rules", tmp_path / "test.json")


def test_all_queries_and_messages_are_valid(manifest, tmp_path):
    queries = (query.replace("$__rate_interval", "2m") for query in manifest.dashboard_queries())
    panels = [{"record": f"query_{index}", "expr": query} for index, query in enumerate(queries)]
    groups = [{"name": "alerts", "rules": manifest.alerts()}, {"name": "dashboard", "rules": panels}]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": groups}))
    tool(PROMTOOL, "check", "rules", "--lint-fatal", tmp_path / "rules.json")
