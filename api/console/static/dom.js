// Making and updating elements. Strings always become text, never markup.

const SVG = "http://www.w3.org/2000/svg";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);

export const icon = (name) =>
  svg("svg", { class: "icon", "aria-hidden": true }, svg("use", { href: `#i-${name}` }));

export const word = (state) => state.replaceAll("_", " ");

export const badge = (state, label = word(state)) =>
  h("span", { class: "badge", "data-state": state }, icon(state), label);

/** Listen for an event on any element that matches, now or later. */
export function on(root, type, selector, handler) {
  root.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handler(target, event);
  });
}

/**
 * Make an element like a fresh one, keeping focus, scroll positions, open details and typed text.
 * The content of an element with data-keep is left alone.
 */
export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("[data-keep], dialog[open]")) return;
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const named = new Map([...old.children].map((child) => [child.id, child]));
  const after = (node) => (node?.dataset?.passing === "" ? after(node.nextSibling) : node);
  let at = after(old.firstChild);
  for (const child of [...fresh.childNodes]) {
    const like = child.id ? named.get(child.id) : at?.id ? null : at;
    if (like?.nodeName !== child.nodeName) {
      old.insertBefore(child, at);
      continue;
    }
    // Moving an element would take its focus and its scroll position.
    while (at && at !== like && !at.id) at = drop(at);
    if (at === like) at = after(at.nextSibling);
    else old.insertBefore(like, at);
    morph(like, child);
  }
  while (at) at = drop(at);

  function drop(node) {
    const next = after(node.nextSibling);
    node.remove();
    return next;
  }
}

/** A function that does the work at once, then at most every `pause` ms, and never twice at a time. */
export function paced(work, pause) {
  let busy = false;
  let again = false;
  return async () => {
    again = true;
    if (busy) return;
    busy = true;
    try {
      while (again) {
        again = false;
        await work();
        await new Promise((resolve) => setTimeout(resolve, pause));
      }
    } finally {
      busy = false;
    }
  };
}
