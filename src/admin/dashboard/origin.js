// Judges the origin by what became of the recent requests that needed it.

import { plural } from "./format.js";
import { FROM_ORIGIN, NO_ANSWER, sumBy, total } from "./metrics.js";
import { recent } from "./recent.js";

/** @import { Nothing } from "./dom.js" */
/** @import { Problem } from "./health.js" */
/** @import { Metrics } from "./metrics.js" */

const WINDOW_MS = 30_000;
const HUNG_MS = 10_000;
/** Failures matter from this share on, as in the alerts, unless they are only one or two among successes. */
const WORRYING_SHARE = 0.05;
const WORRYING_COUNT = 3;
const ANSWERED = [...FROM_ORIGIN, "write"];

/** @returns {(Problem | Nothing)[]} */
function failures() {
  const { outcomes, reasons, serverErrors } = recent(WINDOW_MS);
  const unanswered = total(reasons, [...NO_ANSWER, "stale-if-error"]);
  const left = total(reasons, ["client-left"]);
  const asked = total(outcomes, ANSWERED) + unanswered + left;
  /** @param {number} failed */
  const worries = (failed) => failed / asked >= WORRYING_SHARE && failed >= Math.min(WORRYING_COUNT, asked);
  /** @param {number} failed */
  const share = (failed) => `${failed.toLocaleString("en")} of ${plural(asked, "recent request")} to the origin`;
  return [
    worries(unanswered) && ["bad", "Origin failing", `${share(unanswered)} failed. Routes lists the reasons.`],
    worries(serverErrors) && ["bad", "Origin errors", `${share(serverErrors)} got a status of 500 or more.`],
    worries(left) && ["bad", "Clients giving up", `${share(left)} had no answer when the client hung up.`],
  ];
}

/** @returns {Problem | Nothing} */
function hang() {
  const { elapsed, outcomes, reasons, leastInFlight } = recent(HUNG_MS);
  const answered = total(outcomes, ANSWERED) + total(reasons, ["stale-while-revalidate"]);
  const text = `Requests are waiting, and it has answered none for ${HUNG_MS / 1000} s.`;
  return elapsed >= HUNG_MS && leastInFlight > 0 && answered === 0 && ["bad", "Origin not answering", text];
}

/**
 * @param {Metrics} metrics
 * @returns {(Problem | Nothing)[]}
 */
export function originProblems(metrics) {
  const queued = total(sumBy(metrics, "tagcache_origin_queued", "route"));
  const down = [...sumBy(metrics, "tagcache_origin_server_up", "server")].flatMap(([name, up]) => (up ? [] : name));
  return [
    ...failures(),
    hang(),
    queued > 0 && ["warn", "Origin saturated", `${plural(queued, "request")} queued behind upstream.max_in_flight.`],
    down.length > 0 && ["warn", "Origin server down", `Left out for now: ${down.join(", ")}.`],
  ];
}
