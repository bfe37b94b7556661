// A map of the nodes by flavor. It shows where the free room is, whether a pod would fit, and who has the rest.

import { changed, chosen, chosenNumber } from "./address.js";
import { answerTo } from "./asking.js";
import { h, percent } from "./dom.js";
import { expectedEnd } from "./jobs.js";
import { asOf, choice, jobLink, legend, more, note, nothing, pageHeading, pending, section, sentence } from "./parts.js";
import { briefly, count, joined, number, sum } from "./words.js";

const LARGE_UP_TO = 64;
const MEDIUM_UP_TO = 800;
const HOLDERS_AT_FIRST = 5;

export const flavorName = ({ flavor }, all) => flavor || (all.length > 1 ? "Other nodes" : "All nodes");
export const amountOf = (flavor, n, amount) => `${number(amount)}${flavor.units[n] && ` ${flavor.units[n]}`} ${flavor.resources[n]}`;
const closedFor = ({ state }) => ["down", "cordoned", "booked"].find((word) => state.startsWith(word)) ?? "out of pod slots";
const keyOf = (flavor) => flavor.flavor || "-";

export function roomTrack({ allocatable, free, unusable, reserved }, n) {
  const [used, whole] = [allocatable[n] - free[n] - unusable[n], allocatable[n] || 1];
  const layers = { closed: used + unusable[n] + reserved[n], planned: used + reserved[n], used };
  return h("div.track", Object.entries(layers).map(([look, amount]) => amount > 0 && h(`i.${look}`, { style: { width: percent(amount / whole) } })));
}

export function nodesPage({ now }) {
  const answer = answerTo("nodes");
  const flavors = answer?.flavors ?? [];
  const only = flavors.find((each) => keyOf(each) === chosen().get("flavor"));
  const resources = [...new Set((only ? [only] : flavors).flatMap((each) => each.resources))].sort((a, b) => b.includes("/") - a.includes("/"));
  const resource = resources.includes(chosen().get("resource")) ? chosen().get("resource") : resources[0];
  const kinds = flavors.length > 1 && choice("Flavor", "flavor", only ? keyOf(only) : "", [["", "All"], ...flavors.map((each) => [keyOf(each), each.flavor || "other"])]);
  const shown = (only ? [only] : flavors).toSorted((a, b) => b.resources.includes(resource) - a.resources.includes(resource));
  const size = h("input", { type: "number", name: "pod", min: 0, step: "any", value: chosen().get("pod") });
  return [
    pageHeading("Nodes", joined(answer?.flavors && count(sum(flavors.map((each) => each.count)), "node"), asOf(answer)), kinds),
    pending(answer, "the nodes") || (!flavors.length && note("The cluster has no nodes.")),
    flavors.length > 0 && h(
      "div.toolbar",
      h("div.controls", h("label", "Would a pod fit that asks for ", size), choice("Resource", "resource", resource, resources.map((each) => [each, each]))),
      h("div.aside", legend(["used", "in use"], ["free", "free"], ["planned", "kept for a reservation"], ["closed", "cordoned, down or booked"], ["fits", "the pod fits"])),
    ),
    ...shown.map((each) => flavorSection(each, flavors, resource, now, answer.asOf)),
  ];
}

function flavorSection(flavor, all, resource, now, answeredAt) {
  const n = Math.max(flavor.resources.indexOf(resource), 0);
  const size = flavor.resources[n] === resource ? chosenNumber("pod", 0) : 0;
  const nodes = found(flavor);
  const open = nodes.find((each) => each.name === chosen().get("node"));
  const look = nodes.length <= LARGE_UP_TO ? "large" : nodes.length <= MEDIUM_UP_TO ? "medium" : "small";
  const map = { flavor, n, size, look, base: changed({ node: "" }) };
  const version = `${keyOf(flavor)} ${answeredAt} ${location.search}`;
  const isDrawn = [...document.querySelectorAll(".map")].some((each) => each.dataset.version === version);
  const cells = !isDrawn && nodes.map((node, place) => cell(node, map, node === open, open ? node === open : place === 0));
  return section(
    `flavor-${keyOf(flavor)}`,
    flavorName(flavor, all),
    nodes.length < flavor.count ? `${number(nodes.length)} of ${count(flavor.count, "node")} match the search` : count(flavor.count, "node"),
    h("p.lead", summary(flavor, n)),
    roomTrack(flavor, n),
    size > 0 && verdict(flavor, n, size),
    nodes.length ? h(`div.map.${look}`, { role: "group", "data-version": version, "aria-label": "Nodes. The arrow keys move between them." }, cells) : nothing(""),
    open && nodeDetail(open, flavor),
    holders(flavor, n, now),
  );
}

/** The nodes that have every word of the search in their name, their state or their jobs. */
function found({ nodes, holders }) {
  const words = (chosen().get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean).map((word) => word.replace(/^(user|queue|namespace):/, ""));
  if (!words.length) return nodes;
  const owners = new Map(holders.rows.map(({ name, job }) => [name, `${job?.user} ${job?.queue}`]));
  const texts = nodes.map((node) => [node.name, node.state, ...node.work.names.flatMap((name) => [name, owners.get(name)])].join(" ").toLowerCase());
  const patterns = words.map((word) => {
    const begins = `(?<![a-z0-9])${word.replace(/[^\w]/g, "\\$&")}`;
    const whole = new RegExp(`${begins}(?![a-z0-9])`);
    return texts.some((text) => whole.test(text)) ? whole : new RegExp(begins);
  });
  return nodes.filter((_, place) => patterns.every((each) => each.test(texts[place])));
}

function summary(flavor, n) {
  const roomy = flavor.nodes.filter((node) => !node.closed && node.free[n] > 0);
  const closed = new Set(flavor.nodes.filter((node) => node.closed && node.free[n] > 0).map(closedFor));
  const most = Math.max(0, ...roomy.map((node) => node.free[n]));
  return [
    h("b", `${number(flavor.free[n])} of ${amountOf(flavor, n, flavor.allocatable[n])} free`),
    roomy.length > 1 ? `, spread over ${count(roomy.length, "node")}. No node has more than ${number(most)}.` : roomy.length ? `, all on ${roomy[0].name}.` : ".",
    flavor.reserved[n] > 0 && ` A reservation counts on ${number(flavor.reserved[n])} of the ${number(flavor.free[n])}.`,
    flavor.unusable[n] > 0 && ` Another ${number(flavor.unusable[n])} cannot be used, on nodes that are ${[...closed].join(" or ")}.`,
  ];
}

/** What keeps a pod of that size from the node, or "" if nothing does. */
function obstacle(node, flavor, n, size) {
  if (node.free[n] < size) return "too little";
  if (node.closed) return closedFor(node);
  if (flavor.resources.some((name, other) => !name.includes("/") && !node.free[other])) return "out of CPU or memory";
  return node.reserved ? "kept for a reservation, which only work that ends in time may use" : "";
}

function verdict(flavor, n, size) {
  const pod = `A pod of ${amountOf(flavor, n, size)}`;
  const byObstacle = Map.groupBy(flavor.nodes, (node) => obstacle(node, flavor, n, size));
  const fitting = byObstacle.get("");
  if (fitting) {
    const tainted = fitting.filter((node) => node.tainted).length;
    return h("p.verdict.green", h("b", `${pod} fits on ${count(fitting.length, "node")} now.`), tainted > 0 && ` On ${number(tainted)} it must tolerate a taint.`, " If yours still waits, its own page says why: its queue's limits and its other needs count too.");
  }
  const others = [...byObstacle].filter(([why]) => why !== "too little").map(([why, nodes]) => ` ${count(nodes.length, "node")} would have enough, but ${nodes.length > 1 ? "are" : "is"} ${why}.`);
  const isTooLarge = flavor.nodes.every((node) => node.has[n] < size);
  const isScattered = flavor.free[n] >= size && " A pod needs it all on one node, and the free room is in smaller pieces.";
  return h("p.verdict.amber", h("b", `${pod} fits nowhere ${isTooLarge ? "here" : "now"}.`), isTooLarge ? " No node is that large." : [isScattered, others]);
}

function cell(node, { flavor, n, size, look, base }, isOpen, takesTab) {
  const classes = [node.closed ? "is-closed" : node.reserved && "is-reserved", size > 0 && !obstacle(node, flavor, n, size) && "fits"];
  const label = joined(node.name, `${number(node.free[n])} of ${amountOf(flavor, n, node.has[n])} free`, node.closed ? closedFor(node) : node.reserved && "kept for a reservation");
  return h(
    "button",
    {
      class: classes.filter(Boolean).join(" ") || null,
      "data-key": node.name,
      "data-to": `${base}${isOpen ? "" : `&node=${encodeURIComponent(node.name)}`}`,
      "aria-pressed": isOpen,
      "aria-label": label,
      title: label,
      tabindex: takesTab ? 0 : -1,
      style: { "--filled": percent(node.has[n] ? 1 - node.free[n] / node.has[n] : 1) },
    },
    look === "large" && [h("span.node", node.name), h("small", node.closed ? closedFor(node) : `${number(node.free[n])} free`)],
  );
}

/** Moves the focus for an arrow key on the map, and returns the address that opens that node. */
export function stepOnMap(event) {
  const cells = [...(event.target.closest?.(".map")?.children ?? [])];
  const across = cells.filter((each) => each.offsetTop === cells[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  const next = step && cells[cells.indexOf(event.target) + step];
  if (!next) return "";
  event.preventDefault();
  next.focus();
  return changed({ node: next.dataset.key });
}

function nodeDetail(node, flavor) {
  const free = flavor.resources.map((_, n) => `${number(node.free[n])} of ${amountOf(flavor, n, node.has[n])}`);
  const unnamed = node.work.count - node.work.names.length;
  const jobs = [...node.work.names.map((name) => h("div", jobLink(name, name))), unnamed > 0 && h("div.faint", `${count(unnamed, "job")} that ${unnamed > 1 ? "are" : "is"} not named to you`)];
  const line = (name, value) => h("div", { "data-key": name }, h("dt", name), h("dd", value));
  return h("div.node-detail", h("h3", node.name), h("dl.facts", line("Free", free.join(", ")), node.state && line("State", sentence(node.state)), line("Jobs", node.work.count ? jobs : "none")));
}

function holders(flavor, n, now) {
  const [list, { rows, total, nodesWithUnnamed }] = [`holders-${keyOf(flavor)}`, flavor.holders];
  const holding = rows.filter(({ job }) => !job?.size || job.size.includes(flavor.resources[n]));
  const shown = holding.slice(0, chosenNumber(list, HOLDERS_AT_FIRST));
  const line = ({ name, nodes, job }) =>
    h(
      "li",
      { "data-key": name },
      h("div.name", job ? [jobLink(job.address, job.name), h("small", joined(`${job.kind} in ${job.namespace}`, job.user))] : h("b", name)),
      h("div.size", h("span", briefly(job?.uses || job?.size)), h("small", job?.queue.replace(/^root\./, ""))),
      h("div.what", h("small", job?.running > 0 && expectedEnd(job, now))),
      h("div.when", `on ${count(nodes, "node")}`),
    );
  return h(
    "div.holders",
    shown.length > 0 && [h("h3", `Who holds ${flavor.resources[n]} here`), h("ul.jobs", shown.map(line))],
    more(list, { rows: shown, total: holding.length }),
    total > rows.length && note(`These are from the ${rows.length} jobs on most nodes, of ${number(total)}. Open a node to see its own.`),
    nodesWithUnnamed > 0 && note(`${count(nodesWithUnnamed, "node")} also ${nodesWithUnnamed > 1 ? "have" : "has"} work that is not named to you.`),
  );
}
