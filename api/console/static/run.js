// The run page. Its address says what is shown, and the server's feed says how the run stands.

import "./console.js";
import { ApiError, call, url } from "./api.js";
import { badge, h, icon, morph, on, paced, word } from "./dom.js";
import { Graph } from "./graph.js";
import { follow, refresh } from "./live.js";
import { startMenu } from "./menu.js";
import { Model } from "./model.js";
import { Panel } from "./panel.js";
import { Timeline } from "./timeline.js";

const $ = (id) => document.getElementById(id);
const root = $("run");
const run = root.dataset.run;
const finder = $("finder").querySelector("input");
const view = () => Object.fromEntries(new URLSearchParams(location.search));

const model = new Model();
const graph = new Graph($("graph"), model);
const timeline = new Timeline($("timeline"), model);
const panel = new Panel($("panel"), run, model, view);

/** The address of the outline that is drawn, and of the one that is wanted. */
let drawn, wanted;
let found = null;
let revealed;

const unfolded = () => (view().open ?? "").split(",").filter(Boolean).map(Number);
const selected = () => model.byName?.get(view().node)?.at ?? model.groups[view().group]?.members[0];

/** Change the address, and with it what is shown. Null removes a parameter. */
function go(changes, how = "pushState") {
  const about = "node" in changes || "group" in changes;
  const stale = about ? { node: null, group: null, state: null, search: null, cursor: null, subtask: null } : {};
  const href = url(["runs", run], { ...view(), ...stale, ...changes });
  if (href !== location.pathname + location.search) history[how](null, "", href);
  show();
}

function show() {
  const tab = view().tab === "timeline" ? "timeline" : "graph";
  root.dataset.showing = tab;
  for (const button of root.querySelectorAll("[data-tab]")) {
    button.ariaSelected = button.dataset.tab === tab;
    $(button.dataset.tab).hidden = button.dataset.tab !== tab;
  }
  finder.value = view().find ?? "";
  panel.show();
  shape();
  if (!drawn) return;
  summarize();
  graph.select(selected());
  const sight = `${drawn} ${selected()} ${tab}`;
  if (sight !== revealed && tab === "graph") graph.reveal(selected());
  revealed = sight;
}

/** Load the outline, if another version or other folds call for it. */
async function shape() {
  const open = unfolded();
  const href = model.version && url(["console", "outlines", model.version], { open: open.join(",") });
  if (!href || href === wanted) return;
  wanted = href;
  root.ariaBusy = "true";
  try {
    const outline = await call("GET", href);
    if (href !== wanted) return;
    model.shape(outline, open);
    graph.draw(outline);
    drawn = href;
    show();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    wanted = undefined;
    graph.draw({ error: error.message });
  } finally {
    root.ariaBusy = wanted && wanted !== drawn ? "true" : null;
  }
}

/** Draw all that depends on every node. */
function summarize() {
  if (!drawn) return;
  const chip = ([state, count]) =>
    h("button", { id: `tally-${state}`, "data-finds": word(state), title: "Go to the next one" }, badge(state, `${count.toLocaleString("en")} ${word(state)}`));
  const fold = ({ id, label }) => h("button", { class: "button", "data-folds": id }, icon("layers"), h("span", { class: "clip" }, `Fold ${label}`));
  fillWith($("tally"), model.tally().map(chip));
  fillWith($("unfolded"), model.groups.filter((group) => !group.folded).map(fold));
  found = model.find(finder.value);
  const at = found?.indexOf(selected()) + 1;
  $("finder").querySelector("output").textContent = !found ? "" : at ? `${at} of ${found.length}` : `${found.length} found`;
  graph.highlight(found);
  if (!$("timeline").hidden) timeline.draw(found, selected());
}

function fillWith(element, children) {
  const fresh = element.cloneNode();
  fresh.append(...children);
  morph(element, fresh);
}

function findNext() {
  if (found?.length) go({ node: model.nodes[found[(found.indexOf(selected()) + 1) % found.length]].name });
}

let { head } = $("run-head").dataset;
const summarizeSoon = paced(summarize, 50);

follow(url(["runs", run, "feed"]), (news) => {
  model.hear(news);
  if (String(news.head) !== head) refresh();
  head = String(news.head);
  shape();
  if (drawn) graph.paint(news.nodes.map(([at]) => at));
  summarizeSoon();
  // A panel also shows the node's parents, and what it offers depends on its descendants.
  if (!$("panel").hidden) panel.refresh();
});

setInterval(() => {
  if (!drawn || model.ended || document.hidden) return;
  graph.tick();
  if (!$("timeline").hidden) timeline.draw(found, selected());
}, 1000);

on(root, "click", "[data-tab]", ({ dataset }) => go({ tab: dataset.tab === "graph" ? null : dataset.tab }));
on(root, "click", "[data-node]", ({ dataset }) => go({ node: dataset.node }));
on(root, "click", "[data-group]", ({ dataset }) => go({ group: dataset.group }));
on(root, "click", "#critical", (button) => (button.ariaPressed = button.ariaPressed !== "true"));
on(root, "click", "[data-finds]", ({ dataset }) => {
  go({ find: dataset.finds }, "replaceState");
  findNext();
});
on(document, "click", "[data-view]", ({ dataset }, event) => {
  if (event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  go(JSON.parse(dataset.view));
  if ($("panel").hidden) graph.focus();
});
on(document, "click", "[data-folds]", ({ dataset }) => {
  const open = new Set(unfolded());
  if (!open.delete(Number(dataset.folds))) open.add(Number(dataset.folds));
  go({ open: [...open].join(","), group: null });
});
on(root, "input", "#finder", () => go({ find: finder.value }, "replaceState"));
on(root, "input", "#subtask-filter", (form) => filterSoon(form));
on(root, "submit", "form[role=search]", (form, event) => {
  event.preventDefault();
  if (form.id === "finder") findNext();
});

let typing;
function filterSoon(form) {
  clearTimeout(typing);
  typing = setTimeout(() => form.isConnected && go({ ...Object.fromEntries(new FormData(form)), cursor: null }, "replaceState"), 200);
}

document.addEventListener("keydown", (event) => {
  const taken = event.target.matches("input") || document.querySelector("dialog[open], :popover-open");
  if (event.key !== "Escape" || taken || $("panel").hidden) return;
  go({ node: null });
  graph.focus();
});
addEventListener("popstate", show);
startMenu(root, $("node-menu"), run);
show();
