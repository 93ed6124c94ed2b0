CREATE INDEX events_by_account ON events (account_id, seq);
CREATE INDEX audit_by_account ON audit (account_id, seq);

CREATE TABLE webhooks (
    seq        {serial},
    id         TEXT NOT NULL UNIQUE,
    account_id TEXT NOT NULL,
    key_id     TEXT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX webhooks_by_account ON webhooks (account_id, seq);

-- The outbox, and its log.
CREATE TABLE deliveries (
    seq        {serial},
    id         TEXT NOT NULL UNIQUE,
    -- A webhook's id, or `email`.
    endpoint   TEXT NOT NULL,
    state      TEXT NOT NULL,
    due_at     BIGINT,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX deliveries_by_endpoint ON deliveries (endpoint, seq);
CREATE INDEX deliveries_due ON deliveries (endpoint, due_at, seq) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_ended ON deliveries (created_at) WHERE due_at IS NULL;
