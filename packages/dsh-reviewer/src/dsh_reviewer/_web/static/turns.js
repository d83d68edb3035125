// One turn: its attempts in order, which of them was delivered, and why it ended.

import { attributionChips, chip } from "./finder.js";
import { badge, count, element, framed, hint, joined, sum, t } from "./shared.js";

function verdict(entry) {
  if (["unscored", "skipped"].includes(entry.decision)) return element("span", { class: "hint" }, t("attempt", entry));
  const passed = entry.decision === "pass";
  // A pass on a later attempt must not look like a pass at the first try. Checks give no score.
  const needsAttempt = !passed || entry.attempt > 1 || entry.score === null;
  return badge(passed ? "good" : "warn", joined(entry.score, needsAttempt && t("attempt", entry)));
}

function review(entry, isDelivered) {
  const cause = entry.decision === "capped" ? (entry.cappedBy ?? "unknown") : entry.error;
  const notes = joined(
    cause && t(`cause-${cause}`),
    entry.score !== null && t("thresholdAt", entry),
    entry.shortened && t("shortened"),
  );
  const reason = entry.check && !entry.error ? t("checkFailed", entry) : entry.reason;
  const finding = element("p", {}, element("b", {}, t(entry.decision)), " ", element("bdi", {}, reason));
  return element(
    "li",
    { class: "review" },
    element("div", { class: "actions" }, verdict(entry), isDelivered ? badge("plain", t("delivered")) : null),
    element("div", {}, finding, hint(notes)),
  );
}

/** Whether an exception ended the turn, so that no draft was delivered. */
function isLost(attempts) {
  const { error, answerAttempt, answerScore, rewrite } = attempts.at(-1);
  // The first release's rows name no draft either, and have no `rewrite`.
  if (!answerAttempt) return Boolean(error && rewrite);
  // Before 0.2.0, such a row named the best draft and left out its score.
  const named = attempts.find(({ attempt }) => attempt === answerAttempt);
  return Boolean(error && answerScore === null && named?.score);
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
  const hadChoice = !isLost(attempts) && (last.decision === "capped" || (last.attempt > 1 && last.decision !== "steer"));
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
