"""Votes, thinking, verifiers and the paper's predictions, on simulated worlds whose truth is known."""
