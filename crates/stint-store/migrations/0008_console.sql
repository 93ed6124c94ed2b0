CREATE TABLE people (
    seq    {serial},
    id     TEXT NOT NULL UNIQUE,
    name   TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
);

CREATE TABLE sessions (
    token_digest  TEXT PRIMARY KEY,
    cookie_digest TEXT NOT NULL,
    person_id     TEXT NOT NULL REFERENCES people (id),
    expires_at    BIGINT NOT NULL
);

CREATE TABLE sign_in_links (
    digest     TEXT PRIMARY KEY,
    person_id  TEXT NOT NULL REFERENCES people (id),
    expires_at BIGINT NOT NULL
);

-- Partial, so that a create does not write to it, and no query for live sandboxes can be led to it.
CREATE INDEX sandboxes_ended ON sandboxes (account_id, seq) WHERE gone = 1;

-- The ledger added up by UTC day, as far as the line that the one row of `summed_ledger` names.
CREATE TABLE summed_ledger (
    through_seq BIGINT NOT NULL
);
INSERT INTO summed_ledger (through_seq) VALUES (0);

CREATE TABLE daily_spend (
    account_id TEXT NOT NULL,
    day        BIGINT NOT NULL,
    key_id     TEXT NOT NULL,
    product    TEXT NOT NULL,
    charged    BIGINT NOT NULL,
    PRIMARY KEY (account_id, day, key_id, product)
);

CREATE TABLE daily_label_spend (
    account_id TEXT NOT NULL,
    name       TEXT NOT NULL,
    value      TEXT NOT NULL,
    day        BIGINT NOT NULL,
    charged    BIGINT NOT NULL,
    PRIMARY KEY (account_id, name, value, day)
);
CREATE INDEX daily_label_spend_by_cost ON daily_label_spend (account_id, day, charged);

-- Of the spells of idleness that have ended.
CREATE TABLE daily_idle_savings (
    account_id TEXT NOT NULL,
    day        BIGINT NOT NULL,
    saved      BIGINT NOT NULL,
    PRIMARY KEY (account_id, day)
);

CREATE TABLE commands (
    seq        {serial},
    sandbox_id TEXT NOT NULL,
    id         TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    record     TEXT NOT NULL,
    -- Null until its end has been seen.
    ending     TEXT,
    UNIQUE (sandbox_id, id)
);
