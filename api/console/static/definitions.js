// The lists of workflows and jobs, and the page of one.

import { read } from "./actions.js";
import { api, ApiError, url } from "./api.js";
import { h, on } from "./dom.js";
import { draw, fetchText, formOf, moments, onSubmit, pathOf, preview, send } from "./forms.js";
import { refresh } from "./live.js";

const SHOWN = 12;
const all = (selector) => [...document.querySelectorAll(selector)];

function showSelection() {
  const bar = document.getElementById("bulk");
  if (!bar) return;
  const definitions = all("[data-ref]:checked").map((box) => JSON.parse(box.dataset.ref));
  bar.hidden = !definitions.length;
  bar.querySelector("output").textContent = `${definitions.length} selected`;
  for (const button of bar.querySelectorAll("button")) button.dataset.body = JSON.stringify({ definitions });
}

function explain(error, where) {
  if (!(error instanceof ApiError)) throw error;
  where.append(h("p", { class: "error", role: "alert", "data-passing": "" }, error.message));
}

async function showGraph() {
  const frame = document.querySelector("[data-draws]");
  if (!frame || frame.ariaBusy) return;
  frame.ariaBusy = "true";
  await fetchText(frame.dataset.draws).then((text) => draw(frame, text), (error) => explain(error, frame));
  frame.ariaBusy = "false";
}

on(document, "change", "[data-selects-all]", ({ checked }) => all("[data-ref]").forEach((box) => (box.checked = checked)));
on(document, "change", ".tick input", showSelection);
for (const show of [showSelection, showGraph]) {
  document.addEventListener("refreshed", show);
  show();
}

on(document, "click", "[data-exports]", async (button) => {
  try {
    const href = URL.createObjectURL(new Blob([await fetchText(api(["export"]), button.dataset.body)]));
    h("a", { href, download: "headrace.json" }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    explain(error, button.parentElement);
  }
});

onSubmit(formOf("copy"), async (form) => location.assign(url(pathOf((await send(form, read(form))).document))));

const backfill = formOf("backfill");
if (backfill) {
  preview(backfill, backfill.querySelector("output"), async () => {
    const body = read(backfill);
    if (!body.start || !body.end) return [h("p", { class: "muted" }, "Give both dates to see the runs that this would start.")];
    const { total, data_times, last_data_time } = await send(backfill, { ...body, dry_run: true });
    const times = moments(total > SHOWN ? [...data_times.slice(0, SHOWN - 2), last_data_time] : data_times);
    if (total > SHOWN) times.lastChild.before("…");
    return [h("strong", {}, `${total.toLocaleString("en")} run${total === 1 ? "" : "s"}`), times];
  });
}

const importing = formOf("import");
if (importing) {
  const { file, replace } = importing.elements;
  const submit = async (dry_run) => send(importing, await file.files[0].text(), { replace: replace.checked, dry_run });
  preview(importing, importing.querySelector("output"), async () => {
    if (!file.files.length) return [];
    const { created, updated, others, unchanged, warnings } = await submit(true);
    return Object.entries({ Creates: created, Changes: updated, Sets: others, Leaves: unchanged, Warnings: warnings })
      .filter(([, names]) => names.length)
      .map(([verb, names]) =>
        h("p", {}, h("strong", {}, `${verb} ${names.length}: `), names.slice(0, SHOWN).join(", "), names.length > SHOWN && "…"));
  });
  onSubmit(importing, () => submit(false).then(refresh));
}
