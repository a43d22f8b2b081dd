// What the dashboard's tests share: a page in Chromium, and ways to use it and the proxy.
// Their first arguments are the admin URL, the proxy's URL and the admin token.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

export const [admin, proxy, token] = process.argv.slice(2);
const PATIENCE_MS = 30_000;

/** Requests a URL through the proxy, and tells whether it was a hit. */
export async function isHit(url) {
  const response = await fetch(proxy + url);
  await response.arrayBuffer();
  assert.equal(response.status, 200, url);
  return /; hit\b/.test(response.headers.get("cache-status"));
}

export async function eventually(what, check) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await check())) assert.ok(Date.now() < deadline, `timed out until ${what}`);
}

export const warm = (url) => eventually(`${url} is a hit`, () => isHit(url));

export const metric = async (name) => {
  const text = await (await fetch(`${admin}/metrics`)).text();
  return Number(new RegExp(`^${name} (.*)`, "m").exec(text)[1]);
};

const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
assert.ok(executablePath, "chromium is not on PATH");
// Playwright turns off background networking by itself.
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const context = await browser.newContext({ colorScheme: "light" });
context.setDefaultTimeout(PATIENCE_MS);
export const page = await context.newPage();

export const errors = [];
page.on("pageerror", (error) => errors.push(error.message));

/** Waits for an element with this whole text, or with a text that this pattern matches. */
export const shows = (selector, text) => page.locator(selector).getByText(text, { exact: true }).first().waitFor();
export const nextPoll = () => page.waitForResponse(`${admin}/metrics`);

/** Waits until exactly `count` elements match. */
export async function counts(selector, count) {
  if (count > 0) await page.locator(selector).nth(count - 1).waitFor();
  await page.locator(selector).nth(count).waitFor({ state: "detached" });
}

export async function submit(field, text) {
  await page.locator(`form:not([aria-busy="true"]) ${field}`).fill(text);
  await page.press(field, "Enter");
}

export const confirm = (action) => page.getByRole("dialog").getByRole("button", { name: action }).click();

export async function turnBypassOn() {
  await page.getByRole("switch", { checked: false }).click();
  await confirm("Bypass");
}

export async function bypassStillHoldsAndTurnsOff(url) {
  await page.reload();
  await shows("#health", "Bypassed");
  assert.deepEqual([await isHit(url), await isHit(url)], [false, false]);
  await page.getByRole("switch", { checked: true }).click();
  await shows("#health", "Healthy");
  await warm(url);
}

export async function run(steps) {
  try {
    for (const step of steps) await step();
    assert.deepEqual(errors, []);
  } catch (error) {
    console.error("Errors in the page:", errors, "\nIts text:\n", await page.innerText("body").catch(String));
    throw error;
  } finally {
    await browser.close();
  }
}
