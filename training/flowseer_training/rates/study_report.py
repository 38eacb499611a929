"""The study's forecasts as tables, plots and a recommendation."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from .study import FRESH

# A model is as good as another if its median RMSPE is within this share of it.
AS_GOOD = 1.02


def by_hour(forecasts: pd.DataFrame) -> pd.DataFrame:
    groups = forecasts.assign(ndd=forecasts["ndd"].abs()).groupby(["part", "model", "hour"], sort=False)
    quantiles = pd.DataFrame(
        {f"rmspe_p{percent}": groups["rmspe"].quantile(percent / 100) for percent in (5, 25, 50, 75, 95)}
    )
    return quantiles.join(
        groups.agg(median_abs_ndd=("ndd", "median"), training_s=("training_s", "first"))
    ).reset_index()


def summary(forecasts: pd.DataFrame, hours: list[int]) -> pd.DataFrame:
    """Over the hours that every model was tested on."""
    groups = forecasts[forecasts["hour"].isin(hours)].groupby(["part", "model"], sort=False)
    return pd.DataFrame(
        {
            "median rmspe": groups["rmspe"].median(),
            "p95 rmspe": groups["rmspe"].quantile(0.95),
            "training_s": groups["training_s"].mean(),
        }
    )


def plot(forecasts: pd.DataFrame, out: Path) -> None:
    for part, rows in forecasts[forecasts["part"] != "baseline"].groupby("part"):
        shown = (
            pd.concat(
                [forecasts[(forecasts["model"] == str(FRESH)) & forecasts["hour"].isin(rows["hour"])], rows]
            )
            if part != "amount"
            else rows
        )
        figure = Figure(figsize=(13, 4.5), layout="constrained")
        axes, hours = figure.subplots(), sorted(shown["hour"].unique())
        models = list(shown.groupby("model", sort=False))
        for place, (name, own) in enumerate(models):
            errors = {hours.index(hour): values for hour, values in own.groupby("hour")["rmspe"]}
            positions = [index + 0.8 * (place + 0.5) / len(models) - 0.4 for index in errors]
            style = {"facecolor": f"C{place}", "linewidth": 0.5}
            axes.boxplot(
                list(errors.values()),
                positions=positions,
                widths=0.7 / len(models),
                whis=(5, 95),
                showfliers=False,
                patch_artist=True,
                boxprops=style,
                medianprops={"color": "black"},
                label=str(name),
            )
        axes.set_xticks(range(len(hours)), map(str, hours))
        axes.set(
            xlabel="hour of day (UTC)",
            ylabel="RMSPE (5th to 95th percentile)",
            title=f"The {part} of the training data",
        )
        axes.legend()
        figure.savefig(out / f"{part}.png")

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes, baseline = figure.subplots(), forecasts[forecasts["part"].isin(["baseline", "amount"])]
    for name, rows in baseline.groupby("model", sort=False):
        medians = rows.groupby((rows["ndd"] * 10).round() / 10)["rmspe"].median()
        axes.plot(medians.index, medians, marker="o", label=str(name))
    axes.set(xlabel="NDD of the context", ylabel="median RMSPE", title="How hard a window is")
    axes.legend()
    figure.savefig(out / "ndd.png")


def recommendation(table: pd.DataFrame, skipped: list[str], command: str) -> list[str]:
    medians = {str(part): rows.droplevel(0) for part, rows in table["median rmspe"].groupby("part")}
    lines = []
    if "amount" in medians:
        generic, baseline = medians["amount"], medians["baseline"].min()
        enough = generic.index[generic <= AS_GOOD * generic.min()][0]
        lines.append(f"Amount: {enough} is the least data that is within 2% of the best generic model.")
        if generic.min() * AS_GOOD > baseline:
            lines.append(
                "No generic model beats the 30-second mean by 2%, so training gains little on this stream."
            )
        choice = enough
        for label, kinds in (("a model for each hour", ("LHW", "LHI")), ("SARIMA", ("SHW",))):
            rivals = {
                name: error
                for name, error in medians.get("selection", pd.Series()).items()
                if str(name).startswith(kinds)
            }
            if rivals:
                best = min(rivals, key=lambda name: rivals[name])
                wins = rivals[best] * AS_GOOD < generic.min()
                lines.append(
                    f"Selection: {label} is {'better' if wins else 'no better'}: "
                    f"{best} has {rivals[best]:.4f}, against {generic.min():.4f}."
                )
                choice = best if wins and "SHW" not in kinds else choice
        if "age" in medians:
            # Where older data does well again, a worse score was chance and not age.
            best_from = medians["age"].iloc[::-1].cummin().iloc[::-1]
            stale = best_from.index[best_from > AS_GOOD * generic.get(str(FRESH), generic.min())]
            lines.append(
                f"Age: {stale[0]} is worse than fresh data, so retrain sooner than that."
                if len(stale)
                else f"Age: even {medians['age'].index[-1]} is as good as fresh data."
            )
        lines.append(f"Recommended: {command} --scheme '{choice}'")
    return [f"The data is too short for {line}." for line in skipped] + lines
