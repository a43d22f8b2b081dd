// The dashboard. Tags and URLs come from strangers, so text reaches the page through textContent alone.

import { Chart, SPAN_MS, fractionScale, linearScale, logScale, parseMetrics, quantile, sumBy } from "./charts.js";

const POLL_MS = 2000;
const TIMEOUT_MS = 10_000;
const TOKEN_KEY = "tagcache.token";
const HISTORY_LIMIT = 50;
const TAGS_SHOWN = 8;
/** Replicas register once a second, and are struck off after five. */
const SILENT_MS = 2500;
const FROM_CACHE = ["hit", "stale"];
const FROM_ORIGIN = ["miss", "pass"];

// Formatting

const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");
const rounded = (value) => Number(value.toPrecision(value < 100 ? 2 : 3));
const count = orDash(new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format);
const percent = orDash((value) => `${Math.floor(value * 1000 + 1e-9) / 10}%`);
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const duration = orDash((seconds) => {
  if (seconds === 0) return "0 ms";
  if (seconds < 0.000995) return `${rounded(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${rounded(seconds * 1e3)} ms`;
  if (seconds < 120) return `${rounded(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${rounded(seconds / 3600)} h`;
});

const bytes = orDash((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${rounded(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

// Building the page

const byId = (id) => document.getElementById(id);

/** Builds an element from "name.class.class" and children, which are nodes or text; falsy ones are skipped. */
function element(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const node = document.createElement(name);
  if (classes.length > 0) node.className = classes.join(" ");
  for (const child of children.flat().filter(Boolean)) {
    if (child instanceof Node) node.append(child);
    else node.appendChild(document.createTextNode("")).textContent = child;
  }
  return node;
}

/** Replaces an element's children only if they changed, so that a poll leaves focus and selections alone. */
function show(id, ...children) {
  const [target, fresh] = [byId(id), [...element("div", ...children).childNodes]];
  const old = target.childNodes;
  if (old.length !== fresh.length || fresh.some((node, index) => !node.isEqualNode(old[index]))) {
    target.replaceChildren(...fresh);
  }
}

function table(headings, rows, whenEmpty) {
  if (rows.length === 0) return element("p.empty", whenEmpty);
  const row = (name) => (cells) => element("tr", cells.map((cell) => element(name, cell)));
  return element("table", element("thead", row("th")(headings)), element("tbody", rows.map(row("td"))));
}

const facts = (pairs) => pairs.filter(Boolean).flatMap(([name, value]) => [element("dt", name), element("dd", value)]);

function meter(fraction, label) {
  const bar = Object.assign(element("progress"), { value: fraction || 0, ariaHidden: "true" });
  return element("span.meter", bar, label);
}

function time(text) {
  const date = new Date(text);
  const today = date.toDateString() === new Date().toDateString();
  const node = element("time", today ? date.toLocaleTimeString() : date.toLocaleString());
  return Object.assign(node, { dateTime: text, title: text });
}

/** A tag that searches the history when clicked. Built-in tags, which contain a space, look different. */
function tagChip(tag) {
  const chip = element(tag.includes(" ") ? "button.chip.built-in" : "button.chip", tag);
  chip.addEventListener("click", () => {
    byId("history-tag").value = tag;
    byId("history-tag").focus();
    refreshHistory();
  });
  return Object.assign(chip, { type: "button", title: "Find in the history" });
}

function confirmed(title, text, action) {
  const dialog = byId("confirm");
  show("confirm-title", title);
  show("confirm-text", text);
  show("confirm-yes", action);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

function onSubmit(id, action) {
  const form = byId(id);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    await action().finally(() => (form.ariaBusy = "false"));
  });
}

// The admin API

const state = { locked: false, status: null, metrics: new Map(), pollError: null, bypassError: null };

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

/** GETs JSON, or POSTs `body`. A 401 brings up the token form. */
async function api(path, body) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const post = body && {
    method: "POST",
    headers: { ...headers, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  try {
    return await (await request(path, post ?? { headers })).json();
  } catch (error) {
    if (error.status === 401 && token === sessionStorage.getItem(TOKEN_KEY)) {
      lock(token ? "That token was refused." : "");
    }
    throw error;
  }
}

function lock(message) {
  sessionStorage.removeItem(TOKEN_KEY);
  Object.assign(state, { locked: true, status: null });
  for (const id of ["history", "audit", "explanation", "invalidate-result"]) show(id);
  byId("explain").reset();
  show("login-error", message);
  renderStatus();
  byId("token").focus();
}

onSubmit("login", async () => {
  const token = byId("token").value.trim();
  byId("login").reset();
  if (!/^[ -~]+$/.test(token)) return lock("A token is printable ASCII.");
  sessionStorage.setItem(TOKEN_KEY, token);
  state.locked = false;
  await refresh();
});

byId("forget").addEventListener("click", () => lock(""));

// Traffic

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

let points = [];
let lastScrape = null;

const total = (sums, keys = [...sums.keys()]) => keys.reduce((sum, key) => sum + (sums.get(key) ?? 0), 0);
const ratio = (hits, misses) => (hits + misses > 0 ? hits / (hits + misses) : null);

function summarise(metrics) {
  const buckets = (outcomes) => sumBy(metrics, "tagcache_request_duration_seconds_bucket", "le", outcomes);
  const outcomes = sumBy(metrics, "tagcache_requests_total", "outcome");
  return { time: Date.now(), outcomes, hit: buckets(FROM_CACHE), miss: buckets(FROM_ORIGIN) };
}

/** What happened between two scrapes. A restart, or a stretch without scrapes, leaves a gap. */
function between(before, after) {
  const elapsed = after.time - before.time;
  const restarted = [...before.outcomes].some(([outcome, value]) => value > (after.outcomes.get(outcome) ?? 0));
  if (restarted || elapsed <= 0 || elapsed > TIMEOUT_MS) return { time: after.time };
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

function renderTraffic() {
  const scrape = summarise(state.metrics);
  if (lastScrape) points.push(between(lastScrape, scrape));
  points = points.filter((point) => scrape.time - point.time <= SPAN_MS);
  lastScrape = scrape;
  for (const chart of charts) chart.update(points);

  const latest = points.at(-1) ?? {};
  const overall = ratio(total(scrape.outcomes, FROM_CACHE), total(scrape.outcomes, FROM_ORIGIN));
  show("ratio", percent(latest.ratio));
  show("ratio-note", overall === null ? "no reads yet" : `${percent(overall)} since start`);
  show("latency", duration(latest.hit50));
  show("rate", count(latest.all));
}

function renderRoutes() {
  const routes = new Map();
  for (const { labels, value } of state.metrics.get("tagcache_requests_total") ?? []) {
    if (value === 0) continue;
    if (!routes.has(labels.route)) routes.set(labels.route, { all: 0, hits: 0, misses: 0, reasons: new Map() });
    const route = routes.get(labels.route);
    route.all += value;
    if (FROM_CACHE.includes(labels.outcome)) route.hits += value;
    else if (labels.outcome !== "write") {
      if (FROM_ORIGIN.includes(labels.outcome)) route.misses += value;
      const reason = labels.reason || labels.outcome;
      route.reasons.set(reason, (route.reasons.get(reason) ?? 0) + value);
    }
  }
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

// Health

/** What needs attention, worst first, as [tone, label, explanation]. */
function problems() {
  if (state.pollError) return [["bad", "Offline", `${state.pollError}. The figures below are old; retrying.`]];
  const { up = true, bypass, pending, full } = state.status ?? {};
  const outboxDown = state.metrics.get("tagcache_outbox_up")?.[0].value === 0;
  return [
    state.bypassError && ["bad", "Bypass unchanged", state.bypassError],
    !up && ["bad", "Store down", "Redis cannot be used, so this replica sends every request to the origin."],
    outboxDown && ["bad", "Outbox down", "Row changes in Postgres are not being turned into invalidations."],
    bypass && ["warn", "Bypassed", "No replica serves or stores entries. Invalidations still apply."],
    pending > 0 && ["warn", "Invalidations pending", `${plural(pending, "tag")} will be retried until Redis answers.`],
    full && ["warn", "Store full", "Redis has no room for new entries. Invalidations still apply."],
  ].filter(Boolean);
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
  byId("bypass").disabled = !status;
  for (const section of document.querySelectorAll("[data-private]")) section.hidden = !status;
  if (!status) return;

  byId("bypass").ariaChecked = String(status.bypass);
  show("version", status.version);
  renderStore(status);
}

function renderStore(status) {
  const redis = status.store === "redis";
  const { memory_bytes: used, memory_limit_bytes: limit } = status;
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
    .toSorted((a, b) => b.this - a.this || a.id.localeCompare(b.id))
    .map((replica) => [
      [element("code", replica.id), replica.this && element("span.muted", " this one")],
      duration(replica.window_ms / 1000),
      element(replica.silent_ms > SILENT_MS ? "span.warn" : "span", `${duration(replica.silent_ms / 1000)} ago`),
    ]);
  byId("replicas").hidden = !redis;
  show("replicas", table(["Replica", "Window", "Seen"], rows, "No replicas are known."));
}

byId("bypass").addEventListener("click", async () => {
  const enabled = !state.status.bypass;
  const warning = "Every replica stops serving and storing, so the origin takes the full load.";
  if (enabled && !(await confirmed("Bypass the cache?", warning, "Bypass"))) return;
  try {
    const { bypass } = await api("bypass", { enabled });
    Object.assign(state, { bypassError: null, status: state.status && { ...state.status, bypass } });
  } catch (error) {
    state.bypassError = error.message;
    setTimeout(() => (state.bypassError = null), TIMEOUT_MS);
  }
  renderStatus();
});

// History and audit

function historyRow({ time: at, source, settle_ms: settle, tag_count: tagCount, tags }, wanted) {
  const shown = tags.toSorted((a, b) => (b === wanted) - (a === wanted)).slice(0, TAGS_SHOWN);
  const more = tagCount > shown.length && element("span.muted", `and ${count(tagCount - shown.length)} more`);
  return [time(at), source, duration(settle / 1000), element("div.chips", shown.map(tagChip), more)];
}

async function refreshHistory() {
  const wanted = () => byId("history-tag").value.trim();
  const tag = wanted();
  const query = new URLSearchParams({ limit: HISTORY_LIMIT, ...(tag && { tag }) });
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

let searchTimer;
byId("history-tag").addEventListener("input", () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(refreshHistory, 200);
});

async function refreshAudit(sample) {
  const results = sumBy(state.metrics, "tagcache_audits_total", "result");
  show("audit-note", sample > 0
    ? `Fetches ${rounded(sample * 100)}% of hits again; ${count(total(results, ["same", "differs"]))} compared so far.`
    : "Off. Set audit.sample to compare a share of hits with the origin.");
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

function explanation(answer) {
  const keyPart = ({ name, value }) => element("span.chip", name, element("b", value));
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
  const url = byId("explain-url").value.trim();
  const headers = byId("explain-headers").value.split("\n").map((line) => line.trim()).filter(Boolean);
  try {
    show("explanation", explanation(await api("explain", { url, headers })));
  } catch (error) {
    if (!state.locked) show("explanation", element("p.result.bad", error.message));
  }
});

// Invalidate

const KINDS = {
  tags: { example: "book:1 books", separator: /[\s,]+/ },
  urls: { example: "/books/1 /books/2", separator: /\s+/ },
  prefixes: { example: "/authors", separator: /\s+/ },
  all: { example: "Every entry" },
};

const chosenKind = () => byId("invalidate").elements.kind.value;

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
  const values = kind === "all" || byId("invalidate-values").value.split(KINDS[kind].separator).filter(Boolean);
  show("invalidate-result");
  try {
    const { store, tags } = await api("invalidate", { [kind]: values });
    const what = kind === "all" ? "everything" : plural(tags, "tag");
    show("invalidate-result", element("span.good", `Invalidated ${what} in the ${store} store.`));
    await refreshHistory();
  } catch (error) {
    if (!state.locked) show("invalidate-result", element("span.bad", error.message));
  }
});

// Polling

/** Runs one step of a poll, and shows its failure unless that only asks for the token. */
async function attempt(step) {
  try {
    await step();
    state.pollError = null;
  } catch (error) {
    state.pollError = error.status === 401 ? null : error.message;
  }
}

async function scrape() {
  state.metrics = parseMetrics(await (await request("metrics")).text());
  renderTraffic();
  renderRoutes();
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
