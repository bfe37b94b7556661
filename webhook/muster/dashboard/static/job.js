// One job: its state, the leader's explanation while it waits, and its story.

import { addressOf, chosen } from "./address.js";
import { answerTo } from "./asking.js";
import { h } from "./dom.js";
import { expectedEnd, podsOf, runTrack, sizeOf } from "./jobs.js";
import { asOf, jobLink, jobsOf, note, pageHeading, pending, queuePath, runTime, section, sentence, stateTag, statement, waitTime } from "./parts.js";
import { ago, capital, clock, duration, fromNow, number, seconds } from "./words.js";

const HEADINGS = {
  pass: "To pass", expected: "Expected", place: "In line", holders: "Held by", keptFor: "Kept for", numbers: "Numbers",
  flavors: "Flavors", share: "Fair share", preemption: "Preemption", note: "Note",
};
const TONES = { Started: "green", Preempted: "purple", Evicted: "red", Notice: "amber", Extended: "blue" };

export function jobPage({ job, now }) {
  const back = h("a.back", { href: "?" }, "← Jobs");
  if (!job) return [back, missing()];
  const state = job.ended ? ending(job, now) : job.waits ? explanation(job, now) : running(job, now);
  return [
    back,
    pageHeading([job.name, " ", stateTag(job)], [`${capital(job.kind)} in `, jobsOf("namespace", job.namespace), job.user && [", submitted by ", jobsOf("user", job.user)]].flat()),
    h("div.columns", h("div.stack", state, story(job, now)), h("div.stack", facts(job, now), commands(job))),
  ];
}

function missing() {
  const [namespace, kind, name = ""] = chosen().get("open").split("/");
  return h(
    "section",
    { id: "welcome" },
    h("h1", { tabindex: -1 }, "No such job"),
    note(`There is no ${kind ?? "job"} ${name} in ${namespace} that you may see. A namespace keeps its last 1,000 jobs for 30 days. `, name && h("a", { href: addressOf({ q: name }) }, "Search for its name")),
  );
}

function explanation(job, now) {
  // An answer is dropped when the job's state changes, so the two never disagree.
  const answer = answerTo(`explain?${new URLSearchParams({ open: job.address })}`, `${job.phase} ${job.code} ${job.queue}`);
  const found = answer?.explanation;
  const lines = Object.entries(found ? linesOf(found, now) : {}).filter(([, value]) => value?.length);
  const line = ([key, value]) => h("div", { "data-key": key }, h("dt", HEADINGS[key]), h("dd", [value].flat().map((each) => h("div", withLink(each)))));
  const links = [h("a", { href: addressOf({ page: "nodes", ...devicesOfAPod(job) }) }, "See what is free"), " · ", h("a", { href: addressOf({ page: "timeline" }) }, "See what is planned")];
  return section(
    "why",
    "Why it waits",
    asOf(answer),
    h("p.lead", statement((found?.state === "waits" && found.cause) || job.message)),
    found?.remedy && h("p.remedy", h("b", "To start: "), sentence(found.remedy)),
    pending(answer, "the details") || h("dl.facts", lines.map(line)),
    note(links),
  );
}

/** Links the job that a sentence begins with. */
function withLink(text) {
  const [name] = text.match(/^[a-z0-9-]+\/[a-z]+\/[\w.-]+(?= |$)/) ?? [];
  return name ? [jobLink(name, name), sentence(text.slice(name.length))] : sentence(text);
}

/** What each of its pods asks for, so that the map can show where one fits. Unlike pods may give no whole number. */
function devicesOfAPod(job) {
  const [, amount, resource] = sizeOf(job).match(/(\d+) ([^\s,]+\/[^\s,]+)/) ?? [];
  return Number.isInteger(amount / job.pods) ? { resource, pod: amount / job.pods } : {};
}

function linesOf(found, now) {
  const [start, basis] = [found.expectedStart && seconds(found.expectedStart), found.expectedFrom];
  return {
    ...Object.fromEntries(Object.keys(HEADINGS).map((key) => [key, found[key]])),
    pass: found.limitToPassSeconds && `declare \`muster.sh/time-limit: ${duration(Math.floor(found.limitToPassSeconds), true)}\`, or less`,
    expected: found.state === "waits" && (start ? `${clock(start)} (${fromNow(start, now)}), from ${basis}` : `unknown${basis && `: ${basis}`}`),
  };
}

function running(job, now) {
  const title = job.phase === "Stopping" ? "It is being stopped" : "It is running";
  const lead = job.reason || `${podsOf(job)}, for ${duration(runTime(job, now))} so far`;
  return section("why", title, "", h("p.lead", statement(lead)), runTrack(job, now), note(capital(expectedEnd(job, now))));
}

const ending = (job, now) => section("why", "How it ended", ago(job.ended, now), h("p.lead", statement(job.reason || job.state)));

function story(job, now) {
  const tone = (what) => (what !== "Ended" ? TONES[what] : { Succeeded: "green", Deleted: "grey" }[job.state] ?? "red") ?? "grey";
  const moment = ({ at, what, text }, n) => {
    const gap = n > 0 && `${duration(at - job.story[n - 1].at)} later`;
    const detail = text.replace(new RegExp(`^${what.replace(/\W/g, "")}\\b[: ]*`, "i"), "");
    return h(`li.${tone(what)}`, h("div", h("b", what), text && detail === text ? ": " : " ", sentence(detail)), h("small", clock(at), gap && ` · ${gap}`));
  };
  const ahead = (time, text) => time && h("li.ahead", h("div", text), h("small", `${clock(time)} · ${fromNow(time, now)}`));
  const next = job.waits ? ahead(job.expectedStart, "Expected to start") : ahead(job.stopsAt, "Will be stopped") || ahead(job.limitEnds, "Its time limit ends it");
  return section("story", "Story", "", h("ol.story", job.story.map(moment), !job.ended && next));
}

function facts(job, now) {
  const all = {
    Queue: job.queue && jobsOf("queue", job.queue, queuePath(job.queue)),
    Pods: podsOf(job),
    Size: sizeOf(job),
    "Time limit": job.limit && duration(job.limit, true),
    Waited: duration(waitTime(job, now)),
    Ran: job.started ? duration(runTime(job, now)) : "not at all",
    Preemptions: number(job.preemptions),
  };
  const shown = Object.entries(all).filter(([, value]) => value);
  return section("facts", "Details", "", h("dl.facts", shown.map(([name, value]) => h("div", { "data-key": name }, h("dt", name), h("dd", value)))));
}

function commands(job) {
  const quoted = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const work = `-n ${job.namespace} ${quoted(`${job.kind}/${job.name}`)}`;
  const isLatest = job.id.split("/").length === 3;
  const all = [`explain ${work}`, !job.ended && (job.limit || job.limitEnds) && `extend ${work} 1h`, job.phase === "On hold" ? `release ${work}` : job.phase === "Queued" && `hold ${work}`];
  return isLatest && section("commands", "In a terminal", "", all.filter(Boolean).map((each) => h("pre", h("code", `muster ${each}`))));
}
