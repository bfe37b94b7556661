// All that the viewer has chosen is in the page's address, so that a view can be shared.

export const chosen = () => new URLSearchParams(location.search);

function written(query) {
  for (const name of [...query.keys()]) if (!query.get(name)) query.delete(name);
  return `?${query}`.replaceAll("%2F", "/").replaceAll("%3A", ":");
}

/** The address of another page. */
export const addressOf = (values) => written(new URLSearchParams(values));

/** The address of this page, with some choices changed. */
export function changed(values) {
  const query = chosen();
  for (const [name, value] of Object.entries(values)) query.set(name, value);
  return written(query);
}

export function folded(path, isFolded) {
  const query = chosen();
  query.delete("fold", path);
  query.delete("unfold", path);
  query.append(isFolded ? "fold" : "unfold", path);
  return written(query);
}

export const pageName = () => (chosen().get("open") ? "job" : (chosen().get("page") ?? "jobs"));

/** A search for exactly this user, queue or namespace. */
export const exactly = (field, value) => (/\s/.test(value) ? `${field}:"${value}"` : `${field}:${value}`);

/** A number from the address, or `otherwise` if it is missing or out of bounds. */
export function chosenNumber(name, otherwise, least = 0, most = Infinity) {
  const value = Number.parseFloat(chosen().get(name));
  return Number.isFinite(value) && value >= least && value <= most ? value : otherwise;
}
