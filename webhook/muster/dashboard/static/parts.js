// What the sections have in common.

import { chosen } from "./address.js";
import { h } from "./dom.js";
import { number } from "./words.js";

export function section(id, title, aside, ...content) {
  return h("section", { id: `${id}-section` }, h("div.heading", h("h2", title), h("div.aside", aside)), content);
}

export const legend = (...keys) => keys.map(([look, text]) => h("span.legend", h(`i.${look}`), text));
export const note = (...text) => h("p.note", text);
export const nothing = (otherwise) => note(chosen().get("q") ? "Nothing matches." : otherwise);
export const unknown = (what, advice) => note(`Unknown: you may not read ${what}. To see them, ${advice}.`);

/** `columns` has the heading of each class. */
export function table(id, columns, rows) {
  const headings = Object.entries(columns).map(([look, text]) => h(`th.${look}`, { scope: "col" }, text));
  return h(`table.${id}`, h("thead", h("tr", headings)), h("tbody", { id }, rows));
}

/** No list ends in silence. */
export function more(list, { rows, total }) {
  const data = { "data-action": "more", "data-list": list, "data-rows": Math.max(2 * rows.length, 50) };
  const shown = `${number(rows.length)} of ${number(total)} shown `;
  return rows.length < total && h("p.more", { "data-key": `more-${list}` }, shown, h("button.link", data, "Show more"));
}

/** muster's sentences have commands in backticks. */
export const withCode = (sentence) => sentence.split(/`([^`]+)`/).map((part, n) => (n % 2 ? h("code", part) : part));

/** It breaks after a dot, and elsewhere only if it must. */
export const queuePath = (path) => path.split(/(?<=\.)/).flatMap((step) => [step, h("wbr")]);
