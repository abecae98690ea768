-- Format 2. format1.go runs this, and then moves the rows of tasks_format1 over.
-- The tables are explained in sqlite.sql.

-- With no default, a replica of the first release that is still running cannot
-- record a call, and so forwards none.
ALTER TABLE audit_batches ADD COLUMN format bigint NOT NULL DEFAULT 1;
ALTER TABLE audit_batches ALTER format DROP DEFAULT;
ALTER TABLE tasks RENAME TO tasks_format1;
ALTER INDEX tasks_pkey RENAME TO tasks_format1_pkey;
DROP TABLE owned;

CREATE TABLE tasks (
    key          bigint PRIMARY KEY,
    agent        bytea NOT NULL,
    id           bytea NOT NULL,
    owner        bytea NOT NULL,
    context      bytea NOT NULL,
    upstream     bytea NOT NULL,
    context_key  bigint NOT NULL,
    upstream_key bigint NOT NULL,
    memory       bytea NOT NULL,
    handle       bytea NOT NULL,
    chain        bytea NOT NULL,
    state        bytea NOT NULL,
    ended        bigint NOT NULL,
    updated      bigint NOT NULL,
    touched      bigint NOT NULL,
    issued       bigint NOT NULL,
    void         bigint NOT NULL
);

-- These say "void <> 1" because a planner with no statistics yet takes "void = 0"
-- to be rare, and would then read a whole index in place of searching another.
CREATE INDEX tasks_context ON tasks (context_key, owner) WHERE void <> 1;
CREATE INDEX tasks_upstream ON tasks (upstream_key, owner) WHERE void <> 1;
CREATE INDEX tasks_memory ON tasks (owner, memory);
CREATE INDEX tasks_handle ON tasks (owner, handle);
CREATE INDEX tasks_by_age ON tasks (touched, key);

-- These views stand for SQLite's tables of the same names, in the queries of retention.go.
CREATE VIEW tasks_by_context (context, owner, task) AS SELECT context_key, owner, key FROM tasks WHERE void <> 1;
CREATE VIEW tasks_by_holder (owner, holder, task) AS SELECT owner, memory, key FROM tasks UNION ALL SELECT owner, handle, key FROM tasks;

CREATE TABLE pruned (agent bytea PRIMARY KEY, at bigint NOT NULL);

-- Long sets of sources, which marks and audit records refer to by their SHA-256. `used` is in Unix nanoseconds.
CREATE TABLE source_sets (digest bytea PRIMARY KEY, used bigint NOT NULL, names bytea NOT NULL);

-- The rest is claim.go, function for function, so that a commit takes one round
-- trip. TestStateMatchesModel holds the two to the same rules.

CREATE FUNCTION put_task(t tasks) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tasks VALUES (t.*) ON CONFLICT (key) DO UPDATE
    SET (agent, id, owner, context, upstream, context_key, upstream_key, memory, handle, chain, state, ended, updated, touched, issued, void) =
        (t.agent, t.id, t.owner, t.context, t.upstream, t.context_key, t.upstream_key, t.memory, t.handle, t.chain, t.state, t.ended, t.updated, t.touched, t.issued, t.void);
END $$;

-- This is contextRowKey in tasks.go.
CREATE FUNCTION context_row_key(owner bytea, context bytea) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT ~(('x' || left(encode(sha256('\x10'::bytea || owner || context), 'hex'), 16))::bit(64) >> 1)::bigint
$$;

-- This is view.context: an owner's context row, or else any of their rows in that context.
CREATE FUNCTION find_context(whose bytea, which bytea, hash bigint) RETURNS SETOF tasks LANGUAGE sql STABLE AS $$
    SELECT * FROM tasks WHERE key = context_row_key(whose, which) AND void <> 1 AND owner = whose AND context = which
    UNION ALL (SELECT * FROM tasks WHERE context_key = hash AND void <> 1 AND owner = whose AND context = which LIMIT 1)
    ORDER BY key LIMIT 1
$$;

CREATE FUNCTION as_context(t tasks) RETURNS tasks LANGUAGE plpgsql AS $$
BEGIN
    t.key := context_row_key(t.owner, t.context);
    t.id := '';
    t.handle := t.memory;
    t.state := '';
    t.ended := 0;
    RETURN t;
END $$;

CREATE FUNCTION merged(stored tasks, t tasks) RETURNS tasks LANGUAGE plpgsql AS $$
BEGIN
    IF t.state <> '' AND stored.ended = 0 THEN
        stored.state := t.state;
        stored.ended := t.ended;
        stored.updated := t.updated;
    END IF;
    IF t.chain <> '' THEN
        stored.chain := t.chain;
    END IF;
    stored.touched := greatest(stored.touched, t.touched);
    IF t.issued = 1 AND t.upstream_key = stored.upstream_key THEN
        stored.issued := 1;
    END IF;
    RETURN stored;
END $$;

CREATE FUNCTION keep_context(t tasks) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c tasks := as_context(t);
    stored tasks;
BEGIN
    SELECT * INTO stored FROM tasks WHERE key = c.key AND void <> 1 FOR UPDATE;
    PERFORM put_task(CASE WHEN FOUND THEN merged(stored, c) ELSE c END);
END $$;

CREATE FUNCTION others_in_context(t tasks) RETURNS SETOF tasks LANGUAGE sql STABLE AS $$
    SELECT * FROM tasks WHERE upstream_key = t.upstream_key AND void <> 1 AND owner <> t.owner AND agent = t.agent
$$;

CREATE FUNCTION take_context(t tasks) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- It looks again, since a commit that the update had to wait for may have left a new row.
    WHILE EXISTS (SELECT FROM others_in_context(t)) LOOP
        UPDATE tasks SET void = 1, touched = t.touched WHERE upstream_key = t.upstream_key AND void <> 1 AND owner <> t.owner AND agent = t.agent;
    END LOOP;
    IF EXISTS (SELECT FROM find_context(t.owner, t.context, t.context_key) own WHERE (own.memory, own.upstream) <> (t.memory, t.upstream)) THEN
        PERFORM put_task(as_context(t));
    END IF;
END $$;

-- claim_task returns whether t was stored. The caller holds advisory locks on t.key and t.upstream_key.
CREATE FUNCTION claim_task(t tasks, claim text, new_context boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    stored tasks;
    known boolean;
    live boolean;
    own boolean;
BEGIN
    INSERT INTO tasks SELECT t.*
    WHERE NOT EXISTS (SELECT FROM tasks WHERE upstream_key = t.upstream_key AND void <> 1)
      AND NOT EXISTS (SELECT FROM tasks WHERE context_key = t.context_key AND void <> 1)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        RETURN true;
    END IF;

    IF new_context THEN
        PERFORM take_context(t);
    END IF;
    SELECT * INTO stored FROM tasks WHERE key = t.key FOR UPDATE;
    known := FOUND;
    live := known AND stored.void = 0;
    own := live AND stored.owner = t.owner;

    IF NOT known OR t.id = '' AND NOT live OR t.id <> '' AND claim = 'take' AND (NOT own OR stored.ended = 1 OR stored.state = '') THEN
        IF NOT new_context THEN
            IF EXISTS (SELECT FROM others_in_context(t) WHERE issued = 1 OR claim = 'adopt' AND t.id <> '' AND t.context <> '') THEN
                RETURN false;
            END IF;
        END IF;
        IF live THEN
            PERFORM keep_context(stored);
        END IF;
        PERFORM put_task(t);
        RETURN true;
    END IF;

    IF own THEN
        PERFORM put_task(merged(stored, t));
    ELSIF live AND claim = 'void' THEN
        PERFORM keep_context(stored);
        UPDATE tasks SET void = 1, touched = t.touched WHERE key = t.key;
    END IF;
    IF new_context AND (NOT own OR stored.context <> t.context) THEN
        PERFORM keep_context(t);
    END IF;
    RETURN own;
END $$;
