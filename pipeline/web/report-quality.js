// The report on the input: what was missing, late or discarded, and who exported it.
"use strict";

const MOST_EXPORTERS = 200;

/** @param {{count: number, longest: object[]}} gaps */
function gapsCard({ count, longest }) {
  const cut = count > longest.length ? ` These are the ${longest.length} longest.` : "";
  return el(
    "div.card.stack",
    el("h3", "Gaps"),
    remark(count ? `${plural(count, "gap")}: time that was not observed, and is not scored.${cut}` : "None."),
    count > 0 && gapTable(longest),
  );
}

/** @param {{counter: string, amount: number}[]} quality */
function countersCard(quality) {
  const raised = quality.filter(({ amount }) => amount > 0);
  const zero = quality.filter(({ amount }) => !amount).map(({ counter }) => counter.replaceAll("_", " "));
  return el(
    "div.card.stack",
    el("h3", "Late, discarded and unmatched"),
    raised.length > 0 && qualityTable(raised),
    zero.length > 0 && remark(`None of these: ${zero.join(", ")}.`),
  );
}

/** @param {Object<string, object>} exporters */
function exportersCard(exporters) {
  const rows = Object.entries(exporters)
    .map(([address, seen]) => ({ ...seen, address }))
    .sort((a, b) => b.bytes - a.bytes);
  if (!rows.length) return null;
  return el(
    "div.card.stack",
    el("h3", "Exporters"),
    rows.length > MOST_EXPORTERS &&
      remark(`The ${MOST_EXPORTERS} with the most bytes, of ${whole(rows.length)}; scores.json has all.`),
    table("Exporters", rows.slice(0, MOST_EXPORTERS), [
      ["Exporter", (row) => row.address, "text"],
      ["Records", (row) => whole(row.records)],
      ["Bytes", (row) => bytes(row.bytes)],
      ["Sampling", (row) => (row.sampling_rate == null ? MISSING : `1 in ${whole(row.sampling_rate)}`)],
      ["Clock skew (s)", (row) => decimal(row.clock_skew_seconds)],
      ["Sequence gaps", (row) => whole(row.sequence_gaps)],
      ["Missed datagrams", (row) => whole(row.missed_datagrams)],
      ["Missed records", (row) => whole(row.missed_records)],
      ["Missing templates", (row) => whole(row.missing_templates?.length)],
      ["Abandoned sets", (row) => whole(row.abandoned_sets)],
    ]),
  );
}

/** @param {object} scores @returns {Child[]} */
function qualitySection({ gaps, quality, counters, exporters, overlaps }) {
  const read = `${plural(counters.records, "flow record")} reported ${bytes(counters.reported_bytes)}.`;
  return [
    counters.records > 0 && el("p.muted", read),
    el("div.columns", countersCard(quality), gapsCard(gaps)),
    exportersCard(exporters),
    overlaps.length > 0 && el("div.card.stack", el("h3", "Seen more than once"), overlapTable(overlaps)),
  ];
}
