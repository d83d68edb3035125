// The filters and the pagers, and a list that keeps up with the server without moving its reader.

import { byId, count, element, onLanguage, poll, request, t } from "./shared.js";

const MAX_CHIP = 120;
const form = byId("filters");
const controls = [...form.querySelectorAll("[name]")];
const pagers = [...document.querySelectorAll(".pager")];

/** Gives a select these choices after its first, and keeps the one that is chosen. */
export function offerChoices(select, names) {
  const chosen = select.value;
  const wanted = [...new Set([...names, chosen])].filter(Boolean);
  const present = [...select.options].slice(1).map(({ value }) => value);
  if (JSON.stringify(wanted) === JSON.stringify(present)) return;
  select.replaceChildren(select.options[0], ...wanted.map((name) => new Option(name, name)));
  select.value = chosen;
}

/** A button that filters by a value. */
export function chip(name, value, label = value) {
  const shown = label.length > MAX_CHIP ? `${label.slice(0, MAX_CHIP)}…` : label;
  const button = element("button", { type: "button", class: "chip", title: t("filterBy", { value }) }, shown);
  button.addEventListener("click", () => {
    form.elements[name].value = value;
    form.elements[name].focus();
    form.dispatchEvent(new Event("change"));
  });
  return button;
}

export const attributionChips = (attribution) =>
  Object.entries(attribution).map((pair) => chip("attribution", pair.join("=")));

// The address holds the filters, so that a view can be reloaded or passed on.
function readAddress() {
  const given = new URLSearchParams(location.search);
  for (const control of controls.filter(({ name }) => given.get(name))) {
    if ("open" in control.dataset) offerChoices(control, [given.get(control.name)]);
    control.value = given.get(control.name);
    if (control.selectedIndex === -1) control.selectedIndex = 0;
  }
}

function readFilters() {
  const chosen = controls.filter(({ value, validity }) => value.trim() && validity.valid);
  return Object.fromEntries(chosen.map(({ name, value }) => [name, value.trim()]));
}

function writeAddress(filters) {
  const address = new URL(location);
  for (const { name } of controls) address.searchParams.delete(name);
  for (const [name, value] of Object.entries(filters)) address.searchParams.set(name, value);
  history.replaceState(null, "", address);
}

function drawPagers({ items, found, skipped, pages }, whenEmpty, hasNews) {
  const range = { first: count(skipped + 1), last: count(skipped + items.length), found: count(found) };
  for (const pager of pagers) {
    pager.firstElementChild.textContent = items.length ? t("range", range) : t(whenEmpty);
    // Not `disabled`, which would drop the keyboard's focus at the last page.
    for (const button of pager.querySelectorAll("button")) {
      button.ariaDisabled = pages[button.dataset.page] === null;
    }
    pager.querySelector("[data-page=newest]").classList.toggle("primary", hasNews);
  }
  pagers.at(-1).hidden = found === items.length;
}

/** An item that has not changed keeps its node, and so its selection, focus and open details. */
function drawItems(list, items, drawItem) {
  const keys = items.map((each) => JSON.stringify([document.documentElement.lang, each]));
  for (const node of [...list.children]) if (!keys.includes(node.key)) node.remove();
  keys.forEach((key, index) => {
    const next = list.children[index] ?? null;
    if (next?.key !== key) list.insertBefore(Object.assign(drawItem(items[index].item), { key }), next);
  });
}

/** A new item on top would go unseen, and would only move what somebody is reading. */
const isScrolledPast = (list) => list.getBoundingClientRect().top < 0;

/** Keeps `list` filled from `path`. `whenEmpty` is the text for no items and no filter. */
export function startFinder({ path, list, drawItem, drawFigures, whenEmpty }) {
  readAddress();
  let view = { filters: readFilters(), before: "", isDrawn: false };
  let reply;

  function draw() {
    if (!reply) return;
    const isFiltered = Object.keys(view.filters).some((name) => name !== "period");
    drawFigures(reply);
    drawPagers(reply, isFiltered ? "noMatch" : whenEmpty, !view.before && reply.skipped > 0);
    drawItems(list, reply.items, drawItem);
  }

  const refresh = poll(async () => {
    const asked = view;
    const before = asked.before || (asked.isDrawn && isScrolledPast(list) ? reply.pages.same : "");
    const next = await request("GET", `${path}?${new URLSearchParams({ ...asked.filters, before })}`);
    if (asked !== view) return;
    next.pages.newest = next.skipped ? "" : null;
    const isNews = !view.isDrawn || JSON.stringify(next) !== JSON.stringify(reply);
    [reply, view.isDrawn, list.ariaBusy] = [next, true, null];
    if (isNews) draw();
  });

  function show(filters, before) {
    view = { filters, before, isDrawn: false };
    list.ariaBusy = true;
    writeAddress(filters);
    refresh();
  }

  const filter = () => show(readFilters(), "");
  form.addEventListener("change", filter);
  form.addEventListener("search", filter);
  // The controls are emptied after this event.
  form.addEventListener("reset", () => setTimeout(filter));
  for (const button of document.querySelectorAll("[data-page]")) {
    button.addEventListener("click", () => {
      if (button.ariaDisabled === "true" || !view.isDrawn) return;
      show(view.filters, reply.pages[button.dataset.page]);
      // A page is read from its top.
      pagers[0].querySelector(`[data-page=${button.dataset.page}]`).focus();
    });
  }
  onLanguage(draw);
  return refresh;
}
