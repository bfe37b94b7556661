// The queue tree, with what each queue uses against its limits, and the budgets.

import { addressOf, exactly, folded } from "./address.js";
import { h, percent } from "./dom.js";
import { jobsOf, legend, more, nothing, pageHeading, queuePath, section, unknown } from "./parts.js";
import { preemptions } from "./preemptions.js";
import { scopeOf } from "./status.js";
import { clock, joined, number, seconds } from "./words.js";

const COLUMNS_UP_TO = 4;
const base = (bar) => bar.resource.split("@")[0];
// CPU and memory by flavor would treble each row, so they show only where they are limited.
const isMinor = (bar) => /^(cpu|memory)@/.test(bar.resource) && !bar.max && !bar.guaranteed;
const isIdle = (bar) => bar.used === "0" && ![bar.max, bar.guaranteed, bar.observed].some(Boolean);

export function queuesPage(view) {
  const { budgets, hasAllQueues } = view;
  return [
    pageHeading("Queues", !hasAllQueues && `Those of ${scopeOf(view)}. The figures count the work of every namespace in them.`),
    budgets.total > 0 && section("budgets", "Budgets", budgets.total > 1 && "nearest to spent first", h("ul.budgets", budgets.rows.map(budget)), more("budgets", budgets)),
    tree(view),
    preemptions(view),
  ];
}

function tree({ queues, hidden, hasAllQueues }) {
  const keys = legend(["within", "within guarantee"], ["used", "not guaranteed"], ["mark", "guaranteed, unused"]);
  const resources = [...new Set(queues.rows.flatMap((queue) => queue.bars.map(base)))];
  const columns = { name: "Queue", meters: "In use, of its max or else of all nodes", apps: "Apps", line: "In line" };
  const headings = Object.entries(columns).map(([look, text]) => h(`th.${look}`, { scope: "col" }, text));
  const none = hasAllQueues ? "No queues yet." : "None. Is the namespace labelled muster.sh/enabled=true?";
  return section(
    "queues",
    "Shares",
    queues.total > 0 && keys,
    hidden.queues ? unknown("queues", hidden.queues) : !queues.total && nothing(none),
    queues.total > 0 && h("table.queues", h("thead", h("tr", headings)), h("tbody", { id: "queues" }, queues.rows.map((queue) => row(queue, resources)))),
    more("queues", queues),
  );
}

function row({ path, bars, flags, parent, unfolded, applications, maxApplications, waiting }, resources) {
  const steps = path.split(".");
  const fold = unfolded !== null && h("button.fold", { "data-to": folded(path, unfolded), "aria-expanded": unfolded, "aria-label": `Queues below ${path}` });
  const name = [fold, jobsOf("queue", path, parent ? h("b", steps.at(-1)) : steps.at(-1))];
  const tags = flags.map((flag) => h(flag.includes("over") ? "span.tag.red" : "span.tag.amber", flag));
  const shown = bars.filter((bar) => !isMinor(bar) && (path === "root" || !isIdle(bar)));
  // A resource keeps its column from row to row, as long as all of them fit side by side.
  const kinds = resources.length <= COLUMNS_UP_TO ? resources : [...new Set(shown.map(base))];
  const cells = kinds.map((kind) => h("div", shown.filter((bar) => base(bar) === kind).map((bar) => meter(bar, path))));
  const grid = h(`div.grid.of-${Math.min(resources.length, COLUMNS_UP_TO)}`, cells);
  return h(
    "tr",
    { "data-key": path, style: { "--depth": Math.min(steps.length, 8) } },
    h("td.name", { title: path }, name, " ", tags),
    h("td.meters", shown.length ? grid : h("span.faint.idle", "nothing")),
    h(applications ? "td.apps" : "td.apps.zero", number(applications), maxApplications > 0 && h("span.faint", ` of ${maxApplications}`)),
    h(waiting ? "td.line.waits" : "td.line.zero", number(waiting)),
  );
}

function meter(bar, path) {
  const { used, guaranteed, max, capacity, observed } = bar.shown;
  const whole = max ? `of max ${max}` : path === "root" && capacity && `of ${capacity} installed`;
  const limits = joined(whole, guaranteed && `${guaranteed} guaranteed`, observed && `${observed} observed`);
  const [resource, flavor = ""] = bar.resource.split("@");
  const name = h("a.quiet", { href: addressOf({ page: "nodes", resource, flavor }) }, bar.resource);
  const caption = h("div", h(bar.over ? "span.bad" : "span", h("b", used), " ", name), " ", h("small", whole || !limits ? limits : `· ${limits}`));
  return h("div.meter", { "data-key": bar.resource, title: capacity && `The nodes have ${capacity}, cordoned ones included.` }, caption, track(bar));
}

function budget({ queue, resource, hours, per, whenSpent, spentHours, leftHours, periodEnd }) {
  const until = clock(seconds(periodEnd));
  const left = leftHours ? `${number(leftHours)} left until ${until}` : `Spent, so new work ${whenSpent === "wait" ? "waits" : "is opportunistic"} until ${until}`;
  return h(
    "li",
    { "data-key": `${queue} ${resource} ${per}` },
    h("a", { href: addressOf({ page: "usage", q: exactly("queue", queue), usage: resource, days: per === "month" ? 30 : "" }) }, queuePath(queue)),
    h("div", h("b", number(spentHours)), h("span.faint", ` of ${number(hours)} ${resource} hours this ${per}`)),
    track({ filled: leftHours ? spentHours / hours : 1, mark: 0, over: !leftHours }),
    h(leftHours ? "small" : "small.bad", left),
  );
}

function track({ filled, mark, over }) {
  const layers = { mark, [over ? "over" : "used"]: filled, within: over ? 0 : Math.min(filled, mark) };
  return h("div.track", Object.entries(layers).map(([look, part]) => part > 0 && h(`i.${look}`, { style: { width: percent(part) } })));
}
