// What every page needs: words, theme, token, requests, polling, and elements built from text.

export const byId = (id) => document.getElementById(id);
const root = document.documentElement;
const words = JSON.parse(byId("words").textContent);
const POLL_MS = 2000;
// DeepSeek Harness frames a page, and gives it its own language and theme.
const framed = new URLSearchParams(location.search);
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
    node.textContent = t(node.dataset.text);
  }
  document.dispatchEvent(new Event("language"));
}

/** Makes a node show a text that follows the language switch, or nothing. */
export function say(node, key) {
  node.replaceChildren(key ? element("span", { "data-text": key }, t(key)) : "");
}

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

// The token arrives in the fragment, and is moved out of the address bar and the history.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  sessionStorage.setItem(TOKEN, token);
  history.replaceState(null, "", location.pathname + location.search);
}

/** Sends JSON and returns JSON. A failure throws an Error with the reply's `status` and `field`. */
export async function request(method, path, body) {
  const headers = { "content-type": "application/json" };
  const token = sessionStorage.getItem(TOKEN);
  if (token) headers.authorization = `Bearer ${token}`;
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error(t("offline"));
  });
  const reply = await response.json().catch(() => ({}));
  if (response.ok) return reply;
  const { status } = response;
  const message = status === 401 ? t("needsToken") : (reply.error ?? `HTTP ${status}`);
  throw Object.assign(new Error(message), { status, field: reply.field });
}

/** Calls `refresh` now and every two seconds, but never while the page is hidden. */
export function poll(refresh) {
  const trouble = byId("trouble");
  let timer;
  let busy = false;
  async function tick() {
    clearTimeout(timer);
    if (document.hidden || busy) return;
    busy = true;
    try {
      await refresh();
      trouble.textContent = "";
    } catch (error) {
      trouble.textContent = error.message;
    }
    busy = false;
    timer = setTimeout(tick, POLL_MS);
  }
  document.addEventListener("visibilitychange", tick);
  tick();
}

/** Shows a message under a control made by the `field` macro. No message clears it. */
export function markField(control, message = "") {
  control.setAttribute("aria-invalid", Boolean(message));
  byId(`${control.id}-error`).textContent = message;
}

const themeButton = byId("theme");
const systemDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  const chosen = framed.get("theme") ?? localStorage.getItem("theme");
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

root.toggleAttribute("data-framed", framed.has("theme"));
takeToken();
applyTheme();
setLanguage(framed.get("language") ?? localStorage.getItem("language") ?? navigator.language);
