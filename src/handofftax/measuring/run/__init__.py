"""Doing a task's work under a policy, and writing its answers."""
