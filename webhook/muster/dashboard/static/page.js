// Polls for the view that the address names, and draws it.

import { actions, choose, chosen } from "./address.js";
import { bookings } from "./bookings.js";
import { follow } from "./detail.js";
import { h, patch } from "./dom.js";
import { preemptions } from "./preemptions.js";
import { queues } from "./queues.js";
import { drawStatus } from "./status.js";
import { timeline } from "./timeline.js";
import { totals, welcome } from "./totals.js";
import { usage } from "./usage.js";
import { openRow, waiting } from "./work.js";

const POLL_MS = 1000;
const PATIENCE_MS = 4000;
const CLICK_MS = 1500;

const filter = document.getElementById("filter");
let view = null;
let silence = "";
let latest = null; // The request whose answer counts.
let answeredAt = 0;
let timer = 0;
let pressedAt = -Infinity;

function draw() {
  // A row that moved between press and release would take the click.
  if (performance.now() < pressedAt + CLICK_MS || !(view || silence)) return;
  drawStatus(view, silence);
  if (!view) return;
  follow(openRow(view).row, draw);
  const sections = [totals, welcome, waiting, queues, timeline, bookings].map((part) => part(view));
  patch(document.querySelector("main"), [...sections.filter(Boolean), h("div.pair", usage(view), preemptions(view))]);
}

async function poll() {
  clearTimeout(timer);
  const own = (latest = {});
  const outcome = await ask();
  if (own !== latest) return;
  timer = setTimeout(poll, POLL_MS);
  if (outcome.view) [view, answeredAt] = [outcome.view, Date.now()];
  silence = outcome.silence ?? "";
  draw();
}

async function ask() {
  try {
    const response = await fetch(`view${location.search}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    return response.ok ? { view: await response.json() } : { silence: `muster dashboard answers with error ${response.status}` };
  } catch (error) {
    return { silence: error.name === "TimeoutError" ? "muster dashboard does not answer" : "muster dashboard has stopped; run it again" };
  }
}

// This also covers a machine that has slept, and typing that keeps replacing a request that hangs.
function watchAge() {
  if (!view || silence || Date.now() - answeredAt < POLL_MS + 2 * PATIENCE_MS) return;
  silence = "this page has had no new answer from muster dashboard";
  draw();
}

document.addEventListener("click", (event) => {
  pressedAt = -Infinity;
  const target = event.target.closest("[data-action]");
  const isSelecting = !getSelection().isCollapsed && !event.target.closest("button");
  if (!target || isSelecting) return;
  if (target.dataset.action === "again") follow(undefined);
  else choose((query) => actions[target.dataset.action](query, target.dataset));
  draw();
  poll();
});
document.addEventListener("pointerdown", () => (pressedAt = performance.now()));
document.addEventListener("pointercancel", () => (pressedAt = -Infinity));
document.addEventListener("visibilitychange", () => document.hidden || (watchAge(), poll()));
filter.value = chosen().get("q") ?? "";
filter.addEventListener("input", () => {
  choose((query) => query.set("q", filter.value));
  poll();
});
setInterval(watchAge, POLL_MS);
poll();
