//! What a read depends on, and what keeps it from being stored.

use serde_json::json;

use super::{Shop, TABLES, explain, report, statement};
use crate::support::{Redis, eventually};

#[tokio::test]
async fn a_change_ends_only_the_reads_of_its_slices_and_columns() {
    let shop = Shop::new().await;
    let reads = [
        ("/title", "SELECT title FROM books WHERE id = $1", json!(["1"])),
        ("/whole", "SELECT * FROM books WHERE id IN (1, 3) AND author_id = 1", json!([])),
        (
            "/shelf",
            "SELECT b.id FROM authors a JOIN books b ON b.author_id = a.id WHERE a.id = ANY ($1)",
            json!([[2, 4]]),
        ),
        ("/count", "SELECT count(*) FROM books", json!([])),
        (
            "/session",
            "SELECT * FROM sessions WHERE token = $1 AND expires_at > now()",
            json!(["token-of-ann"]),
        ),
    ];
    reads.iter().for_each(|(url, sql, params)| shop.runs(url, sql, params.clone()));
    let (proxy, urls) = (shop.proxy("").await, reads.map(|read| read.0));
    for (statement, ended) in [
        ("UPDATE books SET title = 'new' WHERE id = 1", &["/title", "/whole"][..]),
        ("UPDATE books SET title = 'new' WHERE id IN (1, 2)", &[]),
        ("UPDATE books SET author_id = 2 WHERE id = 1", &["/whole", "/shelf"]),
        ("UPDATE books SET author_id = 9 WHERE id = 1", &["/whole", "/shelf"]),
        ("UPDATE authors SET name = 'new'", &[]),
        ("INSERT INTO books VALUES (200, 4)", &["/shelf", "/count"]),
        ("DELETE FROM books WHERE id = 3", &["/whole", "/count"]),
        ("UPDATE sessions SET seen_at = now()", &[]),
        ("UPDATE sessions SET expires_at = now()", &["/session"]),
        ("INSERT INTO books SELECT generate_series(1000, 61000)", &urls[..4]),
        ("TRUNCATE authors", &["/shelf"]),
        ("INSERT INTO settings VALUES ('on')", &urls),
    ] {
        assert_eq!(shop.ended_by(&proxy, &urls, statement).await, ended, "{statement}");
    }
    assert!(proxy.get("/title").await.ttl() <= 1, "a table that is not listed settles");
}

#[tokio::test]
async fn views_policies_functions_and_partitions_depend_on_what_they_stand_for() {
    let schema = "
        CREATE VIEW first_book AS SELECT title FROM books WHERE id = 1;
        CREATE SCHEMA api; CREATE VIEW api.books AS SELECT id, title FROM public.books;
        CREATE FUNCTION name_of(wanted int) RETURNS text LANGUAGE sql AS 'SELECT name FROM authors WHERE id = wanted';
        CREATE FUNCTION shout(books) RETURNS text LANGUAGE sql RETURN upper(($1).title);
        CREATE TABLE notes (id int, owner int); INSERT INTO notes VALUES (1, 1); ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON notes USING (owner IN (SELECT user_id FROM sessions WHERE token = current_setting('app.token')));
        CREATE TABLE sales (id int, year int) PARTITION BY LIST (year);
        CREATE TABLE old_sales PARTITION OF sales FOR VALUES IN (1); CREATE TABLE new_sales PARTITION OF sales DEFAULT;
        INSERT INTO sales VALUES (1, 1);";
    let shop =
        Shop::with(schema, &format!("{TABLES}notes = {{ keys = ['id'] }}\nsales = {{ keys = ['id'] }}"))
            .await;
    let reads = [
        ("/view", "SELECT * FROM first_book"),
        ("/either", "SELECT id FROM books WHERE id = 5"),
        ("/function", "SELECT name_of(7)"),
        ("/field", "SELECT b.shout FROM public.books b WHERE id = 2"),
        ("/policy", "SELECT set_config('app.token', 'x', true); SELECT id FROM notes WHERE id = 1"),
        ("/partition", "SELECT id FROM new_sales WHERE id = 1"),
    ];
    reads.iter().for_each(|(url, sql)| shop.runs(url, sql, json!([])));
    let (proxy, urls) = (shop.proxy("").await, reads.map(|read| read.0));
    for (statement, ended) in [
        ("UPDATE public.books SET title = 'new' WHERE id = 1", &["/view", "/either"][..]),
        ("UPDATE public.books SET title = 'new' WHERE id = 2", &["/either", "/field"]),
        ("UPDATE authors SET name = 'new' WHERE id = 7", &["/function"]),
        ("UPDATE sessions SET user_id = 2", &["/policy"]),
        ("UPDATE notes SET owner = 2", &["/policy"]),
        ("UPDATE sales SET year = 2", &["/partition"]),
    ] {
        assert_eq!(shop.ended_by(&proxy, &urls, statement).await, ended, "{statement}");
    }
    shop.owner
        .batch_execute("CREATE OR REPLACE VIEW first_book AS SELECT name AS title FROM authors WHERE id = 1")
        .await
        .unwrap();
    eventually("the new definition is noticed", async || !proxy.get("/view").await.is_hit()).await;
    assert_eq!(
        shop.ended_by(&proxy, &urls[..1], "UPDATE authors SET name = 'newer' WHERE id = 1").await,
        ["/view"]
    );
}

#[tokio::test]
async fn only_what_is_understood_is_stored_and_explain_names_the_statement() {
    let schema = "
        CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM books;
        CREATE FUNCTION opaque() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
        CREATE FUNCTION tidy() RETURNS void LANGUAGE sql AS 'DELETE FROM sessions';
        CREATE FUNCTION is_known(int, int) RETURNS bool LANGUAGE sql AS 'SELECT EXISTS (TABLE authors)';
        CREATE OPERATOR === (function = is_known, leftarg = int, rightarg = int);
        ALTER TABLE books ADD due date;";
    let shop = Shop::with(schema, TABLES).await;
    let proxy = shop.proxy("").await;
    let cases = [
        ("BEGIN; SET LOCAL role = app; SELECT lower(title), due FROM books ORDER BY due; COMMIT", "cold"),
        ("SELECT to_char(due, 'YYYY'), count(due) > 0 FROM books WHERE due IS NOT NULL GROUP BY 1", "cold"),
        ("UPDATE sessions SET seen_at = now() WHERE token = 'secret' RETURNING user_id", "cold"),
        ("SELECT 1", "sql-none"),
        ("SELECT random() FROM books WHERE title = 'secret'", "sql-not-understood"),
        ("SELECT opaque() FROM books", "sql-not-understood"),
        ("SELECT tidy() FROM books", "sql-not-understood"),
        ("SELECT FROM books WHERE id === 1", "sql-not-understood"),
        ("SELECT xmin FROM books", "sql-not-understood"),
        ("SELECT * FROM books TABLESAMPLE SYSTEM (1)", "sql-not-understood"),
        ("SELECT * FROM books FOR UPDATE SKIP LOCKED", "sql-not-understood"),
        ("EXECUTE prepared('secret')", "sql-not-understood"),
        ("SELECT * FROM totals", "sql-unwatched"),
        ("SELECT * FROM pg_stat_activity, books", "sql-unwatched"),
        ("SELECT now() FROM books", "sql-clock"),
        ("SELECT 'today'::date FROM books", "sql-clock"),
        ("SELECT coalesce(due, 'now') FROM books", "sql-clock"),
        ("SELECT FROM books WHERE due < $1", "sql-clock"),
        (
            "SELECT FROM (SELECT max(due) AS last FROM books) b WHERE '2027-01-01' BETWEEN last AND last",
            "sql-clock",
        ),
        ("UPDATE sessions SET seen_at = now(), user_id = 2", "sql-write"),
        ("WITH cart AS (INSERT INTO books VALUES (7) RETURNING id) SELECT * FROM cart", "sql-write"),
    ];
    for (number, (sql, reason)) in cases.into_iter().enumerate() {
        let url = format!("/{number}");
        shop.runs(&url, sql, json!([]));
        let explained = explain(&proxy, &url).await;
        assert_eq!(proxy.get(&url).await.reason(), reason, "{explained}");
        assert_eq!(proxy.get(&url).await.is_hit(), reason == "cold", "{sql}");
        let is_named = explained.contains(&format!("in: {sql:.7}"));
        assert!(
            (is_named || ["cold", "sql-none"].contains(&reason)) && !explained.contains("secret"),
            "{explained}"
        );
    }
    shop.sends("/elsewhere", report(&[json!({"database": "other", "sql": "SELECT * FROM books"})]));
    assert_eq!(proxy.get("/elsewhere").await.reason(), "sql-unwatched");
}

#[tokio::test]
async fn a_person_can_read_what_an_entry_depends_on_and_what_ended_it() {
    let (shop, redis) = (Shop::new().await, Redis::start().await);
    let statements = [
        statement("SELECT user_id FROM sessions WHERE token = $1", json!(["token-of-ann"])),
        statement("SELECT title FROM books WHERE id = 7", json!([])),
        statement("SELECT id FROM authors WHERE name LIKE 'token-of-%' /* token-of-ann */", json!([])),
        statement("SELECT value FROM settings", json!([])),
    ];
    shop.sends("/page", report(&statements));
    let proxy = shop.replica(Some(&redis), "log.level = 'trace'").await;
    let change = "UPDATE books SET title = 'new' WHERE id = 7; UPDATE sessions SET user_id = 2";
    assert_eq!(shop.ended_by(&proxy, &["/page"], change).await, ["/page"]);
    redis.wait_for_fills().await;

    let explained = explain(&proxy, "/page").await;
    for line in [
        "is cached in memory",
        "tag     table books where id = 7: column title  (invalidated ",
        "tag     table books where id = 7: rows\n",
        "tag     table sessions where token = #",
        "It depends on all of authors, since no key is bound in: SELECT id FROM authors WHERE name LIKE ?",
        "A change of settings ends every entry, since it is not in [sql.tables]: SELECT value FROM settings",
    ] {
        assert!(explained.contains(line), "{line} is not in {explained}");
    }
    let (entries, history) =
        (proxy.cli(&["entries"]).await, proxy.admin_json("/history?search=books").await.to_string());
    assert!(
        entries.contains("; table books where id = 7: rows;")
            && history.contains("table books where id = 7: column title")
    );
    let stored = String::from_utf8_lossy_owned(redis.dump().await);
    for shown in [explained, entries, history, proxy.log(), stored] {
        assert!(!shown.contains("token-of") && !shown.contains(super::SECRET), "{shown}");
    }
}

#[tokio::test]
async fn too_many_values_widen_an_entry_and_never_drop_a_dependency() {
    let shop = Shop::new().await;
    let by_id = |id| statement("SELECT title, id FROM books WHERE id = $1", json!([id]));
    let last = statement("SELECT name FROM authors WHERE id = 1", json!([]));
    shop.runs("/many", "SELECT title FROM books WHERE id = ANY ($1)", json!([Vec::from_iter(1000..6000)]));
    shop.runs("/doubt", "SELECT title FROM books WHERE id = $1", json!([{}]));
    shop.sends("/long", report(&Vec::from_iter((1000..2900).map(by_id).chain([last]))));
    shop.sends("/repeated", report(&vec![by_id(1); 1900]));
    let (proxy, urls) = (shop.proxy("").await, ["/many", "/doubt", "/long", "/repeated"]);
    assert_eq!(shop.ended_by(&proxy, &urls, "UPDATE books SET title = 'new' WHERE id = 2").await, urls[..3]);
    assert_eq!(shop.ended_by(&proxy, &urls, "UPDATE authors SET name = 'new' WHERE id = 1").await, ["/long"]);
}

#[tokio::test]
async fn cached_posts_graphql_and_identities_get_tags_from_sql() {
    let shop = Shop::new().await;
    let routes = "routes = [
        { path = '/search', cache_post = true },
        { path = '/graphql', graphql = true },
        { path = '/shared', identity = { path = '/me', partition = '{$.data.id}', ttl = '1h' } },
        { path = '/plain', sql = false, ttl = '1h' },
    ]";
    ["/search", "/graphql", "/shared"]
        .iter()
        .for_each(|url| shop.runs(url, "SELECT title FROM books WHERE id = 1", json!([])));
    shop.runs("/me", "SELECT user_id FROM sessions WHERE token = $1", json!(["token-of-ann"]));
    let proxy = shop.proxy(routes).await;
    let reasons = async || {
        let (json, query) = ([("content-type", "application/json")], r#"{"query": "{ book { title } }"}"#);
        let replies = [
            proxy.send_body("POST", "/search", &json, "{}").await,
            proxy.send_body("POST", "/graphql", &json, query).await,
            proxy.get_with("/shared", &[("authorization", "Bearer token-of-ann")]).await,
            proxy.get("/plain").await,
        ];
        replies.map(|reply| reply.reason().to_owned())
    };
    for (change, expected) in [
        ("UPDATE books SET title = 'new' WHERE id = 1", ["invalidated", "invalidated", "invalidated", "hit"]),
        ("DELETE FROM sessions", ["hit", "hit", "invalidated", "hit"]),
    ] {
        reasons().await;
        assert_eq!(reasons().await, ["hit"; 4]);
        shop.ended_by(&proxy, &[], change).await;
        assert_eq!(reasons().await, expected, "{change}");
    }
    let asked = |url: &str| Vec::from_iter(shop.origin.seen().into_iter().filter(|seen| seen.url == url));
    assert_eq!(asked("/me").len(), 2);
    assert_eq!(asked("/plain")[0].header("tagcache-secret"), None);
}
