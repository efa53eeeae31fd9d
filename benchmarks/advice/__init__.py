"""How good the advice is, on simulated worlds whose truth is known."""
