// Invalidates as any client of the base protocol would, knowing nothing of the log. Arguments: Redis's URL, tags.

import Redis from "ioredis";

const [url, ...tags] = process.argv.slice(2);
const redis = new Redis(url);
redis.defineCommand("invalidate", {
  lua: `
    local clock = string.format('%.0f', redis.call('INCR', KEYS[1]))
    for index = 2, #KEYS do redis.call('SET', KEYS[index], clock, 'XX', 'PX', ARGV[1]) end`,
});
await redis.invalidate(tags.length + 1, "tagcache:c", ...tags.map((tag) => `tagcache:t:${tag}`), 3_600_000);
await redis.quit();
