//! Random schemas, queries and changes over a few small tables, in which values often meet.

use fastrand::Rng;
use serde_json::{Value, json};

const TABLES: usize = 3;
const UUID: &str = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a1";

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Integer,
    Text,
    Boolean,
    Uuid,
    Enum,
    Time,
}

/// `c` and `n` compare in ways that their text does not show, so they are never keys.
const COLUMNS: [(&str, &str, Type); 10] = [
    ("id", "int", Type::Integer),
    ("a", "int", Type::Integer),
    ("b", "bigint", Type::Integer),
    ("s", "varchar(9)", Type::Text),
    ("f", "bool", Type::Boolean),
    ("u", "uuid", Type::Uuid),
    ("e", "mood", Type::Enum),
    ("c", "citext", Type::Text),
    ("n", "numeric", Type::Integer),
    ("at", "timestamptz", Type::Time),
];

#[derive(Clone)]
struct Source {
    alias: String,
    columns: Vec<(String, Type)>,
}

/// Every query gives the columns `id`, `a` and `s`.
pub struct Generator<'a> {
    random: &'a mut Rng,
    /// The values of `$1` and so on.
    pub parameters: Vec<Value>,
    has_parameters: bool,
    views: usize,
    ctes: Vec<String>,
    aliases: usize,
}

impl<'a> Generator<'a> {
    pub fn new(random: &'a mut Rng, views: usize, has_parameters: bool) -> Self {
        Self { random, parameters: Vec::new(), has_parameters, views, ctes: Vec::new(), aliases: 0 }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.random.u32(..100) < percent
    }

    /// The SQL, and the settings for its tables.
    pub fn schema(&mut self) -> (String, String) {
        let mut sql =
            "CREATE EXTENSION citext SCHEMA extensions; CREATE TYPE mood AS ENUM ('x', 'y', 'z');".to_owned();
        let mut settings = "[sql.tables]\n".to_owned();
        for table in 0..TABLES {
            let columns = String::from_iter(COLUMNS.map(|(name, of, _)| format!("{name} {of}, ")));
            sql += &format!("CREATE TABLE t{table} ({columns}own{table} int)");
            if self.chance(30) {
                sql += &format!(
                    " PARTITION BY LIST (a); CREATE TABLE t{table}_1 PARTITION OF t{table} FOR VALUES IN (1);
                    CREATE TABLE t{table}_rest PARTITION OF t{table} DEFAULT"
                );
            }
            sql += ";";
            if self.chance(15) {
                sql += &format!(
                    "ALTER TABLE t{table} ENABLE ROW LEVEL SECURITY; CREATE POLICY some_rows ON t{table} USING (b <> current_setting('app.caller')::int);"
                );
            }
            let keys = ["'id'", "'a'", "'b'", "'s'", "'f'", "'u'", "'e'", "['a', 's']", "['b', 'id']"];
            let keys = Vec::from_iter(keys.into_iter().filter(|_| self.chance(70)));
            settings += &format!("t{table} = {{ keys = [{}] }}\n", keys.join(", "));
        }
        sql += "CREATE FUNCTION total(wanted int) RETURNS int LANGUAGE sql AS 'SELECT sum(b)::int FROM t0 WHERE a = wanted';";
        (sql, settings)
    }

    /// As text that Postgres can read, at times in an unusual spelling.
    fn text_of(&mut self, of: Type) -> String {
        match of {
            Type::Integer => self.pick(&["1", "2", "3", "1", "2", "3", "01", " 2", "+3"]).into(),
            Type::Text => self.pick(&["x", "y", "X", "x ", "1"]).into(),
            Type::Boolean => self.pick(&["true", "false", "t", "f", "yes"]).into(),
            Type::Enum => self.pick(&["x", "y", "z"]).into(),
            Type::Time => self.pick(&["2027-01-01 10:00Z", "2027-01-01 20:00Z", "2027-01-02 10:00Z"]).into(),
            Type::Uuid => self.pick(&[
                format!("{UUID}1"),
                format!("{UUID}2"),
                format!("{UUID}2").to_uppercase(),
                format!("{{{UUID}1}}"),
            ]),
        }
    }

    fn parameter(&mut self, value: Value) -> String {
        self.parameters.push(value);
        format!("${}", self.parameters.len())
    }

    fn value(&mut self, of: Type) -> String {
        let text = self.text_of(of);
        let value = match of {
            _ if self.chance(4) => "NULL".into(),
            _ if self.has_parameters && self.chance(40) => self.parameter(json!(text)),
            Type::Integer if self.chance(70) => {
                self.pick(&["1", "2", "3", "1", "2", "3", "2.0", "1.4::int", "(1 + 1)"]).into()
            }
            Type::Boolean if self.chance(50) => self.pick(&["true", "false"]).into(),
            _ => format!("'{text}'"),
        };
        let casts: &[&str] = match of {
            Type::Integer => &["::int", "::bigint", "::text::int", "::numeric"],
            Type::Text => &["::text", "::varchar", "::varchar(1)", "::char(3)", "::citext", " COLLATE \"C\""],
            Type::Boolean => &["::boolean"],
            Type::Uuid => &["::uuid"],
            Type::Time => &["::timestamptz"],
            Type::Enum => &["::mood", "::text::mood"],
        };
        if self.chance(20) { value + self.pick(casts) } else { value }
    }

    pub fn change(&mut self) -> String {
        let table = format!("t{}", self.random.usize(..TABLES));
        let stored = |own: &mut Self, of| {
            if own.chance(12) { "NULL".into() } else { format!("'{}'", own.text_of(of)) }
        };
        let row = |own: &mut Self| {
            String::from_iter(COLUMNS.map(|(_, _, of)| stored(own, of) + ", ")) + &stored(own, Type::Integer)
        };
        let some_rows = format!("WHERE id = {} AND b <> {}", self.random.u8(1..4), self.random.u8(1..4));
        let (name, _, of) = self.pick(&COLUMNS);
        match self.random.usize(..20) {
            0..6 => format!("INSERT INTO {table} VALUES ({})", row(self)),
            6 => format!("INSERT INTO {table} VALUES ({}), ({})", row(self), row(self)),
            7..14 => format!("UPDATE {table} SET {name} = {} {some_rows}", stored(self, of)),
            14 => format!("UPDATE {table} SET a = b, b = a {some_rows}"),
            15 => format!("UPDATE {table} SET own{} = {}", &table[1..], stored(self, Type::Integer)),
            16 => format!("UPDATE {table} SET {name} = {}", stored(self, of)),
            _ => format!("DELETE FROM {table} {some_rows} OR id IS NULL AND f"),
        }
    }

    /// `outer` are the sources of the queries around it. It is ordered in full if it ends in a LIMIT.
    pub fn query(&mut self, depth: usize) -> String {
        self.query_within(&[], depth)
    }

    fn query_within(&mut self, outer: &[Source], depth: usize) -> String {
        if depth > 0 && self.chance(15) {
            // Its name may be that of a table, also of one that it reads.
            let (name, recursive) = (self.pick(&["t0", "t1", "w"]), self.chance(20));
            let definition = match recursive {
                true => format!(
                    "SELECT id, a, s::text FROM t2 WHERE a = 1 UNION SELECT t2.id, t2.a, t2.s FROM t2 JOIN {name} ON t2.a = {name}.id"
                ),
                false => self.query_within(outer, depth - 1),
            };
            self.ctes.push(name.into());
            let body = self.select(outer, depth - 1);
            self.ctes.pop();
            return format!(
                "WITH {} {name} AS ({definition}) {body}",
                if recursive { "RECURSIVE" } else { "" }
            );
        }
        if depth > 0 && self.chance(10) {
            let operation = self.pick(&["UNION", "UNION ALL", "EXCEPT", "INTERSECT"]);
            return format!(
                "({}) {operation} ({})",
                self.select(outer, depth - 1),
                self.select(outer, depth - 1)
            );
        }
        self.select(outer, depth)
    }

    fn select(&mut self, outer: &[Source], depth: usize) -> String {
        let mut own = Vec::new();
        let mut from = self.joins(outer, &mut own, depth);
        if self.chance(10) {
            from = format!("{from}, {}", self.joins(outer, &mut own, 0));
        }
        let visible = [outer, &own].concat();
        let filter = if self.chance(if own.len() > 1 { 50 } else { 90 }) {
            format!("WHERE {}", self.condition(&visible, depth, 2))
        } else {
            String::new()
        };
        let [first, second] = [(); 2].map(|()| self.column(&own, Type::Integer));
        let text = self.column(&own, Type::Text);
        let source = self.pick(&own).alias;
        let (list, rest) = match self.random.usize(..14) {
            0 => (
                format!("{first}::int AS id, count(*)::int AS a, max({text}::text) AS s"),
                "GROUP BY 1".into(),
            ),
            1 => ("count(*)::int AS id, 1 AS a, 'x' AS s".into(), format!("HAVING sum({first}) > 1")),
            2 => (
                format!(
                    "count(*) FILTER (WHERE {first} = 1)::int AS id, 1 AS a, string_agg({text}, '' ORDER BY {second}, {text}::text) AS s"
                ),
                String::new(),
            ),
            3 => (
                format!(
                    "{first}::int AS id, rank() OVER (PARTITION BY {text} ORDER BY {second})::int AS a, 'x' AS s"
                ),
                String::new(),
            ),
            4 => (
                format!(
                    "1 AS id, 1 AS a, {} AS s",
                    self.pick(&[format!("{source}::text"), format!("to_json({source}.*)::text")])
                ),
                String::new(),
            ),
            5 => (format!("{first}::int AS id, total({second}::int) AS a, 'x' AS s"), String::new()),
            6 if depth > 0 => (
                format!(
                    "{first}::int AS id, (SELECT max(a) FROM ({}) q) AS a, 'x' AS s",
                    self.query_within(&visible, depth - 1)
                ),
                String::new(),
            ),
            7 | 8 => (
                format!("{first}::int AS id, 1 AS a, {text}::text AS s"),
                format!("ORDER BY {}, 1, 2, 3 LIMIT 2", self.column(&own, Type::Boolean)),
            ),
            9 => (format!("DISTINCT {first}::int AS id, 1 AS a, 'x' AS s"), String::new()),
            _ => (format!("{first}::int AS id, {second}::int AS a, {text}::text AS s"), String::new()),
        };
        format!("SELECT {list} FROM {from} {filter} {rest}")
    }

    fn joins(&mut self, outer: &[Source], own: &mut Vec<Source>, depth: usize) -> String {
        let start = own.len();
        let mut text = self.source(outer, own, depth);
        while own.len() < 4 && self.chance(if own.len() == 1 { 65 } else { 20 }) {
            let kind =
                self.pick(&["", "", "LEFT", "LEFT", "LEFT", "RIGHT", "RIGHT", "FULL", "CROSS", "NATURAL"]);
            let right = match self.chance(15) {
                true => {
                    let middle = own.len();
                    let nested = self.joins(outer, own, 0);
                    if own.len() > middle + 1 { format!("({nested})") } else { nested }
                }
                false => self.source(outer, own, depth),
            };
            let [one, other] = [&own[start..own.len() - 1], &own[own.len() - 1..]]
                .map(|side| self.column(side, Type::Integer));
            let visible = [outer, &own[start..]].concat();
            let on = match self.random.usize(..10) {
                _ if kind.starts_with("CROSS") || kind.starts_with("NATURAL") => String::new(),
                0 => format!("USING ({})", self.pick(&["id", "a", "s"])),
                1 => format!("ON {}", self.condition(&visible, depth, 1)),
                2..6 => format!(
                    "ON {one} = {other} AND {} = {}",
                    self.pick(&[&one, &other]),
                    self.random.u8(1..4)
                ),
                6 | 7 => format!("ON {one} = {other} AND {}", self.condition(&visible, depth, 0)),
                _ => format!("ON {one} = {other}"),
            };
            text = format!("{text} {kind} JOIN {right} {on}");
        }
        text
    }

    fn source(&mut self, outer: &[Source], own: &mut Vec<Source>, depth: usize) -> String {
        self.aliases += 1;
        // An alias may hide one of an outer query, or be the name of another table.
        let reused = self.pick(&["x", "t0", "t1"]);
        let alias = if self.chance(25) && own.iter().all(|source| source.alias != reused) {
            reused.into()
        } else {
            format!("r{}", self.aliases)
        };
        let mut columns =
            vec![("id".into(), Type::Integer), ("a".into(), Type::Integer), ("s".into(), Type::Text)];
        let table = self.random.usize(..TABLES);
        let text = match self.random.usize(..20) {
            0 | 1 if depth > 0 => format!("({})", self.query_within(outer, depth - 1)),
            2 if depth > 0 => format!("LATERAL ({})", self.query_within(&[outer, own].concat(), depth - 1)),
            3 | 4 if self.views > 0 => format!("v{}", self.random.usize(..self.views)),
            5..12 if !self.ctes.is_empty() => self.pick(&self.ctes.clone()),
            12 => format!("t{table}_1"),
            _ if self.ctes.contains(&format!("t{table}")) && self.chance(50) => format!("t{table}"),
            _ => {
                columns = COLUMNS.map(|(name, _, of)| (name.to_owned(), of)).into();
                columns.push((format!("own{table}"), Type::Integer));
                let is_hidden = self.ctes.contains(&format!("t{table}"));
                format!("{}t{table}", if is_hidden || self.chance(10) { "public." } else { "" })
            }
        };
        own.push(Source { alias: alias.clone(), columns });
        format!("{text} {alias}{}", if self.chance(3) { " (a, id)" } else { "" })
    }

    /// Mostly one of the innermost sources. A name that fits none gives an error, and the query is left out.
    fn column(&mut self, visible: &[Source], of: Type) -> String {
        let source = if self.chance(60) { visible[visible.len() - 1].clone() } else { self.pick(visible) };
        let fitting = Vec::from_iter(
            source.columns.iter().filter(|column| column.1 == of).map(|column| column.0.clone()),
        );
        // The first three can be keys.
        let among = if self.chance(60) { fitting.len().min(3) } else { fitting.len() };
        let name = if fitting.is_empty() { "id".into() } else { self.pick(&fitting[..among]) };
        let is_bare = self.chance(if name.starts_with("own") || visible.len() == 1 { 60 } else { 5 });
        if is_bare { name } else { format!("{}.{name}", source.alias) }
    }

    fn condition(&mut self, visible: &[Source], depth: usize, terms: usize) -> String {
        if terms > 0 && self.chance(55) {
            let [left, right] = [(); 2].map(|()| self.condition(visible, depth, terms - 1));
            return match self.random.usize(..10) {
                0..5 => format!("{left} AND {right}"),
                5 | 6 => format!("({left} OR {right})"),
                7 | 8 => format!("{left} OR {right}"),
                _ => format!("NOT ({left}) AND {right}"),
            };
        }
        let of = self.pick(&[
            Type::Integer,
            Type::Integer,
            Type::Integer,
            Type::Integer,
            Type::Text,
            Type::Text,
            Type::Boolean,
            Type::Uuid,
            Type::Enum,
        ]);
        let column = self.column(visible, of);
        match self.random.usize(..28) {
            19 => match self.random.usize(..3) {
                0 => format!("{} = current_setting('app.caller')::int", self.column(visible, Type::Integer)),
                1 => format!("{}::date = '2027-01-02'", self.column(visible, Type::Time)),
                _ => format!("{} > '2027-01-02'", self.column(visible, Type::Time)),
            },
            0 | 1 => format!("{column} IN ({}, {})", self.value(of), self.value(of)),
            2 => format!("{column} = ANY (ARRAY[{}::int, 2])", self.value(Type::Integer)),
            3 if self.has_parameters => {
                let items = json!([self.text_of(of), null]);
                format!("{column} = {} ({})", self.pick(&["ANY", "ANY", "ALL"]), self.parameter(items))
            }
            4..7 => format!("{column} = {}", self.column(visible, of)),
            7 => format!("{column} IS {}NULL", self.pick(&["", "NOT "])),
            8 => format!(
                "{column} {} {}",
                self.pick(&["<>", "<", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]),
                self.value(of)
            ),
            9 => format!("{column} NOT IN ({})", self.value(of)),
            10 => format!("{column} = {} IS {}", self.value(of), self.pick(&["FALSE", "NOT TRUE", "NULL"])),
            11 => format!("NOT {column} = {}", self.value(of)),
            12 => format!("{column} BETWEEN {} AND {}", self.value(of), self.value(of)),
            13 => format!("coalesce({column}, {}) = {}", self.value(of), self.value(of)),
            14 => format!("{column}::text = {}", self.value(Type::Text)),
            15 | 16 if depth > 0 => {
                format!("{}EXISTS ({})", self.pick(&["", "NOT "]), self.query_within(visible, depth - 1))
            }
            17 if depth > 0 => format!(
                "{} {}IN (SELECT a FROM ({}) q)",
                self.column(visible, Type::Integer),
                self.pick(&["", "NOT "]),
                self.query_within(visible, depth - 1)
            ),
            18 => format!("{} = {column}", self.value(of)),
            _ => format!("{column} = {}", self.value(of)),
        }
    }
}
