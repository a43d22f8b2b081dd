//! The triggers of the mapped tables: one function for each table, whatever its number of mappings.

use super::expressions::{has_changed, other_tables, tags, tags_of_update};
use super::quoting::{code, identifier, literal, relation};
use crate::config::{Table, Watched};
use crate::model::Key;

/// A statement that names more tags than this invalidates everything instead.
const MAX_TAGS_PER_STATEMENT: usize = 50_000;
/// Reading a row can run casts that its table's owner defined, so triggers gain no rights.
const AS_WRITER: &str = "SECURITY INVOKER SET timezone = 'UTC'";
/// Starts the comment by which a function says which mappings it serves.
pub const MARK: &str = "-- Mapping ";

pub fn mark(mapping: &Table) -> String {
    format!("{MARK}{:.16}", mapping.digest().to_string())
}

pub fn remove(schema_name: &str) -> String {
    let body = code(&format!(
        "DECLARE
    old_function regprocedure;
BEGIN
    FOR old_function IN
        SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
        WHERE n.nspname = {} AND p.proname ~ '^tagcache_table_[0-9]+$'
    LOOP
        EXECUTE format('DROP FUNCTION %s CASCADE', old_function);
    END LOOP;
END",
        literal(schema_name)
    ));
    format!("DO {body};\n")
}

pub fn install(schema_name: &str, tables: &[Table]) -> String {
    let mut groups: Vec<(String, Vec<&Table>)> = Vec::new();
    for table in tables.iter().filter(|table| !table.tags.is_empty()) {
        let relation = relation(&table.full_name());
        match groups.iter_mut().find(|(known, _)| *known == relation) {
            Some((_, mappings)) => mappings.push(table),
            None => groups.push((relation, vec![table])),
        }
    }
    let named = groups.iter().filter(|(_, mappings)| !mappings[0].is_wildcard());
    let named = Vec::from_iter(named.map(|(relation, _)| format!("to_regclass({})", literal(relation))));
    let named = format!("SELECT unnest(ARRAY[{}]::oid[])", named.join(", "));
    let install_one = |(index, (relation, mappings)): (usize, &(String, Vec<&Table>))| {
        let function = format!("{}.tagcache_table_{index}", identifier(schema_name));
        // Outboxes in two schemas may watch the same table.
        let trigger = format!("tagcache_{:.8}_{index}", Key::of(schema_name).to_string());
        let body = code(&function_body(schema_name, mappings));
        let (checks, roots) = if mappings[0].is_wildcard() {
            let others = other_tables(schema_name, mappings[0], tables, &named);
            (String::new(), format!("SELECT oid FROM ({others}) others WHERE can_be_watched"))
        } else {
            (checks(relation, mappings), format!("SELECT {}::regclass::oid", literal(relation)))
        };
        let attach = code(&attach(&checks, &roots, &function, &trigger));
        // A lookup must find the table that was checked, whatever the writer's own search path.
        let has_lookups = mappings.iter().any(|mapping| !mapping.lookups.is_empty());
        let search_path = if has_lookups { " SET search_path FROM CURRENT" } else { "" };
        format!(
            "\nCREATE FUNCTION {function}() RETURNS trigger\nLANGUAGE plpgsql {AS_WRITER}{search_path} AS {body};\n\nDO {attach};\n"
        )
    };
    groups.iter().enumerate().map(install_one).collect()
}

/// The tags of one updated row, as statements. Each expression is set up anew in every transaction, so few are reached.
fn add_tags_of_update(mappings: &[&Table], old: &str, new: &str) -> String {
    let statements = |mapping: &&Table| {
        let add = |row| format!("tagcache_tags := tagcache_tags || {};", tags(&[mapping], &[row]));
        format!(
            "IF {} THEN
                    {}
                    IF {} THEN
                        {}
                    END IF;
                END IF;",
            has_changed(&mapping.watched, old, new),
            add(new),
            has_changed(&Watched::Only(mapping.columns_in_tags()), old, new),
            add(old),
        )
    };
    mappings.iter().map(statements).collect::<Vec<_>>().join("\n                ")
}

fn function_body(schema_name: &str, mappings: &[&Table]) -> String {
    let schema = identifier(schema_name);
    let marks = mappings.iter().map(|mapping| mark(mapping)).collect::<Vec<_>>().join("\n");
    let collect = |tags: &str, rows: &str| {
        format!(
            "tagcache_tags := ARRAY(SELECT DISTINCT unnest({tags})
                    FROM {rows} LIMIT {MAX_TAGS_PER_STATEMENT} + 1);"
        )
    };
    let inserted = collect(&tags(mappings, &["changed"]), "new_rows changed");
    let deleted = collect(&tags(mappings, &["changed"]), "old_rows changed");
    let one_updated = add_tags_of_update(mappings, "tagcache_old", "tagcache_new");
    let numbered = |rows| {
        format!("(SELECT row_number() OVER () AS place, tagcache_row AS fields FROM {rows} tagcache_row)")
    };
    let many_updated = collect(
        &tags_of_update(mappings, "(earlier.fields)", "(later.fields)"),
        &format!(
            "{} earlier\n                    FULL JOIN {} later USING (place)",
            numbered("old_rows"),
            numbered("new_rows")
        ),
    );
    // TRUNCATE shows no rows, so it is exact only where no tag depends on one.
    let is_constant = mappings.iter().all(|mapping| mapping.columns_in_tags().is_empty());
    let truncated = if is_constant { tags(mappings, &["changed"]) } else { "NULL".to_owned() };
    format!(
        "{marks}
DECLARE
    tagcache_tags text[] := '{{}}';
    tagcache_old record;
    tagcache_new record;
    tagcache_rows int := 0;
BEGIN
    BEGIN
        IF TG_OP = 'UPDATE' THEN
            FOR tagcache_old IN SELECT * FROM old_rows LIMIT 2 LOOP
                tagcache_rows := tagcache_rows + 1;
            END LOOP;
            -- The usual UPDATE has one row, and is spared the join.
            IF tagcache_rows = 1 THEN
                SELECT * INTO tagcache_new FROM new_rows;
                {one_updated}
            ELSIF tagcache_rows > 1 THEN
                -- The two tables list their rows in the same order.
                {many_updated}
            END IF;
        ELSIF TG_OP = 'INSERT' THEN
            {inserted}
        ELSIF TG_OP = 'DELETE' THEN
            {deleted}
        ELSE
            tagcache_tags := {truncated};
        END IF;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception
        OR serialization_failure OR deadlock_detected THEN
        RAISE WARNING 'tagcache: %, so everything is invalidated', SQLERRM;
        tagcache_tags := NULL;
    END;
    IF cardinality(tagcache_tags) BETWEEN 1 AND {MAX_TAGS_PER_STATEMENT} THEN
        INSERT INTO {schema}.outbox (tags) VALUES (array_to_string(tagcache_tags, ' '));
    ELSIF cardinality(tagcache_tags) IS DISTINCT FROM 0 THEN
        PERFORM {schema}.invalidate_all();
    END IF;
    RETURN NULL;
END"
    )
}

/// Statements that fail if the table cannot be watched as these mappings say.
fn checks(relation: &str, mappings: &[&Table]) -> String {
    let relation_literal = literal(relation);
    let tags = tags_of_update(mappings, "tagcache_row", "tagcache_row");
    format!(
        "
    -- A column that does not exist fails here, not in the application's writes.
    PERFORM {tags} FROM {relation} tagcache_row LIMIT 0;
    -- A statement fires the triggers of the table that it names, and of no other in its family.
    IF EXISTS (SELECT FROM pg_inherits WHERE inhrelid = {relation_literal}::regclass) THEN
        RAISE EXCEPTION '% is a partition or a child table; map its parent instead', {relation_literal};
    END IF;"
    )
}

/// Puts the triggers on the tables that `roots` selects, and on their partitions and children.
fn attach(checks: &str, roots: &str, function: &str, trigger: &str) -> String {
    let function_literal = literal(function);
    format!(
        "DECLARE
    tagcache_target regclass;
    tagcache_event record;
BEGIN{checks}
    FOR tagcache_target IN
        WITH RECURSIVE family (id) AS (
            {roots}
            UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id
        ) SELECT id FROM family
    LOOP
        FOR tagcache_event IN SELECT * FROM (VALUES
            ('insert', 'REFERENCING NEW TABLE AS new_rows'),
            ('update', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows'),
            ('delete', 'REFERENCING OLD TABLE AS old_rows'),
            ('truncate', '')
        ) AS events (name, transition) LOOP
            EXECUTE format('CREATE TRIGGER {trigger}_%s AFTER %s ON %s %s FOR EACH STATEMENT EXECUTE FUNCTION %s()',
                tagcache_event.name, tagcache_event.name, tagcache_target, tagcache_event.transition, {function_literal});
            EXECUTE format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER {trigger}_%s', tagcache_target, tagcache_event.name);
        END LOOP;
    END LOOP;
END"
    )
}
