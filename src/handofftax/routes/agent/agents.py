"""A user's agent, run once: as a command or as a Python function."""

import asyncio
import contextlib
import inspect
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

from handofftax.core.calls import Fault
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.core.secrets import HIDDEN, hide_command, secrets_of_command
from handofftax.integrations.overflow import failing_on_overflow
from handofftax.integrations.policies import POLICY_VARIABLE
from handofftax.routes.agent.estimate.runs import AgentOutcome
from handofftax.routes.agent.fingerprint import Fingerprint, fingerprint_of_command, fingerprint_of_function
from handofftax.routes.agent.inputs import case_text
from handofftax.routes.agent.last_line import read_outcome

AgentSource = str | Sequence[str] | Callable[[Any, Policy], Any]

_TAIL_BYTES = 4_000_000
_QUOTED_CHARACTERS = 400
_SECONDS_TO_TIDY_UP = 1.0
_SHELL_WORDS = ("|", "||", "&&", ";", ">", ">>", "<", "2>&1", "&")
PLACEHOLDER = re.compile(rf"{re.escape(HIDDEN)}(?:-\d+)?\]")
"""What stands in a stored command where a key was."""


class Crash(Fault):
    """The agent itself broke off, as against ending with a result that cannot be used."""


class Agent(Protocol):
    name: str
    """The name that people and the study see. No key is in it."""
    fingerprint: Fingerprint
    """Its files as they were before it first ran."""

    def is_named(self, stored: str) -> bool:
        """Return whether a study's name for its agent is this one's, whatever keys were hidden in it."""

    async def __call__(self, case: Any, policy: Policy, number: int, /) -> AgentOutcome:
        """Run one case, and raise `Fault` where there is no outcome. Cancelling this ends the run."""


def make_agent(source: AgentSource) -> Agent:
    return Function(source) if callable(source) else CommandAgent(source)


class CommandAgent:
    def __init__(self, command: str | Sequence[str], folder: str | None = None) -> None:
        try:
            self.words = shlex.split(command) if isinstance(command, str) else [*map(os.fspath, command)]
        except (ValueError, TypeError) as error:
            raise BadInput(f"The command cannot be split into words: {error}.") from None
        self.folder = folder or str(Path.cwd())
        self.name = hide_command(shlex.join(self.words))
        if not self.words:
            raise BadInput("The command is empty.")
        if shell := next((word for word in self.words if word in _SHELL_WORDS), None):
            raise BadInput(
                f"The command runs without a shell, so {shell!r} would do nothing. Use sh -c '...'."
            )
        program = self.words[0]
        if not shutil.which(Path(self.folder, program) if os.sep in program else program):
            advice = " To set a variable, begin with `env`." if "=" in program else ""
            raise BadInput(
                f"Cannot run {hide_command(program)!r}: it is not found, or not executable.{advice}"
            )
        self.fingerprint = fingerprint_of_command(self.words, Path(self.folder))

    def is_named(self, stored: str) -> bool:
        try:
            words = shlex.split(stored)
        except ValueError:
            return False
        patterns = [".*".join(map(re.escape, PLACEHOLDER.split(word))) for word in words]
        return stored == self.name or (
            len(words) == len(self.words)
            and all(re.fullmatch(*each, re.DOTALL) for each in zip(patterns, self.words, strict=True))
        )

    async def __call__(self, case: Any, policy: Policy, number: int, /) -> AgentOutcome:
        variables = {
            "HANDOFFTAX_CASE": case_text(case),
            POLICY_VARIABLE: json.dumps(policy.to_dict()),
            "HANDOFFTAX_RUN": str(number),
        }
        # Files, not pipes: a child left behind would hold a pipe open for ever.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                process = subprocess.Popen(
                    self.words,
                    cwd=self.folder,
                    env={**os.environ, **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=errors,
                    start_new_session=True,
                )
            except OSError as error:
                raise Fault(f"it could not start: {error.strerror}") from None
            status = await _finish(process)
            line, complaint = _last_line(output), _last_line(errors)
        hide = partial(_without_keys, case=case, command=shlex.join(self.words))
        try:
            # An agent may well exit with 1 when it fails its case. That is an outcome, if it printed one.
            return read_outcome(json.loads(line), self.folder, policy)
        except Fault as fault:
            problem = hide(fault.reason)
        except BadInput:
            raise
        except (ValueError, RecursionError):
            problem = f"its last line is not JSON: {hide(line)[:80]!r}" if line else "it printed nothing"
        if status:
            problem = f"it was ended by signal {-status}" if status < 0 else f"it exited with status {status}"
        if complaint:
            problem += f" ({hide(complaint)[-_QUOTED_CHARACTERS:]})"
        raise (Crash if status else Fault)(problem)


async def _finish(process: subprocess.Popen[bytes]) -> int:
    """Wait for the process, and leave nothing of its group running, however the wait ends."""
    ended = _in_thread(process.wait)
    try:
        status: int = await asyncio.shield(ended)
        return status
    except asyncio.CancelledError:
        _signal_group(process, signal.SIGTERM)
        await asyncio.wait([ended], timeout=_SECONDS_TO_TIDY_UP)
        raise
    finally:
        _signal_group(process, getattr(signal, "SIGKILL", signal.SIGTERM))


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, number)


def _last_line(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return file.read().decode("utf-8-sig", errors="replace").rstrip().rpartition("\n")[2].rpartition("\r")[2]


class Function:
    def __init__(self, function: Callable[[Any, Policy], Any]) -> None:
        self._function = failing_on_overflow(function)
        named = function if hasattr(function, "__qualname__") else type(function)
        self.name = f"{named.__module__}.{named.__qualname__}()"
        try:
            inspect.signature(function).bind(None, None)
        except TypeError as error:
            raise BadInput(f"An agent is called as agent(case, policy): {error}.") from None
        self.fingerprint = fingerprint_of_function(function)

    def is_named(self, stored: str) -> bool:
        return stored == self.name

    async def __call__(self, case: Any, policy: Policy, number: int, /) -> AgentOutcome:
        own_case, policy = deepcopy((case, policy))  # The agent may change them.
        try:
            returned = await _in_thread(lambda: self._function(own_case, policy))
            returned = await returned if inspect.isawaitable(returned) else returned
            plain = json.loads(json.dumps(returned, default=_plain))
        except (Exception, SystemExit) as error:
            words = _without_keys(str(error), case)[:_QUOTED_CHARACTERS]
            raise Crash(f"it raised {type(error).__name__}: {words}") from None
        try:
            return read_outcome(plain, policy=policy)
        except Fault as fault:
            raise Fault(_without_keys(fault.reason, case)) from None


def _plain(value: Any) -> Any:
    """Convert numpy's numbers and arrays, an SDK's usage, and paths, so that JSON can hold them."""
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return getattr(value, method)()
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)


def _in_thread(work: Callable[[], Any]) -> asyncio.Future[Any]:
    """Run work in a daemon thread, so that a function that never returns cannot keep the program alive."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            # An event loop cannot pass on an exit or a StopIteration.
            passes = isinstance(error, Exception | KeyboardInterrupt) and not isinstance(error, StopIteration)
            future.set_exception(error if passes else RuntimeError(repr(error)))

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


def _without_keys(text: str, case: Any, command: str = "") -> str:
    """Hide the keys in a crash's text, among them those of the command, the environment and the case."""
    secrets = secrets_of_command(command)
    secrets.learn([dict(os.environ), case, text])
    hidden: str = secrets.hide(text)
    return hidden
