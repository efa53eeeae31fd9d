"""What others' tables and traces support: estimates, warnings, and advice where parts can be combined."""
