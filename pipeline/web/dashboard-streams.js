// The dashboard's streams: a card for each of the first few, and for one more that is picked.
"use strict";

// Each card costs a request a second.
const FIRST_STREAMS = 4;

/** @type {Map<string, StreamCard>} */
const streamCards = new Map();

/**
 * What was seen, what had been forecast for it a second before, and the seconds to come.
 * @param {object} answer @param {number} seconds how far to look back @returns {Drawing|null}
 */
function streamDrawing({ state, forecast, history }, seconds) {
  const past = history.seconds.map((row) => ({ ...row, second: unix(row.second) }));
  const coming = (state === "fresh" ? forecast.steps : []).map(({ step, flows, low, high }) => {
    return { second: unix(forecast.origin) + step - 1, forecast: flows, low, high };
  });
  const last = Math.max(...[past.at(-1), coming.at(-1)].map((row) => row?.second ?? -Infinity));
  if (last < 0) return null;
  const { at, column } = evenly((coming[0]?.second ?? last) - seconds, last, 1);
  const values = (rows, field) => column(rows, (row) => row.second, field);
  const forecasts = [...past, ...coming];
  // A second's point is in the middle of its shading.
  const present = (coming[0]?.second ?? last + 1) - 0.5;
  const spans = history.anomalies
    .map(({ start, end }) => ({ from: unix(start) - 0.5, to: end ? unix(end) - 0.5 : present }))
    .filter(({ to }) => to > at[0])
    .map((span) => ({ ...span, label: "Anomaly", tone: "bad" }));
  if (coming.length) spans.push({ from: present, to: last, label: "To come", tone: "simple" });
  return {
    at,
    spans,
    series: [
      { label: "Interval", tone: "forecast", low: values(forecasts, "low"), high: values(forecasts, "high") },
      { label: "Forecast", tone: "forecast", values: values(forecasts, "forecast") },
      { label: "Actual", tone: "actual", values: values(past, "flows") },
    ],
  };
}

/** @param {object|undefined} anomaly the newest @returns {Child} */
function anomalyLine(anomaly) {
  if (!anomaly) return null;
  const { kind, start, end, seen, expected, causes } = anomaly;
  const why = causes.length ? ` Its causes: ${causeList(causes)}.` : "";
  const size = `${decimal(seen)} flows/s where ${decimal(expected)} were expected.${why}`;
  if (end == null) return notice(`A ${kind} since ${clockSecond(start)}: ${size}`, "bad");
  return remark(`Last anomaly: a ${kind} of ${lasted(anomaly)} at ${dateSecond(start)}, ${size}`);
}

class StreamCard {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
    const title = `Flows per second of ${name}`;
    this.chart = new Chart({ title, bare: true, x: timeAxis(clockSecond), y: FLOWS_AXIS, height: 200 });
    this.head = el("div.row", el("h3", name));
    this.notes = el("div.stack");
    this.node = el("article.card.stack", this.head, this.chart.node, this.notes);
  }

  /** @param {object} answer the API's, with history */
  show(answer) {
    const { state, forecast, history } = answer;
    const next = state === "fresh" && forecast.steps[0];
    const range = next && `${decimal(next.low)} to ${decimal(next.high)}`;
    const summary = next && el("span.muted.next", `Next: ${decimal(next.flows)} flows/s (${range})`);
    fill(this.head, el("h3", this.name), el("div.row", summary, stateBadge(state)));
    const drawing = streamDrawing(answer, Number(byId("window").value));
    this.chart.node.hidden = !drawing;
    if (drawing) this.chart.show(drawing);
    fill(
      this.notes,
      state === "stale" && notice(`The last forecast ran out at ${dateSecond(forecast.valid_until)} UTC.`),
      state === "unknown" && remark("No forecast yet. One needs a few minutes of rates with no gap."),
      anomalyLine(history.anomalies[0]),
    );
    this.notes.hidden = !this.notes.hasChildNodes();
  }

  async refresh() {
    const fail = (problem) => {
      fill(this.head, el("h3", this.name));
      fill(this.notes, problem).hidden = false;
    };
    await orRefusal(fail, async () => this.show(await ask(withHistory("streams", this.name))));
  }
}

/** @param {string[]} names @returns {string[]} those to chart */
function chosenStreams(names) {
  const [picker, rest] = [byId("stream-picker"), names.slice(FIRST_STREAMS)];
  const picked = rest.includes(picker.value) ? picker.value : "";
  const none = () => new Option(`${rest.length} more…`, "");
  redraw(picker, rest, () => [none(), ...rest.map((name) => new Option(name, name))]);
  if (picker.value !== picked) picker.value = picked;
  byId("more-streams").hidden = !rest.length;
  return [...names.slice(0, FIRST_STREAMS), ...(picked ? [picked] : [])];
}

/** @param {object} status */
async function refreshStreams(status) {
  const { streams } = await ask("streams");
  const names = chosenStreams(streams.map(({ stream }) => stream));
  for (const name of streamCards.keys()) if (!names.includes(name)) streamCards.delete(name);
  for (const name of names) if (!streamCards.has(name)) streamCards.set(name, new StreamCard(name));
  const cards = names.map((name) => streamCards.get(name));
  redraw(byId("streams"), names, () => cards.map((card) => card.node));
  byId("no-streams").hidden = names.length > 0;
  byId("no-streams").textContent =
    status.rates.state === "loading"
      ? "The rates have not been read yet."
      : "No rates yet. They appear once flowseer run gets flows.";
  await allOf(cards.map((card) => card.refresh()));
}
