// Uses the dashboard in Chromium. Arguments: the admin URL, the proxy's URL, the admin token.
// Expects two replicas, a route /books/{id}, and an origin that tags each response with its URL minus the slash.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

const [admin, proxy, token] = process.argv.slice(2);
const PATIENCE_MS = 30_000;
const MARKUP = "<img/src=x/onerror=alert(1)>";
/** A request line cannot hold angle brackets, but it can hold entities, which would change if parsed as HTML. */
const ENTITIES = "/books/&lt;i&gt;&amp;";

/** Requests a URL through the proxy, and tells whether it was a hit. */
async function isHit(url) {
  const response = await fetch(proxy + url);
  await response.arrayBuffer();
  assert.equal(response.status, 200, url);
  return /; hit\b/.test(response.headers.get("cache-status"));
}

async function eventually(what, check) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await check())) assert.ok(Date.now() < deadline, `timed out until ${what}`);
}

const warm = (url) => eventually(`${url} is a hit`, () => isHit(url));

const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
assert.ok(executablePath, "chromium is not on PATH");
// Playwright turns off background networking by itself.
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ colorScheme: "light" });
page.setDefaultTimeout(PATIENCE_MS);

const [requested, errors] = [[], []];
page.context().on("request", (request) => requested.push(request.url()));
page.on("pageerror", (error) => errors.push(error.message));
// Chromium logs CSP violations as errors, and also the refusals that the token steps ask for.
page.on("console", (message) => {
  const refusal = message.location().url === `${admin}/status` && message.text().includes("status of 401");
  if (message.type() === "error" && !refusal) errors.push(message.text());
});

const shows = (selector, text) => page.locator(selector).getByText(text, { exact: true }).first().waitFor();
const nextPoll = () => page.waitForResponse(`${admin}/metrics`);

/** Waits until exactly `count` elements match. */
async function counts(selector, count) {
  if (count > 0) await page.locator(selector).nth(count - 1).waitFor();
  await page.locator(selector).nth(count).waitFor({ state: "detached" });
}

async function submit(field, text) {
  await page.locator(`form:not([aria-busy="true"]) ${field}`).fill(text);
  await page.press(field, "Enter");
}

async function explain(url) {
  await submit("#explain-url", proxy + url);
  await page.locator("#explanation dd code").filter({ hasText: url }).waitFor();
}

async function onlyTheRightTokenUnlocks() {
  const response = await page.goto(admin);
  assert.match(response.headers()["content-security-policy"], /default-src 'self'/);
  await submit("#token", `not-${token}`);
  await shows("#login-error", "That token was refused.");
  assert.ok(await page.isHidden("#invalidate"));
  assert.ok(await page.isDisabled("#bypass"));
  await submit("#token", token);
  await shows("#health", "Healthy");
  assert.ok(await page.isHidden("#login"));
}

async function trafficIsShown() {
  let [requests, hits] = [0, 0];
  const isDrawn = async (chart) => /L/.test(await page.locator(`#${chart}-chart .line.cache`).evaluateAll(
    (lines) => lines.map((line) => line.getAttribute("d")).join(),
  ));
  await eventually("every chart has a line", async () => {
    for (let round = 0; round < 4; round++, requests++) hits += Number(await isHit("/books/1"));
    await nextPoll();
    return (await Promise.all(["ratio", "latency", "rate"].map(isDrawn))).every(Boolean);
  });
  const row = page.locator("#routes tr", { hasText: "/books/{id}" });
  await row.getByRole("cell", { name: String(requests), exact: true }).waitFor();
  const ratio = parseFloat(await row.locator(".meter").innerText());
  assert.ok(hits > 0 && Math.abs(ratio - (100 * hits) / requests) < 0.11, `${ratio}% for ${hits} of ${requests}`);
}

async function bothReplicasAreListed() {
  await counts("#replicas tbody tr", 2);
  assert.equal(await page.locator("#replicas").getByText("this one").count(), 1);
}

async function explainTellsCachedFromNot() {
  await explain("/books/2");
  await shows("#explanation .verdict", "Not cached");
  await explain("/books/1");
  for (const text of ["Cached", "/books/{id}", "books/1"]) await shows("#explanation", text);
}

async function theFormInvalidates() {
  await warm("/books/1");
  await warm("/books/3");
  await submit("#invalidate-values", `books/1 ${MARKUP}`);
  await shows("#invalidate-result", "Invalidated 2 tags in the redis store.");
  assert.deepEqual([await isHit("/books/1"), await isHit("/books/3")], [false, true]);
}

async function theHistoryIsSearched() {
  await shows("#history", "books/1");
  await page.fill("#history-tag", "books/3");
  await shows("#history", "No recent invalidation names books/3.");
  await page.fill("#history-tag", "books/1");
  await counts("#history tbody tr", 1);
  await shows("#history", "webhook");
}

async function markupStaysText() {
  await page.locator("#history").getByRole("button", { name: MARKUP, exact: true }).click();
  assert.equal(await page.inputValue("#history-tag"), MARKUP);

  await warm(ENTITIES);
  await explain(ENTITIES);
  await shows("#explanation", ENTITIES.slice(1));

  // The one made-up answer, since no real URL gets this far with an element in it.
  const finding = { time: new Date().toISOString(), route: "none", url: `/${MARKUP}`, difference: "body" };
  await page.route(`${admin}/audit`, (route) => route.fulfill({ json: { findings: [finding] } }));
  await shows("#audit", finding.url);
  assert.equal(await page.locator("img, i").count(), 0);
}

async function bypassGoesOnAndOff() {
  await warm("/books/3");
  await page.getByRole("switch", { checked: false }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Bypass" }).click();
  await shows("#health", "Bypassed");
  assert.deepEqual([await isHit("/books/3"), await isHit("/books/3")], [false, false]);
  await page.getByRole("switch", { checked: true }).click();
  await shows("#health", "Healthy");
  await warm("/books/3");
}

async function lightAndDarkDiffer() {
  const brightness = async (colorScheme) => {
    await page.emulateMedia({ colorScheme });
    return page.locator("body").evaluate((body) => {
      const { color, backgroundColor } = globalThis.getComputedStyle(body);
      const [text, background] = [color, backgroundColor].map((rgb) => Number(rgb.match(/\d+/g)[1]));
      return { text, background };
    });
  };
  const [light, dark] = [await brightness("light"), await brightness("dark")];
  assert.ok(light.background > light.text && dark.background < dark.text, JSON.stringify({ light, dark }));
}

try {
  await onlyTheRightTokenUnlocks();
  await trafficIsShown();
  await bothReplicasAreListed();
  await explainTellsCachedFromNot();
  await theFormInvalidates();
  await theHistoryIsSearched();
  await markupStaysText();
  await bypassGoesOnAndOff();
  await lightAndDarkDiffer();
  assert.deepEqual(requested.filter((url) => new URL(url).origin !== admin), []);
  assert.deepEqual(errors, []);
} catch (error) {
  console.error("Errors in the page:", errors, "\nIts text:\n", await page.innerText("body").catch(String));
  throw error;
} finally {
  await browser.close();
}
