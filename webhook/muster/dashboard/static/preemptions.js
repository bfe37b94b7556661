// Who was preempted, and for whom.

import { h } from "./dom.js";
import { more, nothing, queuePath, section, table, unknown } from "./parts.js";
import { clock, count, joined } from "./words.js";

export function preemptions({ preemptions, hidden }) {
  const columns = { when: "When", victim: "Victim", asker: "For" };
  return section(
    "preemptions",
    "Recent preemptions",
    "while their Events last, by default an hour",
    hidden.preemptions ? unknown("Events", hidden.preemptions) : !preemptions.total && nothing("None."),
    preemptions.total > 0 && table("preemptions", columns, preemptions.rows.map(row)),
    more("preemptions", preemptions),
  );
}

function asker(each) {
  if (each.for) return [h("b", each.forJob ?? each.for), h("small", queuePath(each.forQueue))];
  if (each.booking) return ["booking ", h("b", each.booking)];
  return each.queue && "a lowered max";
}

function row(each) {
  const lost = joined(each.pods && count(each.pods, "pod"), each.seats && count(each.seats, "unused seat"));
  return h(
    "tr",
    { "data-key": each.id },
    h("td.when", clock(Date.parse(each.time) / 1000)),
    h("td.victim", h("b", `${each.namespace}/${each.victimJob ?? each.victim}`), lost && h("span.faint", ` ${lost}`), h("small", queuePath(each.queue ?? "queue unknown"))),
    h("td.asker", asker(each)),
    h("td.why", h("small", each.message)),
  );
}
