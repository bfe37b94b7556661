// All that the viewer has chosen is in the page's address, so that a view can be shared.

export const chosen = () => new URLSearchParams(location.search);

export function choose(change) {
  const query = chosen();
  change(query);
  for (const name of [...query.keys()]) if (!query.get(name)) query.delete(name);
  history.replaceState(null, "", `${location.pathname}${query.size ? "?" : ""}${query}`.replaceAll("%2F", "/"));
}

/** By the `data-action` of what was clicked. Each gets its other data. */
export const actions = {
  open(query, { id, list, isOpen }) {
    const wasOpen = isOpen === "true";
    query.set("open", wasOpen ? "" : id);
    query.set("in", wasOpen || list === "waiting" ? "" : list);
  },
  fold(query, { path, to }) {
    query.delete("fold", path);
    query.delete("unfold", path);
    query.append(to, path);
  },
  more: (query, { list, rows }) => query.set(list, rows),
  usage: (query, { resource }) => query.set("usage", resource),
};
