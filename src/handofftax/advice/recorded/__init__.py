"""Recorded runs: what a compaction costs in them, and their bill under each threshold."""
