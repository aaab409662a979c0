-- +goose Up

-- Times are microseconds since the Unix epoch. Nothing is NULL: a value that
-- does not apply is zero or empty. Every index costs each event some speed, so
-- the id of an event starts with a hash of the provider's id, and that of an
-- effect with a hash of its subject, in place of an index on those.

CREATE TABLE {schema}tillhook_schema (
    version      bigint NOT NULL,
    -- The oldest version whose code can still use this schema.
    readable_by  bigint NOT NULL,
    installation text   NOT NULL
);
INSERT INTO {schema}tillhook_schema VALUES (1, 1, gen_random_uuid()::text);

-- Bodies stay inline up to a page. Longer ones take lz4 or nothing, as the
-- default compression costs a third of the throughput.
CREATE TABLE {schema}tillhook_events (
    id             bytea   PRIMARY KEY,
    received_at    bigint  NOT NULL,
    validated_at   bigint  NOT NULL,
    erased         boolean NOT NULL DEFAULT false,
    environment    text    NOT NULL,
    tenant         text    COLLATE "C" NOT NULL,
    provider       text    COLLATE "C" NOT NULL,
    account        text    NOT NULL,
    event_id       text    NOT NULL,
    type           text    COLLATE "C" NOT NULL,
    subject        text    COLLATE "C" NOT NULL,
    representation text    NOT NULL,
    source         text    NOT NULL,
    origin         text    NOT NULL,
    delivery_id    text    COLLATE "C" NOT NULL,
    disposition    text    NOT NULL,
    original       bytea   NOT NULL,
    exclusion      text    NOT NULL,
    trace          text    NOT NULL,
    digest         bytea   NOT NULL,
    envelope       bytea   NOT NULL,
    payload        bytea   NOT NULL
) WITH (toast_tuple_target = 8160);
-- +goose StatementBegin
DO $tillhook$ BEGIN
    ALTER TABLE {schema}tillhook_events ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    ALTER TABLE {schema}tillhook_events ALTER payload SET STORAGE EXTERNAL;
END $tillhook$;
-- +goose StatementEnd
CREATE INDEX tillhook_events_time ON {schema}tillhook_events (received_at, erased);
CREATE INDEX tillhook_events_subject ON {schema}tillhook_events (subject);
CREATE INDEX tillhook_events_delivery ON {schema}tillhook_events (delivery_id) WHERE delivery_id <> '';
CREATE INDEX tillhook_events_ignored ON {schema}tillhook_events (provider, type, received_at) WHERE exclusion <> '';

CREATE TABLE {schema}tillhook_effects (
    id          bytea  PRIMARY KEY,
    at          bigint NOT NULL,
    environment text   NOT NULL,
    tenant      text   COLLATE "C" NOT NULL,
    subject     text   NOT NULL,
    action      text   NOT NULL,
    instance    text   NOT NULL,
    digest      bytea  NOT NULL,
    event       bytea  NOT NULL,
    result      bytea  NOT NULL
);

CREATE TABLE {schema}tillhook_operations (
    id           bytea   PRIMARY KEY,
    created_at   bigint  NOT NULL,
    erased       boolean NOT NULL DEFAULT false,
    abandoned    boolean NOT NULL DEFAULT false,
    environment  text    NOT NULL,
    tenant       text    COLLATE "C" NOT NULL,
    destination  text    NOT NULL,
    key          text    NOT NULL,
    subject      text    COLLATE "C" NOT NULL,
    group_name   text    NOT NULL,
    event        bytea   NOT NULL,
    effect       bytea   NOT NULL,
    replaces     bytea   NOT NULL,
    trace        text    NOT NULL,
    digest       bytea   NOT NULL,
    params       bytea   NOT NULL
);
CREATE INDEX tillhook_operations_time ON {schema}tillhook_operations (created_at, erased);
CREATE INDEX tillhook_operations_subject ON {schema}tillhook_operations (subject);

CREATE TABLE {schema}tillhook_log (
    seq         bigint GENERATED ALWAYS AS IDENTITY,
    at          bigint NOT NULL,
    ref         bytea  NOT NULL,
    kind        text   NOT NULL,
    environment text   NOT NULL,
    tenant      text   COLLATE "C" NOT NULL,
    outcome     text   NOT NULL,
    reason      text   NOT NULL,
    token       text   COLLATE "C" NOT NULL,
    detail      text   NOT NULL,
    PRIMARY KEY (ref, seq)
);
-- Audit entries share one token, which lists them.
CREATE INDEX tillhook_log_token ON {schema}tillhook_log (token, at) WHERE token <> '';

-- Every row of the schedule soon dies, so it is vacuumed by count and not by share.
-- Gates: 0 open, 1 leased, 2 timed, 3 watching, 4 parked, 5 shut.
-- due_at is 0 for an open job and -1 for a shut one, so one index finds them all.
-- turn is when a job joined its line: a retry goes behind what arrived meanwhile.
CREATE TABLE {schema}tillhook_jobs (
    seq        bigint  GENERATED ALWAYS AS IDENTITY,
    turn       bigint  NOT NULL,
    lane       bigint  NOT NULL,
    size       bigint  NOT NULL,
    since      bigint  NOT NULL,
    revision   bigint  NOT NULL,
    gate       bigint  NOT NULL,
    due_at     bigint  NOT NULL,
    attempts   bigint  NOT NULL,
    changed_at bigint  NOT NULL,
    ordered    boolean NOT NULL,
    id         bytea   PRIMARY KEY,
    queue      text    COLLATE "C" NOT NULL,
    tenant     text    COLLATE "C" NOT NULL,
    kind       text    COLLATE "C" NOT NULL,
    state      text    NOT NULL,
    reason     text    NOT NULL,
    memo       text    NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000,
        autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, vacuum_index_cleanup = on);
CREATE INDEX tillhook_jobs_due ON {schema}tillhook_jobs (queue, due_at, tenant, turn, seq);
CREATE INDEX tillhook_jobs_lane ON {schema}tillhook_jobs (lane, gate, seq) WHERE lane <> 0 AND (gate > 0 OR ordered);

CREATE TABLE {schema}tillhook_documents (
    kind        text   COLLATE "C" NOT NULL,
    key         text   COLLATE "C" NOT NULL,
    at          bigint NOT NULL,
    revision    bigint NOT NULL,
    environment text   NOT NULL,
    tenant      text   COLLATE "C" NOT NULL,
    subject     text   COLLATE "C" NOT NULL,
    state       text   COLLATE "C" NOT NULL,
    body        bytea  NOT NULL,
    PRIMARY KEY (kind, key)
);
CREATE INDEX tillhook_documents_time ON {schema}tillhook_documents (kind, state, at);
CREATE INDEX tillhook_documents_subject ON {schema}tillhook_documents (subject) WHERE subject <> '';

-- Fails a transaction whose fence does not hold, so that the fence and the
-- COMMIT can travel in one round trip.
-- +goose StatementBegin
CREATE FUNCTION {schema}tillhook_fenced() RETURNS boolean LANGUAGE plpgsql AS
'BEGIN RAISE EXCEPTION ''tillhook: a job changed hands'' USING ERRCODE = ''TH001''; END';
-- +goose StatementEnd
