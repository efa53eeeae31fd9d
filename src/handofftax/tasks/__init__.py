"""Seeded episodes and their graders: one file per task."""
