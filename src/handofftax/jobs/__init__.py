"""What to run next, and the study that keeps it."""
