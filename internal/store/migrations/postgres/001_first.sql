-- The tables are explained in ../sqlite.

-- +goose Up
CREATE TABLE docs (
    kind    text NOT NULL,
    key     bytea NOT NULL,
    grp     bytea NOT NULL,
    version bigint NOT NULL,
    due     bigint NOT NULL,
    expires bigint NOT NULL,
    value   bytea NOT NULL,
    PRIMARY KEY (kind, key)
);
CREATE INDEX docs_group ON docs (kind, grp, key);
CREATE INDEX docs_due ON docs (kind, due, key);
CREATE INDEX docs_expires ON docs (expires);

CREATE TABLE tasks (
    key     bigint PRIMARY KEY,
    owner   bytea NOT NULL,
    context bytea NOT NULL,
    state   bytea NOT NULL,
    ended   bigint NOT NULL,
    updated bigint NOT NULL,
    chain   bytea NOT NULL,
    body    bytea NOT NULL
);
CREATE TABLE owned (
    place bigint NOT NULL,
    task  bigint NOT NULL,
    PRIMARY KEY (place, task)
);
CREATE TABLE marks (
    holder  bytea NOT NULL,
    name    bytea NOT NULL,
    expires bigint NOT NULL,
    count   bigint NOT NULL,
    value   bytea NOT NULL,
    PRIMARY KEY (holder, name)
);

CREATE TABLE audit_writers (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, sealed bigint NOT NULL, hash bytea NOT NULL);
CREATE TABLE audit_batches (first bigint PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE audit_blocks (
    number     bigint PRIMARY KEY,
    oldest     bigint NOT NULL,
    newest     bigint NOT NULL,
    tag        bytea NOT NULL,
    checkpoint text NOT NULL,
    idx        bytea NOT NULL
);
-- These hardly compress, and trying is slow.
ALTER TABLE audit_batches ALTER body SET STORAGE EXTERNAL;
ALTER TABLE audit_blocks ALTER idx SET STORAGE EXTERNAL;
CREATE TABLE audit_revision (id bigint PRIMARY KEY, n bigint NOT NULL);
