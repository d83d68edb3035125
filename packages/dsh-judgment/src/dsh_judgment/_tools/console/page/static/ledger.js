// The ledger: four plots over time, and the calls that the filters find.

import { attributionChips, offerChoices, startFinder } from "./finder.js";
import { badge, byId, count, dollars, element, figure, hint, ms, say, shape, sum, t } from "./shared.js";

const TOP = 18;
const HEIGHT = 64;

const minute = (at) => at.slice(0, 16).replace("T", " ");
const failed = (step) => sum(Object.values(step.errors));
const notOk = (step) => failed(step) + step.cancelled + step.unsettled;

// Each layer is a class and a value. They are drawn in order, so the tallest comes first.
const PLOTS = {
  calls: {
    format: count,
    headline: (total) => total.calls,
    note: (total) => t("callsNote", { n: count(notOk(total)) }),
    layers: (step) => [["main", step.calls], ["warn", notOk(step)]],
  },
  cost: {
    format: dollars,
    headline: (total) => total.costUsd,
    note: ({ callsWithUnknownCost: n }) => (n ? t("costNote", { n: count(n) }) : "USD"),
    layers: (step) => [["main", step.costUsd]],
  },
  latency: {
    format: ms,
    headline: (total) => total.latencyMs.p50,
    note: (total) => t("latencyNote", { p95: ms(total.latencyMs.p95) }),
    layers: ({ latencyMs }) => [["pale", latencyMs.p95], ["main", latencyMs.p50]],
  },
  rejections: {
    format: count,
    headline: (total) => total.rejected,
    note: () => t("rejectionsNote"),
    layers: (step) => [["warn", step.rejected]],
  },
};

export const startLedger = () =>
  startFinder({ path: "api/ledger", list: byId("calls"), drawItem: callRow, drawFigures, whenEmpty: "noCalls" });

function drawFigures({ connections, purposes, total, steps }) {
  offerChoices(byId("filter-connection"), connections);
  offerChoices(byId("filter-purpose"), purposes);
  say(byId("shifted"), total.shifted && "shiftedCalls", { n: count(total.shifted) });
  const plots = Object.entries(PLOTS).map(([name, plot]) => {
    const caption = element("figcaption", {}, figure(name, plot.format(plot.headline(total)), plot.note(total)));
    return element("figure", { id: `plot-${name}` }, caption, chart(name, plot, steps));
  });
  byId("plots").replaceChildren(...plots);
}

function chart(name, { layers, format }, steps) {
  const peak = Math.max(...steps.map((step) => layers(step)[0][1] ?? 0));
  const floor = TOP + HEIGHT;
  const slot = 100 / steps.length;
  const describe = (step) => `${minute(step.at)}: ${layers(step).map(([, n]) => format(n)).join(" / ")}`;
  const columns = steps.flatMap((step, index) => {
    const place = { x: `${index * slot}%`, width: `${slot * 0.8}%` };
    const bars = layers(step)
      .filter(([, value]) => value > 0)
      .map(([tone, value]) => {
        const height = Math.max(1.5, (value / peak) * HEIGHT);
        return shape("rect", { ...place, class: tone, y: floor - height, height });
      });
    const target = { ...place, class: "target", y: TOP, height: HEIGHT };
    return [...bars, shape("rect", target, shape("title", {}, describe(step)))];
  });
  const label = [t(name), ...steps.filter((step) => step.calls).map(describe)].join("; ");
  return shape(
    "svg",
    { class: "chart", height: floor + 18, role: "img", "aria-label": label },
    ...[TOP, floor].map((y) => shape("line", { x1: 0, x2: "100%", y1: y, y2: y })),
    shape("text", { y: TOP - 5 }, peak ? format(peak) : ""),
    ...columns,
    shape("text", { y: floor + 15 }, minute(steps[0].at)),
    shape("text", { x: "100%", y: floor + 15, "text-anchor": "end" }, minute(steps.at(-1).at).slice(5)),
  );
}

function callRow(call) {
  const { outcome, errorCode, brokenRule } = call;
  const ending = badge(outcome === "ok" ? "good" : "warn", errorCode ?? t(`outcome-${outcome}`));
  const facts = ["id", "requestId", "model", "endpoint", "questions", "outputTokens"].filter((key) => call[key]);
  const time = element("summary", {}, call.at.slice(0, 19).replace("T", " "));
  const cells = [
    element("details", {}, time, ...facts.map((key) => hint(`${t(key)}: ${call[key]}`))),
    call.connection,
    call.kind === "health" ? t("check") : (call.purpose ?? "–"),
    element("div", {}, ending, call.shifted ? badge("warn", t("shifted")) : null, brokenRule && element("p", {}, brokenRule)),
    element("div", { class: "actions" }, ...attributionChips(call.attribution)),
    ms(call.latencyMs),
    count(call.inputTokens),
    dollars(call.costUsd),
  ];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}
