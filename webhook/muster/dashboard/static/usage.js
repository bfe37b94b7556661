// Resource-hours by day, by user, by queue and by kind of hardware.

import { addressOf, changed, chosen, exactly } from "./address.js";
import { answerTo } from "./asking.js";
import { h, percent } from "./dom.js";
import { asOf, choice, legend, note, nothing, pageHeading, pending, queuePath, section } from "./parts.js";
import { scopeOf } from "./status.js";
import { joined, number, sum } from "./words.js";

const OTHERS = "(others)";
const figure = (hours) => hours.toLocaleString("en", { maximumSignificantDigits: hours < 1 ? 1 : 3, notation: "compact" });
const base = (resource) => resource.split("@")[0];

export function usagePage(view) {
  const [days, search] = [chosen().get("days") === "30" ? "30" : "", chosen().get("q") ?? ""];
  const answer = answerTo(`usage?${new URLSearchParams({ days, q: search })}`);
  const charts = answer?.charts ?? [];
  const chart = charts.find((each) => each.resource === chosen().get("usage")) ?? charts[0];
  const resources = [...new Set(charts.map((each) => base(each.resource)))];
  const heading = pageHeading(
    "Usage",
    joined(search ? `Of the users, queues and namespaces that match “${search}”` : `In ${scopeOf(view)}`, asOf(answer)),
    chart && choice("Resource", "usage", base(chart.resource), resources.map((each) => [each, each])),
    choice("Period", "days", days, [["", "7 days"], ["30", "30 days"]]),
  );
  if (!chart) return [heading, pending(answer, "usage") || nothing(`None is recorded for the last ${days || 7} days.`)];
  const narrowed = (field) => ([name, hours]) => [name === OTHERS ? name : h("a", { href: changed({ q: exactly(field, name) }) }, queuePath(name || "(unknown)")), hours, name];
  return [
    heading,
    byDay(chart, answer.days),
    h("div.thirds", ranking("users", "By user", chart.users, narrowed("user")), ranking("by-queue", "By queue", chart.queues, narrowed("queue")), byFlavor(chart, charts)),
  ];
}

function byDay(chart, days) {
  const totals = days.map((_, day) => sum(chart.series.map((each) => each.hours[day])));
  const most = Math.max(...totals) || 1;
  const isLong = days.length > 7;
  const column = (name, day) => {
    const parts = chart.series.map(({ queue, hours }, n) =>
      h(`i.series-${n}`, { title: `${queue}: ${figure(hours[day])} ${chart.unit}`, style: { "flex-grow": hours[day] / (totals[day] || 1) } }),
    );
    const date = new Date(name).toLocaleDateString(undefined, { [isLong ? "day" : "weekday"]: isLong ? "numeric" : "short", timeZone: "UTC" });
    const pile = h("div.pile", { style: { height: percent(totals[day] / most) } }, !isLong && h("span", figure(totals[day])), parts);
    const label = `${name}: ${figure(totals[day])} ${chart.unit}`;
    return h("div.day", { title: label, role: "img", "aria-label": label }, h("div.plot", pile), h("small", (days.length - 1 - day) % (isLong ? 5 : 1) ? "" : date));
  };
  const wasted = joined(chart.preemptedHours >= 0.1 && `${figure(chart.preemptedHours)} were lost to preemption`, chart.unusedSeatHours >= 0.1 && `${figure(chart.unusedSeatHours)} more were held and unused`);
  return section(
    "usage",
    "By day",
    legend(...chart.series.map(({ queue, hours }, n) => [`series-${n}`, `${queue} ${figure(sum(hours))}`])),
    h("p.lead", h("b", `${number(chart.hours)} ${chart.unit}`), ` of ${chart.resource}`, wasted && h("span.faint", ` · ${wasted}`)),
    h(isLong ? "div.days.long" : "div.days", days.map(column)),
    note("Usage is recorded by days in UTC. The last one is today."),
  );
}

/** `shown` gives each row's label, hours and key. */
function ranking(id, title, { rows, total }, shown, ...rest) {
  const most = Math.max(...rows.map(([, hours]) => hours)) || 1;
  const line = ([label, hours, key]) =>
    h("li", { "data-key": key }, h("div", h("span", label), h("b", figure(hours))), h("div.track", h("i", { style: { width: percent(hours / most) } })));
  return section(id, title, total > rows.length && `the first ${rows.length} of ${number(total)}`, h("ol.ranking", rows.map(shown).map(line)), ...rest);
}

function byFlavor(chart, charts) {
  const resource = base(chart.resource);
  const rows = charts.filter((each) => each.resource.startsWith(`${resource}@`)).map((each) => [each.resource, each.hours]).sort((a, b) => b[1] - a[1]);
  const shown = ([name, hours]) => {
    const [flavor, isChosen] = [name.split("@")[1], name === chart.resource];
    const button = h("button.link", { "data-to": changed({ usage: isChosen ? resource : name }), "aria-pressed": isChosen }, flavor);
    return [[button, " · ", h("a.quiet.faint", { href: addressOf({ page: "nodes", flavor, resource }) }, "who has it now")], hours, name];
  };
  return rows.length > 0 && ranking("by-flavor", "By kind of hardware", { rows, total: rows.length }, shown, note("Choose a kind to see only its users and queues."));
}
