"""Rates and comparisons from counts of trials."""
