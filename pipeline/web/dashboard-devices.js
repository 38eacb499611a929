// The dashboard's devices: the coming elephants, the search, and the one device that is open.
"use strict";

/** @type {string|null} */
let openedDevice = null;

/** @param {object} forecast @returns {object[]} its steps, each with the Unix time of its `hour` */
function hourly(forecast) {
  return forecast.steps.map((step) => ({ ...step, hour: unix(forecast.origin) + (step.step - 1) * HOUR }));
}

/** @param {string} device */
function deviceButton(device) {
  const button = linkButton(device, () => openDevice(device));
  return withAttributes(button, { "data-device": device, "aria-current": device === openedDevice });
}

/** @param {object|undefined} step */
function heat(step) {
  if (!step) return MISSING;
  const cell = el(step.elephant ? "span.heat.likely" : "span.heat", chance(step.p_elephant));
  cell.style.setProperty("--chance", step.p_elephant);
  cell.title = `Median ${bytes(step.bytes_p50)}, 90th percentile ${bytes(step.bytes_p90)}`;
  return cell;
}

/** @param {{state: string, count: number, forecasts: object[]}} answer @param {number} thisHour */
function elephantGrid({ state, count, forecasts }, thisHour) {
  const rows = forecasts
    .map((forecast) => ({ ...forecast, steps: hourly(forecast).filter(({ hour }) => hour >= thisHour) }))
    .filter(({ steps }) => steps.length);
  if (!rows.length) {
    const why = {
      fresh: "No device is forecast to be an elephant.",
      stale: "The forecasts have run out, so the coming elephants are not known.",
      unknown: "No forecasts yet. The first come when an hour has closed.",
      loading: "The forecasts have not been read yet.",
    };
    return [el("p.empty", why[state])];
  }
  const hours = [...new Set(rows.flatMap(({ steps }) => steps.map(({ hour }) => hour)))];
  hours.sort((a, b) => a - b);
  const cell = (hour) => (row) => heat(row.steps.find((step) => step.hour === hour));
  const which = (count > rows.length ? `the ${rows.length} largest of ` : "") + plural(count, "device");
  return [
    remark(`The chance of being one, by hour (UTC), for ${which}. Bold: forecast to be one.`),
    table("Coming elephants", rows, [
      ["Device", (row) => deviceButton(row.device), "text"],
      ...hours.map((hour) => [clockMinute(hour), cell(hour), "hour"]),
      ["Peak median", (row) => bytes(Math.max(...row.steps.map((step) => step.bytes_p50))), "peak"],
    ]),
  ];
}

/** @param {object} status */
async function refreshElephants(status) {
  const answer = await ask("elephants");
  const thisHour = Math.floor(unix(status.now) / HOUR) * HOUR;
  // So that the panel beside it does not start empty.
  openedDevice ??= answer.forecasts[0]?.device ?? null;
  redraw(byId("elephants"), [answer, thisHour], () => [
    el("div.row", el("h2", "Coming elephants"), stateBadge(answer.state)),
    ...elephantGrid(answer, thisHour),
  ]);
}

/** @param {string} device @param {object[]} history @param {object[]} steps @returns {Child[]} */
function deviceChart(device, history, steps) {
  const past = history.map((row) => ({ ...row, hour: unix(row.hour) }));
  const hours = [...past, ...steps].map(({ hour }) => hour);
  if (!hours.length) return [];
  const { at, column } = evenly(Math.min(...hours), Math.max(...hours), HOUR);
  const values = (rows, field) => column(rows, (row) => row.hour, field);
  const [volumes, thresholds] = [values(past, "bytes"), values(past, "threshold")];
  const [median, high] = [values(steps, "bytes_p50"), values(steps, "bytes_p90")];
  // A threshold far above a small device would flatten its line.
  const threshold = thresholds.findLast((value) => value != null);
  const unscaled = threshold > 5 * Math.max(...volumes, ...high);
  const series = [
    steps.length > 0 && { label: "Median to 90th percentile", tone: "forecast", low: median, high },
    steps.length > 0 && { label: "Forecast", tone: "forecast", values: median, dots: true },
    { label: "Threshold", tone: "baseline", values: thresholds, dashed: true, unscaled },
    { label: "Actual", tone: "actual", values: volumes },
  ].filter(Boolean);
  const title = `Bytes per hour of ${device}`;
  return [
    chart({ title, bare: true, x: timeAxis(dateMinute), y: BYTES_AXIS, height: 220, at, series }),
    unscaled && remark(`The threshold, ${bytes(threshold)}, is far above this chart.`),
  ];
}

/** @param {{device: string, state: string, forecast: object|null, history: object[]}} answer */
function deviceDetail({ device, state, forecast, history }) {
  const steps = state === "fresh" ? hourly(forecast) : [];
  const why = {
    stale: () => notice(`The last forecast ran out at ${dateMinute(forecast.valid_until)} UTC.`),
    unknown: () => el("p.empty", "There is no forecast for this device. That does not mean it is silent."),
    loading: () => el("p.empty", "The forecasts have not been read yet."),
  };
  const flagged = (flag, probability) => el(flag ? "b" : "span", chance(probability));
  return [
    el("div.row", el("h3", device), stateBadge(state)),
    ...deviceChart(device, history, steps),
    why[state]?.() ??
      table("Forecast", steps, [
        ["Hour (UTC)", (step) => clockMinute(step.hour), "left"],
        ["Active", (step) => flagged(step.active, step.p_active)],
        ["Elephant", (step) => flagged(step.elephant, step.p_elephant)],
        ["Median", (step) => bytes(step.bytes_p50)],
        ["90th percentile", (step) => bytes(step.bytes_p90)],
      ]),
  ];
}

async function refreshDevice() {
  const [device, panel] = [openedDevice, byId("device")];
  if (device == null) return redraw(panel, null, () => el("p.empty", "Find a device to see its hours."));
  const fail = (problem) => redraw(panel, device, () => [el("h3", device), problem]);
  await orRefusal(fail, async () => {
    const answer = await ask(withHistory("devices", device));
    if (device === openedDevice) redraw(panel, answer, () => deviceDetail(answer));
  });
}

/** @param {string} device */
async function openDevice(device) {
  openedDevice = device;
  for (const button of document.querySelectorAll("[data-device]")) {
    button.setAttribute("aria-current", button.dataset.device === device);
  }
  await refreshDevice().catch(showFailure);
  // On a narrow screen the panel is below the list.
  byId("device").scrollIntoView({ block: "nearest" });
}

async function refreshMatches() {
  const [prefix, matches] = [byId("query").value.trim(), byId("matches")];
  if (!prefix) return void (matches.hidden = true);
  const answer = await ask(`devices?${new URLSearchParams({ prefix })}`);
  if (prefix !== byId("query").value.trim()) return;
  matches.hidden = false;
  redraw(matches, answer, () => [
    ...answer.devices.map(({ device }) => deviceButton(device)),
    answer.more && remark("There are more: keep typing."),
    !answer.devices.length && remark("No known device starts so."),
  ]);
}

function listenToSearch() {
  let timer;
  byId("query").oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => refreshMatches().catch(showFailure), 150);
  };
  byId("search").onsubmit = (event) => {
    event.preventDefault();
    const device = byId("query").value.trim();
    if (device) openDevice(device);
  };
}
