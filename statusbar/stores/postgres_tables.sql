-- Makes the tables of a PostgreSQL store, or those that it has lost. It runs in one transaction, under the lock that
-- every write takes. `store.` stands for the store's schema, and words in double braces are filled in by postgres_format.py.
--
-- Text is stored with Python's escapes, as a database's own text cannot hold a NUL or half a surrogate pair. An index
-- cannot hold a long name either, so `scope`, `id`, `ticket` and `key` are digests. The shared scope is ''.
-- Amounts are billionths, and times are seconds since 1970 by the server's clock.

DO $$
DECLARE
  home oid := (SELECT oid FROM pg_namespace WHERE nspname = '{{prefix}}');
  ours text[] := '{layout, receipts, counters, calls, conversations, entries, keyed_values}';
  present text[] := ARRAY(SELECT relname FROM pg_class WHERE relnamespace = home AND relkind IN ('r', 'p', 'v', 'm', 'f'));
  was_store boolean := EXISTS (SELECT FROM pg_proc WHERE pronamespace = home AND starts_with(proname, 'statusbar_run_'))
    OR EXISTS (SELECT FROM pg_attribute WHERE attname = 'statusbar_format' AND attrelid IN (
      SELECT oid FROM pg_class WHERE relnamespace = home AND relname = 'layout'));
  format integer;
BEGIN
  IF NOT was_store AND present <> '{}' THEN
    RAISE 'holds another program''s tables in the schema {{prefix}}; choose another ?prefix=' USING ERRCODE = 'SB000';
  ELSIF NOT was_store AND NOT {{create}} THEN
    RAISE 'does not exist under this prefix in this database' USING ERRCODE = 'SB000';
  ELSIF 'layout' = ANY (present) THEN
    SELECT statusbar_format INTO format FROM store.layout;
    IF format > {{format}} THEN
      RAISE 'has format %, newer than this release''s {{format}}; upgrade agent-statusbar', format USING ERRCODE = 'SB000';
    END IF;
  END IF;
  IF present @> ours THEN RETURN; END IF;

  IF home IS NULL THEN CREATE SCHEMA "{{prefix}}"; END IF;
  -- One row. `born` tells this store from one made later in its place, and `accepted` is when a loss last was.
  CREATE TABLE IF NOT EXISTS store.layout (
    statusbar_format integer PRIMARY KEY, born bigint NOT NULL, accepted bigint NOT NULL, lost boolean NOT NULL);
  -- The recent writes, numbered in order. They show that a step was done before, and that none has been undone.
  CREATE TABLE IF NOT EXISTS store.receipts (number bigint PRIMARY KEY, id uuid NOT NULL UNIQUE, expires float8 NOT NULL);
  -- A windowed counter holds the sum of its rows in `calls`, expired or not, so that admission need not add them up.
  CREATE TABLE IF NOT EXISTS store.counters (
    scope text COLLATE "C", id text COLLATE "C", name text NOT NULL, used numeric NOT NULL, PRIMARY KEY (scope, id));
  CREATE TABLE IF NOT EXISTS store.calls (
    scope text COLLATE "C", id text COLLATE "C", expires float8, ticket text COLLATE "C", amount numeric NOT NULL,
    PRIMARY KEY (scope, id, expires, ticket));
  -- The condition keeps the planner from using this index for one counter's calls. Only the sweep repeats it.
  CREATE INDEX IF NOT EXISTS calls_by_expiry ON store.calls (expires) WHERE amount > 0;
  CREATE TABLE IF NOT EXISTS store.conversations (
    scope text COLLATE "C" PRIMARY KEY, name text NOT NULL, epoch text NOT NULL, version text NOT NULL,
    length bigint NOT NULL, expires float8);
  CREATE INDEX IF NOT EXISTS conversations_by_expiry ON store.conversations (expires) WHERE expires IS NOT NULL;
  CREATE TABLE IF NOT EXISTS store.entries (
    scope text COLLATE "C", position bigint, text text NOT NULL, PRIMARY KEY (scope, position));
  CREATE TABLE IF NOT EXISTS store.keyed_values (
    scope text COLLATE "C", key text COLLATE "C", name text NOT NULL, value text NOT NULL, PRIMARY KEY (scope, key));

  IF was_store THEN
    UPDATE store.layout SET lost = true;
  ELSE
    INSERT INTO store.layout VALUES ({{format}}, date_part('epoch', clock_timestamp()) * 1e6, 0, {{lost}});
    -- This row is no counter. Its absence shows that the table was emptied.
    INSERT INTO store.counters VALUES ('-', '', '', 0);
  END IF;
END $$;
