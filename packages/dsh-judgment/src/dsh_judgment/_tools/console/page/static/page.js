// The lists of connections and purposes, and the quotas that are refusing calls.

import { openConfirmation, openEditor } from "./dialogs.js";
import { startLedger } from "./ledger.js";
import { badge, byId, element, explain, hint, joined, onLanguage, phrase, poll, request, t } from "./shared.js";

const KEY_TONES = { none: "plain", missing: "warn", unusable: "warn" };
/** Each connection's latest self-check, for as long as the settings are those that it ran on. */
const checks = new Map();
let settings;

/** A save may change a key, and so leave the settings looking the same. */
function show(next, wasSaved) {
  if (!wasSaved && JSON.stringify(next) === JSON.stringify(settings)) return;
  checks.clear();
  settings = next;
  draw();
}

function draw() {
  if (!settings) return;
  const focused = document.activeElement.id;
  byId("console").hidden = false;
  byId("path").textContent = settings.path;
  byId("fallback").hidden = !settings.usesFallback;
  byId("ledger-off").hidden = settings.ledgerEnabled;
  byId("add-purposes").disabled = !settings.connections.length;
  fill("connections", settings.connections.map(connectionItem), "noConnections");
  fill("purposes", settings.purposes.map(purposeItem), "noPurposes");
  byId(focused)?.focus();
}

function fill(section, items, whenEmpty) {
  if (!items.length) items.push(element("li", { class: "hint" }, t(whenEmpty)));
  byId(section).replaceChildren(...items);
}

function quota({ callsPerHour: calls, inputTokensPerHour: tokens }) {
  return [
    calls && t("callLimit", { n: calls.toLocaleString() }),
    tokens && t("tokenLimit", { n: tokens.toLocaleString() }),
  ];
}

function connectionItem(connection) {
  const { name, keySource, reference } = connection;
  const source = badge(KEY_TONES[keySource] ?? "good", t(`source-${keySource}`));
  const verdict = element("p", { id: `verdict:${name}`, role: "status" });
  showCheck(verdict, checks.get(name));
  return item("connections", connection, { check: () => selfCheck(name) }, [
    element("h3", {}, name, " ", connection.isDefault ? badge("plain", t("default")) : null),
    hint(joined(connection.model, connection.endpoint || connection.protocol, ...quota(connection.form))),
    element("p", {}, source, " ", reference && element("code", {}, reference)),
    verdict,
  ]);
}

function purposeItem(purpose) {
  const { connection } = purpose.form;
  const known = settings.connections.some(({ name }) => name === connection);
  return item("purposes", purpose, {}, [
    element("h3", {}, purpose.name),
    hint(joined(`→ ${connection}`, ...quota(purpose.form))),
    known ? null : element("p", {}, badge("warn", t("unknownConnection"))),
  ]);
}

function item(section, entry, ownActions, facts) {
  const actions = {
    ...ownActions,
    edit: () => change(openEditor, section, entry.name),
    delete: () => change(openConfirmation, section, entry.name),
  };
  const buttons = Object.entries(actions).map(([word, act]) => {
    const id = `${word}:${section}:${entry.name}`;
    const label = `${t(word)} ${entry.name}`;
    const button = element("button", { type: "button", id, "aria-label": label }, t(word));
    button.addEventListener("click", act);
    return button;
  });
  return element(
    "li",
    {},
    element("div", { class: "facts" }, ...facts),
    element("div", { class: "actions" }, ...buttons),
  );
}

function change(open, section, name) {
  const opener = document.activeElement.id;
  open(section, name, settings, (next) => {
    show(next, true);
    refreshQuotas();
    if (document.activeElement === document.body) (byId(opener) ?? byId(`add-${section}`)).focus();
  });
}

async function selfCheck(name) {
  if (checks.get(name)?.isRunning) return;
  const running = { isRunning: true };
  const update = (check) => showCheck(byId(`verdict:${name}`), checks.set(name, check).get(name));
  update(running);
  const result = await request("POST", "api/check", { name }).catch((trouble) => ({ trouble }));
  if (checks.get(name) !== running) return;
  update({ ...result, time: new Date().toISOString().slice(11, 19) });
  // That the console could not be asked says nothing lasting about the connection.
  if (result.trouble) checks.delete(name);
  refreshLedger();
  refreshQuotas();
}

function showCheck(node, check) {
  if (!check) return;
  node.className = `verdict ${check.isRunning ? "hint" : check.ok ? "good" : "error"}`;
  const key = check.isRunning ? "checking" : check.ok ? "checked" : "checkFailed";
  node.replaceChildren(check.trouble ? explain(check.trouble) : phrase(key, { ...check, ms: Math.round(check.latencyMs) }));
}

function showQuotas({ spent, error }) {
  const lines = spent.map(({ kind, name, until }) => phrase(`spent-${kind}`, { name, time: until.slice(11, 19) }));
  if (error) lines.push(phrase("uncounted", { detail: error }));
  const text = lines.map(({ textContent }) => textContent).join("");
  if (byId("quotas").textContent !== text) byId("quotas").replaceChildren(...lines);
}

for (const section of ["connections", "purposes"]) {
  byId(`add-${section}`).addEventListener("click", () => change(openEditor, section, null));
}
onLanguage(draw);
const refreshLedger = startLedger();
const refreshQuotas = poll(async () => showQuotas(await request("GET", "api/quotas")));
poll(async () => {
  const before = settings;
  const next = await request("GET", "api/settings");
  // A save that ended meanwhile has the newer settings.
  if (settings === before) show(next);
});
