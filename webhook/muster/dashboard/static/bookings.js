// The bookings that are open or ahead, with their nodes and the running work that they will preempt.

import { h } from "./dom.js";
import { more, note, queuePath, section, table } from "./parts.js";
import { clock, count, duration, fromNow, number } from "./words.js";

export function bookings({ bookings, now, namespace }) {
  const { total, rows, problem, asOf } = bookings;
  const columns = { name: "Booking", span: "When", nodes: "Nodes", meets: `Will preempt${namespace ? " here" : ""}` };
  return total > 0 && section(
    "bookings",
    "Bookings",
    asOf && !problem && `running work as of ${clock(asOf)}`,
    table("bookings", columns, rows.map((each) => row(each, now, problem))),
    more("bookings", bookings),
    problem && note(`Which work they will preempt is unknown: ${problem}.`),
  );
}

function row({ name, queue, start, end, wanted, picked = [], count: has, nodes, unusable, meets }, now, problem) {
  const [from, until] = [start, end].map((time) => Date.parse(time) / 1000);
  const size = has < (wanted ?? 1) ? h("span.bad", wanted ? `${number(has)} of ${count(wanted, "node")}` : "no node") : count(has, "node");
  const names = picked.length ? { names: picked.slice(0, 20), total: picked.length } : nodes;
  return h(
    "tr",
    { "data-key": name },
    h("td.name", h("b", name), h("small", queue ? queuePath(queue) : "maintenance")),
    h("td.span", from > now ? `${fromNow(from, now)}, for ${duration(until - from)}` : `now, ends ${fromNow(until, now)}`, h("small", `${clock(from)} to ${clock(until)}`)),
    h("td.nodes", size, names && h("small", listed(names)), unusable?.total > 0 && h("small.bad", `cannot be used: ${listed(unusable)}`)),
    h("td.meets", meets?.total ? listed(meets) : h("span.faint", meets ? "nothing" : problem ? "unknown" : "asking …")),
  );
}

const listed = ({ names, total }) => names.join(", ") + (total > names.length ? ` and ${number(total - names.length)} more` : "");
