-- Snapshots, volumes and images. Their labels and budgets are rows of `labels` and `budget_members`,
-- with their id as `sandbox_id`.
CREATE TABLE stored (
    seq             {serial},
    id              TEXT NOT NULL UNIQUE,
    account_id      TEXT NOT NULL,
    key_id          TEXT NOT NULL,
    kind            TEXT NOT NULL,
    -- The sandbox that a snapshot was taken of.
    source_id       TEXT,
    -- The image beneath a snapshot.
    image_id        TEXT,
    interim         BIGINT NOT NULL,
    host_id         TEXT,
    name            TEXT,
    state           TEXT NOT NULL,
    gone            BIGINT NOT NULL,
    footprint_bytes BIGINT NOT NULL,
    charged         BIGINT NOT NULL,
    due_at          BIGINT,
    record          TEXT NOT NULL
);
CREATE INDEX stored_by_account ON stored (account_id, kind, seq) WHERE interim = 0;
CREATE INDEX stored_by_key ON stored (key_id, seq) WHERE interim = 0;
CREATE INDEX stored_by_host_id ON stored (host_id);
CREATE INDEX stored_due ON stored (due_at) WHERE due_at IS NOT NULL;

-- The sandboxes that have a volume, or a copy of it, now.
CREATE TABLE volume_holders (
    volume_id  TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    PRIMARY KEY (volume_id, sandbox_id)
);

ALTER TABLE fleets ADD COLUMN stored BIGINT NOT NULL DEFAULT 0;
