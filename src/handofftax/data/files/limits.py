"""How much a file may hold. docs/reference.md states these."""

MAX_BYTES = 2 * 1024**3
"""The limit on a file, and on all that an archive expands to."""
MAX_EXPANSION = 300
"""Bytes out for each byte of an archive, once it has expanded past FREE_EXPANSION."""
FREE_EXPANSION = 128 * 1024**2
MAX_LINE = 128 * 1024**2
"""The limit on one line of a transcript, which is read as a stream and may be of any size."""
MAX_MEMBERS = 1_000_000
MAX_NESTING = 200
MAX_COLUMNS = 10_000
MAX_CELLS = 200_000_000
MAX_SHEET_CELLS = 30_000_000


def expansion_allowed(packed_bytes: int) -> int:
    return min(MAX_BYTES, max(FREE_EXPANSION, MAX_EXPANSION * packed_bytes))
