// The ledger: four plots over time, and the latest calls.

import { badge, byId, element, request, shape, t } from "./shared.js";

const TOP = 18;
const HEIGHT = 64;
let ledger;
let latestRequest = 0;

const orDash = (format) => (value) => (value == null ? "–" : format(value));
const count = orDash((n) => n.toLocaleString());
const ms = orDash((n) => `${count(n < 10 ? Number(n.toFixed(1)) : Math.round(n))} ms`);
const dollars = orDash((n) => {
  const digits = n < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 };
  return `$${n.toLocaleString("en", digits)}`;
});
const minute = (at) => at.slice(5, 16).replace("T", " ");
const failed = (step) => Object.values(step.errors).reduce((sum, n) => sum + n, 0);
const notOk = (step) => failed(step) + step.cancelled + step.unsettled;
const rejected = (step) => step.errors["invalid-response"] ?? 0;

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
    headline: rejected,
    note: () => t("rejectionsNote"),
    layers: (step) => [["warn", rejected(step)]],
  },
};

export async function loadLedger() {
  const ours = ++latestRequest;
  const query = new URLSearchParams({ period: byId("period").value, connection: byId("filter").value });
  try {
    const reply = await request("GET", `api/ledger?${query}`);
    if (ours !== latestRequest) return;
    ledger = reply;
    byId("ledger-trouble").textContent = "";
    drawLedger();
  } catch (error) {
    byId("ledger-trouble").textContent = error.message;
  }
}

export function drawLedger() {
  if (!ledger) return;
  const chosen = byId("filter").value;
  const option = (name) => element("option", { value: name }, name || t("allConnections"));
  byId("filter").replaceChildren(...[...new Set(["", ...ledger.connections, chosen])].map(option));
  byId("filter").value = chosen;
  byId("plots").replaceChildren(...Object.entries(PLOTS).map(figure));
  const none = element("tr", {}, element("td", { colspan: 7, class: "hint" }, t("noCalls")));
  byId("recent").replaceChildren(...(ledger.recent.length ? ledger.recent.map(callRow) : [none]));
}

function figure([name, plot]) {
  const caption = element(
    "figcaption",
    {},
    t(name),
    element("b", {}, plot.format(plot.headline(ledger.total))),
    element("span", { class: "hint" }, plot.note(ledger.total)),
  );
  return element("figure", { id: `plot-${name}` }, caption, chart(name, plot));
}

function chart(name, { layers, format }) {
  const { steps } = ledger;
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
    shape("text", { x: "100%", y: floor + 15, "text-anchor": "end" }, minute(steps.at(-1).at)),
  );
}

function callRow({ id, at, connection, purpose, kind, outcome, errorCode, rule, usage }) {
  const ending = [errorCode ?? t(`outcome-${outcome}`), rule].filter(Boolean).join(": ");
  const cells = [
    at.slice(5, 19).replace("T", " "),
    connection,
    kind === "health" ? t("check") : (purpose ?? "–"),
    badge(outcome === "ok" ? "good" : "warn", ending),
    ms(usage?.latencyMs),
    count(usage?.inputTokens),
    dollars(usage?.costUsd),
  ];
  return element("tr", { title: id }, ...cells.map((cell) => element("td", {}, cell)));
}

byId("period").addEventListener("change", loadLedger);
byId("filter").addEventListener("change", loadLedger);
byId("refresh").addEventListener("click", loadLedger);
