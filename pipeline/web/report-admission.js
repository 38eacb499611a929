// The report on admission: what the forecasts are worth to a controller with a capacity to keep.
"use strict";

const POLICIES = [
  ["forecast", { label: "Forecast", tone: "forecast" }],
  ["persistence", { label: "Persistence", tone: "baseline" }],
  ["static", { label: "Static", tone: "simple" }],
  ["perfect", { label: "Perfect", tone: "good", dashed: true }],
];

/** @param {object} admission */
function admissionChart({ policies, unmanaged_overload, at_equal_overload }) {
  // Large margins turn nearly everything away, so the chart stops a little above the table's figures.
  const compared = at_equal_overload.flatMap((row) => Object.values(row.turned_away));
  const top = Math.min(1, 1.15 * Math.max(unmanaged_overload, ...compared));
  const curves = POLICIES.map(([name, look]) => {
    const { overload, turned_away } = policies[name];
    return { ...look, at: overload.toReversed(), values: turned_away.toReversed() };
  });
  return chart({
    title: "Overload against traffic turned away; lower is better",
    x: { label: "Overload (of offered bytes)", format: percent, range: [0, unmanaged_overload] },
    y: { label: "Turned away (of offered bytes)", format: percent, range: [0, top] },
    height: 320,
    ...aligned(curves),
  });
}

/** @param {{overload: number, turned_away: object}[]} rows */
function equalOverload(rows) {
  const cell = (name) => ({ turned_away }) => {
    // Perfect knowledge is a bound, and does not compete.
    const rivals = [turned_away.forecast, turned_away.persistence, turned_away.static];
    const best = name !== "perfect" && turned_away[name] === Math.min(...rivals.filter((x) => x != null));
    return el(best ? "b" : "span", percent(turned_away[name]));
  };
  return el(
    "div.stack",
    el("h3", "Traffic turned away at equal overload"),
    table("Turned away at equal overload", rows, [
      ["Overload", (row) => percent(row.overload), "left"],
      ...POLICIES.map(([name, { label }]) => [label, cell(name)]),
    ]),
    remark(
      "Persistence expects the last hour again, Static reserves each device's mean so far, and Perfect " +
        "knows the hour to come. Bold is the best of the first three. A dash: overload never gets so low.",
    ),
  );
}

/** @param {object} scores @returns {Child[]|null} */
function admissionSection({ admission }) {
  if (!admission) return null;
  const { capacity, capacity_given, offered_bytes, unmanaged_overload, at_equal_overload, hours } = admission;
  return [
    el(
      "p.muted",
      "Each hour, a simulated controller reserves what it expects of each device plus a safety margin, " +
        "smallest first, and turns away what does not fit; the policies differ only in what they expect. " +
        "Along each curve, a wider margin buys less overload (admitted bytes above the capacity) with " +
        "more traffic turned away.",
    ),
    el(
      "div.card.stack",
      facts([
        [capacity_given ? "Capacity, as given" : "Capacity, in the last hour", `${bytes(capacity)} an hour`],
        ["Offered", `${bytes(offered_bytes)} in ${plural(hours, "hour")}`],
        ["Overload if all is admitted", percent(unmanaged_overload)],
      ]),
      !capacity_given && remark("The capacity is the 90th percentile of the earlier hourly totals."),
      at_equal_overload.length
        ? el("div.columns.wide-first", admissionChart(admission), equalOverload(at_equal_overload))
        : el("p", "The traffic never exceeded the capacity, so there is nothing to compare."),
    ),
  ];
}
