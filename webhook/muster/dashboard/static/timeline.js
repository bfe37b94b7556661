// Running work up to its expected end, and the starts that are planned.

import { h, percent } from "./dom.js";
import { legend, more, note, nothing, section } from "./parts.js";
import { count, duration, fromNow, joined } from "./words.js";
import { workRows } from "./work.js";

const STEPS = [60, 300, 900, 1800, 3600, 7200, 14400, 43200, 86400, 172800, 604800];
const BASES = { Limits: "from limits", History: "from estimates" };

export function timeline(view) {
  const { running, planned, now, hidden, knowsReservations } = view;
  const axis = axisOf([...running.rows, ...planned.rows], now);
  const cells = (draw) => (row) => {
    const [spans, words] = draw(row, now, axis);
    const lane = h("div.lane", spans, h("i.now", { style: { left: percent(axis.at(now)) } }));
    return [h("td.size", ...size(row, draw === ran)), h("td.time", lane, h("small", words))];
  };
  const ticks = axis.ticks.map((offset) => {
    const text = offset ? `${offset < 0 ? "−" : "+"}${duration(Math.abs(offset))}` : "now";
    return h("span", { style: { left: percent(axis.at(now + offset)) } }, text);
  });
  const head = h("thead", h("tr", h("th.name", "Work"), h("th.size", "Size"), h("th.time", h("div.ticks", ticks))));
  const keys = legend(["within", "has run"], ["mark", "estimate"], ["limit", "until its limit"], ["planned", "planned"]);
  const list = (name, draw) => {
    const rest = more(name, view[name]);
    return h("tbody", { id: name }, workRows(view, name, cells(draw)), rest && h("tr.rest", h("td", { colspan: 3 }, rest)));
  };
  const any = running.total + planned.total > 0;
  return section(
    "timeline",
    "Running and planned",
    any && keys,
    any ? h("table.timeline", head, list("running", ran), list("planned", plan)) : !hidden.pods && nothing("Nothing runs."),
    hidden.pods && note("Only gangs are shown, as you may not read pods."),
    !knowsReservations && view.waiting.total > 0 && note("Which work has a reservation is unknown. The ClusterRole muster-viewer, bound cluster-wide, shows that."),
  );
}

/** Whole steps, so that the scale stands still between updates. The past gets no more room than the future. */
function axisOf(rows, now) {
  const ends = rows.flatMap((row) => [row.limitEnds, row.estimateEnds, row.expectedStart && row.expectedStart + (row.limit ?? (row.expectedStart - now) / 4)]);
  const ahead = Math.max(0, ...ends.filter(Boolean).map((end) => end - now));
  const longest = Math.max(0, ...rows.map((row) => now - (row.started ?? now)));
  const behind = ahead ? Math.min(longest, Math.max(ahead, 3600)) : longest;
  const step = STEPS.find((each) => ahead + behind <= 4 * each) ?? STEPS.at(-1);
  const [before, after] = [behind, ahead].map((time) => Math.min(Math.max(Math.ceil(time / step), 1), 4));
  const ticks = Array.from({ length: before + after + 1 }, (_, n) => (n - before) * step);
  return { ticks, at: (time) => Math.min(Math.max(((time - now) / step + before) / (before + after), 0), 1) };
}

function span(axis, look, from, to) {
  const left = Math.min(axis.at(from), 0.98); // A bar has a least width, which has to stay within its lane.
  return h(`i.${look}`, { style: { left: percent(left), width: percent(axis.at(to) - left) } });
}

function size(row, runs) {
  const seats = row.minimum > row.running ? `${row.running} of ${count(row.minimum, "pod")}` : count(row.running, "pod");
  const pods = runs ? `${seats}${row.held ? ` (${row.held} held)` : ""}` : count(Math.max(row.waiting, row.minimum), "pod");
  return [h("div", pods, h("span.faint", ` in ${row.queue.split(".").at(-1)}`)), h("small", runs ? row.uses : row.asks)];
}

function ran({ started, limitEnds, estimateEnds }, now, axis) {
  const estimate = estimateEnds && (!limitEnds || estimateEnds < limitEnds) && estimateEnds;
  const spans = [
    limitEnds ? span(axis, "limit", now, Math.max(limitEnds, now)) : !(estimate > now) && span(axis, "endless", now, Infinity),
    estimate > now && span(axis, "mark", now, estimate),
    span(axis, "within", started ?? now, now),
  ];
  const expected = estimate && (estimate > now ? `should end ${fromNow(estimate, now)}` : "past its estimate");
  const limit = limitEnds ? `limit ends it ${fromNow(limitEnds, now)}` : "no time limit";
  return [spans, joined(started && `has run ${duration(now - started)}`, expected, limit)];
}

function plan({ reserved, expectedStart, expectedFrom, limit }, now, axis) {
  if (!expectedStart) return [[], "reserved · open the row for its start"];
  const start = Math.max(expectedStart, now);
  const spans = [span(axis, limit ? "planned" : "planned.fading", start, start + (limit ?? Infinity))];
  return [spans, joined(reserved && "reserved", `starts ${fromNow(start, now)}, ${BASES[expectedFrom] ?? "at a guess"}`)];
}
