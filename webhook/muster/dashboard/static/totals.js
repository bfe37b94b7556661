// The figures at the top, and what an empty cluster shows.

import { h } from "./dom.js";
import { track } from "./queues.js";
import { count, duration, joined, number } from "./words.js";

export function totals({ totals, hidden, now, namespace }) {
  const pods = (n) => (hidden.pods ? "unknown" : number(n));
  const longest = !hidden.pods && totals.oldest && `longest ${duration(now - totals.oldest)}`;
  const scope = namespace ? " here" : "";
  const whole = totals.cluster.filter((bar) => !bar.resource.includes("@"));
  return h(
    "dl",
    { id: "totals" },
    figure(`Pods waiting${scope}`, pods(totals.waiting), longest),
    figure(`Pods running${scope}`, pods(totals.running), totals.held > 0 && `${count(totals.held, "seat")} held`),
    figure(`Preemptions${scope}`, hidden.preemptions ? "unknown" : number(totals.preemptions)),
    whole.map((bar) => figure(bar.resource, bar.shown.used, size(bar.shown), track(bar))),
  );
}

const size = ({ capacity, observed }) => joined(capacity ? `of ${capacity}` : "no node reported", observed && `${observed} observed`);

function figure(name, value, detail, bar) {
  return h("div", { "data-key": name }, h("dt", name), h("dd", h("b", value), detail && h("span", ` ${detail}`), bar));
}

export function welcome({ totals, hidden, cluster, namespace, usage }) {
  const isCharged = !namespace && totals.cluster.some((bar) => bar.used !== "0" || bar.observed);
  const isUsed = totals.waiting || totals.running || totals.preemptions || isCharged || !usage || usage.charts?.length;
  const where = `${namespace ? `namespace ${namespace} of ` : ""}${cluster || "this cluster"}`;
  const label = `kubectl label namespace ${namespace || "NAME"} muster.sh/enabled=true`;
  return !isUsed && !hidden.pods && h(
    "section",
    { id: "welcome" },
    h("h2", `muster has no work in ${where}`),
    h("p", "This page shows what waits and why, what each queue uses, and what was preempted. To begin:"),
    h(
      "ol",
      h("li", "Opt a namespace in: ", h("code", label)),
      h("li", "Submit a Job there. With the label ", h("code", "muster.sh/gang"), " its pods start together."),
      h("li", "If it does not appear here, run ", h("code", "muster doctor"), "."),
    ),
  );
}
