// The dashboard's frame: asking the API, the token, the state of the connection, and the data's health.
"use strict";

const POLL_MS = 1000;
const DEVICE_POLL_MS = 5000;
const PATIENCE_MS = 8000;
const TOKEN_KEY = "flowseer-token";

const STATES = {
  fresh: ["Fresh", "good"],
  stale: ["Stale", "warn"],
  unknown: ["No forecast", "muted"],
  loading: ["Loading", "muted"],
};

/** What each node was last drawn from. @type {Map<HTMLElement, string>} */
const drawnFrom = new Map();
let devicesSeen = { at: 0, summary: "" };
let lastAnswer = null;
let wake = () => {};

/** An answer of serve's that is not a success. */
class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** No answer came. */
class Unreachable extends Error {}

/** @param {string} path below /api/v1/ @returns {Promise<any>} */
async function ask(path) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response, body;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    response = await fetch(`api/v1/${path}`, { headers, signal, cache: "no-store" });
    body = await response.json();
  } catch {
    if (!response || response.ok) throw new Unreachable();
  }
  if (!response.ok) throw new Refusal(response.status, body?.error ?? `HTTP ${response.status}`);
  return body;
}

/** @param {"devices"|"streams"} kind @param {string} name */
const withHistory = (kind, name) => `${kind}/${encodeURIComponent(name)}?history=true`;

/**
 * Keeps a refusal of one name to that name's panel.
 * @param {(problem: HTMLElement) => void} fail @param {() => Promise<void>} act
 */
async function orRefusal(fail, act) {
  try {
    await act();
  } catch (error) {
    if (!(error instanceof Refusal) || error.status === 401) throw error;
    fail(notice(`This could not be read: ${error.message}`, "bad"));
  }
}

/** Waits for all even if one fails, so that polls never overlap. @param {Promise<void>[]} tasks */
async function allOf(tasks) {
  await Promise.allSettled(tasks);
  await Promise.all(tasks);
}

/**
 * Draws a node only if its data has changed, which spares the reader's focus, selection and scrolling.
 * @param {HTMLElement} node @param {any} data @param {() => Child|Child[]} draw
 */
function redraw(node, data, draw) {
  const text = JSON.stringify(data);
  if (drawnFrom.get(node) === text) return;
  drawnFrom.set(node, text);
  const scrolled = node.querySelector(".scroll")?.scrollTop;
  fill(node, draw());
  if (scrolled) node.querySelector(".scroll")?.scrollTo({ top: scrolled });
}

/** @param {keyof STATES} state */
const stateBadge = (state) => withAttributes(badge(...STATES[state]), { "data-state": state });

/** @param {string} label @param {string} tone @param {string} [message] */
function showConnection(label, tone, message) {
  redraw(byId("connection"), label, () => badge(label, tone));
  redraw(byId("banner"), message ?? null, () => message && notice(message, tone));
  byId("banner").hidden = !message;
}

/** @param {object} status */
function showStatus({ now, connection, problem, devices, rates, threshold, records, unusable_messages }) {
  byId("clock").textContent = `${dateSecond(now)} UTC`;
  if (connection === "disconnected") {
    const cause = problem ? ` (${problem})` : "";
    showConnection("No Kafka", "bad", `flowseer serve cannot reach Kafka${cause}. It keeps trying.`);
  } else if (connection === "loading") {
    showConnection("Loading", "muted", problem ?? "Reading the topics. What is shown is not complete yet.");
  } else {
    showConnection("Connected", "good", problem);
  }
  const lane = ({ state, origin }, format) => el("span", origin && `${format(origin)} `, stateBadge(state));
  const counted = ({ state, count }) => whole(count || state !== "loading" ? count : null);
  const vitals = facts([
    ["Rates forecast at", lane(rates, rates.state === "fresh" ? clockSecond : dateSecond)],
    ["Devices forecast at", lane(devices, devices.state === "fresh" ? clockMinute : dateMinute)],
    ["Streams", counted(rates)],
    ["Devices", counted(devices)],
    ["Elephant threshold", threshold ? `${bytes(threshold.bytes)} an hour` : MISSING],
    ["Flow records", whole(records || null)],
    unusable_messages > 0 && ["Messages that serve could not use", whole(unusable_messages)],
  ]);
  fill(byId("vitals"), vitals);
}

/** @param {object} status */
function showQuality({ quality, overlaps, gaps, records, connection }) {
  const raised = quality.filter(({ amount }) => amount > 0);
  redraw(byId("quality"), [raised, overlaps, records > 0], () => [
    el("h3", "Late, discarded and unmatched"),
    raised.length ? qualityTable(raised) : remark(records ? "Nothing." : "No records have been counted yet."),
    overlaps.length > 0 && el("h3", "Seen more than once in the last hour"),
    overlaps.length > 0 && overlapTable(overlaps),
  ]);
  redraw(byId("gaps"), [gaps, connection], () => [
    el("h3", "Latest gaps"),
    gaps.length ? gapTable(gaps) : remark(connection === "connected" ? "None." : "None has been read."),
  ]);
}

/** @param {boolean} refused whether a token was tried */
function askForToken(refused) {
  sessionStorage.removeItem(TOKEN_KEY);
  showConnection("Locked", "muted");
  fill(byId("refusal"), refused && notice("That token is wrong.", "bad")).hidden = !refused;
  byId("panels").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

/** @param {Error} error */
function showFailure(error) {
  if (error.status === 401) return askForToken(sessionStorage.getItem(TOKEN_KEY) != null);
  if (!(error instanceof Unreachable || error instanceof Refusal)) reportError(error);
  const cause = error instanceof Unreachable ? "cannot reach flowseer serve" : `failed (${error.message})`;
  const shown = lastAnswer ? ` What it shows is from ${dateSecond(lastAnswer)} UTC.` : "";
  showConnection("Disconnected", "bad", `This page ${cause}, and keeps trying.${shown}`);
  // Nothing can be called fresh any more, until it is drawn again from a new answer.
  for (const old of document.querySelectorAll("[data-state=fresh]")) old.replaceWith(stateBadge("stale"));
  for (const id of ["elephants", "device"]) drawnFrom.delete(byId(id));
  devicesSeen.at = 0;
  byId("panels").classList.add("cut-off");
}

/** @param {object} status */
async function refreshDevices(status) {
  const summary = JSON.stringify([status.connection, status.devices]);
  if (summary === devicesSeen.summary && Date.now() - devicesSeen.at < DEVICE_POLL_MS) return;
  await refreshElephants(status);
  await allOf([refreshDevice(), refreshMatches()]);
  devicesSeen = { at: Date.now(), summary };
}

async function refresh() {
  const untried = !lastAnswer && !sessionStorage.getItem(TOKEN_KEY);
  if (untried && (await ask("access")).token_needed) return askForToken(false);
  const status = await ask("status");
  byId("panels").hidden = false;
  await allOf([refreshStreams(status), refreshDevices(status)]);
  lastAnswer = status.now;
  showStatus(status);
  showQuality(status);
  byId("panels").classList.remove("cut-off");
}

async function poll() {
  for (;;) {
    const due = new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, POLL_MS);
    });
    if (!document.hidden && byId("sign-in").hidden) await refresh().catch(showFailure);
    await due;
  }
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  byId("token").value = "";
  // Anything else cannot be sent in a header.
  if (!/^[ -~]+$/.test(token)) return askForToken(true);
  sessionStorage.setItem(TOKEN_KEY, token);
  byId("sign-in").hidden = true;
  wake();
};
byId("window").onchange = byId("stream-picker").onchange = document.onvisibilitychange = () => wake();
listenToSearch();
showConnection("Connecting", "muted");
poll();
