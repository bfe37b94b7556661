// The first page: jobs that wait, run and have ended, and the room that is free.

import { addressOf, chosen } from "./address.js";
import { answerTo } from "./asking.js";
import { h, percent } from "./dom.js";
import { flavorName, roomTrack } from "./nodes.js";
import { STATES, badge, choice, jobLink, more, note, nothing, pageHeading, runTime, section, stateTag, statement } from "./parts.js";
import { scopeOf } from "./status.js";
import { ago, briefly, count, duration, fromNow, joined, number, plainName } from "./words.js";

const FLAVORS_SHOWN = 3;

export function jobsPage(view) {
  const { who, hasOwn, user, hidden, waiting, running, ended } = view;
  const isOwn = who === "me";
  const subtitle = isOwn ? `Submitted by ${user}, in ${scopeOf(view)}.` : `In ${scopeOf(view)}.${user && !hasOwn && view.hasAny ? ` None was submitted by ${user}.` : ""}`;
  const list = (name, title, aside, empty, middle) =>
    section(
      name,
      [title, badge(view[name].total)],
      view[name].total > 1 && aside,
      view[name].total ? h("ul.jobs", { id: name }, view[name].rows.map((job) => line(job, view, middle))) : nothing(empty),
      more(name, view[name]),
    );
  return [
    pageHeading(isOwn ? "Your jobs" : "All jobs", subtitle, user && choice("Whose jobs", "who", who, [["me", "Mine"], ["all", "All jobs"]])),
    h("div", { id: "totals" }, tiles(waiting, running, ended, view), room()),
    hidden.pods && note(`You may not read pods, so some jobs and their reasons may be missing. To see them, ${hidden.pods}.`),
    view.hasAny || hidden.pods || chosen().get("q")
      ? [
          list("waiting", "Waiting", "longest wait first", "Nothing waits.", whyItWaits),
          list("running", "Running", "latest start first", "Nothing runs.", progress),
          list("ended", "Ended", "latest end first", hidden.history ? `You may not read the history; ${hidden.history}.` : "Nothing has ended in the last 30 days.", howItEnded),
        ]
      : welcome(view),
  ];
}

function tiles(waiting, running, ended, { now }) {
  const oldest = waiting.rows[0]?.since;
  const endings = Object.entries(STATES).filter(([state]) => ended.states[state]).map(([state, word]) => `${number(ended.states[state])} ${word.toLowerCase()}`);
  const tile = (tone, name, total, detail) => h(`div.tile.${tone}`, { "data-key": name }, h("span.label", name), h("b", number(total)), h("small", detail));
  return [
    tile("amber", "Waiting", waiting.total, joined(count(waiting.pods, "pod"), oldest && `longest ${duration(now - oldest)}`)),
    tile("green", "Running", running.total, count(running.pods, "pod")),
    tile("grey", "Ended", ended.total, joined(...endings) || "in 30 days"),
  ];
}

function room() {
  const flavors = answerTo("room")?.flavors ?? [];
  const withDevicesFirst = flavors.toSorted((a, b) => b.resources[0].includes("/") - a.resources[0].includes("/"));
  return withDevicesFirst.slice(0, FLAVORS_SHOWN).map((flavor) =>
    h(
      "a.tile.room",
      { "data-key": `room ${flavor.flavor}`, href: addressOf({ page: "nodes", flavor: flavors.length > 1 ? flavor.flavor || "-" : "" }) },
      h("span.label", `Free on ${flavorName(flavor, flavors).toLowerCase()}`),
      h("span", h("b", number(flavor.free[0])), h("small", ` of ${number(flavor.allocatable[0])} ${plainName(flavor.resources[0])}`)),
      roomTrack(flavor, 0),
      h("small", flavor.free[0] > 0 ? `up to ${number(flavor.largestPod[0])} on one node` : "none is free"),
      flavor.unusable[0] > 0 && h("small", `${number(flavor.unusable[0])} more cannot be used`),
    ),
  );
}

function line(job, view, middle) {
  const [what, figure, caption] = middle(job, view.now);
  return h(
    "li",
    { "data-key": job.address },
    h("div.name", jobLink(job.address, job.name), h("small", joined(`${job.kind} in ${job.namespace}`, view.who !== "me" && job.user))),
    h("div.size", h("span", { title: sizeOf(job) }, briefly(sizeOf(job))), h("small", joined(podsOf(job), job.queue.replace(/^root\./, "")))),
    h("div.what", what),
    h("div.when", h("span", figure), h("small", caption)),
  );
}

export const sizeOf = (job) => job.size || job.asks || job.uses;

export function podsOf({ ended, pods, running, waiting, minimum, held }) {
  const all = ended ? pods : Math.max(running + waiting, minimum);
  return `${running && running < all ? `${running} of ` : ""}${count(all, "pod")}${held ? ` (${held} held)` : ""}`;
}

const preempted = (job) => job.preemptions > 0 && [h("span.tag.purple", `preempted ${job.preemptions}×`), " "];

function whyItWaits(job, now) {
  const tags = [stateTag(job), " ", job.reserved && [h("span.tag.blue", "reserved"), " "], preempted(job)].flat();
  const waited = job.since ? `waited ${duration(now - job.since)}` : "";
  const what = [...tags, h("span.message", statement(job.message))];
  return job.expectedStart ? [what, `starts ${fromNow(job.expectedStart, now)}`, waited] : [what, waited, ""];
}

export function runTrack(job, now) {
  const [start, end] = [job.runningSince ?? job.started ?? now, job.stopsAt ?? job.limitEnds ?? job.estimateEnds];
  if (!end || end <= start) return false;
  return h("div.track", h("i.within", { style: { width: percent(Math.min((now - start) / (end - start), 1)) } }));
}

export function expectedEnd({ stopsAt, limitEnds, estimateEnds }, now) {
  if (stopsAt) return `is stopped ${fromNow(stopsAt, now)}`;
  const hasEstimate = estimateEnds && (!limitEnds || estimateEnds < limitEnds);
  const estimate = hasEstimate && (estimateEnds > now ? `should end ${fromNow(estimateEnds, now)}` : "past its estimate");
  return joined(estimate, limitEnds ? `limit ends it ${fromNow(limitEnds, now)}` : "no time limit");
}

function progress(job, now) {
  const what = job.reason ? [stateTag(job), " ", h("span.message", statement(job.reason))] : [runTrack(job, now), preempted(job), h("small", expectedEnd(job, now))];
  return [what.flat(), `has run ${duration(runTime(job, now))}`, ""];
}

function howItEnded(job, now) {
  const what = [stateTag(job), " ", preempted(job), job.state !== "Succeeded" && h("span.message", statement(job.reason))];
  return [what.flat(), ago(job.ended, now), job.started ? `ran ${duration(job.ran)}` : "never started"];
}

function welcome(view) {
  const label = `kubectl label namespace ${view.namespaces?.[0] ?? "NAME"} muster.sh/enabled=true`;
  return h(
    "section",
    { id: "welcome" },
    h("h2", `muster has no work in ${scopeOf(view)} of ${view.cluster || "this cluster"}`),
    h("p", "This page shows what waits and why, what runs, and what became of each job. To begin:"),
    h(
      "ol",
      h("li", "Opt a namespace in: ", h("code", label)),
      h("li", "Submit a Job there. With the label ", h("code", "muster.sh/gang"), " its pods start together."),
      h("li", "If it does not appear here, run ", h("code", "muster doctor"), "."),
    ),
  );
}
