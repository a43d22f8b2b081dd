// Purges with Fastly's and Cloudflare's own libraries. Arguments: the admin URL, its token, the name of a call.

import assert from "node:assert/strict";

import Cloudflare from "cloudflare";
import Fastly from "fastly";

const [admin, token, call] = process.argv.slice(2);

// Fastly's purge calls ignore basePath and name its own API, so the URL is changed where it is built.
const fastlyClient = Fastly.ApiClient.instance;
const buildUrl = fastlyClient.buildUrl.bind(fastlyClient);
fastlyClient.buildUrl = (path, parameters, reserved) => buildUrl(path, parameters, reserved, admin);
fastlyClient.authenticate(token);
const fastly = new Fastly.PurgeApi();
const cloudflare = new Cloudflare({ baseURL: `${admin}/client/v4`, apiToken: token, maxRetries: 0 });

const service = { service_id: "service" };
const purgeZone = async (what) => assert.ok((await cloudflare.cache.purge({ zone_id: "zone", ...what })).id);
const calls = {
  "fastly-key": async () => assert.equal((await fastly.purgeTag({ ...service, surrogate_key: "a" })).status, "ok"),
  "fastly-keys": async () => assert.ok((await fastly.bulkPurgeTag({ ...service, surrogate_key: "a b" })).b),
  "fastly-url": async () => assert.ok((await fastly.purgeSingleUrl({ cached_url: "api.test/b" })).id),
  "fastly-all": () => fastly.purgeAll(service),
  "cloudflare-tags": () => purgeZone({ tags: ["a", "b"] }),
  "cloudflare-files": () => purgeZone({ files: ["https://api.test/b"] }),
  "cloudflare-all": () => purgeZone({ purge_everything: true }),
};
await calls[call]();
