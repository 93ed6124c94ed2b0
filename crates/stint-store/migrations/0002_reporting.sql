CREATE INDEX ledger_by_account ON ledger (account_id, at, seq);

-- The warnings about credit that were given since an account's latest grant.
CREATE TABLE credit_notices (
    grant_seq BIGINT NOT NULL,
    state     TEXT NOT NULL,
    PRIMARY KEY (grant_seq, state)
);

-- Keyed by time first, so that a round of samples and their expiry each touch few pages.
CREATE TABLE loads (
    step_ms           BIGINT NOT NULL,
    at                BIGINT NOT NULL,
    sandbox_id        TEXT NOT NULL,
    samples           BIGINT NOT NULL,
    running_ms        BIGINT NOT NULL,
    cpu_us            BIGINT NOT NULL,
    peak_millicores   BIGINT NOT NULL,
    memory_sum_bytes  BIGINT NOT NULL,
    peak_memory_bytes BIGINT NOT NULL,
    PRIMARY KEY (step_ms, at, sandbox_id)
);

-- One row: the settings of the server that started last.
CREATE TABLE terms (
    id     BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);
