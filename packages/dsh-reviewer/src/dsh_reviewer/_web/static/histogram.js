// Scores in bins of five, green from the threshold up. Widths are in percent, so text keeps its size.

import { byId, count, shape, sum, t } from "./shared.js";

const BIN = 5;
const BINS = 100 / BIN;
const TOP = 36;
const BASE = 130;
const shown = {};

function bar({ low, high, size, failing }, tallest) {
  const [whole, below] = [size, failing].map((n) => (n / tallest) * (BASE - TOP));
  const column = { x: `${low + 0.3}%`, width: `${BIN - 0.6}%` };
  return shape(
    "g",
    { class: "bin" },
    shape("title", {}, t("bin", { low: Math.max(low, 1), high, count: count(size) })),
    shape("rect", { ...column, class: "warn", y: BASE - below, height: below }),
    shape("rect", { ...column, class: "good", y: BASE - whole, height: whole - below }),
    label(low + BIN / 2, BASE - whole - 4, "middle", size.toLocaleString("en", { notation: "compact" })),
  );
}

function label(percent, y, anchor, text) {
  return shape("text", { x: `${percent}%`, y, "text-anchor": anchor }, String(text));
}

function anchorAt(percent) {
  if (percent < 15) return "start";
  return percent > 85 ? "end" : "middle";
}

/** `change` holds a new `threshold`, or new `scores`, which say how often each score was given. */
export function drawHistogram(change) {
  const { scores, threshold } = Object.assign(shown, change);
  if (!scores || !threshold) return;
  const within = (low, high) => sum(Object.entries(scores).map(([score, n]) => (score >= low && score <= high ? n : 0)));
  const bins = Array.from({ length: BINS }, (_, index) => {
    const [low, high] = [index * BIN, index === BINS - 1 ? 100 : (index + 1) * BIN - 1];
    return { low, high, size: within(low, high), failing: within(low, Math.min(high, threshold - 1)) };
  });
  const tallest = Math.max(...bins.map(({ size }) => size));
  const x = `${threshold}%`;
  byId("histogram").replaceChildren(
    shape("line", { x1: 0, x2: "100%", y1: BASE, y2: BASE }),
    ...[0, 20, 40, 60, 80, 100].map((tick) => label(tick, BASE + 16, anchorAt(tick), tick)),
    ...bins.filter(({ size }) => size).map((bin) => bar(bin, tallest)),
    shape(
      "g",
      { class: "threshold" },
      shape("line", { x1: x, x2: x, y1: 18, y2: BASE }),
      label(threshold, 12, anchorAt(threshold), t("thresholdAt", { threshold })),
    ),
  );
  byId("summary").textContent = tallest
    ? t("summary", { passing: count(within(threshold, 100)), total: count(within(0, 100)), threshold })
    : t("noScores");
}
