// The store, the replicas that share it, and this replica's memory.

import { byId, element, facts, meter, show, table } from "./dom.js";
import { bytes, count, duration, plural } from "./format.js";

/** @import { Replica, Status } from "./api.js" */
/** @import { Metrics } from "./metrics.js" */

/** Replicas register once a second, and are struck off after five. */
const SILENT_MS = 2500;

/** @param {number} milliseconds */
const ago = (milliseconds) => `${duration(milliseconds / 1000)} ago`;

/** @param {Replica} replica */
function replicaRow(replica) {
  const name = Object.assign(element("code", replica.name || replica.id), { title: replica.address ?? "" });
  return [
    [name, replica.this && element("span.muted", " this one")],
    duration(replica.window_ms / 1000),
    element(replica.silent_ms > SILENT_MS ? "span.warn" : "span", ago(replica.silent_ms)),
  ];
}

/**
 * @param {Status} status
 * @param {Metrics} metrics
 */
export function renderStore(status, metrics) {
  const redis = status.store === "redis";
  /** @param {string} name */
  const outbox = (name) => metrics.get(`tagcache_outbox_${name}`)?.[0].value;
  const backlog = outbox("backlog");
  const lag = backlog ? `${plural(backlog, "row")}, ${duration(outbox("age_seconds"))} behind` : "empty";
  show("store", facts([
    [redis ? "Redis" : "Embedded", status.up ? element("span.badge.good", "Up") : element("span.badge.bad", "Down")],
    outbox("up") === 1 && ["Outbox", lag],
  ]));

  const replicas = status.replicas.toSorted((a, b) => Number(b.this) - Number(a.this) || a.name.localeCompare(b.name));
  byId("replicas").hidden = !redis;
  show("replicas", table(["Replica", "Window", "Seen"], replicas.map(replicaRow), "No replicas are known."));

  const { memory_bytes: used, memory_limit_bytes: limit } = status;
  show("replica", facts([
    ["Name", element("code", status.name)],
    ["Entries", count(status.entries)],
    ["Memory", meter(used / limit, `${bytes(used)} of ${bytes(limit)}`)],
    redis && ["Last sync", status.sync_age_ms === null ? "never" : ago(status.sync_age_ms)],
    redis && ["Pending", plural(status.pending, "tag")],
  ]));
}
