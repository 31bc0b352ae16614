-- A definition that was made through the API has no file. One that was deleted has no version,
-- and its row stays for as long as its runs do.
ALTER TABLE hr_definitions ADD COLUMN project TEXT NOT NULL DEFAULT '';
ALTER TABLE hr_definitions ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE hr_definitions ADD COLUMN deleted BIGINT;
ALTER TABLE hr_definitions ADD COLUMN sweep_at BIGINT;
UPDATE hr_definitions SET sweep_at = 0;

-- The history of a definition. A version that is published again appears again.
CREATE TABLE hr_revisions (
    namespace BIGINT NOT NULL,
    definition BIGINT NOT NULL,
    number BIGINT NOT NULL,
    version TEXT NOT NULL,
    actor TEXT NOT NULL,
    cause TEXT NOT NULL,
    created BIGINT NOT NULL,
    PRIMARY KEY (namespace, definition, number)
) /* clustered */;

-- Runs that were deleted, and whose rows in other tables have yet to follow.
CREATE TABLE hr_purges (
    namespace BIGINT NOT NULL,
    id BIGINT NOT NULL,
    due BIGINT NOT NULL,
    PRIMARY KEY (namespace, id)
) /* clustered */;

-- A key gets its expiry when its run is deleted.
ALTER TABLE hr_idempotency ADD COLUMN expires BIGINT;
CREATE INDEX hr_idempotency_by_run ON hr_idempotency (namespace, run_id);
CREATE INDEX hr_idempotency_by_expiry ON hr_idempotency (namespace, expires)
WHERE expires IS NOT NULL;

CREATE INDEX hr_versions_by_definition ON hr_versions (namespace, definition);
CREATE INDEX hr_backfills_by_definition ON hr_backfills (namespace, definition, id);
CREATE INDEX hr_runs_by_backfill_state ON hr_runs (namespace, backfill, state, id)
WHERE backfill IS NOT NULL;
