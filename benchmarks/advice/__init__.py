"""How good the advice is, on simulated worlds whose truth is known."""

FIRST_SEED = 7000
"""Seeds below this one were used while the method was being built."""
