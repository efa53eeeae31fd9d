"""The file format. A study's version is the number of these scripts that it has had. Append; never edit."""

APPLICATION_ID = 0x48544158  # "HTAX"

MIGRATIONS: tuple[str, ...] = (
    """
    CREATE TABLE documents (
        kind TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL,
        UNIQUE (kind, name)
    );
    -- One calibration, trial or run, with its own budget.
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY, config TEXT NOT NULL, name TEXT NOT NULL,
        UNIQUE (config, name)
    );
    CREATE TABLE messages (digest BLOB NOT NULL UNIQUE, role TEXT NOT NULL, content TEXT NOT NULL);
    CREATE TABLE calls (
        id INTEGER PRIMARY KEY,
        job INTEGER NOT NULL REFERENCES jobs,
        design TEXT NOT NULL, episode INTEGER NOT NULL, step INTEGER NOT NULL,
        kind TEXT NOT NULL, sample INTEGER NOT NULL,
        request BLOB NOT NULL,
        -- The prompt is the first `kept` messages of call `parent`'s, then the digests in `added`.
        parent INTEGER, kept INTEGER NOT NULL, added BLOB NOT NULL,
        -- stop, capped, refused, or window: the prompt did not fit, and `window` is the limit if stated.
        finish TEXT NOT NULL, window INTEGER,
        text TEXT NOT NULL,
        prompt_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
        cached_tokens INTEGER, cache_write_tokens INTEGER, reasoning_tokens INTEGER,
        served_by TEXT NOT NULL, flags TEXT NOT NULL, usd REAL,
        UNIQUE (job, design, episode, step, kind, sample)
    );
    CREATE TABLE faults (job INTEGER NOT NULL REFERENCES jobs, load INTEGER NOT NULL, reason TEXT NOT NULL);
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        job INTEGER NOT NULL REFERENCES jobs,
        design TEXT NOT NULL, episode INTEGER NOT NULL,
        policy TEXT NOT NULL, forked INTEGER NOT NULL,
        -- NULL while unfinished; then done, or window.
        ending TEXT,
        UNIQUE (job, design, episode)
    );
    CREATE TABLE grades (
        run INTEGER NOT NULL REFERENCES runs,
        kind TEXT NOT NULL, step INTEGER NOT NULL,
        position INTEGER NOT NULL, generation INTEGER NOT NULL, chunk INTEGER NOT NULL,
        note_tokens INTEGER NOT NULL, load INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
        capped INTEGER NOT NULL, answer TEXT NOT NULL, checks INTEGER NOT NULL REFERENCES verdicts,
        PRIMARY KEY (run, kind, step)
    ) WITHOUT ROWID;
    -- The few distinct JSON objects of named checks.
    CREATE TABLE verdicts (id INTEGER PRIMARY KEY, checks TEXT NOT NULL UNIQUE);
    """,
    """
    -- JSON, and NULL for text alone: [the calls, the id of the call answered, whether the tool failed].
    ALTER TABLE messages ADD COLUMN tool_use TEXT;
    -- JSON: [name, description, parameters] for each tool.
    CREATE TABLE toolsets (digest BLOB NOT NULL UNIQUE, tools TEXT NOT NULL);
    ALTER TABLE calls ADD COLUMN toolset BLOB;
    -- JSON: [id, name, arguments] for each call in the reply.
    ALTER TABLE calls ADD COLUMN tool_calls TEXT;
    """,
    """
    -- These notes were used before the content of notes was checked, and later calls were built on them.
    UPDATE calls SET flags = trim(flags || ' trusted_note') WHERE kind = 'note';
    -- The columns of a workload, as compressed numpy arrays.
    CREATE TABLE arrays (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    """,
    """
    -- The numbers of each transcript that was read, as MessagePack. `place` is made of hashes of its path,
    -- and `stamp` is a hash of its size, its times and the version of the readers.
    CREATE TABLE transcripts (place BLOB PRIMARY KEY, stamp BLOB NOT NULL, summary BLOB NOT NULL);
    """,
    """
    -- The start of the right answer, for a step that failed a check. The report shows it.
    ALTER TABLE grades ADD COLUMN expected TEXT;
    """,
)
