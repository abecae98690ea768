-- Times are Unix microseconds, but nanoseconds in audit_blocks. Text that others
-- choose is kept as bytes, as it must be on PostgreSQL.

-- +goose Up
CREATE TABLE docs (
    kind    TEXT NOT NULL,
    key     BLOB NOT NULL,
    grp     BLOB NOT NULL,
    version INTEGER NOT NULL,
    due     INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    value   BLOB NOT NULL,
    PRIMARY KEY (kind, key)
) STRICT;
CREATE INDEX docs_group ON docs (kind, grp, key);
CREATE INDEX docs_due ON docs (kind, due, key);
CREATE INDEX docs_expires ON docs (expires);

-- key is BIGINT so that it is not the rowid: wide rows go at the end of the
-- table, and only the narrow index is written to at random.
CREATE TABLE tasks (
    key     BIGINT NOT NULL PRIMARY KEY,
    owner   BLOB NOT NULL,
    context BLOB NOT NULL,
    state   BLOB NOT NULL,
    ended   INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    chain   BLOB NOT NULL,
    body    BLOB NOT NULL
);
-- An index of tasks by owner and context. As a table, it can be filled in its
-- own order.
CREATE TABLE owned (
    place INTEGER NOT NULL,
    task  INTEGER NOT NULL,
    PRIMARY KEY (place, task)
) WITHOUT ROWID;
CREATE TABLE marks (
    holder  BLOB NOT NULL,
    name    BLOB NOT NULL,
    expires INTEGER NOT NULL,
    count   INTEGER NOT NULL,
    value   BLOB NOT NULL,
    PRIMARY KEY (holder, name)
) WITHOUT ROWID;
-- Changes to tasks and marks that have yet to reach their tables.
CREATE TABLE backlog (id INTEGER PRIMARY KEY, body BLOB NOT NULL) STRICT;

-- sealed and hash say how far the writer's chain is covered by blocks.
CREATE TABLE audit_writers (id INTEGER PRIMARY KEY AUTOINCREMENT, sealed INTEGER NOT NULL, hash BLOB NOT NULL) STRICT;
CREATE TABLE audit_batches (first INTEGER PRIMARY KEY, body BLOB NOT NULL) STRICT;
CREATE TABLE audit_blocks (
    number     INTEGER PRIMARY KEY,
    oldest     INTEGER NOT NULL,
    newest     INTEGER NOT NULL,
    tag        BLOB NOT NULL,
    checkpoint TEXT NOT NULL,
    idx        BLOB NOT NULL
) STRICT;
-- Goes up with each change to audit_blocks, so that two processes cannot both make one.
CREATE TABLE audit_revision (id INTEGER PRIMARY KEY, n INTEGER NOT NULL) STRICT;
