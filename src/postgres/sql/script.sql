-- Works out what differs from the settings, and changes only that, one table at a time.
DECLARE
    tagcache_problems text[];
    tagcache_steps text[];
    tagcache_step text[];
    tagcache_pause float;
    tagcache_deadline timestamptz;
    tagcache_settings jsonb := (SELECT jsonb_object_agg(name, current_setting(name))
        FROM unnest(ARRAY['lock_timeout', 'client_min_messages', 'enable_nestloop', 'jit']) name);
    -- A block can commit only if it was sent by itself, and outside a transaction.
    tagcache_parts text[] := string_to_array(current_query(), substring(current_query() FROM '^\s*DO (\$\w+\$)'));
    tagcache_commits boolean := transaction_timestamp() = statement_timestamp()
        AND cardinality(tagcache_parts) = 3 AND tagcache_parts[3] ~ '^[;\s]*$';
BEGIN
    {planner_settings}
{plans}
    IF cardinality(tagcache_problems) > 0 THEN
        RAISE EXCEPTION '%', array_to_string(tagcache_problems, '; ');
    END IF;

    FOREACH tagcache_step SLICE 1 IN ARRAY tagcache_steps LOOP
        tagcache_pause := 0.1;
        tagcache_deadline := clock_timestamp() + '1 minute';
        LOOP
            -- The application's statements queue behind one that waits for a lock, so it gives way at once.
            SET LOCAL lock_timeout = '100ms';
            SET LOCAL client_min_messages = warning;
            BEGIN
                EXECUTE tagcache_step[2];
                EXIT;
            EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
                IF NOT tagcache_commits OR clock_timestamp() > tagcache_deadline THEN
                    RAISE EXCEPTION '% is in use by a long transaction, a dump or a vacuum', tagcache_step[1]
                        USING ERRCODE = 'lock_not_available', HINT = 'Run this again later. It goes on where it stopped.';
                END IF;
            END;
            COMMIT;
            PERFORM pg_sleep(tagcache_pause);
            tagcache_pause := least(2 * tagcache_pause, 2);
        END LOOP;
        IF tagcache_commits THEN
            COMMIT;
        END IF;
    END LOOP;
    -- A migration may go on in this transaction.
    PERFORM set_config(key, value, true) FROM jsonb_each_text(tagcache_settings);
END
