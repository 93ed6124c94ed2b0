-- Set aside from the monthly allowance for the account's running sandboxes.
ALTER TABLE accounts ADD COLUMN reserved_traffic_bytes BIGINT NOT NULL DEFAULT 0;

CREATE TABLE traffic (
    account_id  TEXT NOT NULL,
    -- As YYYY-MM, in UTC.
    month       TEXT NOT NULL,
    sent_bytes  BIGINT NOT NULL,
    free_bytes  BIGINT NOT NULL,
    charged     BIGINT NOT NULL,
    written_off BIGINT NOT NULL,
    PRIMARY KEY (account_id, month)
);

CREATE TABLE secrets (
    key_id     TEXT NOT NULL,
    name       TEXT NOT NULL,
    -- The key whose sandboxes may use it, or the account's id if they all may.
    offered_to TEXT NOT NULL,
    record     TEXT NOT NULL,
    PRIMARY KEY (key_id, name)
);
CREATE INDEX secrets_by_offer ON secrets (offered_to);
