// The table of routes.

import { element, meter, routeName, show, table } from "./dom.js";
import { count, percent } from "./format.js";
import { FROM_CACHE, hitRatio, sumBy, total } from "./metrics.js";

/** @import { Metrics, Sums } from "./metrics.js" */

/** @typedef {{ outcomes: Sums, reasons: Sums }} Tally */

/** @type {(sums: Sums, key: string, value: number) => void} */
const add = (sums, key, value) => sums.set(key, (sums.get(key) ?? 0) + value);

/**
 * Each route's requests by outcome, and those that missed or failed by reason.
 * @param {Metrics} metrics
 */
function tallies(metrics) {
  /** @type {Map<string, Tally>} */
  const routes = new Map();
  for (const { labels, value } of metrics.get("tagcache_requests_total") ?? []) {
    if (value === 0) continue;
    const tally = routes.get(labels.route) ?? { outcomes: new Map(), reasons: new Map() };
    routes.set(labels.route, tally);
    add(tally.outcomes, labels.outcome, value);
    if (![...FROM_CACHE, "write"].includes(labels.outcome)) add(tally.reasons, labels.reason, value);
  }
  return [...routes].sort((a, b) => total(b[1].outcomes) - total(a[1].outcomes));
}

/** @param {Sums} reasons */
const reasonChips = (reasons) =>
  [...reasons].sort((a, b) => b[1] - a[1]).map(([name, n]) => element("span.chip", name, element("b", count(n))));

/** @param {Metrics} metrics */
export function renderRoutes(metrics) {
  const routes = tallies(metrics);
  const serverErrors = sumBy(metrics, "tagcache_server_errors_total", "route");
  const rows = routes.map(([pattern, { outcomes, reasons }]) => {
    const ratio = hitRatio(outcomes, reasons);
    const errors = total(outcomes, ["error"]) + total(serverErrors, [pattern]);
    return [
      pattern === "none" && routes.length === 1 ? "All requests" : routeName(pattern),
      count(total(outcomes)),
      meter(ratio, percent(ratio)),
      element(errors > 0 ? "span.bad" : "span.muted", count(errors)),
      element("div.chips", reasonChips(reasons)),
    ];
  });
  const headings = ["Route", "Requests", "Hit ratio", "Errors", "Reasons for missing"];
  show("routes", table(headings, rows, "No requests yet. Send one through the proxy."));
}
