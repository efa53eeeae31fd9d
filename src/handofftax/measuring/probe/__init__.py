"""Probes: votes, thinking, verifiers and batches, measured on any task."""
