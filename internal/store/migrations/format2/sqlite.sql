-- Format 2. format1.go runs this, and then moves the rows of tasks_format1 over.

ALTER TABLE audit_batches ADD COLUMN format INTEGER NOT NULL DEFAULT 1;
ALTER TABLE tasks RENAME TO tasks_format1;
DROP TABLE owned;

-- taskRow in tasks.go explains the columns. key is BIGINT so that it is not the
-- rowid: wide rows go at the end of the table, and only the narrow index is
-- written to at random.
CREATE TABLE tasks (
    key          BIGINT NOT NULL PRIMARY KEY,
    agent        BLOB NOT NULL,
    id           BLOB NOT NULL,
    owner        BLOB NOT NULL,
    context      BLOB NOT NULL,
    upstream     BLOB NOT NULL,
    context_key  INTEGER NOT NULL,
    upstream_key INTEGER NOT NULL,
    memory       BLOB NOT NULL,
    handle       BLOB NOT NULL,
    chain        BLOB NOT NULL,
    state        BLOB NOT NULL,
    ended        INTEGER NOT NULL,
    updated      INTEGER NOT NULL,
    touched      INTEGER NOT NULL,
    issued       INTEGER NOT NULL,
    void         INTEGER NOT NULL
);

-- These are two indexes of tasks. As tables, they can be filled in their own
-- order, which writes each page once (flush.go).
--
-- A row that is not void is listed under its context_key and its upstream_key.
CREATE TABLE tasks_by_context (
    context INTEGER NOT NULL,
    owner   BLOB NOT NULL,
    task    INTEGER NOT NULL,
    PRIMARY KEY (context, owner, task)
) WITHOUT ROWID;
-- Every row is listed under its memory and its handle.
CREATE TABLE tasks_by_holder (
    owner  BLOB NOT NULL,
    holder BLOB NOT NULL,
    task   INTEGER NOT NULL,
    PRIMARY KEY (owner, holder, task)
) WITHOUT ROWID;

CREATE TRIGGER task_deleted AFTER DELETE ON tasks
BEGIN
    DELETE FROM tasks_by_context WHERE context IN (old.context_key, old.upstream_key) AND owner = old.owner AND task = old.key;
    DELETE FROM tasks_by_holder WHERE owner = old.owner AND holder IN (old.memory, old.handle) AND task = old.key;
END;
CREATE TRIGGER task_replaced AFTER UPDATE ON tasks
WHEN (old.owner, old.context_key, old.upstream_key, old.memory, old.handle, old.void)
  <> (new.owner, new.context_key, new.upstream_key, new.memory, new.handle, new.void)
BEGIN
    DELETE FROM tasks_by_context WHERE context IN (old.context_key, old.upstream_key) AND owner = old.owner AND task = old.key;
    DELETE FROM tasks_by_holder WHERE owner = old.owner AND holder IN (old.memory, old.handle) AND task = old.key;
END;

-- When retention last deleted a task or a context of each agent.
CREATE TABLE pruned (agent BLOB PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;

-- Long sets of sources, which marks and audit records refer to by their SHA-256. `used` is in Unix nanoseconds.
CREATE TABLE source_sets (digest BLOB PRIMARY KEY, used INTEGER NOT NULL, names BLOB NOT NULL) STRICT;
