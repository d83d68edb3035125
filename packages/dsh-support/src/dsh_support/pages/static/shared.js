// What every page needs: words, numbers, theme, token, requests, polling, forms and elements.

export const byId = (id) => document.getElementById(id);
const root = document.documentElement;
const words = JSON.parse(byId("words").textContent);
const POLL_MS = 2000;
// DeepSeek Harness frames a page. It gives its language and theme in the address, and then any change
// in a message, since a reload would empty the forms.
export const framed = Object.fromEntries(new URLSearchParams(location.search));
const isFramed = "theme" in framed;
// Two pages may share the harness's origin, each with a token of its own.
const TOKEN = `token:${location.pathname}`;

/** A text from words.toml in the current language, with each `{name}` filled in. */
export function t(key, values = {}) {
  const text = words[key]?.[root.lang === "en" ? 0 : 1] ?? key;
  return text.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

/** Calls `redraw` whenever the language changes. */
export function onLanguage(redraw) {
  document.addEventListener("language", redraw);
}

function setLanguage(language) {
  root.lang = language.startsWith("zh") ? "zh-Hans" : "en";
  for (const node of document.querySelectorAll("[data-text]")) {
    node.textContent = t(node.dataset.text, node.values);
  }
  document.dispatchEvent(new Event("language"));
}

/** A text that follows the language switch. */
export const phrase = (key, values) => Object.assign(element("span", { "data-text": key }, t(key, values)), { values });

/** Makes a node show a phrase, or nothing. */
export function say(node, key, values) {
  node.replaceChildren(...(key ? [phrase(key, values)] : []));
}

const orDash = (format) => (value) => (value == null ? "–" : format(value));
export const count = orDash((n) => n.toLocaleString());
export const ms = orDash((n) => `${count(n < 10 ? Number(n.toFixed(1)) : Math.round(n))} ms`);
export const dollars = orDash((n) => {
  const digits = n < 1 ? { maximumSignificantDigits: 3 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return `$${n.toLocaleString("en", digits)}`;
});
export const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

const builder = (namespace) => (tag, attributes = {}, ...children) => {
  const node = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child != null));
  return node;
};

// Children that are strings become text, never markup.
export const element = builder("http://www.w3.org/1999/xhtml");
export const shape = builder("http://www.w3.org/2000/svg");
export const badge = (tone, text) => element("span", { class: `badge ${tone}` }, text);

/** A headline number under its title, with lines of small print. */
export const figure = (title, number, ...notes) =>
  element("div", { class: "figure" }, t(title), element("b", {}, number), ...notes.filter(Boolean).map(hint));
export const hint = (text) => element("p", { class: "hint" }, text);

function keepToken(token) {
  if (!token || token === sessionStorage.getItem(TOKEN)) return;
  sessionStorage.setItem(TOKEN, token);
  withdraw("needsToken");
}

// The token arrives in the fragment, and is moved out of the address bar and the history.
function takeToken() {
  keepToken(new URLSearchParams(location.hash.slice(1)).get("token"));
  if (location.hash) history.replaceState(null, "", location.pathname + location.search);
}

/** Sends JSON and returns JSON. A failure throws an Error with the reply's `status` and `field`. */
export async function request(method, path, body) {
  const headers = { "content-type": "application/json" };
  const token = sessionStorage.getItem(TOKEN);
  if (token) headers.authorization = `Bearer ${token}`;
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw Object.assign(new Error(), { status: 0 });
  });
  withdraw("offline");
  const { status } = response;
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  throw Object.assign(new Error(reply?.error ?? `HTTP ${status}`), { status, field: reply?.field });
}

/** Why a request failed, as a phrase. words.toml may have one for its status and field. */
export function explain({ status, field, message }, values) {
  if (status === 0) return phrase("offline");
  if (status === 401) return phrase(isFramed ? "needsTokenInFrame" : "needsToken");
  const key = field ? `refused-${status}-${field}` : `refused-${status}`;
  return key in words ? phrase(key, values ?? { detail: message }) : phrase("failed", { detail: message });
}

/** Takes down every notice of something that is no longer so. */
function withdraw(key) {
  for (const node of document.querySelectorAll(`[data-text^="${key}"]`)) {
    node.closest(".field")?.querySelector("[name]").removeAttribute("aria-invalid");
    node.remove();
  }
}

const troubles = new Map();

/** Calls `refresh` now and every two seconds, but never while the page is hidden.
 *  Returns a function that calls it out of turn. */
export function poll(refresh) {
  let timer;
  let latest = 0;
  async function tick() {
    clearTimeout(timer);
    if (document.hidden || framed.isShown === false) return;
    const ours = ++latest;
    const trouble = await refresh().then(() => null, explain);
    if (ours !== latest) return;
    troubles.set(refresh, trouble);
    const first = [...troubles.values()].find(Boolean);
    if (byId("trouble").textContent !== (first?.textContent ?? "")) byId("trouble").replaceChildren(first ?? "");
    timer = setTimeout(tick, POLL_MS);
  }
  document.addEventListener("visibilitychange", tick);
  for (const event of ["hashchange", "framechange"]) addEventListener(event, tick);
  tick();
  return tick;
}

/** Shows a phrase under a control made by the `field` macro. No phrase clears it. */
export function markField(control, message) {
  control.setAttribute("aria-invalid", Boolean(message));
  byId(`${control.id}-error`).replaceChildren(message ?? "");
}

/** What the browser finds wrong with a control, in the page's words and not its own. */
export function faultOf(control) {
  if (!control.willValidate || control.validity.valid) return null;
  return control.type === "number" ? phrase("outOfRange", control) : phrase("required");
}

/** Marks each control for which `find` has a phrase. Returns the first of them. */
export function markFaults(controls, find = faultOf) {
  for (const control of controls) markField(control, find(control));
  return controls.find(find);
}

export function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.type === "number") return control.validity.badInput ? NaN : control.value ? Number(control.value) : null;
  return control.type === "select-one" || control.readOnly ? control.value : control.value.trim();
}

export const valuesOf = (controls) => Object.fromEntries(controls.map((each) => [each.name, valueOf(each)]));

/** Gives the controls new values, apart from those that have been edited since they held `old`. */
export function fillUnedited(controls, old, values) {
  for (const control of controls.filter(({ name }) => name in values)) {
    const [held, value] = [valueOf(control), values[control.name]];
    if ((old && (held ?? "") !== (old[control.name] ?? "")) || (held ?? "") === (value ?? "")) continue;
    control[control.type === "checkbox" ? "checked" : "value"] = value ?? "";
    markField(control);
  }
}

const themeButton = byId("theme");
const systemDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  const chosen = framed.theme ?? localStorage.getItem("theme");
  root.dataset.theme = chosen ?? (systemDark.matches ? "dark" : "light");
  themeButton.setAttribute("aria-pressed", root.dataset.theme === "dark");
}

themeButton.addEventListener("click", () => {
  localStorage.setItem("theme", root.dataset.theme === "dark" ? "light" : "dark");
  applyTheme();
});
byId("language").addEventListener("click", () => {
  localStorage.setItem("language", root.lang === "en" ? "zh" : "en");
  setLanguage(localStorage.getItem("language"));
});
systemDark.addEventListener("change", applyTheme);
addEventListener("hashchange", takeToken);
addEventListener("message", ({ source, origin, data }) => {
  if (!isFramed || source !== parent || origin !== location.origin) return;
  Object.assign(framed, data.view);
  keepToken(data.token);
  applyTheme();
  setLanguage(framed.language);
  dispatchEvent(new Event("framechange"));
});

root.toggleAttribute("data-framed", isFramed);
takeToken();
applyTheme();
setLanguage(framed.language ?? localStorage.getItem("language") ?? navigator.language);
