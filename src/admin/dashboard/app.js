// The dashboard: calls the admin API, and shows and acts on its answers.

import { parseMetrics, sumBy } from "./charts.js";
import {
  byId,
  bytes,
  confirmed,
  count,
  duration,
  element,
  facts,
  find,
  input,
  meter,
  onSubmit,
  plural,
  rounded,
  show,
  table,
  time,
} from "./dom.js";
import { renderRoutes, renderTraffic, total } from "./traffic.js";

/** @import { Metrics } from "./charts.js" */
/** @import { Nothing } from "./dom.js" */

const POLL_MS = 2000;
const TIMEOUT_MS = 10_000;
const TOKEN_KEY = "tagcache.token";
const HISTORY_LIMIT = 50;
const TAGS_SHOWN = 8;
/** Replicas register once a second, and are struck off after five. */
const SILENT_MS = 2500;

// The admin API

/**
 * @typedef {{ id: string, this: boolean, window_ms: number, silent_ms: number }} Replica
 * @typedef {{
 *   version: string, store: string, up: boolean, bypass: boolean, full: boolean, pending: number,
 *   sync_age_ms: number | null, entries: number, memory_bytes: number, memory_limit_bytes: number,
 *   replicas: Replica[], audit_sample: number,
 * }} Status
 * @typedef {{ time: string, source: string, settle_ms: number, tag_count: number, tags: string[] }} Invalidation
 * @typedef {{ time: string, route: string, url: string, difference: string }} Finding
 * @typedef {{ name: string, value: string }} KeyPart
 * @typedef {{ tag: string, last_invalidation: { time: string, source: string } | null }} TagReport
 * @typedef {{
 *   url: string, route: string | null, key: KeyPart[], cached: boolean, tier: string | null, age: number | null,
 *   ttl: number | null, reason: string, explanation: string, fix: string | null, tags: TagReport[],
 *   settling: string | null,
 * }} Explanation
 * @typedef {{
 *   status: Status, history: { invalidations: Invalidation[] }, audit: { findings: Finding[] },
 *   explain: Explanation, invalidate: { store: string, tags: number }, bypass: { bypass: boolean },
 * }} Answers
 */

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));
/** @param {unknown} error */
const needsToken = (error) => error instanceof Error && "status" in error && error.status === 401;

/**
 * @type {{
 *   locked: boolean, status: Status | null, metrics: Metrics, pollError: string | null, bypassError: string | null,
 * }}
 */
const state = { locked: false, status: null, metrics: new Map(), pollError: null, bypassError: null };

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options = {}) {
  let response;
  try {
    response = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
  } catch {
    throw new Error("tagcache does not answer");
  }
  if (response.ok) return response;
  const { error = `HTTP ${response.status}` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: response.status });
}

/**
 * GETs JSON, or POSTs `body`. A 401 brings up the token form.
 * @template {keyof Answers} Endpoint
 * @param {Endpoint | `${Endpoint}?${string}`} path
 * @param {object} [body]
 * @returns {Promise<Answers[Endpoint]>}
 */
async function api(path, body) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  /** @type {Record<string, string>} */
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const post = body && {
    method: "POST",
    headers: { ...headers, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  try {
    return await (await request(path, post ?? { headers })).json();
  } catch (error) {
    if (needsToken(error) && token === sessionStorage.getItem(TOKEN_KEY)) {
      lock(token ? "That token was refused." : "");
    }
    throw error;
  }
}

/** @param {string} message */
function lock(message) {
  sessionStorage.removeItem(TOKEN_KEY);
  Object.assign(state, { locked: true, status: null });
  for (const id of ["history", "audit", "explanation", "invalidate-result"]) show(id);
  find("#explain", HTMLFormElement).reset();
  show("login-error", message);
  renderStatus();
  byId("token").focus();
}

onSubmit("login", async () => {
  const token = input("token").value.trim();
  find("#login", HTMLFormElement).reset();
  if (!/^[ -~]+$/.test(token)) return lock("A token is printable ASCII.");
  sessionStorage.setItem(TOKEN_KEY, token);
  state.locked = false;
  await refresh();
});

byId("forget").addEventListener("click", () => lock(""));

// Health

/** What needs attention, worst first, as [tone, label, explanation]. */
function problems() {
  if (state.pollError) return [["bad", "Offline", `${state.pollError}. The figures below are old; retrying.`]];
  const { up = true, bypass, pending = 0, full } = state.status ?? {};
  const outboxDown = state.metrics.get("tagcache_outbox_up")?.[0].value === 0;
  /** @type {(string[] | Nothing)[]} */
  const candidates = [
    state.bypassError && ["bad", "Bypass unchanged", state.bypassError],
    !up && ["bad", "Store down", "Redis cannot be used, so this replica sends every request to the origin."],
    outboxDown && ["bad", "Outbox down", "Row changes in Postgres are not being turned into invalidations."],
    bypass && ["warn", "Bypassed", "No replica serves or stores entries. Invalidations still apply."],
    pending > 0 && ["warn", "Invalidations pending", `${plural(pending, "tag")} will be retried until Redis answers.`],
    full && ["warn", "Store full", "Redis has no room for new entries. Invalidations still apply."],
  ];
  return candidates.filter((problem) => Array.isArray(problem));
}

function renderStatus() {
  const { status, locked } = state;
  const found = problems();
  const [tone, label] = found[0] ?? (status ? ["good", "Healthy"] : ["idle", "Locked"]);
  byId("health").className = `badge ${tone}`;
  show("health", label);
  show("notices", found.map(([tone, label, text]) => element(`p.notice.${tone}`, element("b", label), text)));

  byId("login").hidden = !locked;
  byId("forget").hidden = !sessionStorage.getItem(TOKEN_KEY);
  find("#bypass", HTMLButtonElement).disabled = !status;
  for (const section of document.querySelectorAll("[data-private]")) section.toggleAttribute("hidden", !status);
  if (!status) return;

  byId("bypass").ariaChecked = String(status.bypass);
  show("version", status.version);
  renderStore(status);
}

/** @param {Status} status */
function renderStore(status) {
  const redis = status.store === "redis";
  const { memory_bytes: used, memory_limit_bytes: limit } = status;
  /** @param {string} name */
  const outbox = (name) => state.metrics.get(`tagcache_outbox_${name}`)?.[0].value;
  const backlog = outbox("backlog");
  show("store", facts([
    [redis ? "Redis" : "Embedded", status.up ? element("span.badge.good", "Up") : element("span.badge.bad", "Down")],
    ["Entries", count(status.entries)],
    ["Memory", meter(used / limit, `${bytes(used)} of ${bytes(limit)}`)],
    redis && ["Last sync", status.sync_age_ms === null ? "never" : `${duration(status.sync_age_ms / 1000)} ago`],
    redis && ["Pending", plural(status.pending, "tag")],
    outbox("up") === 1 && ["Outbox", backlog ? `${plural(backlog, "row")}, ${duration(outbox("age_seconds"))} behind` : "empty"],
  ]));

  const rows = status.replicas
    .toSorted((a, b) => Number(b.this) - Number(a.this) || a.id.localeCompare(b.id))
    .map((replica) => [
      [element("code", replica.id), replica.this && element("span.muted", " this one")],
      duration(replica.window_ms / 1000),
      element(replica.silent_ms > SILENT_MS ? "span.warn" : "span", `${duration(replica.silent_ms / 1000)} ago`),
    ]);
  byId("replicas").hidden = !redis;
  show("replicas", table(["Replica", "Window", "Seen"], rows, "No replicas are known."));
}

byId("bypass").addEventListener("click", async () => {
  const enabled = !state.status?.bypass;
  const warning = "Every replica stops serving and storing, so the origin takes the full load.";
  if (enabled && !(await confirmed("Bypass the cache?", warning, "Bypass"))) return;
  try {
    const { bypass } = await api("bypass", { enabled });
    Object.assign(state, { bypassError: null, status: state.status && { ...state.status, bypass } });
  } catch (error) {
    state.bypassError = messageOf(error);
    setTimeout(() => (state.bypassError = null), TIMEOUT_MS);
  }
  renderStatus();
});

// History and audit

/**
 * A tag that searches the history when clicked. Built-in tags, which contain a space, look different.
 * @param {string} tag
 */
function tagChip(tag) {
  const chip = element(tag.includes(" ") ? "button.chip.built-in" : "button.chip", tag);
  chip.addEventListener("click", () => {
    input("history-tag").value = tag;
    byId("history-tag").focus();
    refreshHistory();
  });
  return Object.assign(chip, { type: "button", title: "Find in the history" });
}

/**
 * @param {Invalidation} invalidation
 * @param {string} wanted
 */
function historyRow({ time: at, source, settle_ms: settle, tag_count: tagCount, tags }, wanted) {
  const shown = tags.toSorted((a, b) => Number(b === wanted) - Number(a === wanted)).slice(0, TAGS_SHOWN);
  const more = tagCount > shown.length && element("span.muted", `and ${count(tagCount - shown.length)} more`);
  return [time(at), source, duration(settle / 1000), element("div.chips", shown.map(tagChip), more)];
}

async function refreshHistory() {
  const wanted = () => input("history-tag").value.trim();
  const tag = wanted();
  const query = new URLSearchParams({ limit: String(HISTORY_LIMIT), ...(tag && { tag }) });
  const content = await api(`history?${query}`).then(
    ({ invalidations }) => table(
      ["Time", "Source", "Settle", "Tags"],
      invalidations.map((invalidation) => historyRow(invalidation, tag)),
      tag ? `No recent invalidation names ${tag}.` : "Nothing was invalidated recently.",
    ),
    (error) => element("p.empty", `The history cannot be read: ${error.message}`),
  );
  if (tag === wanted() && !state.locked) show("history", content);
}

/** @type {number | undefined} */
let searchTimer;
byId("history-tag").addEventListener("input", () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(refreshHistory, 200);
});

/** @param {number} sample */
async function refreshAudit(sample) {
  const results = sumBy(state.metrics, "tagcache_audits_total", "result");
  show("audit-note", sample > 0
    ? `Fetches ${rounded(sample * 100)}% of hits again; ${count(total(results, ["same", "differs"]))} compared so far.`
    : "Off. Set audit.sample to compare a share of hits with the origin.");
  /** @param {Finding} finding */
  const finding = ({ time: at, route, url, difference }) => element(
    "li",
    element("div.row", element("code", url), element("span.badge.warn", `${difference} differs`)),
    element("div.muted", time(at), route && route !== "none" && ` on ${route}`),
  );
  const content = await api("audit").then(
    ({ findings }) => findings.length === 0
      ? element("p.empty", "No findings.")
      : [element("ul.findings", findings.map(finding)), element("p.hint", "Each suggests a missing tag or Vary.")],
    (error) => element("p.empty", `The findings cannot be read: ${error.message}`),
  );
  if (!state.locked) show("audit", content);
}

// Explain

/** @param {Explanation} answer */
function explanation(answer) {
  /** @param {KeyPart} part */
  const keyPart = ({ name, value }) => element("span.chip", name, element("b", value));
  /** @param {TagReport} report */
  const tagRow = ({ tag, last_invalidation: last }) => [
    tagChip(tag),
    last ? [time(last.time), ` by ${last.source}`] : element("span.muted", "not recently"),
  ];
  return [
    element(
      "p.verdict",
      answer.cached ? element("span.badge.good", "Cached") : element("span.badge.warn", "Not cached"),
      answer.explanation,
    ),
    answer.fix && element("p.notice", element("b", "Fix"), answer.fix),
    answer.settling && element("p.notice", element("b", "Settling"), answer.settling),
    element("dl", facts([
      ["URL", element("code", answer.url)],
      ["Route", answer.route ? element("code", answer.route) : "none"],
      !answer.cached && answer.reason && ["Reason", element("code", answer.reason)],
      answer.tier && ["Tier", answer.tier],
      answer.age != null && ["Age", `${answer.age} s`],
      answer.ttl != null && (answer.ttl < 0 ? ["Expired", `${-answer.ttl} s ago`] : ["Expires", `in ${answer.ttl} s`]),
      answer.key.length > 0 && ["Key", element("div.chips", answer.key.map(keyPart))],
    ])),
    answer.tags.length > 0 && element("div.scroll", table(["Tag", "Last invalidated"], answer.tags.map(tagRow))),
  ];
}

onSubmit("explain", async () => {
  const url = input("explain-url").value.trim();
  const lines = find("#explain-headers", HTMLTextAreaElement).value.split("\n");
  const headers = lines.map((line) => line.trim()).filter(Boolean);
  try {
    show("explanation", explanation(await api("explain", { url, headers })));
  } catch (error) {
    if (!state.locked) show("explanation", element("p.result.bad", messageOf(error)));
  }
});

// Invalidate

/** @type {Record<string, { example: string, separator?: RegExp }>} */
const KINDS = {
  tags: { example: "book:1 books", separator: /[\s,]+/ },
  urls: { example: "/books/1 /books/2", separator: /\s+/ },
  prefixes: { example: "/authors", separator: /\s+/ },
  all: { example: "Every entry" },
};

const chosenKind = () => find("#invalidate-kind :checked", HTMLInputElement).value;

function renderKind() {
  const kind = chosenKind();
  Object.assign(byId("invalidate-values"), { value: "", placeholder: KINDS[kind].example, disabled: kind === "all" });
  show("invalidate-result");
}

byId("invalidate-kind").addEventListener("change", renderKind);

onSubmit("invalidate", async () => {
  const kind = chosenKind();
  const warning = "The cache starts cold, so the origin takes the full load until it fills again.";
  if (kind === "all" && !(await confirmed("Invalidate everything?", warning, "Invalidate"))) return;
  const { separator } = KINDS[kind];
  const values = !separator || input("invalidate-values").value.split(separator).filter(Boolean);
  show("invalidate-result");
  try {
    const { store, tags } = await api("invalidate", { [kind]: values });
    const what = kind === "all" ? "everything" : plural(tags, "tag");
    show("invalidate-result", element("span.good", `Invalidated ${what} in the ${store} store.`));
    await refreshHistory();
  } catch (error) {
    if (!state.locked) show("invalidate-result", element("span.bad", messageOf(error)));
  }
});

// Polling

/**
 * Runs one step of a poll, and shows its failure unless that only asks for the token.
 * @param {() => Promise<void>} step
 */
async function attempt(step) {
  try {
    await step();
    state.pollError = null;
  } catch (error) {
    state.pollError = needsToken(error) ? null : messageOf(error);
  }
}

async function scrape() {
  state.metrics = parseMetrics(await (await request("metrics")).text());
  renderTraffic(state.metrics);
  renderRoutes(state.metrics);
}

async function refresh() {
  await attempt(async () => {
    const status = await api("status");
    if (!state.locked) state.status = status;
  });
  renderStatus();
  if (state.status && !state.pollError) await Promise.all([refreshHistory(), refreshAudit(state.status.audit_sample)]);
}

async function poll() {
  await attempt(scrape);
  // A hidden tab keeps its charts going, but asks nothing that would reach Redis.
  if (state.pollError || state.locked) renderStatus();
  else if (!document.hidden || !state.status) await refresh();
}

renderKind();
(function loop() {
  poll().finally(() => setTimeout(loop, POLL_MS));
})();
