CREATE TABLE images (
    seq        {serial},
    id         TEXT NOT NULL UNIQUE,
    account_id TEXT NOT NULL,
    key_id     TEXT NOT NULL,
    name       TEXT,
    version    BIGINT,
    state      TEXT NOT NULL,
    ended_at   BIGINT,
    record     TEXT NOT NULL
);
CREATE INDEX images_by_end ON images (ended_at);
CREATE INDEX images_by_account ON images (account_id, seq);
CREATE INDEX images_by_name ON images (key_id, name, version);
CREATE INDEX images_by_state ON images (state);

CREATE TABLE image_logs (
    image_id TEXT NOT NULL,
    seq      BIGINT NOT NULL,
    record   TEXT NOT NULL,
    PRIMARY KEY (image_id, seq)
);

CREATE TABLE registry_logins (
    key_id   TEXT NOT NULL,
    registry TEXT NOT NULL,
    record   TEXT NOT NULL,
    PRIMARY KEY (key_id, registry)
);
