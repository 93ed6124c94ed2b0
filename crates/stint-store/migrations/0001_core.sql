-- `record` columns hold a stint-core type as JSON; the columns beside them repeat what queries need.
-- Money is microdollars and time is Unix milliseconds.

CREATE TABLE accounts (
    id     TEXT PRIMARY KEY,
    name   TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
);

CREATE TABLE keys (
    seq        {serial},
    id         TEXT NOT NULL UNIQUE,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    digest     TEXT NOT NULL UNIQUE,
    record     TEXT NOT NULL
);

CREATE TABLE sandboxes (
    seq             {serial},
    id              TEXT NOT NULL UNIQUE,
    account_id      TEXT NOT NULL,
    key_id          TEXT NOT NULL,
    name            TEXT,
    state           TEXT NOT NULL,
    active          BIGINT NOT NULL,
    gone            BIGINT NOT NULL,
    deleted_at      BIGINT,
    footprint_bytes BIGINT NOT NULL,
    charged         BIGINT NOT NULL,
    held            BIGINT NOT NULL,
    renewal_reserve BIGINT,
    record          TEXT NOT NULL
);
CREATE UNIQUE INDEX sandboxes_by_held_name ON sandboxes (account_id, name) WHERE gone = 0 AND name IS NOT NULL;
CREATE INDEX sandboxes_kept ON sandboxes (account_id, key_id, seq) WHERE gone = 0;
CREATE INDEX sandboxes_by_key ON sandboxes (key_id, seq);

-- Counted as sandboxes change, so that a create does not count them all.
CREATE TABLE fleets (
    owner_id        TEXT PRIMARY KEY,
    active          BIGINT NOT NULL DEFAULT 0,
    kept            BIGINT NOT NULL DEFAULT 0,
    footprint_bytes BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE labels (
    sandbox_id TEXT NOT NULL,
    name       TEXT NOT NULL,
    value      TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, name)
);
CREATE INDEX labels_by_value ON labels (name, value);

-- One for each account, key and budget, under its id.
CREATE TABLE purses (
    id              TEXT PRIMARY KEY,
    limit_micros    BIGINT,
    spent           BIGINT NOT NULL DEFAULT 0,
    held            BIGINT NOT NULL DEFAULT 0,
    holders         BIGINT NOT NULL DEFAULT 0,
    renewal_reserve BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE budgets (
    seq        {serial},
    id         TEXT NOT NULL UNIQUE,
    account_id TEXT NOT NULL,
    -- The key whose sandboxes it covers, or the account's id if it covers them all.
    scope_id   TEXT NOT NULL,
    source     TEXT NOT NULL,
    label      TEXT NOT NULL,
    value      TEXT NOT NULL,
    record     TEXT NOT NULL,
    UNIQUE (scope_id, label, value, source)
);

CREATE TABLE budget_members (
    sandbox_id TEXT NOT NULL,
    budget_id  TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, budget_id)
);
CREATE INDEX budget_members_by_budget ON budget_members (budget_id);

-- Append-only.
CREATE TABLE ledger (
    seq         {serial},
    at          BIGINT NOT NULL,
    account_id  TEXT NOT NULL,
    key_id      TEXT NOT NULL,
    resource_id TEXT NOT NULL,
    product     TEXT NOT NULL,
    charged     BIGINT NOT NULL,
    written_off BIGINT NOT NULL,
    running_ms  BIGINT NOT NULL,
    cpu_us      BIGINT NOT NULL,
    -- All that the key has been charged, this line included: a rolling total is two look-ups.
    key_total   BIGINT NOT NULL
);
CREATE INDEX ledger_by_key ON ledger (key_id, at, seq);

-- Append-only. Their sum is a prepaid account's limit.
CREATE TABLE credit_grants (
    seq        {serial},
    account_id TEXT NOT NULL,
    at         BIGINT NOT NULL,
    micros     BIGINT NOT NULL,
    granted_by TEXT NOT NULL
);

-- Sandboxes whose key, policy or limits changed, until the server has looked at them.
CREATE TABLE reviews (
    seq        {serial},
    sandbox_id TEXT NOT NULL
);

CREATE TABLE receipts (
    key_id          TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    created_at      BIGINT NOT NULL,
    record          TEXT NOT NULL,
    PRIMARY KEY (key_id, idempotency_key)
);
CREATE INDEX receipts_by_age ON receipts (created_at);

CREATE TABLE events (
    seq         {serial},
    account_id  TEXT NOT NULL,
    owner_id    TEXT,
    kind        TEXT NOT NULL,
    resource_id TEXT,
    at          BIGINT NOT NULL,
    record      TEXT NOT NULL
);
CREATE INDEX events_by_resource ON events (resource_id);

CREATE TABLE audit (
    seq        {serial},
    account_id TEXT NOT NULL,
    key_id     TEXT,
    action     TEXT NOT NULL,
    record     TEXT NOT NULL
);
