// Charts for both pages: uPlot in the theme's colours, with a legend and a read-out of our own.
"use strict";

/**
 * @typedef {object} Axis
 * @property {string} label with its unit
 * @property {(value: number) => string} format of the read-out, and of the ticks unless `tick` is given
 * @property {(value: number) => string} [tick]
 * @property {[number, number]} [range] by default that of the data; upwards, from zero
 * @property {number[]} [steps] the distances that ticks may have
 * @property {boolean} [time] Unix seconds
 *
 * @typedef {object} Series a line through `values`, or a band from `low` to `high`; null leaves a hole
 * @property {string} label
 * @property {string} tone
 * @property {(number|null)[]} [values]
 * @property {(number|null)[]} [low]
 * @property {(number|null)[]} [high]
 * @property {boolean} [dashed]
 * @property {boolean} [dots]
 * @property {boolean} [joined] null does not leave a hole
 * @property {boolean} [unscaled] may run off the top
 *
 * @typedef {object} Drawing
 * @property {number[]} at ascending
 * @property {Series[]} series
 * @property {{from: number, to: number, label: string, tone: string}[]} [spans] shaded behind the lines
 */

const FONT = `12px ${getComputedStyle(document.body).fontFamily}`;
const DARK = matchMedia("(prefers-color-scheme: dark)");

// For uPlot: the least distance of ticks; their text; and what is added in a new year, month, and day.
const TIME_TICKS = [
  [86400 * 28, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [86400, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60, "{HH}:{mm}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
  [0.001, "{HH}:{mm}:{ss}", null, null, null, null, null, null, 1],
];

/** @param {(time: number) => string} format @returns {Axis} */
const timeAxis = (format) => ({ label: "Time (UTC)", time: true, format });
const FLOWS_AXIS = { label: "Flows per second", format: decimal, tick: short };
const BYTES_AXIS = { label: "Bytes per hour", format: bytes };

/** A colour that uPlot asks for at every drawing. @param {string} tone @param {string} [alpha] in hex */
function colour(tone, alpha = "") {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${tone}`).trim() + alpha;
}

/** @param {Axis} axis @param {object} more */
function axisOptions(axis, more) {
  return {
    label: axis.label,
    labelFont: FONT,
    labelSize: 18,
    lineGap: 1.25,
    font: FONT,
    stroke: colour("muted"),
    grid: { stroke: colour("grid"), width: 1 },
    ticks: { show: false },
    values: axis.time ? TIME_TICKS : (_, ticks) => ticks.map((tick) => (axis.tick ?? axis.format)(tick)),
    ...(axis.steps && { incrs: axis.steps }),
    ...more,
  };
}

/** The values that have no neighbour, which a line alone would not show. @param {uPlot} plot */
function loners(plot, index) {
  const values = plot.data[index];
  const alone = (i) => values[i] != null && values[i - 1] == null && values[i + 1] == null;
  return [...values.keys()].filter(alone);
}

/** @param {Series} series @returns {object[]} a band takes two of uPlot's series */
function seriesOptions({ tone, values, dashed, dots, joined, unscaled }) {
  if (!values) return [0, 1].map(() => ({ stroke: "transparent", width: 0, points: { show: false } }));
  const points = { show: true, size: dots ? 5 : 3, fill: colour(tone), filter: dots ? null : loners };
  const dash = dashed ? [5, 4].map((length) => length * devicePixelRatio) : [];
  return [{ stroke: colour(tone), width: 1.5, dash, points, spanGaps: Boolean(joined), auto: !unscaled }];
}

/** @param {{tone: string, values?: any, dashed?: boolean}} series */
function key({ tone, values, dashed }) {
  const line = dashed ? "i.key.dashed" : "i.key";
  return toned(el(values ? line : "i.key.area"), tone);
}

class Chart {
  /** @param {{title: string, x: Axis, y: Axis, height?: number, bare?: boolean, zoom?: boolean}} options */
  constructor(options) {
    this.options = { height: 230, ...options };
    this.tip = el("div.tip");
    this.legend = el("ul.legend");
    this.box = withAttributes(el("div.plot"), { role: "img", tabindex: "0", "aria-label": options.title });
    this.box.style.height = `${this.options.height}px`;
    this.box.onkeydown = (event) => this.step(event);
    this.box.onblur = () => this.plot?.setCursor({ left: -10, top: -10 });
    this.node = el("figure.chart", !options.bare && el("figcaption", options.title), this.box, this.legend);
    // This also fires when the chart enters and leaves the page.
    new ResizeObserver(() => this.fit()).observe(this.box);
    this.repaint = () => this.plot?.redraw(false);
  }

  /** @param {Drawing} drawing @returns {HTMLElement} */
  show(drawing) {
    const shape = JSON.stringify(drawing.series.map(({ label, unscaled }) => [label, unscaled]));
    if (shape !== this.shape) this.drop();
    Object.assign(this, { drawing, shape });
    this.data = [drawing.at, ...drawing.series.flatMap((s) => (s.values ? [s.values] : [s.high, s.low]))];
    const entries = new Map([...drawing.series, ...(drawing.spans ?? [])].map((each) => [each.label, each]));
    fill(this.legend, [...entries.values()].map((each) => el("li", key(each), each.label)));
    if (this.plot) this.plot.setData(this.data);
    else if (this.box.isConnected) this.fit();
    return this.node;
  }

  drop() {
    this.plot?.destroy();
    this.plot = null;
    DARK.removeEventListener("change", this.repaint);
  }

  fit() {
    const size = { width: this.box.clientWidth, height: this.options.height };
    if (!size.width || !this.drawing) return this.drop();
    if (this.plot) return this.plot.setSize(size);
    this.plot = new uPlot({ ...size, ...this.plotOptions() }, this.data, this.box);
    this.tip.hidden = true;
    this.plot.over.append(this.tip);
    DARK.addEventListener("change", this.repaint);
  }

  plotOptions() {
    const { x, y, zoom } = this.options;
    const [series, bands] = [[{}], []];
    for (const each of this.drawing.series) {
      const first = series.length;
      if (!each.values) bands.push({ series: [first, first + 1], fill: colour(each.tone, "33") });
      series.push(...seriesOptions(each));
    }
    const margin = x.time ? 30 : 1;
    const across = (_, min, max) => (min < max ? [min, max] : [min - margin, max + margin]);
    const upwards = (_, __, max) => [0, max > 0 ? max * 1.08 : 1];
    return {
      series,
      bands,
      padding: [8, x.time ? 24 : 16, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: Boolean(zoom), y: false } },
      tzDate: (time) => uPlot.tzDate(new Date(time * 1000), "Etc/UTC"),
      scales: { x: { time: Boolean(x.time), range: x.range ?? across }, y: { range: y.range ?? upwards } },
      axes: [
        axisOptions(x, { size: x.time && x.format !== clockSecond ? 38 : 22, space: x.time ? 70 : 44 }),
        axisOptions(y, { size: y.format === bytes ? 60 : 46 }),
      ],
      hooks: { drawAxes: [(plot) => this.shade(plot)], setCursor: [(plot) => this.readOut(plot)] },
    };
  }

  /** @param {uPlot} plot */
  shade(plot) {
    const { left, top, width, height } = plot.bbox;
    plot.ctx.save();
    for (const { from, to, tone } of this.drawing.spans ?? []) {
      const start = Math.max(left, plot.valToPos(from, "x", true));
      const end = Math.min(left + width, plot.valToPos(to, "x", true));
      plot.ctx.fillStyle = colour(tone, "26")();
      if (end > start) plot.ctx.fillRect(start, top, Math.max(2, end - start), height);
    }
    plot.ctx.restore();
  }

  /** @param {uPlot} plot */
  readOut({ cursor: { idx, left }, over }) {
    this.tip.hidden = idx == null || idx >= this.drawing.at.length;
    if (this.tip.hidden) return;
    const { x, y } = this.options;
    const text = ({ values, low, high }) =>
      values ? y.format(values[idx]) : `${y.format(low[idx])} to ${y.format(high[idx])}`;
    const lines = this.drawing.series
      .filter((series) => (series.values ?? series.high)[idx] != null)
      .map((series) => el("div", key(series), `${series.label}: `, el("b", text(series))));
    const place = x.format(this.drawing.at[idx]);
    const heading = el("div.muted", x.time ? place : `${x.label}: ${place}`);
    fill(this.tip, heading, lines.length ? lines : "No data");
    this.tip.classList.toggle("right", left < over.clientWidth / 2);
  }

  /** The arrow keys move the read-out, with Shift ten values at a time. @param {KeyboardEvent} event */
  step(event) {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key] * (event.shiftKey ? 10 : 1);
    if (!by || !this.plot) return;
    event.preventDefault();
    const { min, max } = this.plot.scales.x;
    const places = [...new Set(this.drawing.at)].filter((at) => at >= min && at <= max);
    const current = places.indexOf(this.drawing.at[this.plot.cursor.idx]);
    const next = current < 0 ? places.length - 1 : Math.max(0, Math.min(places.length - 1, current + by));
    this.plot.setCursor({ left: this.plot.valToPos(places[next], "x"), top: 1 });
  }
}

/** A chart that is drawn once. @param {ConstructorParameters<typeof Chart>[0] & Drawing} options */
const chart = (options) => new Chart(options).show(options);

/**
 * Puts curves that have their own x values on one axis, as uPlot needs. Between its own points a curve is
 * interpolated, so that the read-out compares all of them; one with dots is only joined.
 * @param {(Series & {at: number[]})[]} curves
 * @returns {Drawing}
 */
function aligned(curves) {
  const at = curves.flatMap((curve) => curve.at).sort((a, b) => a - b);
  const series = curves.map((curve) => {
    let next = 0;
    const values = at.map((x) => {
      if (curve.at[next] <= x) return curve.values[next++];
      if (curve.dots || next === 0 || next === curve.at.length) return null;
      const part = (x - curve.at[next - 1]) / (curve.at[next] - curve.at[next - 1]);
      return curve.values[next - 1] + part * (curve.values[next] - curve.values[next - 1]);
    });
    return { ...curve, values, joined: true };
  });
  return { at, series };
}

/**
 * Lays rows out on evenly spaced places, so that a place with no row becomes a hole.
 * @template Row
 * @param {number} first @param {number} last @param {number} step
 * @returns {{at: number[], column: (rows: Row[], place: (row: Row) => number, field: string) => any[]}}
 */
function evenly(first, last, step) {
  const at = Array.from({ length: Math.floor((last - first) / step) + 1 }, (_, i) => first + i * step);
  const column = (rows, place, field) => {
    const found = new Map(rows.map((row) => [place(row), row[field]]));
    return at.map((x) => found.get(x) ?? null);
  };
  return { at, column };
}
