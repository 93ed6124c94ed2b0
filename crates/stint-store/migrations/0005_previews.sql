CREATE TABLE previews (
    sandbox_id TEXT NOT NULL,
    port       BIGINT NOT NULL,
    record     TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, port)
);
