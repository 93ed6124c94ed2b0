-- The database that Stint 0.1.0 left after one key had run and deleted one sandbox. Never edit it.
BEGIN TRANSACTION;
CREATE TABLE accounts (
    id     TEXT PRIMARY KEY,
    name   TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
, reserved_traffic_bytes BIGINT NOT NULL DEFAULT 0);
INSERT INTO "accounts" VALUES('e796aaf1-5fb3-41ee-903b-29376e7990c2','default','{"id":"e796aaf1-5fb3-41ee-903b-29376e7990c2","name":"default","created_at":1798225903176,"max_running":null,"max_kept":null}',0);
CREATE TABLE audit (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    account_id TEXT NOT NULL,
    key_id     TEXT,
    action     TEXT NOT NULL,
    record     TEXT NOT NULL
);
INSERT INTO "audit" VALUES(1,'e796aaf1-5fb3-41ee-903b-29376e7990c2','992e31cf-7fff-42bf-b8e3-c57e957c79c6','key.created','{"id":"f5085271-5b4f-4f76-b1ac-9f5534c1c2bf","account":"e796aaf1-5fb3-41ee-903b-29376e7990c2","key":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","at":1798225903187,"action":"key.created","actor":{"person":"root"},"target":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","detail":{"accountWide":false,"dailyLimitMicros":5000000,"name":"agent","policy":null,"readOnly":false}}');
INSERT INTO "audit" VALUES(2,'e796aaf1-5fb3-41ee-903b-29376e7990c2','992e31cf-7fff-42bf-b8e3-c57e957c79c6','sandbox.deleted','{"id":"b270fe39-703f-4a92-96d6-43c002570d6c","account":"e796aaf1-5fb3-41ee-903b-29376e7990c2","key":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","at":1798225904784,"action":"sandbox.deleted","actor":{"key":{"id":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","name":"agent","origin":{"request_id":"db08681b-d449-4045-839c-349c6abfe6a4","ip":"127.0.0.1"}}},"target":"500ded49-e47f-4bcc-b77f-ad9cde6df833","detail":{"name":"old"}}');
CREATE TABLE budget_members (
    sandbox_id TEXT NOT NULL,
    budget_id  TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, budget_id)
);
CREATE TABLE budgets (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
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
CREATE TABLE credit_grants (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    account_id TEXT NOT NULL,
    at         BIGINT NOT NULL,
    micros     BIGINT NOT NULL,
    granted_by TEXT NOT NULL
);
CREATE TABLE credit_notices (
    grant_seq BIGINT NOT NULL,
    state     TEXT NOT NULL,
    PRIMARY KEY (grant_seq, state)
);
CREATE TABLE deliveries (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    -- A webhook's id, or `email`.
    endpoint   TEXT NOT NULL,
    state      TEXT NOT NULL,
    due_at     BIGINT,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE TABLE events (
    seq         INTEGER PRIMARY KEY AUTOINCREMENT,
    account_id  TEXT NOT NULL,
    owner_id    TEXT,
    kind        TEXT NOT NULL,
    resource_id TEXT,
    at          BIGINT NOT NULL,
    record      TEXT NOT NULL
);
INSERT INTO "events" VALUES(1,'e796aaf1-5fb3-41ee-903b-29376e7990c2','992e31cf-7fff-42bf-b8e3-c57e957c79c6','sandbox.created','500ded49-e47f-4bcc-b77f-ad9cde6df833',1798225903230,'{"id":"a90b3854-541c-41af-ac5c-26589831f192","account":"e796aaf1-5fb3-41ee-903b-29376e7990c2","owner":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","caused_by":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","kind":"sandbox.created","resource":"500ded49-e47f-4bcc-b77f-ad9cde6df833","at":1798225903230,"data":{"sandbox":{"chargedMicros":0,"diskMiB":4096,"funding":"paid","id":"500ded49-e47f-4bcc-b77f-ad9cde6df833","labels":{"task":"42"},"memoryMiB":4096,"name":"old","pausable":true,"previousState":null,"region":"local","saveError":null,"state":"starting","stopReason":null,"vcpu":2}}}');
INSERT INTO "events" VALUES(2,'e796aaf1-5fb3-41ee-903b-29376e7990c2','992e31cf-7fff-42bf-b8e3-c57e957c79c6','sandbox.running','500ded49-e47f-4bcc-b77f-ad9cde6df833',1798225903565,'{"id":"5afb74a8-f1ab-405d-b404-7bb92b1db7ba","account":"e796aaf1-5fb3-41ee-903b-29376e7990c2","owner":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","caused_by":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","kind":"sandbox.running","resource":"500ded49-e47f-4bcc-b77f-ad9cde6df833","at":1798225903565,"data":{"sandbox":{"chargedMicros":0,"diskMiB":4096,"funding":"paid","id":"500ded49-e47f-4bcc-b77f-ad9cde6df833","labels":{"task":"42"},"memoryMiB":4096,"name":"old","pausable":true,"previousState":"starting","region":"local","saveError":null,"state":"running","stopReason":null,"vcpu":2}}}');
INSERT INTO "events" VALUES(3,'e796aaf1-5fb3-41ee-903b-29376e7990c2','992e31cf-7fff-42bf-b8e3-c57e957c79c6','sandbox.stopped','500ded49-e47f-4bcc-b77f-ad9cde6df833',1798225904784,'{"id":"31ee3e63-7a90-4f29-b5f8-ddbaf22fb173","account":"e796aaf1-5fb3-41ee-903b-29376e7990c2","owner":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","caused_by":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","kind":"sandbox.stopped","resource":"500ded49-e47f-4bcc-b77f-ad9cde6df833","at":1798225904784,"data":{"sandbox":{"chargedMicros":11,"diskMiB":4096,"funding":"paid","id":"500ded49-e47f-4bcc-b77f-ad9cde6df833","labels":{"task":"42"},"memoryMiB":4096,"name":"old","pausable":true,"previousState":"running","region":"local","saveError":null,"state":"stopped","stopReason":"requested","vcpu":2}}}');
INSERT INTO "events" VALUES(4,'e796aaf1-5fb3-41ee-903b-29376e7990c2','992e31cf-7fff-42bf-b8e3-c57e957c79c6','sandbox.deleted','500ded49-e47f-4bcc-b77f-ad9cde6df833',1798225904784,'{"id":"a36ec1ab-3198-43bb-a1ba-c5bfa47fb97d","account":"e796aaf1-5fb3-41ee-903b-29376e7990c2","owner":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","caused_by":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","kind":"sandbox.deleted","resource":"500ded49-e47f-4bcc-b77f-ad9cde6df833","at":1798225904784,"data":{"sandbox":{"chargedMicros":11,"diskMiB":4096,"funding":"paid","id":"500ded49-e47f-4bcc-b77f-ad9cde6df833","labels":{"task":"42"},"memoryMiB":4096,"name":"old","pausable":true,"previousState":"running","region":"local","saveError":null,"state":"stopped","stopReason":"requested","vcpu":2}}}');
CREATE TABLE fleets (
    owner_id        TEXT PRIMARY KEY,
    active          BIGINT NOT NULL DEFAULT 0,
    kept            BIGINT NOT NULL DEFAULT 0,
    footprint_bytes BIGINT NOT NULL DEFAULT 0
, stored BIGINT NOT NULL DEFAULT 0);
INSERT INTO "fleets" VALUES('e796aaf1-5fb3-41ee-903b-29376e7990c2',0,0,0,0);
INSERT INTO "fleets" VALUES('992e31cf-7fff-42bf-b8e3-c57e957c79c6',0,0,0,0);
CREATE TABLE image_logs (
    image_id TEXT NOT NULL,
    seq      BIGINT NOT NULL,
    record   TEXT NOT NULL,
    PRIMARY KEY (image_id, seq)
);
CREATE TABLE images (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    account_id TEXT NOT NULL,
    key_id     TEXT NOT NULL,
    name       TEXT,
    version    BIGINT,
    state      TEXT NOT NULL,
    ended_at   BIGINT,
    record     TEXT NOT NULL
);
CREATE TABLE keys (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    account_id TEXT NOT NULL REFERENCES accounts (id),
    digest     TEXT NOT NULL UNIQUE,
    record     TEXT NOT NULL
);
INSERT INTO "keys" VALUES(1,'992e31cf-7fff-42bf-b8e3-c57e957c79c6','e796aaf1-5fb3-41ee-903b-29376e7990c2','6d04516c3113d60877fbb215fd2f29678baa2790cdb411fe2982d7568da92e68','{"id":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","account":"e796aaf1-5fb3-41ee-903b-29376e7990c2","name":"agent","read_only":false,"account_wide":false,"policy":null,"created_at":1798225903177,"revoked":null}');
CREATE TABLE labels (
    sandbox_id TEXT NOT NULL,
    name       TEXT NOT NULL,
    value      TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, name)
);
INSERT INTO "labels" VALUES('500ded49-e47f-4bcc-b77f-ad9cde6df833','task','42');
CREATE TABLE ledger (
    seq         INTEGER PRIMARY KEY AUTOINCREMENT,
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
INSERT INTO "ledger" VALUES(1,1798225904784,'e796aaf1-5fb3-41ee-903b-29376e7990c2','992e31cf-7fff-42bf-b8e3-c57e957c79c6','500ded49-e47f-4bcc-b77f-ad9cde6df833','compute',11,0,1241,9387,11);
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
CREATE TABLE migrations (version BIGINT PRIMARY KEY);
INSERT INTO "migrations" VALUES(1);
INSERT INTO "migrations" VALUES(2);
INSERT INTO "migrations" VALUES(3);
INSERT INTO "migrations" VALUES(4);
INSERT INTO "migrations" VALUES(5);
INSERT INTO "migrations" VALUES(6);
INSERT INTO "migrations" VALUES(7);
CREATE TABLE previews (
    sandbox_id TEXT NOT NULL,
    port       BIGINT NOT NULL,
    record     TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, port)
);
CREATE TABLE purses (
    id              TEXT PRIMARY KEY,
    limit_micros    BIGINT,
    spent           BIGINT NOT NULL DEFAULT 0,
    held            BIGINT NOT NULL DEFAULT 0,
    holders         BIGINT NOT NULL DEFAULT 0,
    renewal_reserve BIGINT NOT NULL DEFAULT 0
);
INSERT INTO "purses" VALUES('e796aaf1-5fb3-41ee-903b-29376e7990c2',NULL,11,0,0,0);
INSERT INTO "purses" VALUES('992e31cf-7fff-42bf-b8e3-c57e957c79c6',5000000,11,0,0,0);
CREATE TABLE receipts (
    key_id          TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    created_at      BIGINT NOT NULL,
    record          TEXT NOT NULL,
    PRIMARY KEY (key_id, idempotency_key)
);
CREATE TABLE registry_logins (
    key_id   TEXT NOT NULL,
    registry TEXT NOT NULL,
    record   TEXT NOT NULL,
    PRIMARY KEY (key_id, registry)
);
CREATE TABLE reviews (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    sandbox_id TEXT NOT NULL
);
CREATE TABLE sandboxes (
    seq             INTEGER PRIMARY KEY AUTOINCREMENT,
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
INSERT INTO "sandboxes" VALUES(1,'500ded49-e47f-4bcc-b77f-ad9cde6df833','e796aaf1-5fb3-41ee-903b-29376e7990c2','992e31cf-7fff-42bf-b8e3-c57e957c79c6','old','stopped',0,1,1798225904784,0,11,0,NULL,'{"id":"500ded49-e47f-4bcc-b77f-ad9cde6df833","account":"e796aaf1-5fb3-41ee-903b-29376e7990c2","key":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","boundary":"container","emulated":false,"image":"v1-c7baf5a6353a4cdace5205a5fa4f6f055d684702551b895b3bf2ee357835ffae","size":{"vcpu":2,"memory_mib":4096,"disk_mib":4096,"cpu":"shared","cpu_floor_millis":50},"settings":{"name":"old","labels":{"task":"42"},"env":{},"user":"sandbox","auto_wake":true,"idle_seconds":300,"idle_mode":"activity","on_idle":"pause","delete_after_stop_seconds":0,"persistent":false,"timeout_seconds":0,"on_lease_end":"pause","max_total_cost":null,"retention_days":null,"network":{"internet":true,"allow":[],"deny":[],"connect":[]},"secrets":null},"rates":{"name":"active","cpu_used":25000,"cpu_reserved":0,"memory":7500,"disk_stored":80000,"disk_reserved":0,"traffic_out":20000,"traffic_allowance_gib":100},"meter":{"total":{"running_ms":1241,"cpu_us":9387},"this_boot":{"running_ms":1241,"cpu_us":9387},"read_at":1798225904784,"stored_bytes":0,"kept_through":null,"kept_ms":0,"byte_ms":0,"compute":{"charged":11,"written_off":0},"storage":{"charged":0,"written_off":0},"hold":null,"traffic":{"total":{"sent_bytes":0,"received_bytes":0},"this_boot":{"sent_bytes":0,"received_bytes":0},"billable_bytes":0,"cost":{"charged":0,"written_off":0},"day_began":null,"day_bytes":0,"reserved_bytes":0,"held":0,"grant":{"until_sent_bytes":0,"until_total_bytes":536870912000,"last":null}},"earlier":{"used":{"running_ms":0,"cpu_us":0},"memory_mib_ms":0,"compute":0,"storage":0}},"network":{"version":1,"updated_at":1798225903230,"ceiling":null,"secrets":[]},"state":"stopped","halting":null,"stop_reason":"requested","caused_by":"992e31cf-7fff-42bf-b8e3-c57e957c79c6","boot":1,"has_disk":false,"from":null,"inherited_ms":0,"volumes":[],"saving":"unsaved","used":true,"created_at":1798225903226,"ready_at":1798225903565,"last_active_at":1798225904755,"lease_end":null,"paused_at":null,"ended_at":1798225904784,"deleted_at":1798225904784}');
CREATE TABLE secrets (
    key_id     TEXT NOT NULL,
    name       TEXT NOT NULL,
    -- The key whose sandboxes may use it, or the account's id if they all may.
    offered_to TEXT NOT NULL,
    record     TEXT NOT NULL,
    PRIMARY KEY (key_id, name)
);
CREATE TABLE stored (
    seq             INTEGER PRIMARY KEY AUTOINCREMENT,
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
CREATE TABLE terms (
    id     BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);
INSERT INTO "terms" VALUES(1,'{"rates":{"name":"active","cpu_used":25000,"cpu_reserved":0,"memory":7500,"disk_stored":80000,"disk_reserved":0,"traffic_out":20000,"traffic_allowance_gib":100},"max_running":100,"max_kept":1000,"daily_traffic_mib":512000}');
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
CREATE TABLE volume_holders (
    volume_id  TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    PRIMARY KEY (volume_id, sandbox_id)
);
CREATE TABLE webhooks (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    account_id TEXT NOT NULL,
    key_id     TEXT NOT NULL,
    record     TEXT NOT NULL
);
CREATE UNIQUE INDEX sandboxes_by_held_name ON sandboxes (account_id, name) WHERE gone = 0 AND name IS NOT NULL;
CREATE INDEX sandboxes_kept ON sandboxes (account_id, key_id, seq) WHERE gone = 0;
CREATE INDEX sandboxes_by_key ON sandboxes (key_id, seq);
CREATE INDEX labels_by_value ON labels (name, value);
CREATE INDEX budget_members_by_budget ON budget_members (budget_id);
CREATE INDEX ledger_by_key ON ledger (key_id, at, seq);
CREATE INDEX receipts_by_age ON receipts (created_at);
CREATE INDEX events_by_resource ON events (resource_id);
CREATE INDEX ledger_by_account ON ledger (account_id, at, seq);
CREATE INDEX events_by_account ON events (account_id, seq);
CREATE INDEX audit_by_account ON audit (account_id, seq);
CREATE INDEX webhooks_by_account ON webhooks (account_id, seq);
CREATE INDEX deliveries_by_endpoint ON deliveries (endpoint, seq);
CREATE INDEX deliveries_due ON deliveries (endpoint, due_at, seq) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_ended ON deliveries (created_at) WHERE due_at IS NULL;
CREATE INDEX secrets_by_offer ON secrets (offered_to);
CREATE INDEX stored_by_account ON stored (account_id, kind, seq) WHERE interim = 0;
CREATE INDEX stored_by_key ON stored (key_id, seq) WHERE interim = 0;
CREATE INDEX stored_by_host_id ON stored (host_id);
CREATE INDEX stored_due ON stored (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX images_by_end ON images (ended_at);
CREATE INDEX images_by_account ON images (account_id, seq);
CREATE INDEX images_by_name ON images (key_id, name, version);
CREATE INDEX images_by_state ON images (state);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('keys',1);
INSERT INTO "sqlite_sequence" VALUES('reviews',0);
INSERT INTO "sqlite_sequence" VALUES('audit',2);
INSERT INTO "sqlite_sequence" VALUES('sandboxes',1);
INSERT INTO "sqlite_sequence" VALUES('events',4);
INSERT INTO "sqlite_sequence" VALUES('ledger',1);
COMMIT;
