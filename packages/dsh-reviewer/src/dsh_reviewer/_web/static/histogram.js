// Scores in bins of five, green from the threshold up. Widths are in percent, so text keeps its size.

import { byId, shape, t } from "./shared.js";

const BIN = 5;
const BINS = 100 / BIN;
const TOP = 36;
const BASE = 130;

function bar(scores, index, threshold, tallest) {
  const low = index * BIN;
  const high = index === BINS - 1 ? 100 : low + BIN - 1;
  const heightOf = (count) => (count / tallest) * (BASE - TOP);
  const whole = heightOf(scores.length);
  const below = heightOf(scores.filter((score) => score < threshold).length);
  const column = { x: `${low + 0.3}%`, width: `${BIN - 0.6}%` };
  return shape(
    "g",
    { class: "bin" },
    shape("title", {}, t("bin", { low: Math.max(low, 1), high, count: scores.length })),
    shape("rect", { ...column, class: "warn", y: BASE - below, height: below }),
    shape("rect", { ...column, class: "good", y: BASE - whole, height: whole - below }),
    label(low + BIN / 2, BASE - whole - 4, "middle", scores.length),
  );
}

function label(percent, y, anchor, text) {
  return shape("text", { x: `${percent}%`, y, "text-anchor": anchor }, String(text));
}

function anchorAt(percent) {
  if (percent < 15) return "start";
  return percent > 85 ? "end" : "middle";
}

export function drawHistogram(scores, threshold) {
  const bins = Array.from({ length: BINS }, () => []);
  for (const score of scores) bins[Math.min(Math.floor(score / BIN), BINS - 1)].push(score);
  const tallest = Math.max(...bins.map((bin) => bin.length));
  const x = `${threshold}%`;
  byId("histogram").replaceChildren(
    shape("line", { x1: 0, x2: "100%", y1: BASE, y2: BASE }),
    ...[0, 20, 40, 60, 80, 100].map((tick) => label(tick, BASE + 16, anchorAt(tick), tick)),
    ...bins.flatMap((bin, index) => (bin.length ? [bar(bin, index, threshold, tallest)] : [])),
    shape(
      "g",
      { class: "threshold" },
      shape("line", { x1: x, x2: x, y1: 18, y2: BASE }),
      label(threshold, 12, anchorAt(threshold), t("thresholdAt", { threshold })),
    ),
  );
  const passing = scores.filter((score) => score >= threshold).length;
  byId("summary").textContent = scores.length
    ? t("summary", { passing, total: scores.length, threshold })
    : t("noScores");
}
