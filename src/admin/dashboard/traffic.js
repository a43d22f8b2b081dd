// The charts and the table of routes, from successive scrapes of the metrics.

import { Chart, SPAN_MS, fractionScale, linearScale, logScale, quantile, sumBy } from "./charts.js";
import { byId, count, duration, element, meter, percent, show, table } from "./dom.js";

/** @import { Metrics, Point, Sums } from "./charts.js" */

/** Scrapes further apart than this leave a hole in the charts. */
const LONGEST_STEP_MS = 10_000;
const FROM_CACHE = ["hit", "stale"];
const FROM_ORIGIN = ["miss", "pass"];

/** @typedef {{ time: number, outcomes: Sums, hit: Sums, miss: Sums }} Scrape */

const charts = [
  new Chart(byId("ratio-chart"), {
    title: "Hit ratio over time",
    scale: fractionScale,
    format: percent,
    series: [{ key: "ratio", label: "Reads answered from the cache", style: "cache", filled: true }],
  }),
  new Chart(byId("latency-chart"), {
    title: "Latency over time, on a logarithmic scale",
    scale: logScale,
    format: duration,
    series: [
      { key: "hit50", label: "Hit p50", style: "cache" },
      { key: "hit99", label: "Hit p99", style: "cache dashed" },
      { key: "miss50", label: "Miss p50", style: "origin" },
      { key: "miss99", label: "Miss p99", style: "origin dashed" },
    ],
  }),
  new Chart(byId("rate-chart"), {
    title: "Requests a second over time",
    scale: linearScale,
    format: count,
    series: [
      { key: "hits", label: "Hits", style: "cache", filled: true },
      { key: "misses", label: "Misses", style: "origin" },
      { key: "writes", label: "Writes", style: "write" },
      { key: "errors", label: "Errors", style: "error" },
    ],
  }),
];

/** @type {Point[]} */
let points = [];
/** @type {Scrape | null} */
let lastScrape = null;

/** @type {(sums: Sums, keys?: string[]) => number} */
export const total = (sums, keys = [...sums.keys()]) => keys.reduce((sum, key) => sum + (sums.get(key) ?? 0), 0);
/** @type {(hits: number, misses: number) => number | null} */
const ratio = (hits, misses) => (hits + misses > 0 ? hits / (hits + misses) : null);

/**
 * @param {Metrics} metrics
 * @returns {Scrape}
 */
function summarise(metrics) {
  /** @param {string[]} outcomes */
  const buckets = (outcomes) => sumBy(metrics, "tagcache_request_duration_seconds_bucket", "le", outcomes);
  const outcomes = sumBy(metrics, "tagcache_requests_total", "outcome");
  return { time: Date.now(), outcomes, hit: buckets(FROM_CACHE), miss: buckets(FROM_ORIGIN) };
}

/**
 * What happened between two scrapes. A restart, or a stretch without scrapes, leaves a gap.
 * @param {Scrape} before
 * @param {Scrape} after
 * @returns {Point}
 */
function between(before, after) {
  const elapsed = after.time - before.time;
  const restarted = [...before.outcomes].some(([outcome, value]) => value > (after.outcomes.get(outcome) ?? 0));
  if (restarted || elapsed <= 0 || elapsed > LONGEST_STEP_MS) return { time: after.time };
  /** @param {string[]} [keys] */
  const rate = (keys) => ((total(after.outcomes, keys) - total(before.outcomes, keys)) * 1000) / elapsed;
  return {
    time: after.time,
    all: rate(),
    hits: rate(FROM_CACHE),
    misses: rate(FROM_ORIGIN),
    writes: rate(["write"]),
    errors: rate(["error"]),
    ratio: ratio(rate(FROM_CACHE), rate(FROM_ORIGIN)),
    hit50: quantile(0.5, before.hit, after.hit),
    hit99: quantile(0.99, before.hit, after.hit),
    miss50: quantile(0.5, before.miss, after.miss),
    miss99: quantile(0.99, before.miss, after.miss),
  };
}

/** @param {Metrics} metrics */
export function renderTraffic(metrics) {
  const scrape = summarise(metrics);
  if (lastScrape) points.push(between(lastScrape, scrape));
  points = points.filter((point) => scrape.time - point.time <= SPAN_MS);
  lastScrape = scrape;
  for (const chart of charts) chart.update(points);

  const latest = points.at(-1);
  const overall = ratio(total(scrape.outcomes, FROM_CACHE), total(scrape.outcomes, FROM_ORIGIN));
  show("ratio", percent(latest?.ratio));
  show("ratio-note", overall === null ? "no reads yet" : `${percent(overall)} since start`);
  show("latency", duration(latest?.hit50));
  show("rate", count(latest?.all));
}

/** @param {Metrics} metrics */
export function renderRoutes(metrics) {
  /** @type {Map<string, { all: number, hits: number, misses: number, reasons: Sums }>} */
  const routes = new Map();
  for (const { labels, value } of metrics.get("tagcache_requests_total") ?? []) {
    if (value === 0) continue;
    const route = routes.get(labels.route) ?? { all: 0, hits: 0, misses: 0, reasons: new Map() };
    routes.set(labels.route, route);
    route.all += value;
    if (FROM_CACHE.includes(labels.outcome)) route.hits += value;
    else if (labels.outcome !== "write") {
      if (FROM_ORIGIN.includes(labels.outcome)) route.misses += value;
      const reason = labels.reason || labels.outcome;
      route.reasons.set(reason, (route.reasons.get(reason) ?? 0) + value);
    }
  }
  /** @param {Sums} reasons */
  const reasonChips = (reasons) =>
    [...reasons].sort((a, b) => b[1] - a[1]).map(([name, n]) => element("span.chip", name, element("b", count(n))));
  const rows = [...routes]
    .sort((a, b) => b[1].all - a[1].all)
    .map(([pattern, { all, hits, misses, reasons }]) => [
      pattern === "none" ? element("span.muted", "No route matched") : element("code", pattern),
      count(all),
      meter(ratio(hits, misses), percent(ratio(hits, misses))),
      element("div.chips", reasonChips(reasons)),
    ]);
  const headings = ["Route", "Requests", "Hit ratio", "Reasons for missing"];
  show("routes", table(headings, rows, "No requests yet. Send one through the proxy."));
}
