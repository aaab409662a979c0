-- +goose Up

-- Times are microseconds since the Unix epoch. Nothing is NULL: a value that
-- does not apply is zero or empty. Every index costs each event some speed, so
-- the id of an event starts with a hash of the provider's id, and that of an
-- effect with a hash of its subject, in place of an index on those.

CREATE TABLE tillhook_schema (
    version      integer NOT NULL,
    -- The oldest version whose code can still use this schema.
    readable_by  integer NOT NULL,
    installation text    NOT NULL
);
INSERT INTO tillhook_schema VALUES (1, 1, lower(hex(randomblob(16))));

CREATE TABLE tillhook_events (
    id             blob    PRIMARY KEY,
    received_at    integer NOT NULL,
    validated_at   integer NOT NULL,
    erased         integer NOT NULL DEFAULT false,
    environment    text    NOT NULL,
    tenant         text    NOT NULL,
    provider       text    NOT NULL,
    account        text    NOT NULL,
    event_id       text    NOT NULL,
    type           text    NOT NULL,
    subject        text    NOT NULL,
    representation text    NOT NULL,
    source         text    NOT NULL,
    origin         text    NOT NULL,
    delivery_id    text    NOT NULL,
    disposition    text    NOT NULL,
    original       blob    NOT NULL,
    exclusion      text    NOT NULL,
    trace          text    NOT NULL,
    digest         blob    NOT NULL,
    envelope       blob    NOT NULL,
    payload        blob    NOT NULL
);
CREATE INDEX tillhook_events_time ON tillhook_events (received_at, erased);
CREATE INDEX tillhook_events_subject ON tillhook_events (subject);
CREATE INDEX tillhook_events_delivery ON tillhook_events (delivery_id) WHERE delivery_id <> '';
CREATE INDEX tillhook_events_ignored ON tillhook_events (provider, type, received_at) WHERE exclusion <> '';

CREATE TABLE tillhook_effects (
    id          blob    PRIMARY KEY,
    at          integer NOT NULL,
    environment text    NOT NULL,
    tenant      text    NOT NULL,
    subject     text    NOT NULL,
    action      text    NOT NULL,
    instance    text    NOT NULL,
    digest      blob    NOT NULL,
    event       blob    NOT NULL,
    result      blob    NOT NULL
);

CREATE TABLE tillhook_operations (
    id           blob    PRIMARY KEY,
    created_at   integer NOT NULL,
    erased       integer NOT NULL DEFAULT false,
    abandoned    integer NOT NULL DEFAULT false,
    environment  text    NOT NULL,
    tenant       text    NOT NULL,
    destination  text    NOT NULL,
    key          text    NOT NULL,
    subject      text    NOT NULL,
    group_name   text    NOT NULL,
    event        blob    NOT NULL,
    effect       blob    NOT NULL,
    replaces     blob    NOT NULL,
    trace        text    NOT NULL,
    digest       blob    NOT NULL,
    params       blob    NOT NULL
);
CREATE INDEX tillhook_operations_time ON tillhook_operations (created_at, erased);
CREATE INDEX tillhook_operations_subject ON tillhook_operations (subject);

CREATE TABLE tillhook_log (
    seq         integer PRIMARY KEY,
    at          integer NOT NULL,
    ref         blob    NOT NULL,
    kind        text    NOT NULL,
    environment text    NOT NULL,
    tenant      text    NOT NULL,
    outcome     text    NOT NULL,
    reason      text    NOT NULL,
    token       text    NOT NULL,
    detail      text    NOT NULL
);
CREATE INDEX tillhook_log_ref ON tillhook_log (ref);
-- Audit entries share one token, which lists them.
CREATE INDEX tillhook_log_token ON tillhook_log (token, at) WHERE token <> '';

-- Each index ends in seq, the rowid.
-- Gates: 0 open, 1 leased, 2 timed, 3 watching, 4 parked, 5 shut.
-- due_at is 0 for an open job and -1 for a shut one, so one index finds them all.
-- turn is when a job joined its line: a retry goes behind what arrived meanwhile.
CREATE TABLE tillhook_jobs (
    seq        integer PRIMARY KEY,
    turn       integer NOT NULL,
    lane       integer NOT NULL,
    size       integer NOT NULL,
    since      integer NOT NULL,
    revision   integer NOT NULL,
    gate       integer NOT NULL,
    due_at     integer NOT NULL,
    attempts   integer NOT NULL,
    changed_at integer NOT NULL,
    ordered    integer NOT NULL,
    id         blob    NOT NULL UNIQUE,
    queue      text    NOT NULL,
    tenant     text    NOT NULL,
    kind       text    NOT NULL,
    state      text    NOT NULL,
    reason     text    NOT NULL,
    memo       text    NOT NULL
);
CREATE INDEX tillhook_jobs_due ON tillhook_jobs (queue, due_at, tenant, turn);
CREATE INDEX tillhook_jobs_lane ON tillhook_jobs (lane, gate) WHERE lane <> 0 AND (gate > 0 OR ordered);

CREATE TABLE tillhook_documents (
    kind        text    NOT NULL,
    key         text    NOT NULL,
    at          integer NOT NULL,
    revision    integer NOT NULL,
    environment text    NOT NULL,
    tenant      text    NOT NULL,
    subject     text    NOT NULL,
    state       text    NOT NULL,
    body        blob    NOT NULL,
    PRIMARY KEY (kind, key)
);
CREATE INDEX tillhook_documents_time ON tillhook_documents (kind, state, at);
CREATE INDEX tillhook_documents_subject ON tillhook_documents (subject) WHERE subject <> '';
