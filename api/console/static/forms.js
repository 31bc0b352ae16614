// Forms whose request is more than their fields, and previews of what a form would do.
//
// A button with data-opens and data-fills resets its dialog and gives the fields these values.

import { clearErrors, FieldError, showError } from "./actions.js";
import { ApiError, call } from "./api.js";
import { h, on, paced } from "./dom.js";
import { stamp } from "./times.js";

export const formOf = (dialog) => document.querySelector(`#${dialog} form`);

/** The method and the URL that a form declares, with more parameters. */
export function target(form, query = {}) {
  const [method, href] = form.dataset.action.split(" ");
  const address = new URL(href, location);
  for (const [name, value] of Object.entries(query)) address.searchParams.set(name, value);
  return [method, address.href];
}

export const send = (form, body, query) => call(...target(form, query), body);

/** Words with commas between, or a JSON list for words that hold commas. */
export function words(field) {
  if (!field.value.trimStart().startsWith("[")) return field.value.split(",").map((word) => word.trim()).filter(Boolean);
  try {
    return JSON.parse(field.value);
  } catch (error) {
    throw new FieldError(`This is not a valid JSON list: ${error.message}`, field);
  }
}

export const unwords = (list) => (list.some((word) => /,|^\[/.test(word)) ? JSON.stringify(list) : list.join(", "));

/** The server starts a message with the path of the field. Find that field, or the nearest. */
function place(form, error) {
  const [, path, problem] = /^([\w.[\]]+): (.*)/s.exec(error.message) ?? [];
  if (error.field || !path) return error;
  const fields = [...form.querySelectorAll("[name]:enabled")];
  const field =
    fields.find(({ name }) => path === name || path.startsWith(`${name}.`) || path.startsWith(`${name}[`)) ??
    fields.find(({ name }) => name.startsWith(`${path}.`));
  return field ? new FieldError(problem, field) : error;
}

/** Do this in place of sending the fields as they are. */
export function onSubmit(form, work) {
  form?.addEventListener("submit", async (event) => {
    event.preventDefault();
    event.stopPropagation();
    const control = event.submitter ?? form;
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    clearErrors(form);
    try {
      await work(form);
      form.closest("dialog")?.close();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      const placed = place(form, error);
      placed.field?.closest("details")?.setAttribute("open", "");
      showError(form, placed);
      (placed.field ?? form.querySelector(":scope > .error")).scrollIntoView({ block: "center" });
    } finally {
      control.ariaBusy = null;
    }
  });
}

/** Keep an output filled with what `describe` gives for the form as it stands, or with why not. */
export function preview(form, output, describe) {
  const update = paced(async () => {
    try {
      output.replaceChildren(...(await describe()));
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      output.replaceChildren(h("p", { class: "muted" }, place(form, error).message));
    }
  }, 250);
  form.addEventListener("input", update);
  update();
}

/** In the zone that the server gave them, which is the one that the form speaks of. */
export const moments = (times) =>
  h("div", { class: "row" }, ...times.map((time) =>
    h("span", { class: "tag", title: `${stamp(new Date(time))} here` }, time.slice(0, 19).replace("T", " "))));

export const pathOf = ({ app, name }) => (app ? ["jobs", app, name] : ["workflows", name]);

/** A POST whose answer is kept as it came: JSON.parse would round long numbers, and SVG is not JSON. */
export async function fetchText(href, body) {
  const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf]").content };
  const response = await fetch(href, body && { method: "POST", headers, body }).catch(() => {
    throw new ApiError("The server can't be reached. Check the connection, and try again.");
  });
  if (response.ok) return response.text();
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(problem.detail ?? `The server answered ${response.status}.`, response.status);
}

/** Show the graph of one of the server's diagrams, without its title. */
export function draw(frame, text) {
  const picture = new DOMParser().parseFromString(text, "image/svg+xml").documentElement;
  const graph = picture.querySelector(".graph");
  graph.removeAttribute("transform");
  picture.replaceChildren(graph);
  for (const each of picture.querySelectorAll("[class]")) each.removeAttribute("class"); // The run page styles these names.
  frame.replaceChildren(picture);
  const { x, y, width, height } = graph.getBBox();
  picture.setAttribute("viewBox", `${x - 2} ${y - 2} ${width + 4} ${height + 4}`);
  picture.setAttribute("width", width + 4);
  picture.setAttribute("height", height + 4);
}

on(document, "click", "[data-fills]", (button) => {
  const form = formOf(button.dataset.opens);
  const fills = JSON.parse(button.dataset.fills);
  form.reset();
  clearErrors(form);
  for (const [name, value] of Object.entries(fills)) {
    const field = form.querySelector(`[name="${name}"]`);
    if (field) field.value = Array.isArray(value) ? unwords(value) : value;
  }
  form.querySelector("[name=name]").readOnly = "name" in fills;
});
