//! Random tables of every built-in type, under random statements and migrations.
//!
//! Each statement also runs on a twin without triggers. `TABLES_SEED` repeats a run.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use postgres_protocol::escape::escape_literal;
use tokio_postgres::Client;

use super::{draining, sql_for, texts};
use crate::support::postgres::{Postgres, Version};
use crate::support::{Origin, Proxy, eventually};

const COLUMNS: usize = 16;
const STEPS: usize = 30;
const URLS: [&str; 4] = ["/row:1", "/row:2", "/row:3", "/row:4"];
/// Each type takes those that it can read.
const LITERALS: &str = r#"1 ~ 0 ~ -1.50 ~ 1e30 ~ NaN ~  ~ a b ~ x,"y\ ~ é ~ 2020-01-02 ~ 2021-03-04 05:06:07+02 ~ infinity
    ~ 04:05 ~ 1 day ~ (1,2) ~ (3,4) ~ ((0,0),(1,1)) ~ ((0,0),(1,1),(2,0)) ~ <(0,0),1> ~ {1,2,3} ~ [1,5) ~ empty ~ {}
    ~ {[1,2)} ~ [2020-01-01,2021-01-01) ~ {"a": "\u0000"} ~ {"a": 1} ~ [1, [2, "b"]] ~ null ~ 10.0.0.0/8
    ~ 08:00:2b:01:02:03 ~ a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11 ~ 0/16 ~ 10:20: ~ $.a ~ <a/> ~ =r/postgres"#;
/// These exist for the catalog's own use, and cannot be written.
const WITHOUT_INPUT: &str = "^(pg_(node_tree|ndistinct|dependencies|mcv_list|brin_.*)|gtsvector)$";
/// What a value should give in a tag, worked out in another way than the triggers do.
const ORACLE: &str = "
    CREATE FUNCTION items(value anyelement) RETURNS text[] LANGUAGE plpgsql SET timezone = UTC AS $$ BEGIN
        RETURN ARRAY(
            WITH RECURSIVE flat (item) AS (
                SELECT to_jsonb(value) UNION ALL SELECT jsonb_array_elements(item) FROM flat WHERE jsonb_typeof(item) = 'array'
            ) SELECT item #>> '{}' FROM flat WHERE jsonb_typeof(item) NOT IN ('array', 'null')
        );
    EXCEPTION WHEN untranslatable_character THEN RETURN ARRAY['no-exact-tag'];
    END $$;
    CREATE SCHEMA watched; CREATE SCHEMA twin;";

#[derive(Clone)]
struct Type {
    name: String,
    values: Vec<String>,
}

impl Type {
    fn value(&self, random: &mut Rng) -> String {
        format!("{}::{}", random.choice(&self.values).unwrap(), self.name)
    }
}

async fn built_in_types(client: &Client) -> Vec<Type> {
    let listed = format!(
        "SELECT format_type(oid, -1) FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm')
            AND typarray <> 0 AND typname !~ '{WITHOUT_INPUT}' ORDER BY typname"
    );
    let mut types = Vec::new();
    for name in texts(client, &listed).await {
        let mut values = Vec::new();
        for literal in LITERALS.split('~').map(|literal| escape_literal(literal.trim())) {
            if client.batch_execute(&format!("SELECT {literal}::{name}")).await.is_ok() {
                values.push(literal);
            }
        }
        assert!(!values.is_empty(), "no literal is of type {name}");
        let arrays = values.iter().flat_map(|value| {
            [format!("ARRAY[{value}::{name}, NULL]"), format!("ARRAY[[{value}::{name}], [{}]]", values[0])]
        });
        types.push(Type { name: format!("{name}[]"), values: arrays.chain(["'{}'".into()]).collect() });
        values.push("NULL".into());
        types.push(Type { name, values });
    }
    types
}

/// One table and its twin.
struct Case<'a> {
    random: &'a mut Rng,
    all_types: &'a [Type],
    /// Those that the mappings name, and that still exist.
    columns: BTreeMap<String, Type>,
    is_partitioned: bool,
}

impl Case<'_> {
    fn create(&self) -> String {
        let columns =
            String::from_iter(self.columns.iter().map(|(name, of)| format!(", {name} {}", of.name)));
        let layout = match self.is_partitioned {
            false => "",
            true => {
                " PARTITION BY LIST (id); CREATE TABLE low PARTITION OF items FOR VALUES IN (1, 2);
                CREATE TABLE rest PARTITION OF items DEFAULT"
            }
        };
        format!(
            "DROP TABLE IF EXISTS items, low, base CASCADE; CREATE TABLE items (id int PRIMARY KEY{columns}){layout}"
        )
    }

    fn mappings(&mut self) -> String {
        let tags = Vec::from_iter(self.columns.keys().map(|name| format!("{name}:{{{name}}}")));
        let some = Vec::from_iter(self.columns.keys().filter(|_| self.random.bool()));
        format!(
            "tables = [
                {{ name = 'watched.items', tags = ['row:{{id}}'] }},
                {{ name = 'watched.items', tags = {tags:?} }},
                {{ name = 'watched.items', tags = ['only'], columns = {some:?} }},
                {{ name = 'watched.items', tags = ['but'], ignore_columns = {some:?} }},
            ]\n"
        )
    }

    fn write(&mut self) -> String {
        let Self { random, columns, .. } = self;
        let (id, other) = (random.usize(1..=URLS.len()), random.usize(1..=URLS.len()));
        let names = String::from_iter(columns.keys().map(|name| format!(", {name}")));
        let values = String::from_iter(columns.values().map(|of| format!(", {}", of.value(random))));
        let (name, of) = random.choice(&*columns).unwrap();
        let set = format!("SET {name} = {}", of.value(random));
        let target = if self.is_partitioned && random.bool() { "low" } else { "items" };
        match random.usize(..16) {
            0..4 => format!("INSERT INTO items (id{names}) VALUES ({id}{values}) ON CONFLICT (id) DO UPDATE {set}"),
            4..6 => format!("INSERT INTO items (id{names}) SELECT n{values} FROM generate_series(1, 4) n ON CONFLICT DO NOTHING"),
            6..9 => format!("UPDATE {target} {set} WHERE id = {id}"),
            9..11 => format!("UPDATE {target} {set}"),
            11 => format!("UPDATE items SET id = {other} WHERE id = {id}"),
            12 => format!("DELETE FROM {target} WHERE id IN ({id}, {other})"),
            13 => format!("WITH gone AS (DELETE FROM items WHERE id = {id}) UPDATE items {set} WHERE id <> {id}"),
            14 => format!(
                "MERGE INTO items USING generate_series(1, 4) n ON id = n WHEN MATCHED AND id = {id} THEN DELETE
                    WHEN MATCHED THEN UPDATE {set} WHEN NOT MATCHED THEN INSERT (id{names}) VALUES (n{values})"
            ),
            _ => format!("TRUNCATE {target}"),
        }
    }

    /// A migration, and the column that it leaves with another type, or else takes from the mappings.
    fn migration(&mut self) -> (String, Option<(String, Option<Type>)>) {
        let random = &mut *self.random;
        let name = random.choice(self.columns.keys()).unwrap().clone();
        let (new_type, added) =
            (random.choice(self.all_types).unwrap().clone(), format!("added_{}", random.u32(..)));
        let value = new_type.value(random);
        let (change, effect) = match random.usize(..12) {
            0..4 => (format!("ALTER {name} TYPE {} USING {value}", new_type.name), Some(Some(new_type))),
            4 | 5 => (format!("ADD {added} {} DEFAULT {value}", new_type.name), None),
            6 => (format!("ADD {added} int GENERATED ALWAYS AS (id * 2) STORED"), None),
            // Virtual, where the server has that.
            7 => (format!("ADD {added} int GENERATED ALWAYS AS (id * 3)"), None),
            8 => (
                "DETACH PARTITION low; ALTER TABLE items ATTACH PARTITION low FOR VALUES IN (1, 2)".into(),
                None,
            ),
            9 => (
                "RENAME TO moved; DELETE FROM moved WHERE id = 1; ALTER TABLE moved RENAME TO items".into(),
                None,
            ),
            10 => (format!("DROP {name}"), Some(None)),
            _ => (format!("RENAME {name} TO {added}"), Some(None)),
        };
        (format!("ALTER TABLE items {change}"), effect.map(|effect| (name, effect)))
    }

    /// Each row as text, with the tags that it gives.
    async fn rows(&self, client: &Client) -> BTreeSet<(i32, String, Vec<String>)> {
        let tags = self
            .columns
            .keys()
            .map(|name| format!(" UNION ALL SELECT '{name}:' || unnest(public.items({name}))"));
        let query = format!(
            "SELECT id, whole::text, ARRAY(SELECT 'row:' || id{}) FROM watched.items whole",
            String::from_iter(tags)
        );
        client
            .query(&query, &[])
            .await
            .unwrap()
            .iter()
            .map(|row| (row.get(0), row.get(1), row.get(2)))
            .collect()
    }
}

/// Runs a statement on both tables. If it succeeds, gives the tags that it named, where `*` is all of the table's.
async fn run_on_both(client: &Client, statement: &str) -> Option<String> {
    let in_schema = |schema| format!("SET LOCAL search_path = {schema}; {statement};");
    let named = "SELECT concat(' ', string_agg(coalesce(tags, '*'), ' '), ' ') FROM tagcache.outbox WHERE xid = pg_current_xact_id()";
    client.batch_execute(&in_schema("twin")).await.ok()?;
    let outcome = client.batch_execute(&format!("BEGIN; {}", in_schema("watched"))).await;
    outcome.unwrap_or_else(|error| panic!("only with triggers: {statement}: {error:?}"));
    let named = texts(client, named).await.pop();
    client.batch_execute("COMMIT").await.unwrap();
    named
}

async fn nothing_fails_or_goes_unnamed(version: Version) {
    let seed = std::env::var("TABLES_SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("TABLES_SEED={seed}");
    let (random, database) = (&mut Rng::with_seed(seed), Postgres::of(version).await);
    let (owner, origin) = (database.connect("owner").await, Origin::tagged_by_url().await);
    owner.batch_execute(&format!("{ORACLE} SET timezone = 'Asia/Tokyo'")).await.unwrap();
    let mut all_types = built_in_types(&owner).await;
    assert!(all_types.len() > 140, "{}", all_types.len());
    random.shuffle(&mut all_types);

    let mut exact_writes = 0;
    for types in all_types.chunks(COLUMNS) {
        let columns = types.iter().enumerate().map(|(index, of)| (format!("c{index}"), of.clone())).collect();
        let mut case = Case { is_partitioned: random.bool(), random, all_types: &all_types, columns };
        for schema in ["twin", "watched"] {
            owner
                .batch_execute(&format!("SET LOCAL search_path = {schema}; {}", case.create()))
                .await
                .unwrap();
        }
        let mappings = case.mappings();
        owner.batch_execute(&sql_for(&mappings, &[]).await).await.unwrap();
        let settings = format!(
            "postgres.poll_interval = '50ms'\npostgres.max_lag = '1s'\n{}{mappings}",
            draining(&database)
        );
        let proxy = Proxy::start(&origin, &settings).await;

        for _ in 0..STEPS {
            // Without a mapped column the cache is off, and the application must still work.
            if case.columns.len() == types.len() {
                eventually("all is cached", async || proxy.hits_among(&URLS, &[]).await == URLS).await;
            }
            let is_migration = case.random.usize(..6) == 0 && case.columns.len() > 1;
            let (statement, effect) = if is_migration { case.migration() } else { (case.write(), None) };
            let before = case.rows(&owner).await;
            let Some(named) = run_on_both(&owner, &statement).await else { continue };
            match effect {
                Some((name, Some(new_type))) => _ = case.columns.insert(name, new_type),
                Some((name, None)) => _ = case.columns.remove(&name),
                None => {}
            }
            let after = case.rows(&owner).await;
            let is_exact = !is_migration && !named.contains(" * ");
            exact_writes += usize::from(is_exact && before != after);
            for (_, _, tags) in before.symmetric_difference(&after) {
                for tag in tags.iter().filter(|_| is_exact) {
                    assert!(named.contains(&format!(" {tag} ")), "{statement}: {tag} is not among{named}");
                }
            }
            for id in BTreeSet::from_iter(before.symmetric_difference(&after).map(|row| row.0)) {
                eventually(&statement, async || !proxy.get(&format!("/row:{id}")).await.is_hit()).await;
            }
        }
    }
    assert!(exact_writes > 30, "only {exact_writes} writes named exact tags, which proves little");
}

#[tokio::test]
async fn on_the_systems_postgres() {
    nothing_fails_or_goes_unnamed(Version::System).await;
}

#[tokio::test]
async fn on_postgres_18() {
    nothing_fails_or_goes_unnamed(Version::Eighteen).await;
}
