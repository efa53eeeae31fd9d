"""Others' tables and traces, into the same records."""
