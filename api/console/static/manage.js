// The dialogs of pools, calendars, contacts, users and tokens.

import { read } from "./actions.js";
import { call } from "./api.js";
import { on } from "./dom.js";
import { formOf, onSubmit, send, target, words } from "./forms.js";
import { refresh } from "./live.js";

/** For a dialog whose URL has {name} in it. `shape` makes the body from the other fields. */
function named(dialog, shape = (body) => body) {
  onSubmit(formOf(dialog), async (form) => {
    const { name, ...body } = read(form);
    const [method, href] = target(form);
    await call(method, href.replace("%7Bname%7D", encodeURIComponent(name.trim())), shape(body, form.elements));
    refresh();
  });
}

named("pool");
named("cap");
named("user-change");
named("members", (_, { members }) => ({ members: words(members) }));
// The API keeps what is left out, so an emptied field must be sent as null. A secret is never shown.
named("contact", ({ unsign, ...body }) => ({ phone: null, email: null, webhook: null, format: null, rate: null, per: null, ...(unsign && { secret: null }), ...body }));

onSubmit(formOf("calendar"), async (form) => {
  const { name, days } = read(form);
  await send(form, { calendars: { [name.trim()]: days } }, { replace: form.elements.name.readOnly });
  refresh();
});

const issued = document.getElementById("issued");
onSubmit(formOf("token"), async (form) => {
  const { role, app, days, name } = read(form);
  const { secret } = await send(form, { name, ...(app ? { app } : { role }), expires_in: days && days * 86400 });
  form.closest("dialog").close();
  issued.querySelector("input").value = secret;
  issued.showModal();
  issued.querySelector("input").select();
  refresh();
});
issued?.addEventListener("close", () => issued.querySelector("form").reset());
on(document, "submit", "#issued form", (_, event) => event.preventDefault());
