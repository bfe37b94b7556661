// Times and counts, in words. Every time of day is in the viewer's own zone.

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const RFC_3339 = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;

/** Its two largest units, and no seconds beyond a minute unless `exact`. */
export function duration(seconds, exact = false) {
  let left = Math.max(Math.round(seconds), 0);
  if (left < 60) return `${left}s`;
  const first = UNITS.findIndex(([, size]) => left >= size);
  const parts = UNITS.slice(first, exact ? undefined : Math.min(first + 2, 3)).map(([unit, size]) => {
    const whole = Math.floor(left / size);
    left -= whole * size;
    return whole ? `${whole}${unit}` : "";
  });
  return parts.join("");
}

export const fromNow = (time, now) => (time > now ? `in ${duration(time - now)}` : "any moment");
export const ago = (time, now) => `${duration(now - time)} ago`;
export const seconds = (text) => Date.parse(text) / 1000;

export function clock(time) {
  const date = new Date(1000 * time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** muster writes the times in its sentences in UTC. */
export const inLocalTime = (sentence) => sentence.replace(RFC_3339, (text) => (Number.isNaN(seconds(text)) ? text : clock(seconds(text))));

const [FINE, COARSE] = [2, 1].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));
export const number = (n) => (n < 10 ? FINE : COARSE).format(n < 100 ? n : Math.round(n));
export const count = (n, thing) => `${number(n)} ${thing}${n === 1 ? "" : "s"}`;
export const capital = (text) => (text.startsWith("muster") ? text : text.charAt(0).toUpperCase() + text.slice(1));
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** A resource without its vendor's domain, if it is a GPU. */
export const plainName = (resource) => resource.replace(/^\S+\/gpu$/, "GPU");

/** Shortens a size such as "8 cpu, 64Gi memory, 2 nvidia.com/gpu", and puts its devices first. */
export function briefly(size = "") {
  const parts = size.split(", ").toSorted((a, b) => b.includes("/") - a.includes("/"));
  return parts.map((part) => part.replace(/\S+$/, plainName).replace(" memory", "")).join(", ");
}
