// Runs Apollo Server on the first port, and Apollo Client with automatic persisted queries through the others.
import { createHash } from "node:crypto";
import { request } from "node:http";
import { text } from "node:stream/consumers";

import { ApolloClient, HttpLink, InMemoryCache, gql } from "@apollo/client";
import { PersistedQueryLink } from "@apollo/client/link/persisted-queries";
import { ApolloServer } from "@apollo/server";
import { startStandaloneServer } from "@apollo/server/standalone";

const [port, ...replicas] = JSON.parse(process.argv[2]);
let count = 0;
let fetched = 0;
const server = new ApolloServer({
  typeDefs: "type Query { count: Int } type Mutation { raise: Int }",
  resolvers: { Query: { count: () => ((fetched += 1), count) }, Mutation: { raise: () => (count += 1) } },
});
await startStandaloneServer(server, { listen: { host: "127.0.0.1", port } });

// Like a load balancer, it sends each request to the next replica, under one name.
let turn = 0;
function balanced(url, { method, headers, body }) {
  const target = { host: "127.0.0.1", port: replicas[turn++ % replicas.length], path: url };
  return new Promise((resolve, reject) => {
    const answered = async (reply) =>
      resolve(new Response(await text(reply), { status: reply.statusCode, headers: reply.headers }));
    request({ ...target, method, headers: { ...headers, host: "api.test" } }, answered).on("error", reject).end(body);
  });
}

const runs = {};
for (const method of ["GET", "POST"]) {
  const persisted = new PersistedQueryLink({
    sha256: (document) => createHash("sha256").update(document).digest("hex"),
    useGETForHashedQueries: method === "GET",
  });
  const link = persisted.concat(new HttpLink({ uri: "/graphql", fetch: balanced }));
  const client = new ApolloClient({ cache: new InMemoryCache(), link });
  const read = () => client.query({ query: gql(`query Count${method} { count }`), fetchPolicy: "no-cache" });
  await read();
  const run = { mutations: -count, reads: 0, fetched: -fetched, stale: 0 };
  for (let round = 0; round < 10; round++) {
    await client.mutate({ mutation: gql(`mutation Raise${method} { raise }`) });
    for (let repeat = 0; repeat < 9; repeat++) {
      run.stale += Number((await read()).data.count !== count);
      run.reads += 1;
    }
  }
  runs[method] = { ...run, mutations: run.mutations + count, fetched: run.fetched + fetched };
}
console.log(JSON.stringify(runs));
await server.stop();
