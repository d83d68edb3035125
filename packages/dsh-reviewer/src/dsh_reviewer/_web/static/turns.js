// One turn: its attempts in order, which of them was delivered, and why it ended.

import { attributionChips, chip } from "./finder.js";
import { badge, count, element, framed, hint, joined, sum, t } from "./shared.js";

function verdict(entry) {
  if (entry.score === null) return element("span", { class: "hint" }, t("attempt", entry));
  const passed = entry.decision === "pass";
  // A pass on a later attempt must not look like a pass at the first try.
  return badge(passed ? "good" : "warn", joined(entry.score, !(passed && entry.attempt === 1) && t("attempt", entry)));
}

function review(entry, isDelivered) {
  const cause = entry.decision === "capped" ? (entry.cappedBy ?? "unknown") : entry.error;
  const notes = joined(
    cause && t(`cause-${cause}`),
    entry.score !== null && t("thresholdAt", entry),
    entry.shortened && t("shortened"),
  );
  const finding = element("p", {}, element("b", {}, t(entry.decision)), " ", element("bdi", {}, entry.reason));
  return element(
    "li",
    { class: "review" },
    element("div", { class: "actions" }, verdict(entry), isDelivered ? badge("plain", t("delivered")) : null),
    element("div", {}, finding, hint(notes)),
  );
}

function facts(attempts) {
  const { at, model } = attempts.at(-1);
  const tokens = sum(attempts.map(({ usage }) => usage.inputTokens + usage.outputTokens));
  const bound = attempts.every(({ usage }) => usage.complete) ? "" : "≥ ";
  const time = `${at.slice(0, 19).replace("T", " ")} UTC`;
  return joined(model, tokens && t("tokens", { count: bound + count(tokens) }), time);
}

export function drawTurn(attempts) {
  const last = attempts.at(-1);
  // A turn that ended in an exception delivered nothing.
  const isLost = last.error === "cancelled" || (last.error === "revision-failed" && last.answerAttempt && !last.answerScore);
  const hadChoice = !isLost && (last.decision === "capped" || (last.attempt > 1 && last.decision !== "steer"));
  // Older rows do not name the draft that was delivered.
  const delivered = last.answerAttempt ?? (last.decision === "pass" || last.attempt === 1 ? last.attempt : null);
  const title = element("h3", {}, t("turn", last));
  const session = chip("sessionId", last.sessionId, last.sessionId === framed.conversation ? t("thisConversation") : undefined);
  const marks = element("div", { class: "actions" }, title, session, ...attributionChips(last.attribution));
  return element(
    "li",
    { class: "turn" },
    element("header", {}, marks, hint(facts(attempts))),
    element("ol", {}, ...attempts.map((entry) => review(entry, hadChoice && entry.attempt === delivered))),
    hadChoice && !attempts.some(({ attempt }) => attempt === delivered)
      ? hint(delivered ? t("deliveredEarlier", { attempt: delivered }) : t("deliveredUnknown"))
      : null,
  );
}
