// What the pages have in common.

import { addressOf, changed, chosen, exactly } from "./address.js";
import { h } from "./dom.js";
import { capital, clock, inLocalTime, number } from "./words.js";

const LONGEST_LIST = 2000; // The server sends no more.

export function pageHeading(title, subtitle, ...controls) {
  return h("div.top", h("div.titles", h("h1", { tabindex: -1 }, title), subtitle && h("p", subtitle)), h("div.controls", controls));
}

export function section(id, title, aside, ...content) {
  const heading = h("div.heading", h("h2", { id: `${id}-title`, tabindex: -1 }, title), h("div.aside", aside));
  return h("section", { id: `${id}-section`, "aria-labelledby": `${id}-title` }, heading, ...content);
}

export const legend = (...keys) => keys.map(([look, text]) => h("span.legend", h(`i.${look}`), text));
export const note = (...text) => h("p.note", ...text);
export const nothing = (otherwise) => h("p.note.empty", chosen().get("q") ? "Nothing matches the search." : otherwise);
export const unknown = (what, advice) => note(`Unknown: you may not read ${what}. To see them, ${advice}.`);
export const badge = (total) => h("span.badge", number(total));

/** What stands in for an answer that has not come, or that is a problem. Returns nothing for a real answer. */
export function pending(answer, what) {
  if (!answer) return h("p.note.asking", `Asking for ${what} …`);
  return answer.problem && h("p.note.problem", "No answer: ", sentence(answer.problem), ".");
}

export const asOf = (answer) => answer?.asOf && !answer.problem && `as of ${clock(answer.asOf)}`;

/** Buttons of which one is pressed. Each option is a value for the address, and a text. */
export function choice(label, name, current, options) {
  const button = ([value, text]) =>
    h("button", { "data-key": `is ${value}`, "data-to": changed({ [name]: value }), "aria-pressed": value === current }, text);
  return h("div.choice", { role: "group", "aria-label": label, "data-key": name }, options.map(button));
}

/** No list ends in silence. The button stays when all is shown, so that it keeps the focus. */
export function more(list, { rows, total }) {
  const isWhole = rows.length >= total;
  if (isWhole && !chosen().has(list)) return false;
  if (!isWhole && rows.length >= LONGEST_LIST) return note(`${number(rows.length)} of ${number(total)} shown. Search to find the others.`);
  const button = h("button.link", { "data-to": changed({ [list]: isWhole ? "" : Math.max(2 * rows.length, 50) }) }, isWhole ? "Show fewer" : "Show more");
  return h("p.more", { "data-key": `more-${list}` }, `${number(rows.length)} of ${number(total)} shown `, button);
}

/** One of muster's sentences, which have commands in backticks. */
export const sentence = (text) => inLocalTime(text).split(/`([^`]+)`/).map((part, n) => (n % 2 ? h("code", part) : part));
export const statement = (text) => sentence(capital(text));

/** It breaks after a dot, and elsewhere only if it must. */
export const queuePath = (path) => path.split(/(?<=\.)/).flatMap((step) => [step, h("wbr")]);

export const jobLink = (address, text) => h("a.job", { href: addressOf({ open: address }), "data-focus": address }, text);
export const jobsOf = (field, value, text = value) => h("a", { href: addressOf({ q: exactly(field, value) }) }, text);

export const STATES = { Succeeded: "Succeeded", Failed: "Failed", TimedOut: "Timed out", Deleted: "Deleted" };
const TONES = {
  Queued: "amber", Running: "green", Succeeded: "green", Reserving: "blue", Starting: "blue", Preempting: "purple", "On hold": "purple",
  Suspended: "purple", Refused: "red", Repairing: "red", Stopping: "red", Failed: "red", TimedOut: "red",
};

export function stateTag({ ended, state, phase }) {
  return h(`span.tag.${TONES[ended ? state : phase] ?? "grey"}`, ended ? (STATES[state] ?? state) : phase);
}

export const runTime = (job, now) => job.ran + (job.runningSince ? Math.max(now - job.runningSince, 0) : 0);
export const waitTime = (job, now) => Math.max((job.ended ?? now) - (job.submitted ?? now) - runTime(job, now), 0);
