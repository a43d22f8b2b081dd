// Turns bypass on in Chromium, and kills Redis's primary. Arguments: the admin URL, the proxy's URL, the admin token,
// and the URL of the primary, which has one replica and a Sentinel.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import Redis from "ioredis";

import {
  admin, bypassStillHoldsAndTurnsOff, eventually, isHit, metric, page, run, shows, submit, token, turnBypassOn, warm,
} from "./dashboard-page.mjs";

async function killThePrimary() {
  const primary = new Redis(process.argv[5]);
  const processId = Number(/process_id:(\d+)/.exec(await primary.info("server"))[1]);
  // WAIT covers only this connection's writes, and those before them.
  await primary.set("replicated", "yes");
  assert.equal(await primary.wait(1, 10_000), 1);
  primary.disconnect();
  process.kill(processId, "SIGKILL");
}

async function bypassOutlastsAFailover() {
  await warm("/good");
  await page.goto(admin);
  await submit("#token", token);
  await turnBypassOn();
  await shows("#health", "Bypassed");
  const epochs = await metric("tagcache_epochs_total");
  await killThePrimary();
  await eventually("the replica has taken over", async () => {
    await sleep(100);
    assert.equal(await isHit("/good"), false);
    return (await metric("tagcache_epochs_total")) > epochs && (await metric("tagcache_store_up")) === 1;
  });
  await bypassStillHoldsAndTurnsOff("/good");
}

await run([bypassOutlastsAFailover]);
