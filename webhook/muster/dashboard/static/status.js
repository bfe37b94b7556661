// Says whether the page is live, and if not, what is stale, since when and why.

import { h, patch } from "./dom.js";
import { withCode } from "./parts.js";
import { capital, clock, duration } from "./words.js";

/** `silence` is why the page's own server has given no answer since `view`. */
export function drawStatus(view, silence) {
  const problems = silence ? [{ why: silence, since: view?.now }] : view.stale;
  const isUnknown = problems.length && problems.every((each) => each.code === "unknown");
  const word = isUnknown ? "May be out of date" : problems.length ? "Out of date" : "Live";
  const status = document.getElementById("status");
  status.className = problems.length ? "stale" : "live";
  patch(status, [new Text(word)]);
  patch(document.getElementById("problems"), problems.map(problem));
  document.title = [problems.length && word, "muster", view?.cluster].filter(Boolean).join(" · ");
  const where = [view?.cluster, view?.namespace && `namespace ${view.namespace}`].filter(Boolean).join(", ");
  patch(document.getElementById("cluster"), [new Text(where)]);
}

function problem({ code, why, since, noticed }) {
  const time = since ?? (code === "unknown" ? null : noticed);
  const when = time && [
    h("strong", `Out of date since ${clock(time)}${since ? "" : " or earlier"}`),
    h("span.age", ` (${duration(Date.now() / 1000 - time)} ago). `),
  ];
  const sentence = why.startsWith("muster") ? why : capital(why);
  return h("p", when, h("span.why", withCode(sentence), "."));
}
