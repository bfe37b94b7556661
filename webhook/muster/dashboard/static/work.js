// The work that waits, and the rows that open.

import { chosen } from "./address.js";
import { detail } from "./detail.js";
import { h } from "./dom.js";
import { more, note, nothing, queuePath, section, table } from "./parts.js";
import { count, duration, fromNow, joined, shortened } from "./words.js";

export function waiting(view) {
  const { waiting, hidden, now } = view;
  const columns = { name: "Work", queue: "Queue", asks: "Asks for", why: "Why it waits", waited: "Waited", start: "Starts" };
  return section(
    "waiting",
    "Waiting",
    waiting.total > 1 && "longest wait first",
    hidden.pods && note(`Only gangs are shown, as you may not read pods. To see the rest, ${hidden.pods}.`),
    waiting.total ? table("waiting", columns, workRows(view, "waiting", (row) => cells(row, now))) : !hidden.pods && nothing("Nothing waits."),
    more("waiting", waiting),
  );
}

function cells(row, now) {
  const others = joined(row.running && `${row.running} running`, row.held && `${row.held} held`, row.minimum > row.waiting && `gang of ${row.minimum}`);
  const start = row.expectedStart ? fromNow(row.expectedStart, now) : "–";
  return [
    h("td.queue", queuePath(row.queue)),
    h("td.asks", h("div", count(row.waiting, "pod"), others && h("span.faint", ` · ${others}`)), h("small", row.asks)),
    h("td.why", h(`span.tag.${row.phase.replace(" ", "")}`, row.phase), " ", row.reserved && [h("span.tag.Reserving", "reserved"), " "], h("span.message", row.message)),
    h("td.waited", row.since ? duration(now - row.since) : "–"),
    h(row.expectedStart ? "td.start" : "td.start.zero", start),
  ];
}

/** The open row follows its work, when that has moved to another list. */
export function openRow(view) {
  const query = chosen();
  for (const list of [query.get("in"), "waiting", "running"].filter((name) => ["waiting", "running", "planned"].includes(name))) {
    const row = view[list].rows.find((each) => each.id === query.get("open"));
    if (row) return { list, row };
  }
  return {};
}

export function workRows(view, list, cellsOf) {
  const open = openRow(view);
  return view[list].rows.flatMap((row) => {
    const isOpen = open.list === list && open.row === row;
    const [kind, own] = row.job ? row.job.split("/") : [row.kind, row.name];
    const button = h("button", { "aria-expanded": isOpen, title: row.name }, shortened(own));
    const name = h("td.name", button, h("small", joined(`${kind} in ${row.namespace}`, row.user)));
    const data = { "data-key": row.id, "data-action": "open", "data-id": row.id, "data-list": list, "data-is-open": isOpen };
    const line = h(isOpen ? "tr.work.open" : "tr.work", data, name, cellsOf(row));
    return isOpen ? [line, h("tr.detail", h("td", { colspan: line.cells.length }, detail(row, view.now)))] : [line];
  });
}
