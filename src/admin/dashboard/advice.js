// Where the fleet loses hits, and what shadow mode predicts.

import { api, session } from "./api.js";
import { byId, element, meter, routeName, show, table } from "./dom.js";
import { renderFindings } from "./findings.js";
import { count, messageOf, percent, plural } from "./format.js";

/** @import { Advice, Cause, Passes, Shadow } from "./api.js" */

/**
 * @param {Cause | Passes} advice
 * @param {string} amount
 * @param {string[]} routes
 */
const item = ({ explanation, share, fix }, amount, routes) => element(
  "li",
  element("div.row", element("b", explanation), meter(share, percent(share))),
  element("p.muted", `${amount} on `, routes.flatMap((route, index) => [index > 0 && ", ", routeName(route)])),
  fix && element("p", fix),
);

/** @param {Cause} cause */
const causeItem = (cause) => item(cause, plural(cause.fetches, "fetch", "fetches"), cause.routes);
/** @param {Passes} passes */
const passesItem = (passes) => item(passes, `${plural(passes.requests, "read")} (${passes.reason})`, [passes.route]);

/** @type {(title: string, items: HTMLElement[]) => HTMLElement[]} */
const group = (title, items) => (items.length > 0 ? [element("h3", title), element("ul.items", items)] : []);

/** @param {Advice} advice */
function renderAdvice({ causes, passes, replicas, unreachable, origin_requests: load }) {
  show(
    "advice-note",
    `Shares of ${plural(load, "request")} to the origin, from ${plural(replicas.length, "replica")}.`,
    unreachable.length > 0 && element("span.warn", ` Advice and findings lack ${unreachable.join(", ")}: no answer.`),
  );
  const groups = [
    ...group("Fetched again, but unchanged", causes.map(causeItem)),
    ...group("Not stored", passes.map(passesItem)),
  ];
  show("advice", groups.length > 0 ? groups : element("p.empty", "No fetch has been wasted so far."));
}

/** @param {Shadow[]} routes */
function renderShadow(routes) {
  const rows = routes.map(({ route, reads, hit_ratio: ratio, compared, wrong }) => [
    routeName(route),
    count(reads),
    meter(ratio, percent(ratio)),
    count(compared),
    element(wrong > 0 ? "span.bad" : "span", count(wrong)),
  ]);
  byId("shadow-card").hidden = rows.length === 0;
  show("shadow", table(["Route", "Reads", "Would hit", "Compared", "Wrong answers"], rows));
}

export async function refreshAdvice() {
  try {
    const advice = await api("advice");
    if (session.locked) return;
    renderAdvice(advice);
    renderShadow(advice.shadow);
    renderFindings(advice.findings);
  } catch (error) {
    if (session.locked) return;
    show("advice-note");
    for (const id of ["advice", "shadow", "findings"]) {
      show(id, element("p.empty", `This cannot be read: ${messageOf(error)}`));
    }
  }
}
