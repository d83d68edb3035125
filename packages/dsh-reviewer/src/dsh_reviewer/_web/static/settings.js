// The settings form. It follows the file, except in the fields that are being edited.

import { drawHistogram } from "./histogram.js";
import { byId, element, explain, faultOf, fillUnedited, markFaults, markField } from "./shared.js";
import { phrase, request, say, t, valueOf, valuesOf } from "./shared.js";

const form = byId("settings");
const controls = [...form.querySelectorAll("[name]")];
const { threshold, reviewProvider, reviewModel } = form.elements;
const pair = [reviewProvider, reviewModel];
let saved = null;
let writes = Promise.resolve();

const edited = () => controls.filter((each) => (valueOf(each) ?? "") !== (saved.config[each.name] ?? ""));

/** The histogram follows the threshold being typed if it is valid, else the saved one. */
const showThreshold = () => drawHistogram({ threshold: threshold.validity.valid ? valueOf(threshold) : saved.config.threshold });

function showStatus(whenClean) {
  say(byId("status"), edited().length ? "unsaved" : whenClean);
}

/** `old` is what the fields held before any edit that must be kept. */
function fill(reply, old, status) {
  saved = reply;
  fillUnedited(controls, old, reply.config);
  for (const { name } of controls) {
    const value = JSON.stringify(reply.overrides[name] ?? "");
    const notice = ["unusable", "fromVariables"].find((key) => reply[key].includes(name));
    say(byId(`${name}-notice`), notice, { value });
  }
  if (reply.undefinedProvider) say(byId("reviewProvider-notice"), "undefinedProvider", { value: reply.config.reviewProvider });
  say(byId("warnings"), reply.otherWarnings.length && "fileWarnings", { detail: reply.otherWarnings.join("\n") });
  byId("path").textContent = reply.path;
  byId("providers").replaceChildren(...reply.providers.map((value) => element("option", { value })));
  // The server's refusals were about the file as it was.
  byId("form-error").replaceChildren();
  for (const control of controls) if (!findFault(control)) markField(control);
  showStatus(status);
  form.inert = false;
  showThreshold();
}

export async function refreshSettings() {
  const earlier = writes;
  await earlier;
  const reply = await request("GET", "api/config");
  // A reply that a save has overtaken would put the old values back.
  if (writes === earlier && JSON.stringify(reply) !== JSON.stringify(saved)) fill(reply, saved?.config);
}

function findFault(control) {
  const isMissing = pair.includes(control) && !valueOf(control) && pair.some(valueOf);
  return isMissing ? phrase("halfPair") : faultOf(control);
}

/** Writes go one after another, so that the last one pressed is the one that stays. */
function write(method, body, done) {
  writes = writes.then(async () => {
    if (method === "POST" && controls.some(findFault)) return;
    const sent = valuesOf(controls);
    byId("form-error").replaceChildren();
    say(byId("status"), "saving");
    try {
      const reply = await request(method, "api/config", body());
      // Neither emptying a field nor resetting it takes a variable's value away.
      const stays = reply.fromVariables.some((name) => method === "DELETE" || sent[name] === "");
      fill(reply, sent, stays ? "variablesStay" : done);
    } catch (error) {
      const control = controls.find(({ name }) => name === error.field);
      showStatus();
      if (control) markField(control, explain(error, { value: sent[control.name] }));
      else byId("form-error").replaceChildren(explain(error));
      // Somebody who has gone on typing keeps their place.
      if (JSON.stringify(valuesOf(controls)) === JSON.stringify(sent)) control?.focus();
    }
  });
}

/** What was edited, and what stands in for a value in the file that cannot be used. */
const changes = () => valuesOf(controls.filter((each) => edited().includes(each) || saved.unusable.includes(each.name)));

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const faulty = markFaults(controls, findFault);
  if (faulty) faulty.focus();
  else write("POST", changes, "saved");
});

form.addEventListener("input", ({ target }) => {
  for (const control of pair.includes(target) ? pair : [target]) markField(control);
  showStatus();
});

threshold.addEventListener("input", showThreshold);

byId("restore").addEventListener("click", () => {
  if (confirm(t("confirmReset"))) write("DELETE", () => undefined, "wasReset");
});
