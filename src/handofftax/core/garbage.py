"""Keeps Python's cycle collector out of the way of work that makes many objects and few cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collected_after(objects: int = 50_000) -> Iterator[None]:
    """Look for cycles only once this many more objects are alive."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < objects:
        yield
        return
    gc.set_threshold(objects, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
