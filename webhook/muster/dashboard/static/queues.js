// The queue tree, with what each queue uses against its limits and the cluster's size.

import { h, percent } from "./dom.js";
import { legend, more, note, nothing, section, table, unknown } from "./parts.js";
import { clock, joined, number } from "./words.js";

const COLUMNS_UP_TO = 4;
const base = (bar) => bar.resource.split("@")[0];
const isIdle = (bar) => bar.used === "0" && ![bar.max, bar.guaranteed, bar.observed].some(Boolean);

export function queues({ queues, hidden, queuesOf }) {
  const keys = legend(["within", "within guarantee"], ["used", "not guaranteed"], ["mark", "guaranteed, unused"]);
  const resources = [...new Set(queues.rows.flatMap((queue) => queue.bars.map(base)))];
  const columns = { name: "Queue", meters: "In use, of its max or else of the cluster", apps: "Apps", line: "In line" };
  const none = queuesOf ? `None. Is namespace ${queuesOf} labelled muster.sh/enabled=true?` : "No queues yet.";
  return section(
    "queues",
    queuesOf ? `Queues of namespace ${queuesOf}` : "Queues",
    queues.total > 0 && keys,
    hidden.queues ? unknown("queues", hidden.queues) : !queues.total && nothing(none),
    queues.total > 0 && table("queues", columns, queues.rows.map((queue) => row(queue, resources))),
    more("queues", queues),
    queuesOf && queues.total > 0 && note("The figures count the work of every namespace in these queues."),
  );
}

function row({ path, bars, flags, parent, unfolded, applications, maxApplications, waiting, budgets = [] }, resources) {
  const steps = path.split(".");
  const data = { "data-action": "fold", "data-path": path, "data-to": unfolded ? "fold" : "unfold" };
  const name =
    unfolded === null ? h(parent ? "b" : "span", steps.at(-1)) : h("button", { ...data, "aria-expanded": unfolded }, steps.at(-1));
  const tags = flags.map((flag) => h(flag.includes("over") ? "span.tag.bad" : "span.tag.Queued", flag));
  const shown = bars.filter((bar) => path === "root" || !isIdle(bar));
  // A resource keeps its column from row to row, as long as all of them fit side by side.
  const kinds = resources.length <= COLUMNS_UP_TO ? resources : [...new Set(shown.map(base))];
  const cells = kinds.map((kind) => h("div", shown.filter((bar) => base(bar) === kind).map((bar) => meter(bar, path))));
  const grid = h(`div.grid.of-${Math.min(resources.length, COLUMNS_UP_TO)}`, cells);
  return h(
    "tr",
    { "data-key": path, style: { "--depth": Math.min(steps.length, 8) } },
    h("td.name", { title: path }, name, " ", tags),
    h("td.meters", shown.length ? grid : !budgets.length && h("span.faint.idle", "nothing"), budgets.length > 0 && h("div.grid.of-2.budgets", budgets.map(budget))),
    h(applications ? "td.apps" : "td.apps.zero", number(applications), maxApplications > 0 && h("span.faint", ` of ${maxApplications}`)),
    h(waiting ? "td.line.waits" : "td.line.zero", number(waiting)),
  );
}

function meter(bar, path) {
  const { used, guaranteed, max, capacity, observed } = bar.shown;
  const whole = max ? `of max ${max}` : path === "root" && capacity && `of ${capacity}`;
  const limits = joined(whole, guaranteed && `${guaranteed} guaranteed`, observed && `${observed} observed`);
  const caption = h("div", h(bar.over ? "span.bad" : "span", h("b", used), ` ${bar.resource}`), " ", h("small", whole || !limits ? limits : `· ${limits}`));
  return h("div.meter", { "data-key": bar.resource, title: capacity && `The cluster has ${capacity}.` }, caption, track(bar));
}

function budget({ resource, hours, per, whenSpent, spentHours, leftHours, periodEnd }) {
  const rounded = (n) => number(Number(n.toFixed(n < 10 ? 2 : 0)));
  const until = clock(Date.parse(periodEnd) / 1000);
  const left = leftHours ? `${rounded(leftHours)} left` : `spent, so new work ${whenSpent === "wait" ? "waits" : "is opportunistic"} until ${until}`;
  const caption = h("div", h(leftHours ? "span" : "span.bad", h("b", rounded(spentHours)), ` ${resource} hours`), " ", h("small", `of ${number(hours)} this ${per} · ${left}`));
  const bar = track({ filled: leftHours ? spentHours / hours : 1, mark: 0, over: !leftHours });
  return h("div.meter", { "data-key": `${resource} ${per}`, title: `The budget starts anew at ${until}.` }, caption, bar);
}

export function track({ filled, mark, over }) {
  const layers = { mark, [over ? "over" : "used"]: filled, within: over ? 0 : Math.min(filled, mark) };
  return h("div.track", Object.entries(layers).map(([look, part]) => part > 0 && h(`i.${look}`, { style: { width: percent(part) } })));
}
