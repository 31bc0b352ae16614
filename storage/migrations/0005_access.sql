-- These tables belong to no engine: any server writes them, one statement at a time.
-- A scope is a namespace's name, or '*' for all of them.

-- One row. The key seals tokens, so that a guess is refused without a query.
CREATE TABLE hr_seal (
    id BIGINT PRIMARY KEY,
    secret TEXT NOT NULL
);

-- The password is an Argon2 hash. The stamp changes with it, which ends the user's sessions.
CREATE TABLE hr_users (
    id BIGINT PRIMARY KEY,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    password TEXT NOT NULL,
    stamp BIGINT NOT NULL,
    created BIGINT NOT NULL,
    UNIQUE (scope, name)
);

-- Tokens, app keys, sessions and login codes, each known by the SHA-256 of its secret.
-- The owner is a user's id, or 0.
CREATE TABLE hr_credentials (
    id BIGINT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    app TEXT,
    owner BIGINT NOT NULL,
    stamp BIGINT,
    created BIGINT NOT NULL,
    expires BIGINT
);
CREATE INDEX hr_credentials_by_scope ON hr_credentials (scope, id);
CREATE INDEX hr_credentials_by_owner ON hr_credentials (owner, kind, id);
CREATE INDEX hr_credentials_by_expiry ON hr_credentials (expires);
