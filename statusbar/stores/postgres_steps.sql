-- Every step of the PostgreSQL store, each in one round trip. postgres_tables.sql describes the tables.
--
-- A step that writes first takes the store's one lock, so writes take turns, as in the other stores, and cannot deadlock
-- with one another. A step that reads takes none: a STABLE function sees the tables as they were at one instant.
--
-- A request is a JSON object. Each of its `charges` is [scope, id, window, amount, ceiling, name], where `ceiling` is
-- the most that the counter may hold for the charge to fit, or null. Only the first charge on a counter has its `name`,
-- and only that one moves it. `scopes` has [scope, name] for each conversation of the step, with the `journal` first.

-- What a counter holds, without the calls that have expired.
CREATE FUNCTION store.used_{{code}}(of_scope text, of_id text, windowed boolean, now float8) RETURNS numeric
LANGUAGE plpgsql STABLE AS $$
DECLARE
  total numeric;
BEGIN
  IF windowed THEN
    SELECT used - (SELECT coalesce(sum(amount), 0) FROM store.calls WHERE scope = of_scope AND id = of_id AND expires <= now)
      INTO total FROM store.counters WHERE scope = of_scope AND id = of_id;
  ELSE
    SELECT used INTO total FROM store.counters WHERE scope = of_scope AND id = of_id;
  END IF;
  RETURN coalesce(total, 0);
END $$;

-- Seconds until a charge would fit in its window, which holds `used` and is too full for it.
CREATE FUNCTION store.opens_in_{{code}}(charge jsonb, used numeric, now float8) RETURNS float8
LANGUAGE plpgsql STABLE AS $$
DECLARE
  one record;
BEGIN
  FOR one IN SELECT expires, amount FROM store.calls
    WHERE scope = charge->>0 AND id = charge->>1 AND expires > now ORDER BY expires
  LOOP
    used := used - one.amount;
    IF used <= (charge->>4)::numeric THEN RETURN one.expires - now; END IF;
  END LOOP;
  RAISE 'is damaged: a window has lost calls' USING ERRCODE = 'SB000';
END $$;

-- Each charge's sum, and the wait until it fits if that applies.
CREATE FUNCTION store.report_{{code}}(charges jsonb, used numeric[], now float8) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  waits float8[] := '{}';
BEGIN
  FOR i IN 1..cardinality(used) LOOP
    waits[i] := NULL;
    IF (charges->(i - 1)->2)::float8 > 0 AND (charges->(i - 1)->>4)::numeric BETWEEN 0 AND used[i] - 1 THEN
      waits[i] := store.opens_in_{{code}}(charges->(i - 1), used[i], now);
    END IF;
  END LOOP;
  RETURN jsonb_build_array(used, waits);
END $$;

CREATE FUNCTION store.forget_{{code}}(gone text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM store.counters WHERE scope = gone;
  DELETE FROM store.calls WHERE scope = gone;
  DELETE FROM store.entries WHERE scope = gone;
  DELETE FROM store.keyed_values WHERE scope = gone;
  DELETE FROM store.conversations WHERE scope = gone;
END $$;

CREATE FUNCTION store.subtract_{{code}}(of_scope text, of_id text, amount numeric) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE store.counters SET used = used - amount WHERE scope = of_scope AND id = of_id AND used > amount;
  IF NOT FOUND THEN DELETE FROM store.counters WHERE scope = of_scope AND id = of_id; END IF;
END $$;

-- Each of `items` is [key, name, value].
CREATE FUNCTION store.set_values_{{code}}(of_scope text, items jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO store.keyed_values SELECT of_scope, item->>0, item->>1, item->>2 FROM jsonb_array_elements(items) AS item
    ON CONFLICT (scope, key) DO UPDATE SET value = excluded.value;
END $$;

-- Delete some of what has expired: more than the writes since the last sweep have added, and too little to hold others up.
CREATE FUNCTION store.sweep_{{code}}(now float8, most_calls integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  one record;
BEGIN
  FOR one IN
    WITH gone AS (
      DELETE FROM store.calls WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM store.calls WHERE amount > 0 AND expires <= now ORDER BY expires LIMIT most_calls))
      RETURNING scope, id, amount)
    SELECT scope, id, sum(amount) AS amount FROM gone GROUP BY scope, id
  LOOP
    PERFORM store.subtract_{{code}}(one.scope, one.id, one.amount);
  END LOOP;
  FOR one IN SELECT scope FROM store.conversations WHERE expires <= now ORDER BY expires LIMIT 64 LOOP
    PERFORM store.forget_{{code}}(one.scope);
  END LOOP;
  DELETE FROM store.receipts WHERE number = ANY (ARRAY(
    SELECT number FROM (SELECT * FROM store.receipts ORDER BY number LIMIT 64) AS oldest WHERE expires <= now));
END $$;

-- The steps that write. `done` says that this one was done before, and its reply was lost.
-- The result is the answer, and whether the step took effect now.
CREATE FUNCTION store.write_{{code}}(request jsonb, now float8, done boolean, OUT answer jsonb, OUT wrote boolean)
LANGUAGE plpgsql AS $$
DECLARE
  step text := request->>'step';
  charges jsonb := request->'charges';
  scopes jsonb := request->'scopes';
  journal text := request->>'journal';
  deadline float8 := now + (request->'retention')::float8;
  head store.conversations;
  one store.conversations;
  charge jsonb;
  sums numeric[] := '{}';
  refused_by integer;
  taken numeric;
BEGIN
  wrote := false;
  IF step = 'probe' OR done AND step <> 'admit' THEN
    answer := 'true';
    RETURN;
  END IF;

  FOR i IN 0..jsonb_array_length(scopes) - 1 LOOP
    SELECT * INTO one FROM store.conversations WHERE scope = scopes->i->>0;
    IF one.expires <= now OR step = 'forget' THEN
      PERFORM store.forget_{{code}}(scopes->i->>0);
    ELSIF one.scope = journal THEN
      head := one;
    END IF;
  END LOOP;
  IF step IN ('admit', 'append') AND NOT done AND coalesce(head.version, '') <> request->>'expects' THEN
    answer := 'false';
    RETURN;
  END IF;

  answer := 'true';
  IF step = 'admit' THEN
    FOR i IN 0..jsonb_array_length(charges) - 1 LOOP
      charge := charges->i;
      sums[i + 1] := store.used_{{code}}(charge->>0, charge->>1, (charge->2)::float8 > 0, now);
      IF refused_by IS NULL AND NOT done AND sums[i + 1] > (charge->>4)::numeric THEN refused_by := i; END IF;
    END LOOP;
    IF refused_by IS NULL AND NOT done THEN
      FOR i IN 0..jsonb_array_length(charges) - 1 LOOP
        charge := charges->i;
        taken := charge->3;
        sums[i + 1] := sums[i + 1] + taken;
        CONTINUE WHEN taken = 0 OR charge->>5 IS NULL;
        INSERT INTO store.counters AS c VALUES (charge->>0, charge->>1, charge->>5, taken)
          ON CONFLICT (scope, id) DO UPDATE SET used = c.used + taken;
        IF (charge->2)::float8 > 0 THEN
          INSERT INTO store.calls AS c VALUES (charge->>0, charge->>1, now + (charge->2)::float8, request->>'ticket', taken)
            ON CONFLICT (scope, id, expires, ticket) DO UPDATE SET amount = c.amount + taken;
        END IF;
      END LOOP;
    END IF;
    answer := store.report_{{code}}(charges, sums, now) || jsonb_build_array(refused_by);
    IF refused_by IS NOT NULL OR done THEN RETURN; END IF;
    -- A conversation that is charged without an entry starts its idle time again too.
    FOR i IN 0..jsonb_array_length(scopes) - 1 LOOP
      CONTINUE WHEN scopes->i->>0 = journal;
      UPDATE store.conversations SET expires = deadline WHERE scope = scopes->i->>0;
      IF NOT FOUND AND deadline IS NOT NULL THEN
        INSERT INTO store.conversations VALUES (scopes->i->>0, scopes->i->>1, '', '', 0, deadline);
      END IF;
    END LOOP;

  ELSIF step = 'refund' THEN
    FOR i IN 0..jsonb_array_length(charges) - 1 LOOP
      charge := charges->i;
      CONTINUE WHEN charge->>5 IS NULL;
      taken := charge->3;
      IF (charge->2)::float8 > 0 THEN
        -- The call is most likely among the newest, so the search starts there.
        DELETE FROM store.calls WHERE ctid = (
          SELECT ctid FROM store.calls WHERE scope = charge->>0 AND id = charge->>1 AND ticket = request->>'ticket'
          ORDER BY expires DESC LIMIT 1) RETURNING amount INTO taken;
      END IF;
      IF taken > 0 THEN PERFORM store.subtract_{{code}}(charge->>0, charge->>1, taken); END IF;
    END LOOP;
    IF coalesce(head.length, 0) = 0 THEN journal := NULL; END IF;

  ELSIF step = 'reset' THEN
    FOR i IN 0..jsonb_array_length(charges) - 1 LOOP
      DELETE FROM store.counters WHERE scope = charges->i->>0 AND id = charges->i->>1;
      DELETE FROM store.calls WHERE scope = charges->i->>0 AND id = charges->i->>1;
    END LOOP;

  ELSIF step = 'rename' THEN
    DELETE FROM store.counters WHERE scope = charges->0->>0 AND id = charges->0->>1 RETURNING used INTO taken;
    IF FOUND THEN
      INSERT INTO store.counters AS c VALUES (charges->1->>0, charges->1->>1, charges->1->>5, taken)
        ON CONFLICT (scope, id) DO UPDATE SET used = c.used + taken;
      WITH moved AS (DELETE FROM store.calls WHERE scope = charges->0->>0 AND id = charges->0->>1 RETURNING *)
        INSERT INTO store.calls AS c SELECT scope, charges->1->>1, expires, ticket, amount FROM moved
        ON CONFLICT (scope, id, expires, ticket) DO UPDATE SET amount = c.amount + excluded.amount;
    END IF;

  ELSIF step = 'rewrite' THEN
    UPDATE store.conversations SET epoch = left(request->>'receipt', 16), version = left(request->>'receipt', 16)
      WHERE scope = scopes->0->>0 AND epoch = request->>'epoch' AND length = (request->'position')::bigint AND length > 0;
    IF NOT FOUND THEN
      answer := 'false';
      RETURN;
    END IF;
    FOR i IN 0..jsonb_array_length(request->'entries') - 1 LOOP
      UPDATE store.entries SET text = request->'entries'->i->>1
        WHERE scope = scopes->0->>0 AND position = (request->'entries'->i->0)::bigint + 1;
    END LOOP;
    PERFORM store.set_values_{{code}}(scopes->0->>0, request->'values');
  END IF;

  IF journal IS NOT NULL THEN
    head.epoch := coalesce(nullif(head.epoch, ''), left(request->>'receipt', 16));
    head.version := coalesce(request->>'version', head.version, '');
    head.length := coalesce(head.length, 0) + 1;
    IF head.scope IS NULL THEN
      INSERT INTO store.conversations VALUES (journal, scopes->0->>1, head.epoch, head.version, head.length, deadline);
    ELSE
      UPDATE store.conversations SET epoch = head.epoch, version = head.version, length = head.length, expires = deadline
        WHERE scope = journal;
    END IF;
    INSERT INTO store.entries VALUES (journal, head.length, request->>'text');
    IF request ? 'values' THEN PERFORM store.set_values_{{code}}(journal, request->'values'); END IF;
  END IF;
  wrote := true;
END $$;

-- The steps that only read. A conversation that has expired is read as empty, until a write deletes it.
CREATE FUNCTION store.read_{{code}}(request jsonb, now float8) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
  step text := request->>'step';
  charges jsonb := request->'charges';
  scopes jsonb := request->'scopes';
  asked text := coalesce(scopes->0->>0, '');
  head store.conversations;
  expired text[] := '{}';
  sums numeric[] := '{}';
  start bigint := 0;
  texts text[] := '{}';
BEGIN
  FOR i IN 0..jsonb_array_length(scopes) - 1 LOOP
    SELECT * INTO head FROM store.conversations WHERE scope = scopes->i->>0;
    IF head.expires <= now THEN
      expired := expired || head.scope;
      head := NULL;
    END IF;
  END LOOP;

  IF step = 'usage' THEN
    FOR i IN 0..jsonb_array_length(charges) - 1 LOOP
      sums[i + 1] := CASE WHEN charges->i->>0 = ANY (expired) THEN 0
        ELSE store.used_{{code}}(charges->i->>0, charges->i->>1, (charges->i->2)::float8 > 0, now) END;
    END LOOP;
    RETURN store.report_{{code}}(charges, sums, now);

  ELSIF step = 'read' THEN
    IF head.epoch = request->>'epoch' THEN start := least((request->'position')::bigint, head.length); END IF;
    IF start < head.length THEN
      texts := ARRAY(SELECT text FROM store.entries WHERE scope = asked AND position > start ORDER BY position);
      IF cardinality(texts) <> head.length - start THEN
        RAISE 'is damaged: a conversation''s journal has lost entries' USING ERRCODE = 'SB000';
      END IF;
    END IF;
    RETURN jsonb_build_array(texts, coalesce(head.epoch, ''), coalesce(head.length, 0), coalesce(head.version, ''));

  ELSIF step = 'lookup' THEN
    RETURN to_jsonb(ARRAY(
      SELECT (SELECT value FROM store.keyed_values WHERE scope = head.scope AND key = wanted)
      FROM jsonb_array_elements_text(request->'keys') WITH ORDINALITY AS keys (wanted, place) ORDER BY place));

  ELSIF step = 'values' THEN
    RETURN to_jsonb(ARRAY(SELECT ARRAY[name, value] FROM store.keyed_values WHERE scope = head.scope));

  -- The two listings give a page, whose rows each start with the place to go on from.
  ELSIF step = 'conversations' THEN
    RETURN to_jsonb(ARRAY(
      (SELECT ARRAY[scope, name] FROM store.conversations WHERE scope > request->>'after' ORDER BY scope LIMIT 1000)
      UNION
      (SELECT DISTINCT ON (scope) ARRAY[scope, name::jsonb->>3] FROM store.counters
        WHERE scope > greatest(request->>'after', '-' COLLATE "C") ORDER BY scope LIMIT 1000)
      ORDER BY 1 LIMIT 1000));

  ELSIF step = 'counters' THEN
    RETURN to_jsonb(ARRAY(
      SELECT jsonb_build_array(id, name, store.used_{{code}}(scope, id, true, now)) FROM store.counters
      WHERE scope = asked AND id > request->>'after' AND expired = '{}' ORDER BY id LIMIT 1000));
  END IF;
  RAISE 'does not know the step %', step USING ERRCODE = 'SB000';
END $$;

-- Checks the store, and then does the step. The reply is [mark, answer], or `accepted` alone after a loss.
--
-- A mark is [accepted, number, born, id]: the store's latest write, and which store it was. The worker sends back the
-- latest that it has `seen`. Unless a loss has been accepted since, that write must still be here, or have been swept.
--
-- A plan is kept for the session, and one made while a table was small must still use its index when it is large.
CREATE FUNCTION store.step_{{code}}(request jsonb) RETURNS jsonb LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  now float8 := date_part('epoch', clock_timestamp());
  seen jsonb := request->'seen';
  receipt uuid := request->>'receipt';
  state record;
  result record;
  is_lost boolean;
BEGIN
  SELECT statusbar_format AS format, born, accepted, lost, coalesce(latest.number, 0) AS number, latest.id,
      EXISTS (SELECT FROM store.counters WHERE scope = '-' AND id = '') AS has_counters,
      EXISTS (SELECT FROM store.receipts WHERE id = receipt) AS done
    INTO state
    FROM store.layout LEFT JOIN (SELECT number, id FROM store.receipts ORDER BY number DESC LIMIT 1) AS latest ON true;
  IF state.format > {{format}} THEN
    RAISE 'has format %, newer than this release''s {{format}}; upgrade agent-statusbar', state.format USING ERRCODE = 'SB000';
  END IF;

  is_lost := state.format IS NULL OR state.lost OR NOT state.has_counters;
  IF request->>'step' = 'accept_loss' THEN
    IF state.done THEN RETURN '[null, true]'; END IF;
    DELETE FROM store.layout;
    INSERT INTO store.layout
      VALUES ({{format}}, coalesce(state.born, now * 1e6), greatest(now * 1e6, state.accepted + 1), false);
    IF state.has_counters IS NOT true THEN
      -- Calls whose counters are gone would be taken off the new sums when they expire.
      DELETE FROM store.calls AS c WHERE NOT EXISTS (SELECT FROM store.counters WHERE scope = c.scope AND id = c.id);
      INSERT INTO store.counters VALUES ('-', '', '', 0) ON CONFLICT DO NOTHING;
    END IF;
    INSERT INTO store.receipts SELECT coalesce(max(number), 0) + 1, receipt, now + 3700 FROM store.receipts;
    RETURN jsonb_build_array(NULL, is_lost);
  END IF;
  IF is_lost THEN RETURN to_jsonb(coalesce(state.accepted, 0)); END IF;
  IF state.accepted <= (seen->0)::bigint THEN
    is_lost := state.born <> (seen->2)::bigint OR state.number < (seen->1)::bigint;
    IF NOT is_lost AND state.id <> (seen->>3)::uuid THEN
      is_lost := EXISTS (SELECT FROM store.receipts WHERE number = (seen->1)::bigint AND id <> (seen->>3)::uuid);
    END IF;
    IF is_lost THEN
      PERFORM pg_advisory_xact_lock({{lock}});
      UPDATE store.layout SET lost = true WHERE accepted = state.accepted;
      RETURN to_jsonb(coalesce(state.accepted, 0));
    END IF;
  END IF;

  IF receipt IS NULL THEN
    SELECT store.read_{{code}}(request, now) AS answer INTO result;
  ELSE
    result := store.write_{{code}}(request, now, state.done);
    IF result.wrote THEN
      state.number := state.number + 1;
      state.id := receipt;
      -- A receipt outlasts any copy of its step that is delayed in the network: the longest timeout is an hour.
      INSERT INTO store.receipts VALUES (state.number, receipt, now + 3700);
      IF state.number % 16 = 0 OR jsonb_array_length(request->'charges') > 32 THEN
        PERFORM store.sweep_{{code}}(now, 1024 + jsonb_array_length(request->'charges'));
      END IF;
    END IF;
  END IF;
  RETURN jsonb_build_array(jsonb_build_array(state.accepted, state.number, state.born, state.id), result.answer);
END $$;

-- The way in. It sets what a step depends on for this transaction alone, so a pooler may pass the session to anyone.
CREATE PROCEDURE store.statusbar_run_{{code}}(patience text, INOUT message jsonb) LANGUAGE plpgsql AS $$
DECLARE
  ignored text; -- an assignment is quicker than PERFORM
BEGIN
  -- At a stricter level, a step would read the counts as they were before it waited for the lock.
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  IF current_setting('synchronous_commit') = 'off' THEN ignored := set_config('synchronous_commit', 'on', true); END IF;
  ignored := set_config('lock_timeout', patience, true);
  IF message ? 'receipt' THEN ignored := pg_advisory_xact_lock({{lock}}); END IF;
  message := store.step_{{code}}(message);
END $$;
