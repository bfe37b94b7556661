// Builds elements, and brings the page in line with them. What comes from the cluster is only ever a text node.

/** `what` is a tag with classes, as in "td.number". Children that are false, null or empty are left out. */
export function h(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    const { style = {}, ...attributes } = children.shift();
    // The content security policy forbids setting the attribute itself.
    for (const [name, value] of Object.entries(style)) made.style.setProperty(name, value);
    for (const [name, value] of Object.entries(attributes)) if (value != null) made.setAttribute(name, value);
  }
  made.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return made;
}

export const percent = (part) => `${(100 * part).toFixed(2)}%`;

/** Changes only what differs, so that the focus and a selection outlive an update. */
export function patch(parent, wanted) {
  const old = new Map(keyed(parent.childNodes));
  const nodes = keyed(wanted).map(([key, node]) => {
    const kept = old.get(key);
    old.delete(key);
    return kept ? update(kept, node) : node;
  });
  for (const node of old.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // Moving a node would take the focus from it, so those in its way move instead.
    while (node !== next && node.parentNode === parent && isInUse(node)) {
      next = next.nextSibling;
      next.previousSibling.remove();
    }
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function keyed(nodes) {
  const seen = new Map();
  return [...nodes].map((node) => {
    const name = `${node.nodeName} ${node.id || node.dataset?.key || node.classList?.[0] || ""}`;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return [`${name} ${seen.get(name)}`, node];
  });
}

function update(node, wanted) {
  // A large element can say by its `data-version` that it has not changed, and then need not be built.
  if (node.isEqualNode(wanted) || (node.dataset?.version && node.dataset.version === wanted.dataset.version)) return node;
  if (node instanceof Text) {
    node.data = wanted.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) === value) continue;
    if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  patch(node, wanted.childNodes);
  return node;
}

const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);

/** If `change` removes what has the focus, that goes to the element with the same `data-focus`, or else to a heading. */
export function keepingFocus(parent, change) {
  const before = document.activeElement;
  const [name, sectionId] = [before?.dataset.focus, before?.closest("section")?.id];
  const wasInside = parent.contains(before);
  change();
  if (!wasInside || before.isConnected && document.activeElement === before) return;
  const twin = name && parent.querySelector(`[data-focus="${CSS.escape(name)}"]`);
  const heading = document.getElementById(sectionId)?.querySelector("h2") ?? parent.querySelector("h1");
  (twin || heading)?.focus({ preventScroll: true });
}
