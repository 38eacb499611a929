// Elements and number formats for both pages. Text only ever enters a page as a text node.
"use strict";

/** @typedef {Node|string|null|undefined|false} Child */

/** Stands for what is not known, which is never shown as zero. */
const MISSING = "–";
const HOUR = 3600;

/**
 * @param {string} name a tag with its classes, as in "p.muted.small"
 * @param {...(Child|Child[])} children of which the empty ones are left out
 * @returns {HTMLElement}
 */
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  return fill(node, ...children);
}

/** Replaces a node's children. @param {HTMLElement} node @param {...(Child|Child[])} children */
function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter(Boolean));
  return node;
}

/** @param {HTMLElement} node @param {Object<string, string>} attributes */
function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** @param {HTMLElement} node @param {string} tone the name of a colour in theme.css */
function toned(node, tone) {
  node.style.setProperty("--tone", `var(--${tone})`);
  return node;
}

/** @param {string} id */
const byId = (id) => document.getElementById(id);

/** @param {string} text @param {string} tone */
const badge = (text, tone) => toned(el("span.badge", text), tone);

/** @param {string} text @param {string} [tone] */
const notice = (text, tone = "warn") => toned(el("p.notice", text), tone);

/** @param {string} text */
const remark = (text) => el("p.muted.small", text);

/** @param {string} text @param {() => void} act */
const linkButton = (text, act) => Object.assign(el("button.link", text), { type: "button", onclick: act });

/** @param {Array<[string, Child]|false|null>} pairs */
function facts(pairs) {
  const fact = ([term, value]) => el("div", el("dt", term), el("dd", value));
  return el("dl.facts", pairs.filter(Boolean).map(fact));
}

/**
 * A table that scrolls by itself if it does not fit.
 * @template Row
 * @param {string} label
 * @param {Row[]} rows
 * @param {Array<[string, (row: Row) => Child, string?]|false|null>} columns heading, cell and class
 */
function table(label, rows, columns) {
  const shown = columns.filter(Boolean);
  const cell = (tag, style, content) => el(style ? `${tag}.${style}` : tag, content);
  const head = el("tr", shown.map(([heading, , style]) => cell("th", style, heading)));
  const body = rows.map((row) => el("tr", shown.map(([, show, style]) => cell("td", style, show(row)))));
  const node = withAttributes(el("table", el("thead", head), el("tbody", body)), { "aria-label": label });
  return el("div.scroll", node);
}

/**
 * Makes a format that passes null on as missing.
 * @param {(value: any, ...more: any[]) => string} format
 */
function known(format) {
  return (value, ...more) => (value == null ? MISSING : format(value, ...more));
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

const whole = known((value) => WHOLE.format(value));
const decimal = known((value) => (Math.abs(value) < 100 ? THREE_DIGITS : WHOLE).format(value));
const short = known((value) => SHORT.format(value));
const score = known((value) => value.toFixed(3));
const chance = known((value) => `${Math.round(100 * value)}%`);
const percent = known((share) => (share > 0 && share < 1e-5 ? "<0.001%" : `${decimal(100 * share)}%`));

const bytes = known((value) => {
  const units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
  // Rounded first, so that 999.9 kB becomes 1 MB.
  const rounded = Number(value.toPrecision(3));
  const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(1, Math.abs(rounded))) / 3));
  return `${decimal(rounded / 1000 ** power)} ${units[power]}`;
});

/** @param {number} amount @param {string} noun */
const plural = (amount, noun) => `${whole(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {string|number} time RFC 3339 or Unix seconds @returns {number} Unix seconds */
const unix = (time) => (typeof time === "number" ? time : Date.parse(time) / 1000);

/** @param {number} from @param {number} to the part of "2024-03-25 14:00:09" to keep */
function timeFormat(from, to) {
  return known((time) => new Date(unix(time) * 1000).toISOString().replace("T", " ").slice(from, to));
}

const dateSecond = timeFormat(0, 19);
const dateMinute = timeFormat(0, 16);
const clockSecond = timeFormat(11, 19);
const clockMinute = timeFormat(11, 16);

const duration = known((seconds) => {
  const units = [[86400, "days"], [HOUR, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${decimal(Math.round((10 * seconds) / size) / 10)} ${unit}`;
});

/** @param {{start: string, end: string|null}} span */
const lasted = ({ start, end }) => (end == null ? "going on" : duration(unix(end) - unix(start)));

/** @param {{counter: string, meaning: string, amount: number, share: number|null}[]} counters */
function qualityTable(counters) {
  return table("Data quality", counters, [
    ["What", (row) => el("div", row.meaning, el("div.muted.small", row.counter)), "text"],
    ["Amount", (row) => (/(^|_)bytes(_|$)/.test(row.counter) ? bytes : whole)(row.amount)],
    ["Share", (row) => percent(row.share)],
  ]);
}

/** @param {{field: string, value: string, share_before: number, share: number}[]} causes */
const causeList = (causes) =>
  causes.map((cause) => `${cause.field} ${cause.value} (${percent(cause.share_before)} to ${percent(cause.share)})`).join(", ");

/** @param {{start: string, end: string, stream: string|null, exporters?: string[]}[]} gaps */
function gapTable(gaps) {
  return table("Gaps", gaps, [
    ["In", (gap) => gap.stream ?? el("em", gap.exporters ? `volumes of ${gap.exporters.join(", ")}` : "hourly volumes"), "text"],
    ["From (UTC)", (gap) => dateSecond(gap.start), "left"],
    ["Length", lasted],
  ]);
}

/** @param {{point: string, with: string, bytes: number, duplicate_bytes: number, suspected: boolean}[]} overlaps */
function overlapTable(overlaps) {
  const share = (row) => `${whole((100 * row.duplicate_bytes) / row.bytes)}%`;
  return table("Overlapping observation points", overlaps, [
    ["Point", (row) => row.point, "text"],
    ["With", (row) => row.with, "text"],
    ["Overlap", (row) => (row.suspected ? "suspected, and added up" : share(row))],
    ["Counted once", (row) => bytes(row.duplicate_bytes)],
  ]);
}
