// Reservations, bookings and runs against time. Each plan is drawn with the work that it waits for or will preempt.

import { changed, chosen, chosenNumber } from "./address.js";
import { answerTo } from "./asking.js";
import { h, percent } from "./dom.js";
import { expectedEnd } from "./jobs.js";
import { asOf, badge, choice, jobLink, legend, more, note, nothing, pageHeading, pending, runTime, section } from "./parts.js";
import { briefly, clock, count, duration, fromNow, joined, number, seconds } from "./words.js";

const [HOUR, DAY] = [3600, 86400];
const ZOOMS = [900, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 3 * DAY, 7 * DAY, 30 * DAY];
const STEPS = [300, 900, 1800, HOUR, 3 * HOUR, 6 * HOUR, DAY, 2 * DAY, 7 * DAY];
const BASES = { Limits: "from time limits", History: "from estimates" };
const PAST = 0.15; // The part of the axis that lies before now.
const RELATED_AT_FIRST = 4;

export function timelinePage(view) {
  const { running, planned, now } = view;
  const answer = answerTo("plans");
  const { jobs = {}, reservations = [], bookings = view.bookings.map(recorded) } = answer ?? {};
  const ends = running.rows.map((job) => job.estimateEnds ?? job.limitEnds);
  const axis = axisOf([...ends, ...planned.rows.map((job) => job.expectedStart)], reservations.map((each) => each.start), now);
  const holders = new Set(reservations.map((each) => each.holder));
  const expected = planned.rows.filter((job) => !holders.has(job.id));
  const chart = (name, lanes) => h("div.chart", ticks(axis), h("ul.lanes", { id: name }, lanes));
  return [
    pageHeading("Timeline", "What runs, what is promised, and what waits for what.", controls(axis)),
    h("div.toolbar", h("div.aside", legend(["now", "now"], ["within", "has run"], ["mark", "estimate"], ["limit", "until its limit"], ["planned", "planned"], ["booked", "booking"]))),
    section(
      "planned",
      "Planned starts",
      joined(chosen().get("q") && "reservations are shown whatever the search", asOf(answer)),
      reservations.length + expected.length > 0
        ? chart("planned", [...reservations.map((each, n) => reservation(each, n, jobs, axis)), ...expected.map((job) => lane(job.address, label(job), ...plan(job, axis), axis))])
        : answer?.reservations && nothing("No start is planned."),
      more("planned", planned),
      pending(answer, "the reservations"),
    ),
    bookings.length > 0 && section("bookings", ["Bookings", badge(bookings.length)], chosen().get("q") && "shown whatever the search", chart("bookings", bookings.map((each) => booking(each, jobs, axis)))),
    section(
      "running",
      ["Running", badge(running.total)],
      running.total > 1 && "soonest end first",
      running.total ? chart("running", running.rows.map((job) => lane(job.address, label(job), ...run(job, axis), axis))) : nothing("Nothing runs."),
      more("running", running),
      view.hidden.pods && note("You may not read pods, so some work may be missing."),
    ),
  ];
}

const recorded = (booking) => ({ ...booking, start: seconds(booking.start), end: seconds(booking.end) });

/** Unless the viewer zooms, the axis reaches the median of the ends and the next reservation. One long limit is cut off. */
function axisOf(ends, starts, now) {
  const ahead = ends.filter((time) => time > now).sort((a, b) => a - b);
  const wanted = Math.max(ahead[Math.floor((ahead.length - 1) / 2)] ?? now, starts.length ? Math.min(...starts) : now) - now;
  const length = chosenNumber("zoom", ZOOMS.slice(1).find((each) => each * (1 - PAST) >= 1.25 * wanted) ?? ZOOMS.at(-1), ZOOMS[0], ZOOMS.at(-1));
  const shift = chosenNumber("shift", 0, -400 * DAY, 400 * DAY);
  const from = now + shift - PAST * length;
  return { now, from, length, shift, at: (time) => (time - from) / length };
}

function controls({ length, shift }) {
  const button = (name, text, values, isOff) => h("button", { "data-key": name, "data-to": changed(values), "aria-label": name, title: name, "aria-disabled": isOff || null }, text);
  const [closer, wider] = [ZOOMS.findLast((each) => each < length), ZOOMS.find((each) => each > length)];
  return [
    h("div.choice", { role: "group", "aria-label": "Move" }, button("Earlier", "←", { shift: shift - length / 2 }), button("Now", "Now", { shift: "" }), button("Later", "→", { shift: shift + length / 2 })),
    h("div.choice", { role: "group", "aria-label": "Zoom" }, button("Zoom out", "−", { zoom: wider ?? length }, !wider), h("output", duration(length)), button("Zoom in", "+", { zoom: closer ?? length }, !closer)),
    choice("Length", "zoom", chosen().get("zoom") ?? "", [["", "Fit"], [`${DAY}`, "Day"], [`${7 * DAY}`, "Week"]]),
  ];
}

/** The ticks are on whole hours and days of the viewer's own zone. */
function ticks(axis) {
  const step = STEPS.find((each) => axis.length / each <= 6);
  const offset = 60 * new Date(1000 * axis.from).getTimezoneOffset();
  const first = Math.ceil((axis.from - offset) / step) * step + offset;
  const times = Array.from({ length: 7 }, (_, n) => first + n * step).filter((time) => axis.at(time) > 0.05 && axis.at(time) < 0.95);
  const text = (time) => {
    const isDate = (time - offset) % DAY === 0;
    return new Date(1000 * time).toLocaleString(undefined, isDate ? { month: "short", day: "numeric" } : { hour: "numeric", minute: step < HOUR ? "2-digit" : undefined });
  };
  return h("div.ticks", { "aria-hidden": true }, times.map((time) => h("span", { style: { left: percent(axis.at(time)) } }, text(time))));
}

function span(axis, look, from, to) {
  const [left, right] = [Math.max(axis.at(from), 0), Math.min(axis.at(to), 1)];
  if (left > 1 || right < 0) return false;
  return h(`i.${look}${right === 1 ? ".cut" : ""}`, { style: { left: percent(Math.min(left, 0.99)), width: percent(Math.max(right - left, 0)) } });
}

const rule = (axis, look, time) => axis.at(time) >= 0 && axis.at(time) < 1 && h(`i.${look}`, { style: { left: percent(axis.at(time)) } });

/** `until` is where the lane's bars end. `due` is the start of the plan that the lane belongs to. */
function lane(key, name, spans, words, until, axis, due, ...below) {
  const bars = h("div.lane", { "aria-hidden": true }, spans, rule(axis, "now", axis.now), due && rule(axis, "due", due), axis.at(until) > 1 && h("span.beyond", "›"));
  return h("li", { "data-key": key }, h("div.line", h("div.name", name), h("div.time", bars, h("small", words))), ...below);
}

const label = (job) => [jobLink(job.address, job.name), h("small", joined(job.user, briefly(job.uses || job.asks || job.size)))];

function run(job, axis) {
  const { now } = axis;
  const limit = job.stopsAt ?? job.limitEnds;
  const estimate = job.estimateEnds > now && (!limit || job.estimateEnds < limit) && job.estimateEnds;
  const spans = [
    limit ? span(axis, "limit", now, Math.max(limit, now)) : !estimate && span(axis, "endless", now, Infinity),
    estimate && span(axis, "mark", now, estimate),
    span(axis, "within", job.runningSince ?? job.started ?? now, now),
  ];
  return [spans, joined(`has run ${duration(runTime(job, now))}`, expectedEnd(job, now)), limit ?? (estimate || now)];
}

function plan({ reserved, expectedStart, expectedFrom, limit }, axis) {
  const start = Math.max(expectedStart, axis.now);
  const spans = [span(axis, limit ? "planned" : "planned.fading", start, start + (limit ?? Infinity))];
  const words = joined(reserved && "reserved", `starts ${fromNow(start, axis.now)}, ${BASES[expectedFrom] ?? "at a guess"}`);
  return [spans, words, start + (limit ?? 0)];
}

function reservation({ holder, start, basis, waits_for, keeps_back }, n, jobs, axis) {
  const job = jobs[holder];
  const name = job ? label(job) : h("b", holder || "Another team's job");
  const key = holder || `unnamed-${n}`;
  const bars = plan({ reserved: true, expectedStart: start, expectedFrom: basis, limit: job?.limit }, axis);
  return lane(key, name, ...bars, axis, start, related(key, "Waits for", waits_for, jobs, axis, start), keptBack(keeps_back, jobs));
}

function related(key, title, work, jobs, axis, due) {
  if (!work?.count) return false;
  const list = `with-${key}`;
  const names = work.names.slice(0, chosenNumber(list, RELATED_AT_FIRST));
  const lanes = names.map((name) => (jobs[name] ? lane(name, label(jobs[name]), ...run(jobs[name], axis), axis, due) : lane(name, name, [], "", 0, axis, due)));
  const unnamed = work.count - work.names.length;
  return h(
    "div.related",
    h("h3", `${title} ${count(work.count, "job")}`, unnamed > 0 && `, of which ${number(unnamed)} ${unnamed > 1 ? "are" : "is"} not named to you`),
    h("ul.lanes", lanes),
    more(list, { rows: names, total: work.names.length }),
  );
}

function keptBack({ names, count: total }, jobs) {
  const links = names.slice(0, 8).flatMap((name, n) => [n > 0 && ", ", jobs[name] ? jobLink(jobs[name].address, jobs[name].name) : name]);
  const rest = names.length > 0 && total > Math.min(names.length, 8) && ` and ${number(total - Math.min(names.length, 8))} more`;
  return total > 0 && h("div.related.kept", h("h3", `Keeps back ${count(total, "job")}`), h("p", links, rest));
}

function booking({ name, queue, start, end, wanted, count: has, nodes, unusable, meets }, jobs, axis) {
  const { now } = axis;
  const listed = ({ names, count: total }) => names.join(", ") + (total > names.length ? ` and ${number(total - names.length)} more` : "");
  const size = has < (wanted ?? 1) ? h("span.bad", wanted ? `${number(has)} of ${count(wanted, "node")}` : "no node") : count(has, "node");
  const isInSight = axis.at(start) < 1 && axis.at(end) > 0;
  const goTo = !isInSight && h("button.link.go", { "data-to": changed({ shift: Math.round(start - now) }) }, "Go to it");
  const when = start > now ? `opens ${fromNow(start, now)}, for ${duration(end - start)}` : `open now, ends ${fromNow(end, now)}`;
  return lane(
    name,
    [h("b", name), h("small", queue ? `for ${queue}` : "maintenance", " · ", size)],
    [span(axis, "booked", start, end)],
    [joined(when, `${clock(start)} to ${clock(end)}`, nodes?.count && `on ${listed(nodes)}`), unusable?.count > 0 && h("span.bad", ` · cannot be used: ${listed(unusable)}`), goTo],
    end,
    axis,
    start > now && start,
    related(name, "Will preempt", meets, jobs, axis, start),
  );
}
