"""The dashboard of a real `flowseer serve` on real Kafka, in a browser."""

import json
import time
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from playwright.sync_api import expect

from browsing import HTML_NAME, assert_fits_a_phone, chromium, rows, visit
from harness import REPOSITORY

TOPICS = "anomalies counters device-forecasts gaps rate-forecasts rates thresholds volumes"
TOKEN = "a-token-of-some-length"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Output:
    """Writes what `flowseer run` would."""

    def __init__(self, kafka):
        self.prefix, settings = kafka.prefix, {"bootstrap.servers": kafka.brokers}
        admin = AdminClient(settings)
        topics = [NewTopic(f"{self.prefix}.{name}.v1", 1) for name in TOPICS.split()]
        for created in admin.create_topics(topics).values():
            created.result()
        self.producer = Producer(settings)

    def send(self, topic, key, **message):
        self.producer.produce(f"{self.prefix}.{topic}.v1", json.dumps(message), key)

    def stream(self, name, age=0):
        origin = int(time.time()) - age
        for second in range(origin - 30, origin):
            self.send("rates", name, second=stamp(second), stream=name, flows=400 + second % 7)
        # So many steps that it stays fresh throughout a test.
        steps = [{"step": step, "flows": 405.0, "low": 371.0, "high": 441.0} for step in range(1, 61)]
        times = {"origin": stamp(origin), "valid_until": stamp(origin + len(steps))}
        self.send("rate-forecasts", name, stream=name, model="test", steps=steps, **times)
        self.producer.flush()

    def device(self, name, p_elephant, hours_old=0):
        origin = (int(time.time()) // 3600 - hours_old) * 3600
        for hour in range(origin - 5 * 3600, origin, 3600):
            volume = {"bytes": 81234, "bytes_at_close": 81234, "elephant": False, "partial": False}
            self.send("volumes", name, hour=stamp(hour), device=name, as_of=stamp(hour + 3600), **volume)
            self.send("thresholds", None, hour=stamp(hour), bytes=52_000, observed=1.0)
        chances = {"p_active": 0.98, "p_elephant": p_elephant, "active": True, "elephant": p_elephant > 0.5}
        steps = [{"step": step, "bytes_p50": 79_500, "bytes_p90": 412_000} | chances for step in range(1, 7)]
        times = {"origin": stamp(origin), "valid_until": stamp(origin + 6 * 3600)}
        self.send("device-forecasts", name, device=name, model="test", steps=steps, **times)
        self.producer.flush()


@pytest.fixture
def output(kafka):
    return Output(kafka)


def test_an_empty_dashboard_fills_as_output_comes_and_names_stay_text(browser, kafka, output):
    with visit(browser, kafka.serve()[1]) as page:
        expect(page.locator("#connection")).to_have_text("Connected")
        expect(page.locator("#rates")).to_contain_text("No rates yet")
        expect(page.locator("#elephants")).to_contain_text("No forecasts yet")

        event = {"start": stamp(time.time() - 10), "end": None, "stream": HTML_NAME}
        output.send("anomalies", HTML_NAME, kind="surge", expected=405.0, seen=912.0, **event)
        gap = {"start": "2024-03-25T02:10:04Z", "end": "2024-03-25T02:10:34Z", "stream": HTML_NAME}
        output.send("gaps", HTML_NAME, **gap)
        counters = {"records": 2000, "late_records": 50}
        output.send("counters", "aggregate-0", role="aggregate", slot=0, counters=counters)
        output.stream(HTML_NAME)
        output.device(HTML_NAME, p_elephant=0.83)
        output.device("10.0.0.7", p_elephant=0.04)

        card = page.locator("#streams article")
        expect(card.locator("h3")).to_have_text(HTML_NAME)
        expect(card).to_contain_text("Next: 405 flows/s (371 to 441)")
        expect(card).to_contain_text("912 flows/s where 405 were expected")
        expect(card.locator(".legend")).to_contain_text("Anomaly")
        expect(card.locator("canvas")).to_be_visible()
        assert [row[:2] for row in rows(page, "Coming elephants")] == [[HTML_NAME, "83%"]]
        assert rows(page, "Gaps") == [[HTML_NAME, "2024-03-25 02:10:04", "30 s"]]
        assert [row[1:] for row in rows(page, "Data quality")] == [["50", "2.5%"]]

        page.get_by_role("searchbox").fill("10.0")
        page.locator("#matches").get_by_role("button", name="10.0.0.7").press("Enter")
        expect(page.locator("#device h3")).to_have_text("10.0.0.7")
        expect(page.locator("#device canvas")).to_be_visible()
        assert rows(page, "Forecast")[0][1:] == ["98%", "4%", "79.5 kB", "412 kB"]

        page.locator("#elephants").get_by_role("button").click()
        expect(page.locator("#device h3")).to_have_text(HTML_NAME)
        assert_fits_a_phone(page)


def test_stale_and_unknown_forecasts_are_said_and_not_shown_as_numbers(browser, kafka, output):
    output.stream("all", age=120)
    output.device("10.0.0.7", p_elephant=0.9, hours_old=7)
    with visit(browser, kafka.serve()[1]) as page:
        card, device, search = (
            page.locator("#streams"),
            page.locator("#device"),
            page.get_by_role("searchbox"),
        )
        expect(card.locator(".badge")).to_have_text("Stale")
        expect(card).to_contain_text("The last forecast ran out")
        expect(card).not_to_contain_text("Next")
        expect(page.locator("#elephants")).to_contain_text("The forecasts have run out")

        for name, state in (("10.0.0.7", "Stale"), ("10.9.9.9", "No forecast")):
            search.fill(name)
            search.press("Enter")
            expect(device.locator(".badge")).to_have_text(state)
            expect(device.locator("table")).to_have_count(0)
        expect(device.locator("figure")).to_have_count(0)


def test_of_many_streams_only_the_first_and_the_picked_are_asked_for(browser, kafka, output):
    for name in "abcdefg":
        output.stream(name)
    with visit(browser, kafka.serve()[1]) as page:
        expect(page.locator("#streams h3")).to_have_text(list("abcd"))
        page.get_by_role("combobox", name="Also show").select_option("g")
        expect(page.locator("#streams h3")).to_have_text(list("abcdg"))
        assert not any("streams/f" in url for url in page.requested)


def test_the_page_says_when_serve_is_gone_and_recovers_by_itself(browser, kafka, output):
    output.stream("all")
    serve, url = kafka.serve()
    with visit(browser, url, allowed=["net::ERR_"]) as page:
        expect(page.locator("#streams .badge")).to_have_text("Fresh")
        serve.kill()
        serve.wait()
        expect(page.locator("#banner")).to_contain_text("cannot reach flowseer serve")
        expect(page.get_by_text("Fresh")).to_have_count(0)

        kafka.start(f"serve --listen {url.removeprefix('http://')}")
        output.stream("all")
        expect(page.locator("#streams .badge")).to_have_text("Fresh")
        expect(page.locator("#banner")).to_be_hidden()


def test_the_page_says_when_serve_cannot_reach_kafka(browser, kafka):
    # A broker of its own, since the other tests still need theirs.
    broker = kafka.spawn(REPOSITORY / "scripts/with-kafka", "sleep", "600")
    try:
        kafka.set("kafka.brokers", broker.wait_for(r"listening on (\S+)\n")[1])
        with visit(browser, kafka.serve()[1]) as page:
            expect(page.locator("#connection")).to_have_text("Connected")
            broker.terminate()
            expect(page.locator("#banner")).to_contain_text("cannot reach Kafka")
            assert_fits_a_phone(page)
    finally:
        broker.terminate()
        broker.wait()


def test_a_token_is_asked_for_and_stays_out_of_addresses(browser, kafka, output):
    output.stream("all")
    kafka.set("serve.token", TOKEN)
    with visit(browser, kafka.serve()[1], allowed=["401"]) as page:
        field = page.get_by_label("Token")
        expect(field).to_be_focused()
        expect(page.locator("#refusal")).to_be_hidden()
        field.fill("not-the-token-at-all")
        field.press("Enter")
        expect(page.locator("#refusal")).to_have_text("That token is wrong.")
        expect(page.locator("#panels")).to_be_hidden()

        field.fill(TOKEN)
        field.press("Enter")
        expect(page.locator("#streams h3")).to_have_text("all")
        page.reload()
        expect(page.locator("#streams h3")).to_have_text("all")
        assert not any("token" in url for url in page.requested)
        assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
