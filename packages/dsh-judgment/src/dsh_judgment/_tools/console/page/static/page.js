// The lists of connections and purposes.

import { openConfirmation, openEditor } from "./dialogs.js";
import { drawLedger, loadLedger } from "./ledger.js";
import { badge, byId, element, onLanguage, poll, request, t } from "./shared.js";

const KEY_TONES = { none: "plain", missing: "warn", unusable: "warn" };
const checks = new Map();
let settings;

function show(next) {
  if (JSON.stringify(next) === JSON.stringify(settings)) return;
  if (!settings) loadLedger();
  if (next.revision !== settings?.revision) checks.clear();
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

const hint = (...parts) => element("p", { class: "hint" }, parts.filter(Boolean).join(" · "));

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
    hint(connection.model, connection.endpoint || connection.protocol, ...quota(connection.form)),
    element("p", {}, source, " ", reference && element("code", {}, reference)),
    verdict,
  ]);
}

function purposeItem(purpose) {
  const { connection } = purpose.form;
  const known = settings.connections.some(({ name }) => name === connection);
  return item("purposes", purpose, {}, [
    element("h3", {}, purpose.name),
    hint(`→ ${connection}`, ...quota(purpose.form)),
    known ? null : element("p", {}, badge("warn", t("unknownConnection"))),
  ]);
}

function item(section, entry, ownActions, facts) {
  const actions = {
    ...ownActions,
    edit: () => change(openEditor, section, entry),
    delete: () => change(openConfirmation, section, entry),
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

function change(open, section, entry) {
  const opener = document.activeElement.id;
  open(section, entry, settings, (next) => {
    checks.delete(entry?.name);
    settings = next;
    draw();
    (byId(opener) ?? byId(`add-${section}`)).focus();
  });
}

async function selfCheck(name) {
  if (checks.get(name)?.running) return;
  const update = (check) => {
    checks.set(name, check);
    const verdict = byId(`verdict:${name}`);
    if (verdict) showCheck(verdict, check);
  };
  update({ running: true });
  update(await request("POST", "api/check", { name }).catch(({ message }) => ({ error: message })));
  loadLedger();
}

function showCheck(node, check) {
  node.className = `verdict ${check?.ok ? "good" : check?.error ? "error" : "hint"}`;
  if (!check) node.textContent = "";
  else if (check.running) node.textContent = t("checking");
  else if (!check.ok) node.textContent = check.error;
  else node.textContent = t("checked", { model: check.model, ms: Math.round(check.latencyMs) });
}

for (const section of ["connections", "purposes"]) {
  byId(`add-${section}`).addEventListener("click", () => change(openEditor, section, null));
}
onLanguage(draw);
onLanguage(drawLedger);
poll(async () => {
  const before = settings;
  const next = await request("GET", "api/settings");
  // A save that ended meanwhile has the newer settings.
  if (settings === before) show(next);
});
