// The badge and the notices: what needs attention, and whether the figures are live.

import { session } from "./api.js";
import { bypassProblem } from "./bypass.js";
import { byId, element, show } from "./dom.js";
import { plural } from "./format.js";
import { originProblems } from "./origin.js";

/** @import { State } from "./app.js" */
/** @import { Nothing } from "./dom.js" */

/** @typedef {[tone: "bad" | "warn", label: string, explanation: string]} Problem */

/** Several polls have been missed by then. */
const OLD_MS = 7000;

/**
 * @param {State} state
 * @returns {Problem | null}
 */
function offline({ updated, error }) {
  if (!error && Date.now() - updated < OLD_MS) return null;
  const since = new Date(updated).toLocaleTimeString();
  return ["bad", `Offline since ${since}`, `${error ?? "tagcache has not answered"}. The figures are old; retrying.`];
}

/**
 * Worst first.
 * @param {State} state
 */
function problems({ status, metrics }) {
  const { up = true, bypass, pending = 0, full } = status ?? {};
  const outboxDown = metrics.get("tagcache_outbox_up")?.[0].value === 0;
  /** @type {(Problem | Nothing)[]} */
  const candidates = [
    status && bypassProblem(),
    !up && ["bad", "Store down", "Redis cannot be used, so this replica sends every request to the origin."],
    outboxDown && ["bad", "Outbox down", "Row changes in Postgres are not being turned into invalidations."],
    ...originProblems(metrics),
    bypass && ["warn", "Bypassed", "No replica serves or stores entries. Invalidations still apply."],
    pending > 0 && ["warn", "Invalidations pending", `${plural(pending, "tag")} will be retried until Redis answers.`],
    full && ["warn", "Store full", "Redis has no room for new entries. Invalidations still apply."],
  ];
  return candidates
    .filter((problem) => Array.isArray(problem))
    .sort(([a], [b]) => Number(b === "bad") - Number(a === "bad"));
}

/** @param {State} state */
export function renderHealth(state) {
  const old = offline(state);
  const found = old ? [old] : problems(state);
  const otherwise = state.status ? ["good", "Healthy"] : ["idle", session.locked ? "Locked" : "Connecting"];
  const [tone, label] = found[0] ?? otherwise;
  document.body.classList.toggle("old", Boolean(old));
  byId("health").className = `badge ${tone}`;
  show("health", label);
  show("notices", found.map(([tone, label, text]) => element(`p.notice.${tone}`, element("b", label), text)));
}
