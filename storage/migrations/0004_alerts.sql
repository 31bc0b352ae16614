-- The engine keeps each of these tables small, and reads all of it when it starts.

CREATE TABLE hr_contacts (
    namespace BIGINT NOT NULL,
    name TEXT NOT NULL,
    phone TEXT,
    email TEXT,
    webhook TEXT,
    format TEXT NOT NULL,
    secret TEXT,
    rate BIGINT NOT NULL,
    per BIGINT NOT NULL,
    PRIMARY KEY (namespace, name)
);

CREATE TABLE hr_contact_lists (
    namespace BIGINT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    members TEXT NOT NULL,
    PRIMARY KEY (namespace, kind, name)
);

CREATE TABLE hr_alerts (
    namespace BIGINT NOT NULL,
    id BIGINT NOT NULL,
    contact TEXT NOT NULL,
    channel TEXT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT,
    run_id BIGINT,
    node TEXT,
    title TEXT NOT NULL,
    detail TEXT NOT NULL,
    created BIGINT NOT NULL,
    state TEXT NOT NULL,
    tally TEXT,
    attempts BIGINT NOT NULL,
    retry_at BIGINT,
    error TEXT,
    ended BIGINT,
    PRIMARY KEY (namespace, id)
);

CREATE TABLE hr_alert_notes (
    namespace BIGINT NOT NULL,
    definition BIGINT NOT NULL,
    name TEXT NOT NULL,
    value BIGINT NOT NULL,
    PRIMARY KEY (namespace, definition, name)
) /* clustered */;

CREATE TABLE hr_deadlines (
    namespace BIGINT NOT NULL,
    definition BIGINT NOT NULL,
    since BIGINT NOT NULL,
    due BIGINT NOT NULL,
    met BIGINT NOT NULL,
    PRIMARY KEY (namespace, definition)
) /* clustered */;
