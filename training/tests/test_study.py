"""The telemetry paper's schemes, measures and rival, and the study that uses them."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from statsmodels.tsa.statespace.sarimax import SARIMAX

from flowseer_training.rates.sarima import Sarima
from flowseer_training.rates.schemes import Scheme
from flowseer_training.rates.scores import rmspe
from flowseer_training.rates.study import ndd
from flowseer_training.rates.study_report import recommendation
from flowseer_training.rates.windows import DAY, HOUR, WEEK


@pytest.mark.parametrize(
    ("scheme", "known_until", "expected"),
    [
        ("LGW(24)", 0, [(-DAY, 0)]),
        ("lhw (6)", 0, [(-6 * HOUR, 0)]),
        ("LHW(6)", -HOUR, [(-DAY - 6 * HOUR, -DAY)]),
        ("LHI(2)", 0, [(-2 * WEEK, -2 * WEEK + HOUR), (-WEEK, -WEEK + HOUR)]),
        ("LHI(1)", -WEEK, [(-2 * WEEK, -2 * WEEK + HOUR)]),
    ],
)
def test_the_training_time_of_a_model_that_is_used_from_second_zero(scheme, known_until, expected):
    assert Scheme.parse(scheme).seconds(0, known_until) == [range(*part) for part in expected]


def test_the_papers_measures():
    assert ndd(np.array([[10.0, 40, 20], [40, 20, 10], [5, 5, 5]])).tolist() == [0.75, -0.75, 0]
    assert rmspe(np.array([[110.0, 45]]), np.array([[100.0, 50]])) == pytest.approx(0.1)


@pytest.fixture(scope="module")
def seasonal():
    shocks = np.random.default_rng(0).normal(0, 5, 3000)
    return 500 + lfilter([1, 0.4], np.convolve([1, -0.6], [1, 0, 0, 0, 0, 0, -0.5]), shocks)


@pytest.mark.parametrize("order", [(1, 0, 1, 1, 0), (0, 1, 1, 1, 1)])
def test_sarima_forecasts_as_statsmodels_does(seasonal, order):
    _, ours = Sarima.fit(seasonal[:2900], order, 6)
    theirs = SARIMAX(seasonal[:2900] - ours.mean, order=order[:3], seasonal_order=(order[3], 0, order[4], 6))
    expected = ours.mean + theirs.fit(disp=False, maxiter=200).forecast(8)
    assert np.abs(ours.forecast(seasonal, np.array([2900]), 8)[0] - expected).max() < 0.5


def test_the_search_finds_the_season_and_a_forecast_ignores_what_follows_its_origin(seasonal):
    model, changed = Sarima.search(seasonal[:2900]), seasonal.copy()
    changed[2950:] += 100
    assert model.season == 6 and any(model.order[3:])
    assert np.allclose(*(model.forecast(counts, np.array([2950]), 5) for counts in (seasonal, changed)))


@pytest.mark.parametrize(("hourly", "choice"), [(0.099, "LGW(6)"), (0.09, "LHW(6)")])
@pytest.mark.parametrize(("oldest", "age"), [(0.12, "3 weeks old is worse"), (0.1, "7 weeks old is as good")])
def test_the_recommendation_follows_the_scores(hourly, choice, oldest, age):
    medians = {
        ("baseline", "30-second mean"): 0.12,
        ("amount", "LGW(1)"): 0.11,
        ("amount", "LGW(6)"): 0.101,
        ("amount", "LGW(24)"): 0.1,
        ("age", "LGW(24), 1 week old"): 0.101,
        ("age", "LGW(24), 3 weeks old"): 0.11,
        ("age", "LGW(24), 7 weeks old"): oldest,
        ("selection", "LHW(6)"): hourly,
    }
    table = pd.Series(medians).rename_axis(["part", "model"]).to_frame("median rmspe")
    lines = recommendation(table, [], "flowseer train")
    assert age in lines[-2] and f"'{choice}'" in lines[-1]


def test_the_study_does_what_the_data_allows_and_names_the_rest(flowseer, rates_backtest, tmp_path):
    assert "25 whole hours" in flowseer("study", rates_backtest / "starters", "--out", tmp_path, fails=True)

    seconds = pd.date_range("2024-01-01T00:00Z", periods=26 * HOUR, freq="s")
    # Ten minutes of each tested hour keep the backtest short.
    table = pd.DataFrame({"time": seconds, "flows": np.random.default_rng(0).poisson(50, len(seconds))})
    table[(table.index < 3 * HOUR) | (seconds.minute >= 50)].to_csv(tmp_path / "rates.csv", index=False)
    flowseer("backtest", tmp_path / "rates.csv", "--out", tmp_path / "results")
    printed = flowseer("study", tmp_path / "results", "--out", tmp_path, "--hours=3", "--epochs=1")

    by_hour = pd.read_csv(tmp_path / "all/by-hour.csv")
    tested = by_hour.groupby("model")["hour"].nunique().to_dict()
    assert tested == {"30-second mean": 24, "LGW(1)": 24, "LHW(1)": 1, "SHW(1)": 1}
    assert by_hour["rmspe_p50"].between(0.1, 0.2).all(), "near the noise of a Poisson count of 50"
    assert {path.name for path in tmp_path.glob("all/*.png")} == {"amount.png", "selection.png", "ndd.png"}
    assert "LHI(1): it needs 165.0 more hours" in printed and "--scheme 'LGW(1)'" in printed
