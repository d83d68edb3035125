// The form for a connection or a purpose, and the question before a deletion.

import { followAddress, startAddress } from "./address.js";
import { byId, explain, fillUnedited, markFaults, markField, request, say, valuesOf } from "./shared.js";

const editor = byId("editor");
const form = editor.querySelector("form");
const fields = form.elements;
const controls = [...form.querySelectorAll("[name]")];
const enabled = () => controls.filter((control) => control.matches(":enabled"));
const noun = (section) => (section === "connections" ? "Connection" : "Purpose");
const ONCE = { key: "", removeKey: false, makeDefault: false, keepTied: false };
/** What the open dialog is about. A reply that comes for an earlier one must leave it alone. */
let current;

/** `name` is null for a new one. `show` gets the settings after each save. */
export function openEditor(section, name, settings, show) {
  const edit = (current = { section, name, show });
  form.reset();
  markFaults(controls, () => null);
  for (const id of ["editor-error", "editor-status"]) say(byId(id));
  for (const group of form.querySelectorAll("fieldset")) {
    group.hidden = group.disabled = group.dataset.section !== section;
  }
  form.querySelector("details").open = section === "purposes";
  fields.name.value = name ?? "";
  fields.connection.replaceChildren();
  baseOn(edit, settings, null);
  warnOfZeros();
  editor.showModal();
}

/** Makes these settings the form's starting point, and keeps what differs from `old`. */
function baseOn(edit, settings, old) {
  const entry = settings[edit.section].find(({ name }) => name === edit.name);
  Object.assign(edit, { entry, revision: settings.revision });
  say(byId("editor-title"), (entry ? "edit" : "add") + noun(edit.section));
  const names = settings.connections.map(({ name }) => name);
  const offered = [...fields.connection.options].map(({ value }) => value);
  fields.connection.append(...names.filter((name) => !offered.includes(name)).map((name) => new Option(name, name)));
  fields.name.readOnly = Boolean(entry);
  fillUnedited(controls, old, entry?.form ?? {});
  if (edit.section === "connections") startAddress(entry, names.length > 0);
}

async function save(edit) {
  const [sent, held] = [valuesOf(enabled()), valuesOf(controls)];
  const isUntouched = () => JSON.stringify(valuesOf(controls)) === JSON.stringify(held);
  say(byId("editor-status"), "saving");
  // A name cannot change once it is saved.
  fields.name.readOnly = true;
  try {
    const settings = await request("PUT", `api/${edit.section}`, { ...sent, new: !edit.entry, revision: edit.revision });
    if (edit === current && isUntouched()) editor.close();
    else if (edit === current) {
      edit.name = sent.name;
      fillUnedited(controls, held, ONCE);
      baseOn(edit, settings, held);
      say(byId("editor-status"), "savedBefore");
    }
    edit.show(settings);
  } catch (error) {
    const newer = error.field === "revision" && (await request("GET", "api/settings").catch(() => null));
    if (edit !== current) return;
    fields.name.readOnly = Boolean(edit.entry);
    say(byId("editor-status"), "unsaved");
    if (newer) baseOn(edit, newer, edit.entry?.form ?? {});
    const blamed = error.field === "hiddenQuery" ? "baseUrl" : error.field;
    const control = enabled().find(({ name }) => name === blamed);
    if (!control) return byId("editor-error").replaceChildren(explain(error));
    markField(control, explain(error));
    reveal(control, isUntouched());
  }
}

/** A quota of 0 looks as if it would stop every call, and stops none. */
function warnOfZeros() {
  for (const quota of [fields.callsPerHour, fields.inputTokensPerHour]) {
    say(byId(`${quota.id}-notice`), quota.valueAsNumber === 0 && "zeroIsUnlimited");
  }
}

function reveal(control, takesFocus) {
  control.closest("details")?.setAttribute("open", "");
  if (takesFocus) control.focus();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const edit = current;
  if (edit.isSaving) return;
  say(byId("editor-error"));
  const faulty = markFaults(controls);
  if (faulty) return reveal(faulty, true);
  edit.isSaving = true;
  await save(edit);
  edit.isSaving = false;
});

form.addEventListener("input", ({ target }) => {
  // These decide together where a call goes, so one may mend another's error.
  const address = [fields.preset, fields.protocol, fields.baseUrl, fields.model, fields.key, fields.allowInsecureHttp];
  for (const control of address.includes(target) ? address : [target]) markField(control);
  say(byId("editor-error"));
  if (current.section === "connections") followAddress(target);
  warnOfZeros();
});

export function openConfirmation(section, name, { revision }, show) {
  const dialog = byId("confirmation");
  const question = (current = {});
  say(byId("question"), `delete${noun(section)}`, { name });
  say(byId("confirmation-error"));
  byId("confirm").onclick = async () => {
    if (question.isSaving) return;
    question.isSaving = true;
    try {
      const settings = await request("DELETE", `api/${section}`, { name, revision });
      if (question === current) dialog.close();
      show(settings);
    } catch (error) {
      if (error.field === "revision") error.field = "deletion";
      if (question === current) byId("confirmation-error").replaceChildren(explain(error));
    }
    question.isSaving = false;
  };
  dialog.showModal();
}

editor.addEventListener("close", () => editor.open || (fields.key.value = ""));
for (const button of document.querySelectorAll("[data-closes]")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
