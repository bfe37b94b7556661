// Who was preempted, and for whom.

import { h } from "./dom.js";
import { badge, jobLink, more, nothing, queuePath, section, statement, unknown } from "./parts.js";
import { clock, count, joined, seconds } from "./words.js";

export function preemptions({ preemptions, hidden }) {
  return section(
    "preemptions",
    ["Recent preemptions", !hidden.preemptions && badge(preemptions.total)],
    "while their Events last, by default an hour",
    hidden.preemptions ? unknown("Events", hidden.preemptions) : !preemptions.total && nothing("None."),
    preemptions.total > 0 && h("ul.jobs", { id: "preemptions" }, preemptions.rows.map(row)),
    more("preemptions", preemptions),
  );
}

function asker(each) {
  if (each.for) return [h("span", `for ${each.forJob ?? each.for}`), h("small", queuePath(each.forQueue))];
  if (each.booking) return `for booking ${each.booking}`;
  return each.queue && "for a lowered max";
}

function row(each) {
  const victim = `${each.namespace}/${each.victimJob ?? each.victim}`;
  const lost = joined(each.pods && count(each.pods, "pod"), each.seats && count(each.seats, "unused seat"), each.user, each.queue ?? "queue unknown");
  return h(
    "li",
    { "data-key": each.id },
    h("div.name", each.address ? jobLink(each.address, victim) : h("b", victim), h("small", lost)),
    h("div.size.asker", asker(each)),
    h("div.what", statement(each.message)),
    h("div.when", clock(seconds(each.time))),
  );
}
