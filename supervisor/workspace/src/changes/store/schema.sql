-- Version 1 of a store. A node is laid out as node.rs says, and `at` is a time in milliseconds since 1970.

-- Each version of a file's bytes or a link's target, once. Without bytes, it is a file in the directory `large`.
CREATE TABLE contents (digest BLOB NOT NULL UNIQUE, size INTEGER NOT NULL, bytes BLOB);
CREATE INDEX large ON contents (size) WHERE bytes IS NULL;

-- Each path as the last scan saw it, and the trees that have been scanned.
CREATE TABLE known (path BLOB PRIMARY KEY, node BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE roots (path BLOB PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;

-- A change gets its id when it is closed. Until then, `open` says how to scan for it. A long command has several
-- changes, with the same `recording`.
CREATE TABLE changes (
    key INTEGER PRIMARY KEY,
    id INTEGER UNIQUE,
    recording INTEGER NOT NULL,
    at INTEGER NOT NULL,
    is_overlapped INTEGER NOT NULL DEFAULT 0,
    about TEXT NOT NULL,
    open TEXT
);
CREATE INDEX changes_by_time ON changes (at);
CREATE INDEX changes_by_recording ON changes (recording);
CREATE TABLE edits (
    change INTEGER NOT NULL REFERENCES changes ON DELETE CASCADE,
    path BLOB NOT NULL,
    before BLOB,
    after BLOB,
    PRIMARY KEY (change, path)
) WITHOUT ROWID;
-- The secrets that a change's files and paths hold anyway, so that a diff can be redacted without their variables.
CREATE TABLE secrets (
    change INTEGER NOT NULL REFERENCES changes ON DELETE CASCADE,
    spelling BLOB NOT NULL,
    PRIMARY KEY (change, spelling)
) WITHOUT ROWID;

-- The version of a file before each write of a file tool.
CREATE TABLE history (id INTEGER PRIMARY KEY, at INTEGER NOT NULL, record TEXT NOT NULL, digest BLOB);
CREATE INDEX history_by_time ON history (at);

-- The snapshots of lasting sandboxes. Each path begins with the name of a part, such as `work`.
CREATE TABLE snapshots (key INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, at INTEGER NOT NULL, workspace BLOB);
CREATE TABLE snapshot_paths (
    snapshot INTEGER NOT NULL REFERENCES snapshots ON DELETE CASCADE,
    path BLOB NOT NULL,
    node BLOB NOT NULL,
    PRIMARY KEY (snapshot, path)
) WITHOUT ROWID;

CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
