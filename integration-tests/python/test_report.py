"""report.html, as a real backtest writes it, in a browser."""

import json
import math
import random

import pytest
from playwright.sync_api import expect

from browsing import HTML_NAME, assert_fits_a_phone, chromium, rows, visit
from harness import REPOSITORY, Sandbox

START = 1_704_067_200  # 2024-01-01T00:00:00Z


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def write_volumes(path):
    """Three days of a few devices, of which the largest is named with HTML. Hour 40 is a gap."""
    chance, lines = random.Random(1), ["time,device,bytes"]
    for hour in (hour for hour in range(72) if hour != 40):
        for size, device in enumerate([*(f"10.0.0.{host}" for host in range(11)), HTML_NAME], 1):
            if chance.random() < 0.4 + size / 20:
                volume = 1000 * size**3 * (2 + math.sin(hour * math.tau / 24)) * chance.uniform(0.5, 1.5)
                lines.append(f"{START + 3600 * hour},{device},{volume:.0f}")
    path.write_text("\n".join(lines))


def write_rates(path):
    """Ten minutes of two streams. The one named with HTML surges once."""
    chance, lines = random.Random(1), ["time,stream,flows"]
    for second in range(600):
        surge = 400 if 500 <= second < 510 else 0
        lines.append(f"{START + second},all,{chance.gauss(300, 15):.0f}")
        lines.append(f"{START + second},{HTML_NAME},{chance.gauss(100, 8) + surge:.0f}")
    path.write_text("\n".join(lines))


def backtest(sandbox, arguments):
    """Returns the report's address and the scores."""
    sandbox.run(f"backtest {arguments} --out results")
    results = sandbox.folder / "results"
    return (results / "report.html").as_uri(), json.loads((results / "scores.json").read_text())


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("tables")) as sandbox:
        write_volumes(sandbox.folder / "volumes.csv")
        write_rates(sandbox.folder / "rates.csv")
        (sandbox.folder / "other").symlink_to(REPOSITORY / "pipeline/models")
        return backtest(sandbox, "volumes.csv rates.csv --against other")


def numbers(cell):
    return [float(part.strip("% ")) for part in cell.split("/")]


def test_the_report_starts_with_the_verdict_and_shows_the_numbers_of_scores_json(browser, tables):
    url, scores = tables
    with visit(browser, url) as page:
        assert json.loads(page.locator("#scores").text_content()) == scores
        expect(page.locator("h2").first).to_have_text(scores["headline"])
        assert scores["verdict"]
        expect(page.locator("#verdict li p")).to_have_text([each["text"] for each in scores["verdict"]])
        expect(page.locator("#verdict")).to_contain_text("2024-01-01 00:00 to")

        for name, title in (("active", "Active devices"), ("elephant", "Elephants")):
            task, other = scores["devices"][name], scores["against"]["devices"][name]
            steps = zip([task, *task["steps"]], [other, *other["steps"]], strict=True)
            for row, (ours, theirs) in zip(rows(page, f"Scores: {title}"), steps, strict=True):
                wanted = [ours["f1"], theirs["f1"], ours["f1_last_hour"], ours["f1_yesterday"]]
                assert numbers("/".join(row[1:4])) == pytest.approx(wanted, abs=0.00051)

        streams = {row[0]: numbers("/".join(row[1:5])) for row in rows(page, "Scores: rates")}
        assert streams.keys() == scores["rates"].keys()
        for name, ours in scores["rates"].items():
            theirs = scores["against"]["rates"][name]
            wanted = [ours["mae"], theirs["mae"], ours["mae_mean_30s"], ours["mae_last_value"]]
            assert streams[name] == pytest.approx(wanted, abs=0.0051)

        compared = scores["admission"]["at_equal_overload"]
        for row, wanted in zip(rows(page, "Turned away at equal overload"), compared, strict=True):
            shares = [wanted["turned_away"][policy] for policy in ("forecast", "persistence", "static")]
            assert numbers("/".join(row[1:4])) == pytest.approx([100 * x for x in shares], rel=0.0051)

        assert rows(page, "Gaps") == [["hourly volumes", "2024-01-02 16:00:00", "60 min"]]
        expect(page.locator("figure canvas")).to_have_count(page.locator("figure").count())


def test_names_with_html_stay_text_and_the_report_fits_a_phone(browser, tables):
    with visit(browser, tables[0]) as page:
        assert rows(page, "Top elephants")[0][0] == HTML_NAME
        assert [HTML_NAME, "surge", "2024-01-01 00:08:20"] in [row[:3] for row in rows(page, "Anomalies")]
        expect(page.locator("#rates .legend").first).not_to_contain_text("Anomaly")
        page.get_by_role("combobox", name="Stream").select_option(HTML_NAME)
        expect(page.locator("#rates .legend").first).to_contain_text("Anomaly")
        assert_fits_a_phone(page)


def test_the_keyboard_opens_an_elephant_and_reads_its_chart(browser, tables):
    url, scores = tables
    with visit(browser, url) as page:
        device = scores["elephants"][1]["device"]
        page.get_by_role("button", name=device, exact=True).press("Enter")
        chart = page.get_by_role("img", name=f"{device}: forecast")
        expect(chart.locator("canvas")).to_be_visible()
        chart.press("ArrowLeft")
        chart.press("ArrowLeft")
        expect(chart.locator(".tip")).to_contain_text("2024-01-03 22:00")


def test_a_capture_shows_its_exporters_and_says_that_flushes_dominate(browser, sandbox):
    sandbox.run("generate --out flows.pcap --duration 8m --devices 20 --flush-seconds 5")
    url, scores = backtest(sandbox, "flows.pcap")
    with visit(browser, url) as page:
        wanted = [[address, f"{seen['records']:,}"] for address, seen in scores["exporters"].items()]
        assert [row[:2] for row in rows(page, "Exporters")] == wanted
        expect(page.locator("#rates")).to_contain_text("Exporters that flush every 5 s dominate")
        expect(page.locator("#admission")).to_have_count(0)
        assert_fits_a_phone(page)


def test_a_run_too_short_to_score_says_so(browser, sandbox):
    (sandbox.folder / "rates.csv").write_text(f"time,flows\n{START},4\n{START + 1},5\n")
    url, scores = backtest(sandbox, "rates.csv")
    assert scores["verdict"] == []
    with visit(browser, url) as page:
        expect(page.locator("h2").first).to_have_text(scores["headline"])
        expect(page.locator("figure")).to_have_count(0)
