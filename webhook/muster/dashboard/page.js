"use strict";
// Everything from the cluster goes into the page as text nodes, never as markup.

const ROWS_AT_ONCE = 200;
const OPEN_UP_TO = 60; // A larger tree starts folded.
const POLL_MS = 1000;

const filter = document.getElementById("filter");
const toggled = new Set();
const limits = { queues: ROWS_AT_ONCE, gangs: ROWS_AT_ONCE, preemptions: ROWS_AT_ONCE };
let state = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const cell = (...children) => element("td", "", ...children);
const faint = (text) => element("span", "faint", text);
const matches = (...texts) => texts.some((text) => text.toLowerCase().includes(filter.value.trim().toLowerCase()));

function bar(layers, ...caption) {
  const track = element("div", "bar");
  for (const [className, part] of layers) {
    track.appendChild(element("i", className)).style.width = `${100 * part}%`;
  }
  return element("div", "usage", track, element("span", "", ...caption));
}

function button(id, text, onClick) {
  const made = element("button", "", text);
  made.id = id;
  made.onclick = () => {
    onClick();
    draw();
  };
  return made;
}

function fill(id, items, row, whenEmpty) {
  const rows = items.slice(0, limits[id]).map((item) => element("tr", "", ...row(item)));
  const more = items.length - rows.length;
  const why = state.hidden.includes(id) ? "Your rights do not show these." : filter.value ? "Nothing matches." : whenEmpty;
  if (more || !rows.length) {
    const last = cell(more ? button(`more-${id}`, `Show more (${more} left)`, () => (limits[id] += ROWS_AT_ONCE)) : faint(why));
    last.colSpan = 5;
    rows.push(element("tr", "", last));
  }
  document.getElementById(id).replaceChildren(...rows);
}

function drawQueues() {
  const parentOf = (path) => path.slice(0, Math.max(path.lastIndexOf("."), 0));
  const parents = new Set(state.queues.map((queue) => parentOf(queue.path)));
  const isOpen = (path) => (path === "root" || state.queues.length <= OPEN_UP_TO) !== toggled.has(path);
  const isShown = (path) => !parentOf(path) || (isOpen(parentOf(path)) && isShown(parentOf(path)));
  const shown = state.queues.filter((queue) => (filter.value ? matches(queue.path) : isShown(queue.path)));
  const row = ({ path, bars, applications, waiting, draining }) => {
    const steps = filter.value ? [path] : path.split(".");
    let name = steps.at(-1);
    if (parents.has(path) && !filter.value) {
      name = button(`toggle-${path}`, name, () => toggled.delete(path) || toggled.add(path));
      name.setAttribute("aria-expanded", isOpen(path));
    }
    const first = cell(name, faint(draining ? " draining" : ""));
    first.style.paddingLeft = `${16 * steps.length}px`;
    const usage = bars.map(({ resource, used, guaranteed, max, filled, mark }) =>
      bar(
        [["mark", mark], ["", filled], ["within", Math.min(filled, mark)]],
        `${used} ${resource}`,
        faint(`${guaranteed ? ` · ${guaranteed} guaranteed` : ""}${max ? ` · max ${max}` : ""}`),
      ),
    );
    return [first, cell(...usage), element("td", "number", applications), element("td", waiting ? "number waits" : "number", waiting)];
  };
  fill("queues", shown, row, "No queues yet.");
}

function gangRow({ namespace, name, queue, phase, minimum, held, running, message }) {
  const seats = Math.max(minimum, running + held, 1);
  const layers = [["", (running + held) / seats], ["within", running / seats]];
  return [
    cell(faint(`${namespace}/`), name),
    cell(queue),
    element("td", phase, phase),
    cell(phase === "Finished" ? "" : bar(layers, `${running} of ${minimum}`, faint(held ? ` · ${held} held` : ""))),
    cell(message),
  ];
}

function preemptionRow({ time, namespace, name, message }) {
  return [cell(new Date(time).toLocaleTimeString()), cell(faint(`${namespace}/`), name), cell(message)];
}

function draw() {
  if (!state) return;
  const focused = document.activeElement.id;
  const count = (...phases) => state.gangs.filter((gang) => phases.includes(gang.phase)).length;
  const totals = {
    "Gangs running": count("Running"),
    "Gangs waiting": count("Queued", "Preempting", "Reserving"),
    "Seats held": state.gangs.reduce((sum, gang) => sum + gang.held, 0),
    "Recent preemptions": state.preemptions.length,
  };
  const cards = Object.entries(totals).map(([name, n]) => element("div", "", element("dt", "", name), element("dd", "", n)));
  document.getElementById("totals").replaceChildren(...cards);
  drawQueues();
  fill("gangs", state.gangs.filter((g) => matches(`${g.namespace}/${g.name}`, g.queue, g.user)), gangRow, "No gangs.");
  fill("preemptions", state.preemptions.filter((p) => matches(`${p.namespace}/${p.name}`, p.message)), preemptionRow, "None.");
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function poll() {
  const status = document.getElementById("status");
  let problem = "";
  try {
    const response = await fetch(`state?since=${state?.version ?? ""}`);
    if (response.status === 200) {
      state = await response.json();
      draw();
    } else if (!response.ok) {
      problem = await response.text();
    }
  } catch {
    problem = "muster dashboard has stopped.";
  }
  status.className = problem ? "stale" : "";
  status.textContent = problem ? `Out of date. ${problem}` : `Live${state.namespace ? ` in ${state.namespace}` : ""}`;
  setTimeout(poll, POLL_MS);
}

filter.oninput = draw;
poll();
