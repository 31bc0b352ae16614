// What every page does.

import { startActions } from "./actions.js";
import { on } from "./dom.js";
import { startLive } from "./live.js";
import { localize } from "./times.js";

const YEAR = 365 * 86400;

localize(document);
setInterval(() => document.hidden || localize(document), 1000);
startActions();
startLive();

on(document, "click", "[data-opens]", (button) => document.getElementById(button.dataset.opens).showModal());
on(document, "click", "[data-closes]", (button) => button.closest("dialog").close());
on(document, "click", "[data-expands]", (button) => (button.ariaExpanded = button.ariaExpanded !== "true"));
on(document, "change", "[data-filters] select", (select) => select.form.requestSubmit());

// A cookie, so that the server can send the next page in the right colours.
on(document, "click", "[data-switches-theme]", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  document.cookie = `headrace_theme=${dataset.theme}; path=/; max-age=${YEAR}; samesite=lax`;
});

function closeDropdowns(except) {
  for (const open of document.querySelectorAll(".dropdown[open]")) open.open = open.contains(except);
}

document.addEventListener("click", (event) => closeDropdowns(event.target));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeDropdowns(null);
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    const search = document.querySelector("main input[type=search]");
    if (search) event.preventDefault();
    search?.focus();
  }
});
