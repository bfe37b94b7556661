// Says whether the page is live, and if not, what is stale, since when and why.

import { h, patch } from "./dom.js";
import { note, pageHeading, statement } from "./parts.js";
import { ago, clock, count, joined } from "./words.js";

/** `silence` is why the page's own server has given no answer since `view`. */
export function drawStatus(view, silence, isRefused) {
  const problems = isRefused ? [] : silence ? [{ why: silence, since: view && staleSince(view) }] : view.stale;
  const isUnknown = problems.length && problems.every((each) => each.code === "unknown");
  const word = isRefused ? "Signed out" : isUnknown ? "May be out of date" : problems.length ? "Out of date" : "Live";
  const status = document.getElementById("status");
  status.className = word === "Live" ? "live" : "stale";
  patch(status, [new Text(word)]);
  patch(document.getElementById("problems"), problems.map(problem));
  document.title = joined(word !== "Live" && word, document.querySelector("h1")?.textContent, "muster", view?.cluster);
  patch(document.getElementById("cluster"), [new Text(joined(view?.user, view?.cluster))]);
}

const staleSince = ({ now, stale }) => Math.min(now, ...stale.map((each) => each.since ?? each.noticed ?? now));

function problem({ code, why, since, noticed }) {
  const time = code === "unknown" ? null : Math.min(since ?? Infinity, noticed ?? Infinity);
  const when = Number.isFinite(time) && [
    h("strong", `Out of date since ${clock(time)}${time === since ? "" : " or earlier"}`),
    h("span.age", ` (${ago(time, Date.now() / 1000)}). `),
  ];
  return h("p", when, h("span.why", statement(why), "."));
}

export function scopeOf({ namespaces }) {
  if (!namespaces) return "all namespaces";
  return namespaces.length > 4 || !namespaces.length ? count(namespaces.length, "namespace") : `namespace${namespaces.length > 1 ? "s" : ""} ${namespaces.join(", ")}`;
}

export const signedOut = () =>
  h("section", { id: "welcome" }, h("h1", "You are not signed in"), note("This page shows nothing without a token that the cluster accepts. ", h("a", { href: "" }, "Sign in again"), "."));

export const noRights = ({ user }) => [
  pageHeading("Nothing to show yet", `You are signed in as ${user}.`),
  h(
    "section",
    { id: "welcome" },
    h("p", "You may not read the jobs of any namespace that uses muster. Ask for the ClusterRole ", h("code", "view"), " in your team's namespace."),
    note("If your rights do not come from a RoleBinding, search for ", h("code", "namespace:NAME"), " to have that namespace tried."),
  ),
];
