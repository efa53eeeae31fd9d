"""The mathematics of "Attention Tax, Handoff Tax" (arXiv 2610.06069)."""
