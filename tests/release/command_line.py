"""`python -m handofftax`, run in this process."""

import io
import json
import runpy
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock


def command(*words):
    """The exit status, and what was printed."""
    printed, status = io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["handofftax", *map(str, words)]),
        redirect_stdout(printed),
        redirect_stderr(io.StringIO()),
    ):
        try:
            runpy.run_module("handofftax", run_name="__main__")
        except SystemExit as stop:
            status = stop.code or 0
    return status, printed.getvalue()


def json_of(*words, status=0):
    ended, printed = command(*words, "--json")
    assert ended == status, printed
    return json.loads(printed)
