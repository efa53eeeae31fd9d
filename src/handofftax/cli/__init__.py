"""The command line: parse, call, print."""

import gc
import os
import re
import shlex
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from handofftax.cli import output
from handofftax.core.errors import BadInput, HandoffTaxError
from handofftax.core.garbage import collected_after

COMMANDS = {
    "advise": "Start here: advice from transcripts, a task or a file of records.",
    "measure": "Calibrate, probe or replay into a study, without planning.",
    "plan": "Forecast every design and choose one, with no model call.",
    "trial": "Test the forecast on held-out work; with --gate, as a check in CI.",
    "run": "Run a task, or answer a file of records, under a policy.",
    "fit": "Estimate what your own tables and traces support.",
    "tune": "Find the policy for your own agent, from its whole runs.",
    "report": "Write one HTML page of a study, or of several side by side.",
    "export": "Write a policy, a coding agent's setting, framework code or the calls.",
    "paper": "Recompute the paper's numbers and figures.",
}
INTERRUPTED = 130

_RESUMABLE = ("advise", "measure", "trial", "run", "tune")
_SIGNS_OF_A_KEY = {
    "--header": ".",
    "--proxy": "[@?]",
    "--base-url": "[@?]",
    "--command": r"(?i)key|secret|bearer|\bsk-",
}


def _version() -> str:
    from importlib.metadata import version

    return version("handofftax")


def make_app() -> App:
    app = App(
        name="handofftax",
        help="Should your LLM agent carry on, or hand off to a fresh one? Measure it.",
        help_epilogue="With --json, any command prints one JSON object and nothing else.",
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for order, (name, summary) in enumerate(COMMANDS.items()):
        app.command(f"handofftax.cli.commands:{name}", name=name, help=summary, sort_key=order)
    return app


def execute(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    words = [word for word in arguments if word != "--json"]
    with output.mode(as_json=len(words) < len(arguments)):
        try:
            return int(make_app()(words, exit_on_error=False, print_error=False) or 0)
        except CycloptsError as error:
            helpful = " ".join(["handofftax", *(word for word in words[:1] if word in COMMANDS), "--help"])
            return _fail(BadInput(f"{_without_secrets(str(error), words)} See `{helpful}`.", "usage"))
        except HandoffTaxError as error:
            return _fail(error)
        except KeyboardInterrupt:
            output.show_error("interrupted", _how_to_resume(words))
            return INTERRUPTED


def _fail(error: HandoffTaxError) -> int:
    output.show_error(error.code, error.message)
    return error.exit_status


def _secrets(words: Sequence[str]) -> list[str]:
    """Return the arguments that may hold a key. A plain URL does not."""
    spread = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    flagged = [(value, _SIGNS_OF_A_KEY[name]) for name, value in pairwise(spread) if name in _SIGNS_OF_A_KEY]
    return [value for value, sign in flagged if re.search(sign, value)]


def _without_secrets(text: str, words: Sequence[str]) -> str:
    for secret in filter(None, _secrets(words)):
        text = text.replace(secret, "...")
    return text


def _how_to_resume(words: Sequence[str]) -> str:
    if not words or words[0] not in _RESUMABLE:
        return "Interrupted."
    if words[0] == "trial" and "--gate" in words:
        return "Interrupted, so the gate did not pass. A gate does not resume: the next one starts afresh."
    command = shlex.join(["handofftax", *(_without_secrets(word, words) for word in words)])
    return f"Interrupted. Every finished call is saved. To resume, run the same command again:\n  {command}"


@collected_after()
def main() -> NoReturn:
    try:
        status = execute(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough.
        os._exit(0)
    if status == INTERRUPTED:
        # The study is closed by now. A model may still be busy in a thread, and is not waited for.
        sys.stderr.flush()
        os._exit(status)
    gc.freeze()  # Python would otherwise look through every object for cycles as it exits.
    sys.exit(status)
