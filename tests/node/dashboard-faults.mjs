// Watches the dashboard in Chromium while the origin, Redis and tagcache fail. Arguments: the admin URL, the proxy's
// URL, the admin token, the port on which to play the origin, and the URL of a Redis that restarts if killed.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

import Redis from "ioredis";

import {
  admin, bypassStillHoldsAndTurnsOff, counts, eventually, isHit, metric, page, proxy, run, shows, submit, token,
  turnBypassOn, warm,
} from "./dashboard-page.mjs";

const [port, redisUrl] = process.argv.slice(5);
/** Longer than the page waits for other calls. */
const SLOW_MS = 10_500;

let recover;
const recovery = new Promise((resolve) => (recover = resolve));

const origin = createServer(async ({ url, socket }, response) => {
  if (url.startsWith("/hung")) await recovery;
  if (url.startsWith("/broken")) return socket.destroy();
  if (url === "/slow") await sleep(SLOW_MS);
  response.writeHead(url.startsWith("/500") ? 500 : 200, { "Cache-Tags": "all" }).end();
});
await once(origin.listen(Number(port), "127.0.0.1"), "listening");

const redis = new Redis(redisUrl);
const redisProcess = Number(/process_id:(\d+)/.exec(await redis.info("server"))[1]);

const nineTimes = (action) => Promise.all(Array.from({ length: 9 }, (_, index) => action(index)));
const statusOf = async (url) => (await fetch(proxy + url)).status;

/** Also makes the page forget the failures that it has seen. */
async function reload() {
  await page.reload();
  await shows("#health", "Healthy");
}

async function trafficWithoutRoutesIsNoFault() {
  await warm("/good");
  await page.goto(admin);
  await submit("#token", token);
  await shows("#health", "Healthy");
  await shows("#routes", "All requests");
}

async function anOutageLowersTheHitRatio() {
  assert.ok(await isHit("/good"));
  await nineTimes(async (index) => assert.equal(await statusOf(`/broken/${index}`), 502));
  await shows("#health", "Origin failing");
  await shows("#routes .bad", "9");
  await shows("#ratio", "10%");
}

async function serverErrorsAreErrors() {
  await nineTimes(async (index) => assert.equal(await statusOf(`/500/${index}`), 500));
  await shows("#notices", "Origin errors");
  await shows("#routes .bad", "18");
  await submit("#explain-url", "/500");
  await shows("#explanation .bad", "500 from the origin");
}

async function aHungOriginShowsAndASlowOneIsAwaited() {
  await submit("#explain-url", "/slow");
  await shows("#explanation", /^Waiting/);

  const patience = new AbortController();
  let arrived = 0;
  origin.on("request", ({ url }) => url.startsWith("/hung") && ++arrived === 9 && patience.abort());
  await nineTimes((index) => assert.rejects(fetch(`${proxy}/hung/${index}`, { signal: patience.signal })));
  await shows("#notices", "Clients giving up");
  await shows("#notices", "Origin not answering");
  recover();

  await shows("#explanation", "200 from the origin");
}

async function bypassAfterATimeoutIsUnknown() {
  await reload();
  process.kill(redisProcess, "SIGSTOP");
  try {
    await turnBypassOn();
    await shows("#health", "Bypass unknown");
    await shows("#notices", "Store down");
    // "Seen" goes on ageing.
    await counts("#replicas .warn", 1);
  } finally {
    process.kill(redisProcess, "SIGCONT");
  }
  await shows("#notices", /^(Bypassed|Bypass still off)$/);
  await shows("#store", "Up");
  if (!(await page.getByRole("switch").isChecked())) await turnBypassOn();
  await shows("#notices", "Bypassed");
}

async function bypassOutlastsARestart() {
  const epochs = await metric("tagcache_epochs_total");
  await redis.save();
  redis.disconnect();
  process.kill(redisProcess, "SIGKILL");
  await eventually("Redis is back", async () => {
    await sleep(100);
    return (await metric("tagcache_epochs_total")) > epochs && (await metric("tagcache_store_up")) === 1;
  });
  await bypassStillHoldsAndTurnsOff("/good");
}

async function oldFiguresLookOld() {
  await page.route(`${admin}/metrics`, (route) => route.abort());
  await shows("#health", /^Offline since/);
  await page.locator("#history").scrollIntoViewIfNeeded();
  assert.ok((await page.locator("#health").boundingBox()).y >= 0, "the badge has scrolled away");
  const card = page.locator(".card:has(#history)");
  assert.ok((await card.evaluate((node) => globalThis.getComputedStyle(node).opacity)) < 1);
  await page.unroute(`${admin}/metrics`);
  await shows("#health", "Healthy");
}

await run([
  trafficWithoutRoutesIsNoFault,
  anOutageLowersTheHitRatio,
  serverErrorsAreErrors,
  aHungOriginShowsAndASlowOneIsAwaited,
  bypassAfterATimeoutIsUnknown,
  bypassOutlastsARestart,
  oldFiguresLookOld,
]).finally(() => origin.close().closeAllConnections());
