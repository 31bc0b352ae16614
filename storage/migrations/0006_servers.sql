-- The servers that share a PostgreSQL database. A namespace's owner is a server's id, and it holds
-- the namespace for as long as it has a row here. `expires` is by the database's clock.
CREATE TABLE hr_servers (
    id TEXT PRIMARY KEY,
    -- Its host and port. A server that has the port knows that the last one there is dead.
    place TEXT NOT NULL,
    url TEXT NOT NULL,
    -- The hash of its administrator's token, which the others then accept too.
    token TEXT NOT NULL,
    expires BIGINT NOT NULL
);
