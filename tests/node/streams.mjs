// Serves and uses a WebSocket and an event stream through a proxy. Arguments: the origin's port, the proxy's address.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

import { EventSource } from "eventsource";
import WebSocket, { WebSocketServer } from "ws";

const [originPort, proxy] = process.argv.slice(2);
setTimeout(() => assert.fail("a stream got stuck"), 30_000).unref();

let events;
const origin = createServer((_, response) => {
  events = response.writeHead(200, { "content-type": "text/event-stream" });
  events.flushHeaders();
});
new WebSocketServer({ server: origin }).on("connection", (socket) => socket.on("message", (data) => socket.send(data)));
await once(origin.listen(Number(originPort), "127.0.0.1"), "listening");

const socket = new WebSocket(`ws://${proxy}/echo`);
await once(socket, "open");
for (const message of [Buffer.from("hello"), randomBytes(1 << 20)]) {
  socket.send(message);
  assert.deepEqual((await once(socket, "message"))[0], message);
}
socket.close(1000);
assert.equal((await once(socket, "close"))[0], 1000);

// Each event is sent only once the one before has arrived, so nothing may be held back.
const source = new EventSource(`http://${proxy}/events`);
await once(source, "open");
for (const data of ["one", "two", "three"]) {
  events.write(`data: ${data}\n\n`);
  assert.equal((await once(source, "message"))[0].data, data);
}
process.exit();
