"""Forecasts from a curve: every chunk, threshold, note and probed rule, with its success and its bill."""
