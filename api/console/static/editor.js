// The form of a job or a workflow. api/console/form_fields.py declares its fields.

import { FieldError, read, showError } from "./actions.js";
import { api, call, url } from "./api.js";
import { h } from "./dom.js";
import { moments, onSubmit, pathOf, preview, send, words } from "./forms.js";
import { objectIn, startWiring } from "./wiring.js";

const form = document.getElementById("editor");
const field = (name) => form.querySelector(`[name="${name}"]`);

function showWhatApplies() {
  for (const part of form.querySelectorAll("[data-when]")) {
    const [name, ...values] = part.dataset.when.split(" ");
    part.hidden = !values.includes(field(name).value);
    for (const each of part.querySelectorAll("[name]")) each.disabled = part.hidden;
  }
  for (const part of form.querySelectorAll("[data-hint-for]")) {
    part.querySelector(".hint").hidden = part.querySelector("select").value !== part.dataset.hintFor;
  }
}

form.addEventListener("input", showWhatApplies);
showWhatApplies();
const nodes = document.getElementById("nodes") && startWiring(form);

function whole() {
  const own = Object.entries(read(form)).filter(([name]) => !/^(_|nodes\[)/.test(name));
  const body = { ...objectIn(field("_rest")), ...Object.fromEntries(own) };
  if (field("_unbounded").checked) body.concurrency = null;
  if (body.alerts) body.alerts.on = Object.keys(body.alerts.on).filter((occasion) => body.alerts.on[occasion]);
  if (body.after) body.after = words(field("after"));
  for (const name of ["app", "name"]) body[name] &&= body[name].trim();
  const when = field(`schedule.${field("_schedule").value}`);
  if (when && !when.value.trim()) throw new FieldError("This is required.", when);
  return nodes ? { ...body, nodes: nodes() } : body;
}

let asked, shown;
preview(form, document.getElementById("fire-times"), async () => {
  const { schedule, _schedule: kind } = read(form);
  if (!schedule?.[kind]) return [];
  if (asked === JSON.stringify(schedule)) return shown;
  const { items } = await call("POST", api(["definitions", "fire-times"]), { schedule });
  asked = JSON.stringify(schedule);
  const none = kind === "fixed_delay" ? "Each run starts this long after the last has ended." : "It will not fire again.";
  shown = items.length ? [h("strong", {}, `Next fire times, in ${schedule.tz ?? "UTC"}`), moments(items)] : [none];
  return shown;
});

/** The server names one fault at a time, so flag every blank at once. */
function requireBasics() {
  const blank = ["app", "name", "path", "source", "url"].map(field).filter((each) => each && !each.disabled && !each.value.trim());
  const [first, ...others] = blank.map((each) => new FieldError("This is required.", each));
  for (const error of others) showError(form, error);
  if (first) throw first;
}

onSubmit(form, async () => {
  requireBasics();
  try {
    location.assign(url(pathOf((await send(form, whole())).document)));
  } catch (error) {
    if (error.status === 409 && !field("name").readOnly) error.field = field("name");
    throw error;
  }
});
