-- Times are microseconds since 1970. There are no foreign keys: a batch is atomic, and the engine
-- is the only writer. SQLite reads the comment "clustered" as WITHOUT ROWID.

-- Every write checks the epoch, so a server that has been replaced can write nothing.
CREATE TABLE hr_namespaces (
    id BIGINT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    epoch BIGINT NOT NULL
);

CREATE TABLE hr_counters (
    namespace BIGINT NOT NULL,
    name TEXT NOT NULL,
    value BIGINT NOT NULL,
    PRIMARY KEY (namespace, name)
) /* clustered */;

CREATE TABLE hr_files (
    namespace BIGINT NOT NULL,
    path TEXT NOT NULL,
    error TEXT,
    checked BIGINT NOT NULL,
    PRIMARY KEY (namespace, path)
);

-- A version is named by the hash of its spec, which is JSON.
CREATE TABLE hr_versions (
    namespace BIGINT NOT NULL,
    version TEXT NOT NULL,
    definition BIGINT NOT NULL,
    spec TEXT NOT NULL,
    created BIGINT NOT NULL,
    PRIMARY KEY (namespace, version)
);

-- A workflow's app is empty.
CREATE TABLE hr_definitions (
    namespace BIGINT NOT NULL,
    id BIGINT NOT NULL,
    app TEXT NOT NULL,
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    file TEXT NOT NULL,
    listens BOOLEAN NOT NULL,
    switch BOOLEAN,
    disabled_reason TEXT,
    next_tick BIGINT,
    last_tick BIGINT,
    tick_run BIGINT,
    gaps TEXT NOT NULL,
    PRIMARY KEY (namespace, id),
    UNIQUE (namespace, app, name)
) /* clustered */;

CREATE TABLE hr_calendars (
    namespace BIGINT NOT NULL,
    name TEXT NOT NULL,
    spec TEXT NOT NULL,
    PRIMARY KEY (namespace, name)
);

CREATE TABLE hr_periods (
    namespace BIGINT NOT NULL,
    definition BIGINT NOT NULL,
    period BIGINT NOT NULL,
    arrived TEXT NOT NULL,
    run_id BIGINT,
    PRIMARY KEY (namespace, definition, period)
) /* clustered */;

CREATE TABLE hr_backfills (
    namespace BIGINT NOT NULL,
    id BIGINT NOT NULL,
    definition BIGINT NOT NULL,
    state TEXT NOT NULL,
    ticks TEXT NOT NULL,
    first_time BIGINT NOT NULL,
    last_time BIGINT NOT NULL,
    total BIGINT NOT NULL,
    parallelism BIGINT NOT NULL,
    depends_on_past BOOLEAN NOT NULL,
    input TEXT NOT NULL,
    created BIGINT NOT NULL,
    next_time BIGINT,
    gap BIGINT,
    started BIGINT NOT NULL,
    succeeded BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    ended BIGINT,
    PRIMARY KEY (namespace, id)
) /* clustered */;

CREATE TABLE hr_runs (
    namespace BIGINT NOT NULL,
    id BIGINT NOT NULL,
    definition BIGINT NOT NULL,
    version TEXT NOT NULL,
    state TEXT NOT NULL,
    cause TEXT NOT NULL,
    input TEXT NOT NULL,
    scheduled BIGINT NOT NULL,
    data_time BIGINT NOT NULL,
    tz TEXT NOT NULL,
    created BIGINT NOT NULL,
    tick BIGINT,
    backfill BIGINT,
    urgent BOOLEAN NOT NULL,
    shards TEXT,
    paused_at BIGINT,
    parent BIGINT,
    deadline BIGINT,
    started BIGINT,
    ended BIGINT,
    reason TEXT,
    PRIMARY KEY (namespace, id)
) /* clustered */;
CREATE INDEX hr_runs_by_definition ON hr_runs (namespace, definition, id);
CREATE INDEX hr_runs_by_state ON hr_runs (namespace, state, id);
CREATE INDEX hr_runs_by_both ON hr_runs (namespace, definition, state, id);
CREATE INDEX hr_runs_by_backfill ON hr_runs (namespace, backfill, id) WHERE backfill IS NOT NULL;
-- Whatever a crash does to an engine, a tick has one run.
CREATE UNIQUE INDEX hr_runs_by_tick ON hr_runs (namespace, definition, tick) WHERE tick IS NOT NULL;

-- `position` indexes the nodes of the run's spec. `result` is JSON.
CREATE TABLE hr_nodes (
    namespace BIGINT NOT NULL,
    run_id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    state TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    forgiven BIGINT NOT NULL,
    attempt_id BIGINT NOT NULL,
    reported BIGINT NOT NULL,
    losses BIGINT NOT NULL,
    worker TEXT,
    started BIGINT,
    ended BIGINT,
    retry_at BIGINT,
    result TEXT,
    error TEXT,
    traceback TEXT,
    marks TEXT,
    PRIMARY KEY (namespace, run_id, position)
) /* clustered */;

CREATE TABLE hr_attempts (
    namespace BIGINT NOT NULL,
    run_id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    worker TEXT,
    started BIGINT,
    ended BIGINT,
    result TEXT,
    error TEXT,
    traceback TEXT,
    PRIMARY KEY (namespace, run_id, position, attempt)
) /* clustered */;

CREATE TABLE hr_logs (
    namespace BIGINT NOT NULL,
    run_id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    id BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    subtask BIGINT,
    lines TEXT NOT NULL,
    PRIMARY KEY (namespace, run_id, position, id)
);
CREATE INDEX hr_logs_by_subtask ON hr_logs (namespace, run_id, position, subtask, id)
WHERE subtask IS NOT NULL;

CREATE TABLE hr_limits (
    namespace BIGINT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    size BIGINT NOT NULL,
    declared BIGINT,
    PRIMARY KEY (namespace, kind, name)
) /* clustered */;

CREATE TABLE hr_operations (
    namespace BIGINT NOT NULL,
    id BIGINT NOT NULL,
    actor TEXT NOT NULL,
    kind TEXT NOT NULL,
    target TEXT NOT NULL,
    at BIGINT NOT NULL,
    before TEXT,
    after TEXT,
    PRIMARY KEY (namespace, id)
);
CREATE INDEX hr_operations_by_kind ON hr_operations (namespace, kind, id);
CREATE INDEX hr_operations_by_target ON hr_operations (namespace, target, id);

CREATE TABLE hr_spreads (
    namespace BIGINT NOT NULL,
    run_id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    opened BOOLEAN NOT NULL,
    total BIGINT NOT NULL,
    size BIGINT NOT NULL,
    unsent BIGINT NOT NULL,
    succeeded BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    master TEXT,
    targets TEXT,
    paused BIGINT NOT NULL,
    record_rate DOUBLE PRECISION,
    records_read BIGINT NOT NULL,
    records_written BIGINT NOT NULL,
    records_skipped BIGINT NOT NULL,
    PRIMARY KEY (namespace, run_id, position)
) /* clustered */;

-- Subtasks are stored by the range, up to 1,000 to a row. A row for each would cost more than
-- running a quick one.
CREATE TABLE hr_blocks (
    namespace BIGINT NOT NULL,
    run_id BIGINT NOT NULL,
    spread BIGINT NOT NULL,
    start BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    items TEXT NOT NULL,
    handlers TEXT,
    keywords TEXT,
    PRIMARY KEY (namespace, run_id, spread, start)
);

CREATE TABLE hr_parcels (
    namespace BIGINT NOT NULL,
    run_id BIGINT NOT NULL,
    spread BIGINT NOT NULL,
    id BIGINT NOT NULL,
    start BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    state TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    retries BIGINT NOT NULL,
    losses BIGINT NOT NULL,
    worker TEXT,
    reported BIGINT NOT NULL,
    retry_at BIGINT,
    unfinished TEXT,
    PRIMARY KEY (namespace, run_id, spread, id)
) /* clustered */;
CREATE INDEX hr_parcels_by_start ON hr_parcels (namespace, run_id, spread, start);

CREATE TABLE hr_results (
    namespace BIGINT NOT NULL,
    run_id BIGINT NOT NULL,
    spread BIGINT NOT NULL,
    start BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    worker TEXT,
    ended BIGINT NOT NULL,
    results TEXT NOT NULL,
    PRIMARY KEY (namespace, run_id, spread, start)
);

CREATE TABLE hr_failures (
    namespace BIGINT NOT NULL,
    run_id BIGINT NOT NULL,
    spread BIGINT NOT NULL,
    number BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    worker TEXT,
    ended BIGINT NOT NULL,
    error TEXT NOT NULL,
    traceback TEXT,
    PRIMARY KEY (namespace, run_id, spread, number)
);

CREATE TABLE hr_checkpoints (
    namespace BIGINT NOT NULL,
    run_id BIGINT NOT NULL,
    spread BIGINT NOT NULL,
    number BIGINT NOT NULL,
    checkpoint TEXT NOT NULL,
    records_read BIGINT NOT NULL,
    records_written BIGINT NOT NULL,
    records_skipped BIGINT NOT NULL,
    PRIMARY KEY (namespace, run_id, spread, number)
) /* clustered */;

CREATE TABLE hr_skips (
    namespace BIGINT NOT NULL,
    run_id BIGINT NOT NULL,
    spread BIGINT NOT NULL,
    number BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    record TEXT NOT NULL,
    error TEXT NOT NULL,
    PRIMARY KEY (namespace, run_id, spread, number, ordinal)
);

CREATE TABLE hr_idempotency (
    namespace BIGINT NOT NULL,
    definition BIGINT NOT NULL,
    token TEXT NOT NULL,
    run_id BIGINT NOT NULL,
    created BIGINT NOT NULL,
    PRIMARY KEY (namespace, definition, token)
) /* clustered */;
