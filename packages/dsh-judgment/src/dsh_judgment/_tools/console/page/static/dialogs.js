// The form for a connection or a purpose, and the question before a deletion.

import { byId, element, markField, request, say, t } from "./shared.js";

const presets = JSON.parse(byId("presets").textContent);
const editor = byId("editor");
const form = editor.querySelector("form");
const fields = form.elements;
const controls = [...form.querySelectorAll("[name]")];
const noun = (section) => (section === "connections" ? "Connection" : "Purpose");
let edited;
let shownOrigin;

/** `entry` is null for a new one. `done` gets the settings after the save. */
export function openEditor(section, entry, settings, done) {
  edited = entry;
  form.reset();
  clearErrors();
  say(byId("editor-title"), (entry ? "edit" : "add") + noun(section));
  for (const group of form.querySelectorAll("fieldset")) {
    group.hidden = group.disabled = group.dataset.section !== section;
  }
  const names = settings.connections.map(({ name }) => name);
  fields.connection.replaceChildren(...names.map((name) => element("option", { value: name }, name)));
  for (const [name, value] of Object.entries(entry?.form ?? {})) {
    fields[name][fields[name].type === "checkbox" ? "checked" : "value"] = value ?? "";
  }
  fields.name.value = entry?.name ?? "";
  fields.name.readOnly = Boolean(entry);
  form.querySelector("details").open = section === "purposes";
  if (section === "connections") {
    offer(fields.makeDefault, names.length > 0 && !entry?.isDefault);
    shownOrigin = originOf(fields.baseUrl.value || preset().baseUrl);
    followAddress();
  }
  form.onsubmit = async (event) => {
    event.preventDefault();
    clearErrors();
    const body = { ...values(), new: !entry, revision: settings.revision };
    await send(editor, () => request("PUT", `api/${section}`, body), done);
  };
  editor.showModal();
}

export function openConfirmation(section, { name }, { revision }, done) {
  const dialog = byId("confirmation");
  byId("question").textContent = t(`delete${noun(section)}`, { name });
  byId("confirmation-error").textContent = "";
  const remove = () => request("DELETE", `api/${section}`, { name, revision });
  byId("confirm").onclick = () => send(dialog, remove, done);
  dialog.showModal();
}

async function send(dialog, change, done) {
  if (dialog.ariaBusy) return;
  dialog.ariaBusy = "true";
  try {
    const settings = await change();
    dialog.close();
    done(settings);
  } catch (error) {
    const message = error.status === 409 ? t(`conflict-${error.field}`) : error.message;
    const control = controls.find(({ name }) => name === error.field);
    if (dialog === editor && control?.matches(":enabled")) {
      control.closest("details")?.setAttribute("open", "");
      markField(control, message);
      control.focus();
    } else {
      byId(`${dialog.id}-error`).textContent = message;
    }
  }
  dialog.ariaBusy = null;
}

function values() {
  const read = ({ type, name, value, checked }) => {
    if (type === "checkbox") return checked;
    if (type === "number") return value === "" ? null : Number(value);
    return type === "select-one" || (name === "name" && edited) ? value : value.trim();
  };
  const enabled = controls.filter((control) => control.matches(":enabled"));
  return Object.fromEntries(enabled.map((control) => [control.name, read(control)]));
}

function clearErrors() {
  for (const control of controls) markField(control);
  byId("editor-error").textContent = "";
}

function offer(control, offered) {
  control.disabled = control.closest(".field").hidden = !offered;
}

const preset = () => presets[fields.preset.value] ?? {};
const originOf = (url) => (URL.canParse(url) ? new URL(url).origin : "");

/** Shows the fields that this preset and address need. The server enforces the same rules. */
function followAddress() {
  const overridden = edited?.form.protocol && edited.form.preset === fields.preset.value;
  offer(fields.protocol, !fields.preset.value || overridden);
  const protocol = fields.protocol.disabled ? preset().protocol : fields.protocol.value;
  const remote = !["local", "fitted"].includes(protocol);
  const origin = remote ? originOf(fields.baseUrl.value || preset().baseUrl) : "";
  if (origin !== shownOrigin && shownOrigin) {
    // What was typed or allowed for one host must not go to the next.
    fields.key.value = "";
    fields.allowInsecureHttp.checked = false;
  }
  shownOrigin = origin;
  fields.baseUrl.placeholder = preset().baseUrl ?? "https://";
  fields.model.placeholder = preset().model ?? "";
  const moves = edited?.reference && origin !== originOf(edited.endpoint);
  const locked = edited?.keySource === "environment" && !moves;
  offer(fields.baseUrl, remote);
  offer(fields.key, remote);
  offer(fields.removeKey, edited?.reference && !moves && !locked);
  offer(fields.allowInsecureHttp, origin.startsWith("http:"));
  fields.key.disabled ||= locked;
  say(byId("key-notice"), moves ? "keyMoves" : locked && "conflict-key");
  byId("key-notice").hidden = !moves && !locked;
}

fields.preset.addEventListener("change", () => {
  // Another vendor's address and model would override this preset's.
  if (fields.preset.value) fields.baseUrl.value = fields.model.value = "";
  fields.protocol.value ||= "system-one";
  followAddress();
});
fields.protocol.addEventListener("change", followAddress);
fields.baseUrl.addEventListener("input", followAddress);
editor.addEventListener("close", () => (fields.key.value = ""));
for (const button of document.querySelectorAll("[data-closes]")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
