"""The public functions: one file a command, and what they share."""
