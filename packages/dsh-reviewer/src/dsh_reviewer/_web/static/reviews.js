// Recent reviews, grouped by turn: the newest turn first, and its attempts in order.

import { byId, element, t } from "./shared.js";

const MAX_TURNS = 30;
const list = byId("turns");

function byTurn(entries) {
  const turns = [];
  const gathering = new Map();
  for (const entry of entries) {
    const key = JSON.stringify([entry.sessionId, entry.turn]);
    if (!gathering.has(key)) gathering.set(key, turns[turns.push([]) - 1]);
    gathering.get(key).unshift(entry);
    // Anything older under the same key is an earlier run that reused the turn's number.
    if (entry.attempt === 1) gathering.delete(key);
  }
  return turns;
}

function score(entry) {
  const id = `at-${entry.at}`;
  const passed = entry.decision === "pass";
  // A pass on a later attempt must not look like a pass at the first try.
  const label = passed && entry.attempt === 1 ? entry.score : `${entry.score} · ${t("attempt", entry)}`;
  const badge = { id, class: `badge ${passed ? "good" : "warn"}`, tabindex: 0 };
  return element(
    "span",
    { class: "score" },
    element("span", { ...badge, "aria-describedby": `${id}-tip` }, String(label)),
    element(
      "span",
      { class: "tip", role: "tooltip", id: `${id}-tip` },
      element("strong", {}, `${t(entry.decision)} · ${t("thresholdAt", entry)}`),
      entry.reason,
      entry.shortened ? element("p", { class: "hint" }, t("shortened")) : null,
    ),
  );
}

function review(entry) {
  const cells =
    entry.score === null
      ? [element("span", { class: "hint" }, t(entry.decision)), element("p", { class: "whole hint" }, entry.reason)]
      : [score(entry), element("p", {}, element("b", {}, t(entry.decision)), " ", entry.reason)];
  return element("li", { class: "review" }, ...cells);
}

function facts(attempts) {
  const language = document.documentElement.lang;
  const at = new Date(attempts.at(-1).at);
  const today = at.toDateString() === new Date().toDateString();
  const tokens = attempts.reduce((sum, { usage }) => sum + usage.inputTokens + usage.outputTokens, 0);
  const bound = attempts.every(({ usage }) => usage.complete) ? "" : "≥ ";
  const time = today ? at.toLocaleTimeString(language) : at.toLocaleString(language);
  return tokens ? `${t("tokens", { count: bound + tokens.toLocaleString(language) })} · ${time}` : time;
}

function turn(attempts) {
  const title = element("h3", {}, t("turn", attempts[0]), element("code", {}, attempts[0].sessionId));
  return element(
    "li",
    { class: "turn" },
    element("header", {}, title, element("span", { class: "hint" }, facts(attempts))),
    element("ol", {}, ...attempts.map(review)),
  );
}

export function drawReviews(entries) {
  const focused = list.contains(document.activeElement) ? document.activeElement.id : null;
  list.replaceChildren(...byTurn(entries).slice(0, MAX_TURNS).map(turn));
  byId("empty").hidden = entries.length > 0;
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

// Escape puts a tooltip away until the pointer or the focus moves on.
addEventListener("keydown", (event) => list.classList.toggle("quiet", event.key === "Escape"));
list.addEventListener("pointerover", () => list.classList.remove("quiet"));
