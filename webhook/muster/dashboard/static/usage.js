// Resource-hours of the last days.

import { chosen } from "./address.js";
import { h, percent } from "./dom.js";
import { legend, note, section } from "./parts.js";
import { clock } from "./words.js";

const figure = (hours) => hours.toLocaleString("en", { maximumSignificantDigits: hours < 1 ? 1 : 3, notation: "compact" });
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

export function usage({ usage }) {
  const title = usage?.namespace ? `Usage by day in ${usage.namespace}` : "Usage by day";
  if (!usage?.charts?.length) {
    const why = !usage ? "Reading …" : usage.problem ? `Unknown: ${usage.problem}.` : "None is recorded for the last 7 days.";
    return section("usage", title, "", note(why));
  }
  const chart = usage.charts.find((each) => each.resource === chosen().get("usage")) ?? usage.charts[0];
  const choices = usage.charts.map(({ resource }) =>
    h("button.choice", { "data-action": "usage", "data-resource": resource, "aria-pressed": resource === chart.resource }, resource),
  );
  const totals = usage.days.map((_, day) => sum(chart.series.map((each) => each.hours[day])));
  const most = Math.max(...totals) || 1;
  const column = (name, day) => {
    const parts = chart.series.map(({ queue, hours }, n) =>
      h(`i.series-${n}`, { title: `${queue}: ${figure(hours[day])} ${chart.unit}`, style: { "flex-grow": hours[day] / (totals[day] || 1) } }),
    );
    const date = new Date(name).toLocaleDateString(undefined, { weekday: "short", timeZone: "UTC" });
    const stack = h("div.stack", { style: { height: percent(totals[day] / most) } }, h("span", figure(totals[day])), parts);
    return h("div.day", { title: name }, h("div.room", stack), h("small", day === totals.length - 1 ? "today" : date));
  };
  return section(
    "usage",
    title,
    choices,
    h("div.days", usage.days.map(column)),
    h("div.aside", legend(...chart.series.map(({ queue, hours }, n) => [`series-${n}`, `${queue} ${figure(sum(hours))}`]))),
    note(`In ${chart.unit} of ${chart.resource}, by days in UTC, as of ${clock(usage.asOf)}.`),
  );
}
