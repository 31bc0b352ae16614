// Buttons and forms that call the API, declared with data-action="METHOD URL".
//
// A button may have data-body (JSON), data-confirm (a question) and data-ask with data-ask-label (a
// text to add to the body). A form sends its named fields: "a.b" nests, and empty ones are left out.
// Afterwards the element gets a "done" event with the answer as its detail. Unless that is
// prevented, the browser goes to data-then, where {id} and the like come from the answer, or else
// the page is brought up to date.

import { ApiError, call } from "./api.js";
import { h, on } from "./dom.js";
import { refresh } from "./live.js";

export class FieldError extends ApiError {
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  if (field.type === "select-multiple") return [...field.selectedOptions].map((each) => each.value);
  if (field.value === "" || (field.type === "radio" && !field.checked)) return undefined;
  if (field.type === "number") return field.valueAsNumber;
  if (!("json" in field.dataset)) return field.value;
  try {
    return field.value.trim() ? JSON.parse(field.value, exactly) : undefined;
  } catch (error) {
    throw new FieldError(`This is not valid JSON: ${error.message}`, field);
  }
}

/** Keeps a number as it was typed. JavaScript would round a long id. */
function exactly(_, value, context) {
  if (typeof value !== "number") return value;
  if (JSON.rawJSON) return JSON.rawJSON(context.source);
  if (Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
  throw new RangeError("this browser would round so large a number. Put it in quotes.");
}

/** The body that a form stands for. */
export function read(form) {
  const body = {};
  for (const field of form.querySelectorAll("[name]:enabled")) {
    const value = valueOf(field);
    if (value === undefined) continue;
    const path = field.name.split(".");
    const last = path.pop();
    path.reduce((outer, key) => (outer[key] ??= {}), body)[last] = value;
  }
  return body;
}

export function clearErrors(form) {
  for (const slot of form.querySelectorAll(".error")) slot.textContent = "";
  for (const field of form.querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
}

/** Show an error beside the field that it names, or else at the end of the form. */
export function showError(form, error) {
  const named = /`\$\.([\w.]+)/.exec(error.message)?.[1];
  const field = error.field ?? (named && form.querySelector(`[name="${named}"]`));
  const beside = field?.closest(".field")?.querySelector(".error");
  const slot = beside ?? form.querySelector(":scope > .error");
  (slot ?? form.appendChild(h("p", { class: "error", role: "alert" }))).textContent = error.message;
  if (beside) {
    field.ariaInvalid = "true";
    field.focus();
  }
}

/** Says whether it worked. */
async function perform(source, control, body, complain) {
  if (control.ariaBusy) return false;
  const { action, then } = source.dataset;
  control.ariaBusy = "true";
  try {
    const answer = await call(...action.split(" "), body());
    const done = new CustomEvent("done", { detail: answer, bubbles: true, cancelable: true });
    if (!source.dispatchEvent(done)) return false;
    if (then) location.assign(then.replace(/{(\w+)}|%7B(\w+)%7D/g, (_, a, b) => encodeURIComponent(answer[a ?? b])));
    else if (document.querySelector("[data-live]")) refresh();
    else location.reload();
    return true;
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    complain(error);
    return false;
  } finally {
    control.ariaBusy = null;
  }
}

function confirmFirst(button) {
  const { confirm, ask, askLabel, body } = button.dataset;
  const source = button.cloneNode(); // A live page may give the button another job meanwhile.
  const label = button.textContent.trim() || button.ariaLabel;
  const go = h("button", { class: `button ${button.matches(".danger") ? "danger" : "primary"}` }, label);
  const form = h(
    "form",
    { class: "stack" },
    h("h2", {}, label),
    confirm && h("p", {}, confirm),
    ask && h("div", { class: "field" }, h("label", { for: "asked" }, askLabel), h("input", { id: "asked", name: ask })),
    h("p", { class: "error", role: "alert" }),
    h("footer", {}, h("button", { type: "button", class: "button", "data-closes": "" }, "Back"), go),
  );
  const dialog = document.body.appendChild(h("dialog", { "aria-label": label }, form));
  source.addEventListener("done", (event) => button.dispatchEvent(new CustomEvent("done", event)) || event.preventDefault());
  dialog.onclose = () => dialog.remove();
  form.onsubmit = async (event) => {
    event.preventDefault();
    const whole = () => (ask ? { ...JSON.parse(body ?? "{}"), ...read(form) } : body);
    if (await perform(source, go, whole, (error) => showError(form, error))) dialog.close();
  };
  dialog.showModal();
}

export function startActions() {
  on(document, "click", "button[data-action]", (button) => {
    for (const old of document.querySelectorAll(".error[data-passing]")) old.remove();
    if (button.dataset.confirm || button.dataset.ask) return confirmFirst(button);
    const place = button.parentElement;
    perform(button, button, () => button.dataset.body, (error) => {
      place.append(h("p", { class: "error", role: "alert", "data-passing": "" }, error.message));
    });
  });
  on(document, "submit", "form[data-action]", async (form, event) => {
    event.preventDefault();
    clearErrors(form);
    const done = await perform(form, event.submitter ?? form, () => read(form), (error) => showError(form, error));
    if (done) form.closest("dialog")?.close();
  });
}
