// The nodes of a workflow's form, and the diagram beside them.

import { FieldError, read } from "./actions.js";
import { api, call } from "./api.js";
import { h, icon, on } from "./dom.js";
import { draw, fetchText, preview, unwords, words } from "./forms.js";

const FOUND = 8;
const DEADLINE = { "gate.seconds": "Deadline in seconds" };
const FIELDS = {
  job: { app: "App", job: "Job" },
  delay: { "gate.seconds": "Seconds" },
  approval: DEADLINE,
  event: { "gate.target": "Event", "gate.match": "Input key to match", ...DEADLINE },
  workflow: { "gate.target": "Workflow", ...DEADLINE },
};

/** The JSON object that a field holds. */
export function objectIn(field) {
  const copy = h("textarea", { name: "value", "data-json": "" }, field.value);
  try {
    const { value = {} } = read(h("form", {}, copy));
    if (value?.constructor !== Object) throw new Error('Give a JSON object, such as {"retries": 2}.');
    return value;
  } catch (error) {
    throw new FieldError(error.message, field);
  }
}

let made = 0;

function input(key, label, value, attributes) {
  const id = `node-field-${made++}`;
  return h(
    "div",
    { class: "field" },
    h("label", { for: id }, label),
    h("input", { id, value, "data-key": key, autocomplete: "off", "aria-describedby": `${id}-error`, ...attributes }),
    h("p", { class: "error", role: "alert", id: `${id}-error` }),
  );
}

function row({ name, app, job = name, parents = [], gate, ...options }) {
  const kind = gate?.kind ?? "job";
  const own = (key) => ({ app, job })[key] ?? gate?.[key.split(".")[1]];
  return h(
    "div",
    { class: "wired", role: "group", "aria-label": `Node ${name}`, "data-kind": kind },
    h(
      "div",
      { class: "fields" },
      input("name", gate ? `Name of the ${kind}` : "Node", name),
      ...Object.entries(FIELDS[kind]).map(([key, label]) => input(key, label, own(key))),
      input("parents", "Runs after", unwords(parents), { list: "node-names", placeholder: "Nodes, with commas" }),
      input("options", "Options here", Object.keys(options).length ? JSON.stringify(options) : "", { placeholder: '{"when": "all_done"}' }),
    ),
    h("button", { type: "button", class: "button quiet square", "data-removes": "", "aria-label": "Remove this node" }, icon("close")),
  );
}

const part = (row, key) => row.querySelector(`[data-key="${key}"]`);
const nameOf = (row) => part(row, "name").value.trim();

function nodeOf(row) {
  const { kind } = row.dataset;
  const own = Object.fromEntries(Object.keys(FIELDS[kind]).map((key) => [key.replace("gate.", ""), part(row, key).value.trim()]));
  const node = { ...objectIn(part(row, "options")), name: nameOf(row), parents: words(part(row, "parents")) };
  return { ...node, ...(kind === "job" ? own : { gate: { kind, ...own } }) };
}

/** Returns a function that reads the nodes. */
export function startWiring(form) {
  const [list, search, found, frame, note] = ["nodes", "find-job", "found-jobs", "drawing", "drawing-note"].map((id) => document.getElementById(id));
  const rows = () => [...list.children];
  const nodes = () => rows().map(nodeOf);
  const names = form.appendChild(h("datalist", { id: "node-names" }));

  // Fields are named as the server names them in its errors.
  function changed() {
    rows().forEach((row, at) => row.querySelectorAll("input").forEach((field) => (field.name = `nodes[${at}].${field.dataset.key}`)));
    form.dispatchEvent(new Event("input"));
  }

  function add(wanted, node) {
    const taken = new Set(rows().map(nameOf));
    let name = wanted;
    for (let count = 2; taken.has(name); count++) name = `${wanted}_${count}`;
    list.append(row({ ...node, name }));
    changed();
    part(list.lastChild, node.app ? "parents" : "name").focus();
  }

  function offerParents(field) {
    const typed = field.value.replace(/[^,]*$/, "");
    const taken = new Set([nameOf(field.closest(".wired")), ...typed.split(",").map((word) => word.trim())]);
    const others = rows().map(nameOf).filter((name) => !taken.has(name));
    names.replaceChildren(...others.map((name) => h("option", { value: typed ? `${typed} ${name}` : name })));
  }

  list.append(...JSON.parse(list.dataset.nodes).map(row));
  changed();
  for (const type of ["focusin", "input"]) on(list, type, "[data-key=parents]", offerParents);
  on(form, "click", "[data-adds]", ({ dataset: { adds } }) => add(adds || "node", adds ? { gate: { kind: adds } } : { job: "" }));
  on(found, "click", "button", ({ dataset: { app, job } }) => add(job, { app, job }));
  on(list, "click", "[data-removes]", (button) => {
    button.parentElement.remove();
    changed();
    search.focus();
  });
  search.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    found.querySelector("button")?.focus();
  });

  preview(search, found, async () => {
    const { items } = await call("GET", api(["jobs"], { search: search.value, limit: FOUND }));
    if (!items.length) return [h("span", { class: "muted small" }, "No job found. Create one under Jobs, or add it as unpublished.")];
    return items.map(({ app, name }) =>
      h("button", { type: "button", class: "button small", "data-app": app, "data-job": name }, icon("plus"), h("span", { class: "clip" }, `${app}/${name}`)));
  });

  let drawn;
  preview(form, note, async () => {
    const body = JSON.stringify({ name: "draft", nodes: nodes() });
    if (!list.children.length) frame.replaceChildren(h("p", { class: "muted" }, "Add a node, and the graph appears here."));
    else if (body !== drawn) draw(frame, await fetchText(api(["definitions", "diagram.svg"]), body));
    drawn = body;
    return [];
  });
  return nodes;
}
