"""Calibration: its rounds, and the schedules that choose them."""
