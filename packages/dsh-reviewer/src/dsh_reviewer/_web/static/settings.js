// The settings form. It follows the file, except in the fields that are being edited.

import { byId, element, markField, onLanguage, request, say, t } from "./shared.js";

const form = byId("settings");
const controls = [...form.querySelectorAll("[name]")];
const { threshold, reviewProvider, reviewModel } = form.elements;
let saved = null;
let lastReply = "";
let writes = 0;

function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.type === "number") return control.valueAsNumber;
  return control.value.trim() || null;
}

const edited = () => (saved ? controls.filter((each) => valueOf(each) !== saved[each.name]) : []);

/** The threshold being typed if it is valid, else the saved one. */
export const shownThreshold = () => (threshold.validity.valid ? valueOf(threshold) : saved?.threshold);

export function onThreshold(redraw) {
  threshold.addEventListener("input", redraw);
  form.addEventListener("filled", redraw);
}

function fill(reply, untouched = []) {
  saved = reply.config;
  lastReply = JSON.stringify(reply);
  for (const control of controls.filter((each) => !untouched.includes(each))) {
    control[control.type === "checkbox" ? "checked" : "value"] = saved[control.name] ?? "";
    markField(control);
  }
  byId("path").textContent = reply.path;
  byId("warnings").textContent = reply.warnings.join("\n");
  byId("providers").replaceChildren(...reply.providers.map((value) => element("option", { value })));
  form.inert = false;
  form.dispatchEvent(new Event("filled"));
}

export async function refreshSettings() {
  const before = writes;
  const reply = await request("GET", "api/config");
  // A reply that a save has overtaken would put the old values back.
  if (writes === before && JSON.stringify(reply) !== lastReply) fill(reply, edited());
}

function faultOf(control) {
  if (!control.validity.valid) return t("outOfRange", control);
  const pair = [reviewProvider, reviewModel];
  return pair.includes(control) && !valueOf(control) && pair.some(valueOf) ? t("halfPair") : "";
}

async function write(method, body, done) {
  byId("form-error").textContent = "";
  try {
    fill(await request(method, "api/config", body));
    writes += 1;
    say(byId("status"), done);
  } catch (error) {
    const control = controls.find((each) => each.name === error.field);
    if (control) markField(control, error.message);
    else byId("form-error").textContent = error.message;
    control?.focus();
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  for (const control of controls) markField(control, faultOf(control));
  const faulty = controls.find(faultOf);
  if (faulty) faulty.focus();
  else write("POST", Object.fromEntries(edited().map((c) => [c.name, valueOf(c)])), "saved");
});

form.addEventListener("input", (event) => {
  markField(event.target);
  say(byId("status"), edited().length ? "unsaved" : null);
});

byId("restore").addEventListener("click", () => {
  if (confirm(t("confirmReset"))) write("DELETE", undefined, "wasReset");
});

onLanguage(() => {
  for (const control of form.querySelectorAll('[aria-invalid="true"]')) {
    if (faultOf(control)) markField(control, faultOf(control));
  }
});
