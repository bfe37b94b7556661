// Polls for the view that the address names, and draws it.

import { addressOf, changed, chosen, pageName } from "./address.js";
import { dropAll, dropUnwanted, request, whenAnswered } from "./asking.js";
import { h, keepingFocus, patch } from "./dom.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { nodesPage, stepOnMap } from "./nodes.js";
import { queuesPage } from "./queues.js";
import { drawStatus, noRights, signedOut } from "./status.js";
import { timelinePage } from "./timeline.js";
import { usagePage } from "./usage.js";

const TABS = { jobs: "Jobs", nodes: "Nodes", timeline: "Timeline", queues: "Queues", usage: "Usage" };
const PAGES = { job: jobPage, nodes: nodesPage, timeline: timelinePage, queues: queuesPage, usage: usagePage };
const PATIENCE_MS = 4000;
const FIRST_PATIENCE_MS = 30_000; // The first answer waits for the review of the viewer's rights.
const CLICK_MS = 1500;
const UNREVIEWED_MS = 60_000; // A hosted page that hears nothing for this long no longer shows what it has.

const [filter, main, nav] = ["#filter", "main", "nav"].map((each) => document.querySelector(each));
const placeOf = () => `${pageName()} ${chosen().get("open")}`;
const pause = () => (view?.isHosted ? 2000 : 1000);
let view = null;
let viewOf = ""; // The page that `view` was asked for.
let silence = "";
let isRefused = false;
let latest = null; // The request whose answer counts.
let answeredAt = 0;
let timer = 0;
let pressedAt = -Infinity;
let arrival = null; // Where the focus and the scroll go once a new page is drawn.

function draw() {
  // A row that moved between press and release would take the click.
  if (performance.now() < pressedAt + CLICK_MS || !(view || silence)) return;
  patch(nav, Object.entries(TABS).map(tab));
  if (!view) patch(main, isRefused ? [signedOut()] : []);
  else if (viewOf === placeOf()) drawPage();
  drawStatus(view, silence, isRefused);
}

function drawPage() {
  const hasNoRights = view.namespaces?.length === 0 && !(view.hasAllQueues && ["queues", "usage"].includes(pageName()));
  const page = hasNoRights ? noRights : (PAGES[pageName()] ?? jobsPage);
  keepingFocus(main, () => patch(main, page(view).flat().filter(Boolean)));
  dropUnwanted();
  if (!arrival) return;
  const link = [...main.querySelectorAll("a")].find((each) => each.dataset.focus && each.dataset.focus === arrival.focus);
  (link ?? main.querySelector("h1")).focus({ preventScroll: true });
  scrollTo(0, arrival.scroll ?? 0);
  arrival = null;
}

function tab([name, title]) {
  const isCurrent = name === pageName() || (name === "jobs" && pageName() === "job");
  const href = addressOf({ page: name === "jobs" ? "" : name, q: chosen().get("q") ?? "" });
  return h("a", { href, "data-key": name, "aria-current": isCurrent ? "page" : null }, title);
}

async function poll() {
  clearTimeout(timer);
  const [own, place] = [(latest = {}), placeOf()];
  const outcome = await request(`view${location.search}`, view || silence ? PATIENCE_MS : FIRST_PATIENCE_MS);
  if (own !== latest) return;
  if (view && outcome.body && `${view.user} ${view.namespaces}` !== `${outcome.body.user} ${outcome.body.namespaces}`) dropAll();
  if (outcome.body) [view, viewOf, answeredAt] = [outcome.body, place, Date.now()];
  [silence, isRefused] = [outcome.silence ?? "", Boolean(outcome.isRefused)];
  if (isRefused || (view?.isHosted && Date.now() - answeredAt > UNREVIEWED_MS)) {
    view = null;
    dropAll();
  }
  timer = setTimeout(poll, document.hidden ? 15 * pause() : pause());
  draw();
}

// This also covers a machine that has slept, and typing that keeps replacing a request that hangs.
function watchAge() {
  if (!view || silence || document.hidden || Date.now() - answeredAt < pause() + 2 * PATIENCE_MS) return;
  silence = "this page has had no new answer from muster dashboard";
  draw();
}

/** Another page gets an entry in the browser's history. A choice within the page does not. */
function go(address, from) {
  const [place, before] = [placeOf(), location.href];
  history.replaceState(null, "", address);
  if (place !== placeOf()) {
    history.replaceState({ focus: from?.dataset.focus, scroll: scrollY }, "", before);
    history.pushState(null, "", address);
    if (from !== filter) arrival = {};
  }
  follow();
}

function follow() {
  if (document.activeElement !== filter) filter.value = chosen().get("q") ?? "";
  draw();
  poll();
}

document.addEventListener("click", (event) => {
  pressedAt = -Infinity;
  const target = event.target.closest('a[href^="?"], [data-to]');
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(target.dataset.to ?? target.getAttribute("href"), target);
});
document.addEventListener("input", ({ target }) => {
  if (target === filter && pageName() === "job") go(addressOf({ q: filter.value }), filter);
  else go(changed({ [target === filter ? "q" : target.name]: target.value }), target);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    filter.focus();
  }
  const address = stepOnMap(event);
  if (address) go(address);
});
document.addEventListener("pointerdown", () => (pressedAt = performance.now()));
document.addEventListener("pointercancel", () => (pressedAt = -Infinity));
document.addEventListener("visibilitychange", () => document.hidden || (watchAge(), poll()));
addEventListener("popstate", ({ state }) => {
  if (viewOf !== placeOf()) arrival = state ?? {};
  filter.value = chosen().get("q") ?? "";
  follow();
});
history.scrollRestoration = "manual";
whenAnswered(draw);
setInterval(watchAge, 1000);
follow();
