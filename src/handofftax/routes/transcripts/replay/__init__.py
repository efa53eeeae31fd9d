"""Replaying recorded runs to a model, to see what a handoff changes."""
