CREATE TABLE hr_xxl_executors (
    namespace BIGINT NOT NULL,
    id BIGINT NOT NULL,
    app TEXT NOT NULL,
    address TEXT NOT NULL,
    serial BOOLEAN NOT NULL,
    leaving BOOLEAN NOT NULL,
    PRIMARY KEY (namespace, id)
) /* clustered */;

CREATE TABLE hr_xxl_tasks (
    namespace BIGINT NOT NULL,
    id BIGINT NOT NULL,
    executor BIGINT NOT NULL,
    attempt_id BIGINT NOT NULL,
    subtask BIGINT,
    handler TEXT NOT NULL,
    job_id BIGINT NOT NULL,
    began BIGINT NOT NULL,
    timeout BIGINT NOT NULL,
    next_line BIGINT NOT NULL,
    logged BIGINT NOT NULL,
    elapsed BIGINT,
    result TEXT,
    error TEXT,
    final BOOLEAN NOT NULL,
    PRIMARY KEY (namespace, id)
);
