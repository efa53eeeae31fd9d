"""What to run next, and running it: calibration, trials and work under a policy."""
