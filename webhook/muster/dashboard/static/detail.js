// What `muster explain` says of the open row. That can cost a list of every pod, so it is asked only on a click.

import { h } from "./dom.js";
import { withCode } from "./parts.js";
import { capital, clock, duration, fromNow } from "./words.js";

const HEADINGS = {
  cause: "Cause", remedy: "To start", pass: "To pass", expected: "Expected", waited: "Waited", holders: "Held by",
  numbers: "Numbers", flavors: "Flavors", place: "In line", share: "Fair share", preemption: "Preemption", note: "Note",
};
const SAID_OTHERWISE = ["subject", "state", "queue", "code", "expectedStart", "expectedFrom", "waitingSince"];

let asked = null;

// That muster has since written down its first reason is no change.
const differs = (was, row) => ["phase", "queue", "code"].some((key) => was[key] && was[key] !== row[key]);

/** Asks once for each row that opens. With no row, the question that is under way is dropped. */
export function follow(row, onAnswer) {
  if (asked?.id === row?.id) return;
  asked?.question.abort();
  asked = row && { id: row.id, row, question: new AbortController() };
  if (!row) return;
  const own = asked;
  fetch(`explain?${new URLSearchParams({ open: row.id })}`, { signal: own.question.signal })
    .then((response) => response.json())
    .catch(() => ({ problem: "muster dashboard does not answer" }))
    .then((answer) => onAnswer((own.answer = answer)));
}

export function detail(row, now) {
  const { explanation, problem, asOf } = asked?.answer ?? {};
  const command = h("code", `muster explain -n ${row.namespace} ${row.kind}/${row.name}`);
  const again = h("button.link", { "data-action": "again" }, "Ask again");
  if (!asked?.answer) return h("p.note", "Asking ", command, " …");
  if (problem) return h("p.note", `No answer: ${problem}. `, again);
  const isOld = differs(asked.row, row);
  const facts = Object.entries(factsOf(explanation, row, now)).filter(([, value]) => value?.length);
  const fact = ([key, value]) => {
    const heading = HEADINGS[key] ?? capital(key.replace(/_|(?=[A-Z])/g, " ").toLowerCase());
    return h("div", { "data-key": key }, h("dt", heading), h("dd", [value].flat().map((line) => h("div", withCode(line)))));
  };
  return [
    isOld && h("p.changed.waits", "Its state has changed since this was asked. ", again),
    h("dl", { class: isOld ? "faint" : null }, facts.map(fact)),
    h("p.note", command, ` at ${clock(asOf)} `, !isOld && again),
  ];
}

function factsOf(found, row, now) {
  const waits = found.state === "waits";
  const start = found.expectedStart && Date.parse(found.expectedStart) / 1000;
  const basis = found.expectedFrom;
  // Sentences that this page has no heading for are shown under their own names.
  const isText = (value) => [value].flat().every((line) => typeof line === "string");
  const said = Object.entries(found).filter(([key, value]) => !SAID_OTHERWISE.includes(key) && isText(value));
  return {
    state: !waits && `${found.subject} ${found.state}`,
    ...Object.fromEntries(Object.keys(HEADINGS).map((key) => [key, ""])),
    ...Object.fromEntries(said),
    pass: found.limitToPassSeconds && `declare muster.sh/time-limit: ${duration(Math.floor(found.limitToPassSeconds), true)}, or less`,
    expected: waits && (start ? `${clock(start)} (${fromNow(start, now)}), from ${basis}` : `unknown${basis && `: ${basis}`}`),
    waited: row.waiting && row.since && `${duration(now - row.since)}, since ${clock(row.since)}`,
  };
}
