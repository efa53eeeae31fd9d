"""Others' tables and traces, into the same records. One module a format."""
