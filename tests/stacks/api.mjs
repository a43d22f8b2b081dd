// An API that knows nothing of tagcache, on a pool of two connections: node api.mjs FRAMEWORK LIBRARY PORT DATABASE_URL

import { createHmac } from "node:crypto";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Worker } from "node:worker_threads";

const [framework, library, port, connectionString] = process.argv.slice(2);
const { default: pg } = await import("pg");
const newPool = () => new pg.Pool({ connectionString, max: 2 });

// Each gives a book by its id, an author by theirs, and a way to retitle a book.
const libraries = {
  // With callbacks, which a full pool runs in another request's context.
  async pg() {
    const pool = newPool();
    const first = (text, values, then) => pool.query(text, values, (error, result) => then(error, result?.rows[0]));
    const authorOf = (id, then) =>
      first("SELECT * FROM books WHERE id = $1", [id], (error, book) =>
        error || !book ? then(error) : first("SELECT name FROM authors WHERE id = $1", [book.author_id], (failure, author) => then(failure, [book, author])),
      );
    return { both: promisify(authorOf), retitle: (id, title) => pool.query("UPDATE books SET title = $2 WHERE id = $1", [id, title]), pool };
  },
  async knex() {
    const db = (await import("knex")).default({ client: "pg", connection: connectionString, pool: { min: 0, max: 2 } });
    return {
      book: (id) => db("books").where({ id }).first(),
      author: (id) => db.transaction((within) => within("authors").where({ id }).first("name")),
      retitle: (id, title) => db("books").where({ id }).update({ title }),
    };
  },
  async typeorm() {
    const { DataSource, EntitySchema } = await import("typeorm");
    const id = { type: "int", primary: true };
    const entities = [
      new EntitySchema({ name: "authors", columns: { id, name: { type: "text" } } }),
      new EntitySchema({ name: "books", columns: { id, author_id: { type: "int" }, title: { type: "text" } } }),
    ];
    const { manager } = await new DataSource({ type: "postgres", url: connectionString, poolSize: 2, entities }).initialize();
    return {
      book: (id) => manager.findOneBy("books", { id }),
      author: (id) => manager.findOneBy("authors", { id }),
      retitle: (id, title) => manager.save("books", { id, title }),
    };
  },
  async drizzle() {
    const [{ drizzle }, { eq }, { integer, pgTable, text }] = await Promise.all(
      ["drizzle-orm/node-postgres", "drizzle-orm", "drizzle-orm/pg-core"].map((name) => import(name)),
    );
    const authors = pgTable("authors", { id: integer(), name: text() });
    const books = pgTable("books", { id: integer(), author_id: integer(), title: text() });
    const db = drizzle(newPool(), { schema: { authors, books } });
    return {
      book: (id) => db.query.books.findFirst({ where: eq(books.id, id) }),
      author: async (id) => (await db.select().from(authors).where(eq(authors.id, id)))[0],
      retitle: (id, title) => db.update(books).set({ title }).where(eq(books.id, id)),
    };
  },
  async prisma7() {
    const [{ PrismaClient }, { PrismaPg }] = await Promise.all([import("./generated/client.ts"), import("@prisma/adapter-pg")]);
    const db = new PrismaClient({ adapter: new PrismaPg({ connectionString, max: 2 }) });
    // Requests that go on in one tick have their look-ups sent as one query.
    let tick;
    const nextTick = () => (tick ??= sleep(5).then(() => (tick = undefined)));
    return {
      book: (id) => nextTick().then(() => db.books.findUnique({ where: { id } })),
      author: (id) => db.authors.findUnique({ where: { id } }),
      retitle: (id, title) => db.books.update({ where: { id }, data: { title } }),
    };
  },
  async prisma8() {
    const { defineContract, postgres15, postgresDriver } = await import("@prisma/orm-postgres/contract-builder");
    const contract = defineContract({ requiredCapabilities: [...postgres15, ...postgresDriver] }, ({ field, model, type }) => {
      const [id, text] = [field.column(type.Int()).id(), field.column(type.String())];
      const books = model("books", { fields: { id, author_id: field.column(type.Int()), title: text } });
      return { models: { authors: model("authors", { fields: { id, name: text } }), books } };
    });
    const { orm } = (await import("@prisma/orm-postgres/runtime")).default({ contract, pg: newPool() });
    return {
      book: (id) => orm.public.books.where({ id }).first(),
      author: (id) => orm.public.authors.where({ id }).first(),
      retitle: (id, title) => orm.public.books.where({ id }).updateFirst({ title }),
    };
  },
};

const db = await libraries[library]();
async function show(id) {
  const both = async (book) => book && [book, await db.author(book.author_id)];
  const [book, author] = (await (db.both?.(id) ?? db.book(id).then(both))) ?? [];
  return { title: book?.title, author: author?.name };
}
async function retitle(id, { title }) {
  await db.retitle(id, title);
  return {};
}

if (framework === "fastify") {
  const app = (await import("fastify")).default();
  app.get("/books/:id", (request) => show(Number(request.params.id)));
  app.post("/edit/:id", (request) => retitle(Number(request.params.id), request.body));
  await app.listen({ host: "127.0.0.1", port: Number(port) });
} else {
  const [express, session, compression] = await Promise.all(
    ["express", "express-session", "compression"].map(async (name) => (await import(name)).default),
  );
  const app = express().use(compression({ threshold: 0 }), express.json());
  app.get("/books/:id", async (request, response) => response.json(await show(Number(request.params.id))));
  app.post("/edit/:id", async (request, response) => response.json(await retitle(Number(request.params.id), request.body)));

  // It touches the session once the body is whole, and holds back that body's last byte meanwhile.
  const store = Object.assign(new session.Store(), {
    get: (_, then) => then(null, { cookie: {} }),
    set: (_, __, then) => then(),
    touch: (_, __, then) => db.pool.query("UPDATE authors SET name = name WHERE id = 1", then),
  });
  const signed = `s:known.${createHmac("sha256", "for a test").update("known").digest("base64").replaceAll("=", "")}`;
  const withSession = [
    (request, _, next) => ((request.headers.cookie = `connect.sid=${encodeURIComponent(signed)}`), next()),
    session({ secret: "for a test", resave: false, saveUninitialized: false, store }),
  ];
  app.get("/session", withSession, async (_, response) => response.json(await show(1)));
  app.get("/headers", (request, response) => response.json([request.headers, request.rawHeaders, request.headersDistinct]));
  app.get("/stream", async (_, response) => {
    response.write(JSON.stringify(await show(1)));
    response.flush();
    response.end(JSON.stringify(await show(2)));
  });
  // As a client of memcached does, whose callbacks come from one connection.
  const waiting = [];
  setInterval(() => waiting.pop()?.(), 5);
  app.get("/callback", async (_, response) => {
    await show(1);
    waiting.push(async () => response.json(await show(2)));
  });
  app.get("/thread", async (_, response) => {
    await new Promise((resolve) => new Worker("", { eval: true }).on("exit", resolve));
    response.json(await show(1));
  });
  app.get("/random/:count/:length", async ({ params }, response) => {
    for (let count = 0; count < params.count; count++) {
      const text = crypto.getRandomValues(new Uint8Array(params.length / 2)).toHex();
      await db.pool.query("SELECT title FROM books WHERE id = 1 AND title <> $1", [text]);
    }
    response.json({});
  });
  createServer(app).listen(Number(port), "127.0.0.1");
}
