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

-- These views stand for SQLite's tables of the same names, so that both are sent the same queries.
CREATE INDEX tasks_context ON tasks (context_key, owner, key) WHERE void = 0;
CREATE INDEX tasks_upstream ON tasks (upstream_key, owner, key) WHERE void = 0 AND upstream_key <> context_key;
CREATE VIEW tasks_by_context (context, owner, task) AS
    SELECT context_key, owner, key FROM tasks WHERE void = 0
    UNION ALL SELECT upstream_key, owner, key FROM tasks WHERE void = 0 AND upstream_key <> context_key;

CREATE INDEX tasks_memory ON tasks (owner, memory);
CREATE INDEX tasks_handle ON tasks (owner, handle) WHERE handle <> memory;
CREATE VIEW tasks_by_holder (owner, holder, task) AS
    SELECT owner, memory, key FROM tasks
    UNION ALL SELECT owner, handle, key FROM tasks WHERE handle <> memory;

CREATE INDEX tasks_by_age ON tasks (touched, key);
CREATE TABLE pruned (agent bytea PRIMARY KEY, at bigint NOT NULL);

-- The rest is claim.go, function for function, so that a commit takes one round
-- trip. TestStateMatchesModel holds the two to the same rules.

CREATE FUNCTION put_task(t tasks) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tasks VALUES (t.*) ON CONFLICT (key) DO UPDATE
    SET (agent, id, owner, context, upstream, context_key, upstream_key, memory, handle, chain, state, ended, updated, touched, issued, void) =
        (t.agent, t.id, t.owner, t.context, t.upstream, t.context_key, t.upstream_key, t.memory, t.handle, t.chain, t.state, t.ended, t.updated, t.touched, t.issued, t.void);
END $$;

CREATE FUNCTION as_context(t tasks) RETURNS tasks LANGUAGE plpgsql AS $$
BEGIN
    -- This is contextRowKey in tasks.go.
    t.key := ~(('x' || left(encode(sha256('\x10'::bytea || t.owner || t.context), 'hex'), 16))::bit(64) >> 1)::bigint;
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
    SELECT * INTO stored FROM tasks WHERE key = c.key AND void = 0 FOR UPDATE;
    PERFORM put_task(CASE WHEN FOUND THEN merged(stored, c) ELSE c END);
END $$;

-- others_in_context is one SELECT, so that PostgreSQL plans it as part of the query that uses it.
CREATE FUNCTION others_in_context(t tasks) RETURNS SETOF tasks LANGUAGE sql STABLE AS $$
    SELECT r.* FROM tasks_by_context c JOIN tasks r ON r.key = c.task
    WHERE c.context = t.upstream_key AND c.owner <> t.owner AND r.agent = t.agent AND r.upstream_key = t.upstream_key
$$;

CREATE FUNCTION take_context(t tasks) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- It looks again, since a commit that the update had to wait for may have left a new row.
    WHILE EXISTS (SELECT FROM others_in_context(t)) LOOP
        UPDATE tasks SET void = 1, touched = t.touched
        WHERE key IN (SELECT key FROM others_in_context(t)) AND owner <> t.owner AND upstream_key = t.upstream_key;
    END LOOP;
    IF EXISTS (
        SELECT FROM (
            SELECT r.memory, r.upstream FROM tasks r WHERE r.context_key = t.context_key AND r.owner = t.owner AND r.void = 0 AND r.context = t.context ORDER BY r.key LIMIT 1
        ) own WHERE (own.memory, own.upstream) <> (t.memory, t.upstream)
    ) THEN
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
    IF new_context THEN
        PERFORM take_context(t);
    END IF;
    SELECT * INTO stored FROM tasks WHERE key = t.key FOR UPDATE;
    known := FOUND;
    live := known AND stored.void = 0;
    own := live AND stored.owner = t.owner;

    IF NOT known OR t.id = '' AND NOT live OR t.id <> '' AND claim = 'take' AND (NOT own OR stored.ended = 1 OR stored.state = '') THEN
        IF NOT new_context THEN
            IF EXISTS (SELECT FROM others_in_context(t) WHERE issued = 1) THEN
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
