CREATE TABLE projects (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    slug TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    -- From the data directory if Studio made the project, so that a copy of the data works anywhere.
    path TEXT NOT NULL UNIQUE,
    -- If Studio made it: a random text that the directory holds too.
    mark TEXT,
    created_at TEXT NOT NULL
) STRICT;

CREATE TABLE commands (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER REFERENCES projects ON DELETE CASCADE,
    command TEXT NOT NULL,
    status TEXT NOT NULL,
    run_id TEXT,
    started_at TEXT NOT NULL,
    duration_ms INTEGER,
    metadata TEXT NOT NULL
) STRICT;

-- Each also orders by id, which a page of the list goes by.
CREATE INDEX commands_by_project ON commands (project);
CREATE INDEX commands_by_kind ON commands (command);
CREATE INDEX commands_by_project_and_kind ON commands (project, command);
CREATE INDEX commands_by_run ON commands (project, run_id) WHERE run_id IS NOT NULL;
CREATE INDEX commands_running ON commands (status) WHERE status = 'running';

CREATE TABLE output (
    id INTEGER PRIMARY KEY,
    command INTEGER NOT NULL REFERENCES commands ON DELETE CASCADE,
    text TEXT NOT NULL
) STRICT;

CREATE INDEX output_by_command ON output (command);

-- An index of each project's journals.
CREATE TABLE runs (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    run_id TEXT NOT NULL,
    -- How many records Studio has seen written, and the SHA-256 of the last.
    records INTEGER NOT NULL DEFAULT 0,
    head TEXT,
    PRIMARY KEY (project, run_id)
) STRICT, WITHOUT ROWID;
