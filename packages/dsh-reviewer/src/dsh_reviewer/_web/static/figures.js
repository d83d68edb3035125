// The figures of `dsh-reviewer report`, for the turns that the filters find.

import { drawHistogram } from "./histogram.js";
import { byId, count, dollars, figure, sum, t } from "./shared.js";

// Python rounds a number's exact value, and a tie to the even digit. So must the page, to agree with it.
const TENTHS = { minimumFractionDigits: 1, maximumFractionDigits: 1, roundingMode: "halfEven" };
const tenths = (number) => new Intl.NumberFormat("en", TENTHS).format(number.toFixed(100));

function causes(title, counts, label = (cause) => t(`cause-${cause}`)) {
  const lines = Object.entries(counts).map(([cause, n]) => n && `${label(cause)}: ${count(n)}`);
  return figure(title, count(sum(Object.values(counts))), ...lines);
}

function spending(title, { count: n, costUsd, inputTokens, outputTokens, withUnknownUsage, withUnknownCost }) {
  return figure(
    title,
    dollars(costUsd),
    t(`${title}Count`, { n: count(n) }),
    t("spent", { input: count(inputTokens), output: count(outputTokens) }),
    withUnknownCost && t("unknownCost", { n: count(withUnknownCost) }),
    withUnknownUsage && t("unknownUsage", { n: count(withUnknownUsage) }),
  );
}

export function drawFigures({ total, scores }) {
  drawHistogram({ scores });
  const { firstPassRate: rate, meanGain: gain, turnsWithUnknownGain: unknownGain } = total;
  byId("figures").replaceChildren(
    figure(
      "firstPass",
      rate === null ? "–" : `${tenths(rate * 100)}%`,
      t("turns", { n: count(total.turns) }),
      t("passed", { n: count(total.passed) }),
    ),
    causes("capped", total.capped),
    spending("reviewCost", total.reviews),
    figure(
      "gain",
      gain === null ? "–" : `${gain < 0 ? "" : "+"}${tenths(gain)}`,
      gain !== null && t("gainNote", { first: tenths(total.meanFirstScore), answer: tenths(total.meanAnswerScore) }),
      t("revised", { revised: count(total.revised), improved: count(total.improved) }),
      unknownGain && t("unknownGain", { n: count(unknownGain) }),
    ),
    causes("unscored", { ...total.unscored, "revision-failed": total.failedRevisions, skipped: total.skipped }),
    spending("rewriteCost", total.rewrites),
    Object.keys(total.failedChecks).length ? causes("failedChecks", total.failedChecks, String) : "",
  );
}
