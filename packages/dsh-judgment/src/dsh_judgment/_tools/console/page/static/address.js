// Where a connection's calls go: the fields that this needs, and what saving would drop or move.
// Nothing typed is lost here. The server enforces the rules that these notices tell of.

import { byId, say, valuesOf } from "./shared.js";

const presets = JSON.parse(byId("presets").textContent);
const fields = byId("editor").querySelector("form").elements;
const HIDDEN_QUERY = "…";
let saved;
/** The kind of model that the form asks for, and what it held for each of the other kinds. */
let modelKind;
let otherModels;
/** The origin that the form showed when a key was typed, and when plain HTTP was allowed. */
let keyOrigin;
let insecureOrigin;

/** What a form's values come to once the preset has filled the blanks. */
function settled({ preset: name, protocol, baseUrl, model }) {
  const preset = { ...presets[name] };
  // A variable such as OPENAI_BASE_URL may have moved the preset's endpoint.
  if (name === saved?.form.preset && !saved.form.baseUrl) preset.baseUrl = saved.endpoint || preset.baseUrl;
  const kind = { local: "localModel", fitted: "fittedModel" }[protocol || preset.protocol] ?? "model";
  const isRemote = kind === "model";
  const url = isRemote && (baseUrl || preset.baseUrl);
  return { preset, kind, isRemote, origin: URL.canParse(url) ? new URL(url).origin : "", model: model || preset.model };
}

function offer(control, isOffered) {
  control.disabled = control.closest(".field").hidden = !isOffered;
}

function notify(control, key, values) {
  say(byId(`${control.id}-notice`), key, values);
}

/** A server's name for a model is no local model and no folder, so each kind has its own value. */
function askForModel(kind) {
  if (kind !== (modelKind ??= kind)) {
    otherModels[modelKind] = fields.model.value;
    fields.model.value = otherModels[kind] ?? "";
    modelKind = kind;
  }
  say(fields.model.labels[0], kind);
  say(byId("model-hint"), `${kind}Hint`);
}

/** `entry` is the saved connection, if there is one. */
export function startAddress(entry, hasOthers) {
  saved = entry;
  offer(fields.makeDefault, hasOthers && !entry?.isDefault);
  modelKind = null;
  if (!byId("editor").open) {
    otherModels = {};
    keyOrigin = null;
    insecureOrigin = entry?.form.allowInsecureHttp ? settled(entry.form).origin : null;
  }
  followAddress();
}

/** `edited` is the control that has just changed. */
export function followAddress(edited) {
  const { preset: presetField, protocol, baseUrl, model, key, allowInsecureHttp: insecure } = fields;
  const keepsProtocol = !presetField.value || (saved?.form.protocol && saved.form.preset === presetField.value);
  offer(protocol, keepsProtocol);
  if (keepsProtocol) protocol.value ||= "system-one";
  const route = { preset: presetField.value, protocol: keepsProtocol && protocol.value };
  askForModel(settled(route).kind);
  const typed = valuesOf([baseUrl, model]);
  const { preset, isRemote, origin, model: chosen } = settled({ ...typed, ...route });
  const old = saved && settled(saved.form);
  const moves = saved && origin !== old.origin;
  const isLocked = saved?.keySource === "environment" && !moves;

  if (edited === key) keyOrigin = origin;
  if (edited === insecure) insecureOrigin = insecure.checked ? origin : null;
  insecure.checked = origin === insecureOrigin;
  baseUrl.placeholder = preset.baseUrl ?? "https://";
  model.placeholder = preset.model ?? "";
  offer(baseUrl, isRemote);
  offer(key, isRemote);
  offer(fields.removeKey, saved?.reference && !moves && !isLocked);
  offer(insecure, origin.startsWith("http:"));
  offer(fields.keepTied, saved?.tied.length && (moves || chosen !== old.model));
  key.disabled ||= isLocked;

  const isNewPreset = presetField.value && presetField.value !== saved?.form.preset;
  const overrides = isNewPreset && isRemote && (typed.model || typed.baseUrl);
  const losesAddress = !isRemote && (typed.baseUrl || key.value || saved?.reference);
  notify(presetField, losesAddress ? "dropsAddress" : overrides && "overridesPreset");
  const losesQuery = saved?.form.baseUrl?.endsWith(HIDDEN_QUERY) && (moves || !typed.baseUrl.includes(HIDDEN_QUERY));
  notify(baseUrl, losesQuery && "dropsQuery");
  notify(fields.keepTied, !fields.keepTied.checked && "dropsTied", { names: saved?.tied.join(", ") });
  notify(insecure, insecureOrigin && !insecure.checked && "insecureElsewhere", { origin: insecureOrigin });
  if (isLocked) notify(key, "refused-409-key");
  else if (key.value && keyOrigin && origin && origin !== keyOrigin) notify(key, "keyFollows", { old: keyOrigin, origin });
  else notify(key, saved?.reference && moves && "keyMoves");
}
