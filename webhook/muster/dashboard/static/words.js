// Times and counts, in words.

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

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

export function clock(seconds) {
  const time = new Date(1000 * seconds);
  const isToday = time.toDateString() === new Date().toDateString();
  return isToday ? time.toLocaleTimeString() : time.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export const number = (n) => n.toLocaleString("en");
export const count = (n, thing) => `${number(n)} ${thing}${n === 1 ? "" : "s"}`;
/** A generated name differs from its like at the end, so the middle goes. */
export const shortened = (name) => (name.length > 64 ? `${name.slice(0, 40)}…${name.slice(-16)}` : name);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
