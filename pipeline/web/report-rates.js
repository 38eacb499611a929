// The report on streams: their scores, one stream's charts at a time, and the anomalies.
"use strict";

const MEAN = { label: "30-second mean", tone: "baseline", dashed: true };
const LAST_VALUE = { label: "Last value", tone: "simple", dashed: true };
const ERROR_AXIS = { ...FLOWS_AXIS, label: "Error (flows per second)" };

const mae = known((value) => (value < 1000 ? value.toFixed(2) : whole(value)));

/** @param {string} title @param {object} series @param {number} interval @param {object[]} anomalies */
function rateChart(title, series, interval, anomalies) {
  if (!series.start.length) return null;
  const [first, last] = [series.start[0], series.start.at(-1) + series.seconds];
  return chart({
    title,
    x: timeAxis(dateSecond),
    y: FLOWS_AXIS,
    zoom: true,
    at: series.start,
    series: [
      { label: `${chance(interval)} interval`, tone: "forecast", low: series.low, high: series.high },
      { ...ACTUAL, values: series.flows },
      { ...FORECAST, values: series.forecast },
    ],
    spans: anomalies
      .map(({ start, end }) => ({ from: unix(start), to: unix(end ?? last), label: "Anomaly", tone: "bad" }))
      .filter(({ from, to }) => from < last && to > first),
  });
}

/** @param {object} stream @param {object|undefined} other @param {object[]} anomalies @returns {Child[]} */
function streamDetail(stream, other, anomalies) {
  const errors = (title, x, by, rows) => {
    const lines = scoreLines(by, [
      [FORECAST, stream[rows], "mae"],
      [OTHER, other?.[rows], "mae"],
      [MEAN, stream[rows], "mae_mean_30s"],
      [LAST_VALUE, stream[rows], "mae_last_value"],
    ]);
    return chart({ title, x, y: ERROR_AXIS, ...lines });
  };
  const { overview, close_up, interval, flush_period } = stream;
  const means = overview.seconds > 1 ? `, in means of ${duration(overview.seconds)}` : "";
  if (!stream.cases) return [el("p.empty", "No forecast of this stream could be scored.")];
  return [
    flush_period != null &&
      notice(
        `Exporters that flush every ${duration(flush_period)} dominate this stream. A good score here ` +
          "mostly shows that the model has learnt their rhythm, and says less about the traffic.",
      ),
    rateChart(`The whole run: forecast a second ahead, and actual${means}`, overview, interval, anomalies),
    rateChart("The last scored seconds, one by one", close_up, interval, anomalies),
    el(
      "div.columns",
      errors("Mean absolute error by step", stepAxis("Seconds ahead"), "step", "steps"),
      errors("Mean absolute error by hour of day", DAY_AXIS, "hour", "hours_of_day"),
    ),
  ];
}

/** @param {object} scores @returns {Child[]|null} */
function ratesSection({ rates, against, anomalies }) {
  // Maps, because a stream may be called "constructor".
  const streams = new Map(Object.entries(rates ?? {}));
  const others = new Map(Object.entries(against?.rates ?? {}));
  if (!streams.size) return null;
  const names = [...streams.keys()];
  const picker = el("select", names.map((name) => new Option(name, name)));
  const detail = el("div.stack");
  const open = (name) => {
    picker.value = name;
    const own = anomalies.largest.filter((anomaly) => anomaly.stream === name);
    fill(detail, streamDetail(streams.get(name), others.get(name), own));
  };
  picker.onchange = () => open(picker.value);
  open(streams.has("all") ? "all" : names[0]);

  const rows = names.map((name) => ({ ...streams.get(name), name, other: others.get(name) }));
  const compared = others.size > 0;
  const numbers = table("Scores: rates", rows, [
    ["Stream", (row) => linkButton(row.name, () => open(row.name)), "text"],
    ["Error", (row) => el("b", mae(row.mae))],
    compared && ["Other models' error", (row) => mae(row.other?.mae)],
    ["Error of 30-second mean", (row) => mae(row.mae_mean_30s)],
    ["Error of last value", (row) => mae(row.mae_last_value)],
    [`Within the ${chance(rows[0].interval)} interval`, (row) => percent(row.coverage)],
    compared && ["Within other models' interval", (row) => percent(row.other?.coverage)],
    ["Cases", (row) => whole(row.cases)],
    rows.some((row) => row.flush_period != null) && [
      "Dominated by flushes",
      (row) => (row.flush_period == null ? "no" : `every ${duration(row.flush_period)}`),
    ],
  ]);
  return [
    el("p.muted", "How many flows will arrive? Errors are mean absolute errors in flows per second."),
    el("div.card", numbers),
    el("div.card.stack", el("div.row", el("label", "Stream", picker)), detail),
  ];
}

/** @param {object} scores @returns {Child[]|null} */
function anomaliesSection({ rates, anomalies: { count, largest } }) {
  if (!count) return Object.keys(rates ?? {}).length ? [el("p.muted", "None was found.")] : null;
  const found = `${plural(count, "event")} in which a stream or a load stayed far from its forecast.`;
  const amount = (row, value) => (row.group ? `${decimal((8 * value) / 300e6)} Mbit/s` : `${decimal(value)} flows/s`);
  const list = table("Anomalies", largest, [
    ["Stream", (row) => row.stream, "text"],
    ["Kind", (row) => badge(row.kind, row.kind === "surge" ? "bad" : "warn"), "left"],
    ["From (UTC)", (row) => dateSecond(row.start), "left"],
    ["Length", lasted],
    ["Expected", (row) => amount(row, row.expected)],
    ["Seen", (row) => amount(row, row.seen)],
    largest.some((row) => row.causes.length) && ["Causes", (row) => causeList(row.causes), "text"],
  ]);
  return [
    el("p.muted", found, count > largest.length && ` These are the ${largest.length} largest.`),
    el("div.card", list),
  ];
}
