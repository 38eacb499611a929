// The report on devices: how well activity and elephants were forecast, and who the elephants were.
"use strict";

const TASKS = [["active", "Active devices"], ["elephant", "Elephants"]];
const RECENT_DAYS = 14;
const FORECAST = { label: "Forecast", tone: "forecast" };
const OTHER = { label: "Other models", tone: "other" };
const ACTUAL = { label: "Actual", tone: "actual" };
const LAST_HOUR = { label: "As last hour", tone: "baseline", dashed: true };
const YESTERDAY = { label: "As yesterday", tone: "simple", dashed: true };
const DAY_AXIS = { label: "Hour of day (UTC)", format: whole, range: [0, 23], steps: [3, 6] };
const F1_AXIS = { label: "F1", format: score, tick: decimal, range: [0, 1] };

/** @param {string} label @returns {Axis} */
const shareAxis = (label) => ({ label, format: percent, range: [0, 1] });

/** @param {string} label @returns {Axis} */
const stepAxis = (label) => ({ label, format: whole, steps: [1, 2, 5, 10, 20, 50] });

/**
 * Lines of scores by step or by hour of day.
 * @param {"step"|"hour"} by
 * @param {Array<[object, object[]|undefined, string]>} lines look, rows (none: left out) and field
 * @returns {Drawing}
 */
function scoreLines(by, lines) {
  const { at, column } = by === "hour" ? evenly(0, 23, 1) : evenly(1, lines[0][1].at(-1)?.step ?? 1, 1);
  const series = lines
    .filter(([, rows]) => rows)
    .map(([look, rows, field]) => {
      return { ...look, dots: !look.dashed, values: column(rows, (row) => row[by], field) };
    });
  return { at, series };
}

/** @param {string} title @param {object} task @param {object} [other] the same task for the other models */
function taskTable(title, task, other) {
  const beside = (row) => (row.step ? other.steps.find(({ step }) => step === row.step) : other);
  const both = (field, tag = "span") => (row) =>
    el("span", el(tag, score(row[field])), other && el("span.other", ` / ${score(beside(row)?.[field])}`));
  return table(`Scores: ${title}`, [task, ...task.steps], [
    ["Ahead", (row) => (row.step ? plural(row.step, "hour") : el("b", "All steps")), "left"],
    ["F1", both("f1", "b")],
    ["F1 as last hour", (row) => score(row.f1_last_hour)],
    ["F1 as yesterday", (row) => score(row.f1_yesterday)],
    ["Precision", both("precision")],
    ["Recall", both("recall")],
    ["Brier", both("brier")],
    ["AUC", both("auc")],
  ]);
}

/** @param {string} title @param {object} task @param {object} [other] the same task for the other models */
function taskCard(title, task, other) {
  const sets = [[FORECAST, task], [OTHER, other]].filter(([, scores]) => scores);
  const diagonal = (label) => ({ label, tone: "simple", dashed: true, at: [0, 1], values: [0, 1] });
  const steps = chart({
    title: "F1 by step",
    x: stepAxis("Hours ahead"),
    y: F1_AXIS,
    ...scoreLines("step", [
      [FORECAST, task.steps, "f1"],
      [OTHER, other?.steps, "f1"],
      [LAST_HOUR, task.steps, "f1_last_hour"],
      [YESTERDAY, task.steps, "f1_yesterday"],
    ]),
  });
  const roc = chart({
    title: "ROC",
    x: shareAxis("False positive rate"),
    y: shareAxis("True positive rate"),
    ...aligned([
      ...sets.map(([look, { roc }]) => {
        return { ...look, at: roc.false_positive_rate, values: roc.true_positive_rate };
      }),
      diagonal("Chance"),
    ]),
  });
  const calibration = chart({
    title: "Calibration",
    x: shareAxis("Forecast probability"),
    y: shareAxis("How often it happened"),
    ...aligned([
      ...sets.map(([look, { calibration: bins }]) => {
        return { ...look, dots: true, at: bins.predicted, values: bins.observed };
      }),
      diagonal("Ideal"),
    ]),
  });
  const charts = el("div.columns.thirds", steps, roc, calibration);
  return el("div.card.stack", el("h3", title), taskTable(title, task, other), charts);
}

/**
 * Months of daily rhythm run together into a block, so a long run starts with its last days.
 * @param {string} title @param {Axis} y @param {number[]} at @param {Series[]} series
 */
function hourlyChart(title, y, at, series) {
  const plot = new Chart({ title, x: timeAxis(dateMinute), y, zoom: true });
  if (at.length <= 2 * RECENT_DAYS * 24) return plot.show({ at, series });
  const recent = (values) => values.slice(-RECENT_DAYS * 24);
  const part = { at: recent(at), series: series.map((each) => ({ ...each, values: recent(each.values) })) };
  const toggle = linkButton("Show the whole run", () => {
    const all = plot.drawing === part;
    toggle.textContent = all ? `Show the last ${RECENT_DAYS} days` : "Show the whole run";
    plot.show(all ? { at, series } : part);
  });
  plot.node.firstChild.replaceWith(el("figcaption.row", title, toggle));
  return plot.show(part);
}

/** @param {string} title @param {object} hours @param {string} field */
function countChart(title, hours, field) {
  const y = { label: "Devices", format: decimal, tick: short };
  return hourlyChart(`${title}: forecast an hour ahead, and actual`, y, hours.start, [
    { ...ACTUAL, values: hours[field] },
    { ...FORECAST, values: hours[`expected_${field}`] },
  ]);
}

/** @param {object} scores @returns {Child[]|null} */
function devicesSection({ devices, hours, against }) {
  if (!devices) return hours?.start.length ? [el("p.muted", "No forecast could be scored.")] : null;
  const overTime = ([name, title]) => {
    const byHour = chart({
      title: `${title}: F1 by hour of day`,
      x: DAY_AXIS,
      y: F1_AXIS,
      ...scoreLines("hour", [
        [FORECAST, devices[name].hours_of_day, "f1"],
        [OTHER, against?.devices?.[name].hours_of_day, "f1"],
        [LAST_HOUR, devices[name].hours_of_day, "f1_last_hour"],
      ]),
    });
    const counts = hours && countChart(title, hours, name === "active" ? "active" : "elephants");
    return el("div.card.columns.wide-first", counts, byHour);
  };
  return [
    el(
      "p.muted",
      "Which devices will be active, and which elephants? F1 and AUC are best at 1, and Brier at 0.",
      against?.devices && el("span.other", " The other models' scores follow the slash."),
    ),
    ...TASKS.map(([name, title]) => taskCard(title, devices[name], against?.devices?.[name])),
    ...TASKS.map(overTime),
  ];
}

/** @param {{device: string, recent: object}} elephant */
function elephantChart({ device, recent }) {
  if (!recent.start.length) return el("p.empty", `${device} has no recent hours.`);
  return chart({
    title: `${device}: forecast an hour ahead, and actual`,
    x: timeAxis(dateMinute),
    y: BYTES_AXIS,
    height: 290,
    zoom: true,
    at: recent.start,
    series: [
      { label: "Median to 90th percentile", tone: "forecast", low: recent.p50, high: recent.p90 },
      { label: "Median forecast", tone: "forecast", values: recent.p50 },
      { ...ACTUAL, values: recent.bytes },
    ],
  });
}

/** @param {object[]} elephants */
function topElephants(elephants) {
  const detail = el("div");
  const buttons = new Map(elephants.map((each) => [each, linkButton(each.device, () => open(each))]));
  const open = (elephant) => {
    for (const [each, button] of buttons) button.setAttribute("aria-current", each === elephant);
    fill(detail, elephantChart(elephant));
  };
  open(elephants[0]);
  const list = table("Top elephants", elephants, [
    ["Device", (row) => buttons.get(row), "text"],
    ["Bytes", (row) => bytes(row.bytes)],
    ["Share", (row) => percent(row.share)],
    ["Hours as an elephant", (row) => whole(row.hours)],
  ]);
  return el("div.card.columns.narrow-first", el("div.stack", el("h3", "Top elephants"), list), detail);
}

/** @param {object} scores @returns {Child[]|null} */
function elephantsSection({ hours, elephants }) {
  if (!hours?.start.length) return null;
  const threshold = chart({
    title: "The threshold over time",
    x: timeAxis(dateMinute),
    y: BYTES_AXIS,
    zoom: true,
    at: hours.start,
    series: [{ label: "Threshold", tone: "baseline", values: hours.threshold }],
  });
  const total = [{ label: "Total", tone: "actual", values: hours.bytes }];
  return [
    el("div.card.columns", threshold, hourlyChart("All devices' traffic", BYTES_AXIS, hours.start, total)),
    elephants.length ? topElephants(elephants) : el("p.muted", "No device was an elephant."),
  ];
}
