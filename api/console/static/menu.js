// A node's operations on right-click, or on the keyboard's menu key.

import { ApiError } from "./api.js";
import { h, icon, on } from "./dom.js";
import { loadNode } from "./panel.js";

async function itemsFor(run, { node, group }) {
  if (group) return [h("button", { class: "button", "data-folds": group }, icon("layers"), "Unfold")];
  const details = h("button", { class: "button", "data-view": JSON.stringify({ node }) }, icon("info"), "Show details");
  try {
    return [details, ...(await loadNode(run, { node })).querySelectorAll("#node-actions button")];
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    return [details, h("p", { class: "error" }, error.message)];
  }
}

export function startMenu(root, menu, run) {
  let pressed = Promise.resolve();
  // Some systems ask for the menu while the button is down, and its release would close it.
  root.addEventListener("pointerdown", () => {
    pressed = new Promise((resolve) => {
      for (const type of ["pointerup", "pointercancel"]) addEventListener(type, resolve, { once: true });
    });
  });

  on(root, "contextmenu", "[data-node], [data-group]", async (card, event) => {
    event.preventDefault();
    const [items] = await Promise.all([itemsFor(run, card.dataset), pressed]);
    for (const item of items) if (item.matches("button")) item.role = "menuitem";
    menu.replaceChildren(...items);
    card.focus({ preventScroll: true }); // Closing the menu gives the focus back.
    menu.showPopover();
    menu.style.left = `${Math.max(4, Math.min(event.clientX, innerWidth - menu.offsetWidth - 4))}px`;
    menu.style.top = `${Math.max(4, Math.min(event.clientY, innerHeight - menu.offsetHeight - 4))}px`;
    items[0].focus();
  });

  // An operation that asks nothing first keeps the menu open until it is done, for its error.
  on(menu, "click", "button:not([data-action]), [data-confirm], [data-ask]", () => menu.hidePopover());
  menu.addEventListener("done", () => menu.togglePopover(false));
  on(menu, "keydown", "button", (item, event) => {
    const items = [...menu.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    items.at((items.indexOf(item) + step) % items.length).focus();
  });
}
