-- On a single machine these tables stay empty, and every `home` is ''.

-- One row.
CREATE TABLE charter (
    id     BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE members (
    id            TEXT PRIMARY KEY,
    state         TEXT NOT NULL,
    -- Its drain ends with its next start.
    until_restart BIGINT NOT NULL DEFAULT 0,
    seen_at       BIGINT NOT NULL,
    record        TEXT NOT NULL
);

-- Every object that may be in the object store. One is whole and current exactly while it is not doomed.
CREATE TABLE parcels (
    object    TEXT PRIMARY KEY,
    kind      TEXT NOT NULL,
    subject   TEXT NOT NULL,
    sha256    TEXT,
    doomed_at BIGINT
);
CREATE UNIQUE INDEX parcels_current ON parcels (kind, subject) WHERE doomed_at IS NULL;
CREATE INDEX parcels_doomed ON parcels (doomed_at) WHERE doomed_at IS NOT NULL;

-- The host that is carrying out a request with this idempotency key.
CREATE TABLE turns (
    key_id          TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    home            TEXT NOT NULL,
    token           TEXT NOT NULL,
    PRIMARY KEY (key_id, idempotency_key)
);

-- The host that tends it, or '' while none does.
ALTER TABLE sandboxes ADD COLUMN home TEXT NOT NULL DEFAULT '';
ALTER TABLE stored ADD COLUMN home TEXT NOT NULL DEFAULT '';
ALTER TABLE reviews ADD COLUMN home TEXT NOT NULL DEFAULT '';
-- Filled in for every sandbox of a cluster.
ALTER TABLE sandboxes ADD COLUMN image_id TEXT;
ALTER TABLE stored ADD COLUMN awaits_upload BIGINT NOT NULL DEFAULT 0;

-- Set for a call into a sandbox of a cluster, whose receipts move with it.
ALTER TABLE receipts ADD COLUMN sandbox_id TEXT;
CREATE INDEX receipts_by_sandbox ON receipts (sandbox_id, created_at) WHERE sandbox_id IS NOT NULL;

{postgres} CREATE INDEX sandboxes_by_home ON sandboxes (home) WHERE gone = 0;
{postgres} CREATE INDEX sandboxes_by_image ON sandboxes (image_id) WHERE gone = 0;
{postgres} CREATE INDEX stored_by_home ON stored (home, awaits_upload) WHERE gone = 0;
{postgres} CREATE INDEX stored_by_image ON stored (image_id) WHERE gone = 0;
{postgres} CREATE INDEX reviews_by_home ON reviews (home);
