// Runs http-cache-tests through a proxy and prints the score as JSON. Arguments: the origin's port, the proxy's URL.

import { mkdtempSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { getResults, runTests } from "http-cache-tests/client/runner.mjs";
import suites from "http-cache-tests/tests/index.mjs";
import surrogate from "http-cache-tests/tests/surrogate-control.mjs";

const [originPort, proxyUrl] = process.argv.slice(2);

// The suite's server would listen on every interface.
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port) {
  return listen.call(this, Number(port), "127.0.0.1");
};
const scratch = mkdtempSync(join(tmpdir(), "cache-tests-"));
Object.assign(process.env, {
  npm_config_protocol: "http",
  npm_config_port: originPort,
  npm_config_pidfile: join(scratch, "pid"),
});
console.log = () => {};
await import("http-cache-tests/server/server.mjs");

const fetch = createRequire(import.meta.resolve("http-cache-tests/package.json"))("node-fetch");
await runTests([...suites, surrogate], fetch, false, proxyUrl);

const results = getResults();
const testsOf = (chosen) => chosen.flatMap((suite) => suite.tests);
const tests = testsOf([...suites, surrogate]);
const passes = (id) => results[id] === true && (tests.find((test) => test.id === id).depends_on ?? []).every(passes);
const score = (chosen, ...kinds) => {
  const counted = testsOf(chosen).filter((test) => !test.browser_only && kinds.includes(test.kind ?? "required"));
  const ids = counted.map((test) => test.id);
  const failed = ids.filter((id) => !passes(id));
  return { passed: ids.length - failed.length, of: ids.length, failed: Object.fromEntries(failed.map((id) => [id, results[id]])) };
};
rmSync(scratch, { recursive: true });
const scores = {
  required: score(suites, "required"),
  optimal: score(suites, "optimal"),
  surrogate: score([surrogate], "required", "optimal"),
};
process.stdout.write(JSON.stringify(scores), () => process.exit());
