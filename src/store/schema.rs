//! The tables of the state database. A change to them needs a new version and a migration.

pub const VERSION: u32 = 1;

pub const RUNS: &str = "
CREATE TABLE runs (
    -- Counts up, whatever the clock does.
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    started_ms INTEGER NOT NULL,
    exit_code INTEGER NOT NULL,
    -- The folder of its reports.
    out TEXT NOT NULL,
    -- Its report.json, with no tests.
    head TEXT NOT NULL
);
CREATE TABLE run_backends (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    backend TEXT NOT NULL,
    status TEXT NOT NULL,
    -- A JSON object: how many tests had each outcome.
    counts TEXT NOT NULL,
    PRIMARY KEY (run, backend)
) WITHOUT ROWID;
CREATE TABLE tests (
    key INTEGER PRIMARY KEY,
    backend TEXT NOT NULL,
    suite TEXT NOT NULL,
    name TEXT NOT NULL,
    -- These two are of the last time that it ran.
    outcome TEXT NOT NULL,
    duration_ms INTEGER,
    -- The code fingerprint and the hash of the command with which it last passed.
    passed_with INTEGER,
    passed_as INTEGER,
    UNIQUE (backend, suite, name)
);
CREATE TABLE results (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    test INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    duration_ms INTEGER NOT NULL,
    log TEXT,
    signature TEXT,
    -- The result as in report.json, where it has more to say than these columns.
    whole TEXT,
    PRIMARY KEY (run, test)
) WITHOUT ROWID;
CREATE INDEX results_by_signature ON results (signature, run) WHERE signature IS NOT NULL;
CREATE TABLE loadouts (key INTEGER PRIMARY KEY, files BLOB NOT NULL UNIQUE);
CREATE TABLE healthy (backend TEXT PRIMARY KEY, state TEXT NOT NULL);
";
