"""Each policy's worth, from whole-run outcomes."""
