"""Reading many transcripts down to their numbers, on several cores when there is much to read."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import takewhile
from tempfile import TemporaryFile
from typing import IO

from msgspec import structs

from handofftax.core.errors import BadInput
from handofftax.core.garbage import collected_after
from handofftax.data.files.table import Table
from handofftax.data.readers import formats
from handofftax.data.readers.packed import FileSummary, hashed, packed
from handofftax.data.readers.records import Reading

BYTES_A_PROCESS = 100_000_000
"""Starting a process takes about as long as reading this much."""
_MOST_PROCESSES = 4


Found = FileSummary | tuple[Reading, Table] | BadInput
"""A transcript's summary, all that any other file holds, or why a file cannot be read."""


def read_whole(name: str) -> tuple[Reading, Table] | BadInput:
    try:
        return formats.read(name)
    except BadInput as error:
        return error


def summarise(name: str) -> Found:
    if isinstance(found := read_whole(name), BadInput) or not (reading := found[0]).is_transcript:
        return found

    def anonymous(id: str) -> str:
        """Return an id that is the same on every machine, even for a run that is named after its file."""
        return reading.digest.hex() + id.removeprefix(name) if id.partition("#")[0] == own_name else id

    own_name = name.partition("#")[0]
    if not all(call.key for call in reading.calls):
        # Keys let a later copy of this file, which has grown, be told from a file of other runs.
        chain = os.path.realpath(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises on an unknown user)
        for call in reading.calls:
            chain = hashed(f"{chain}/{call.time}/{call.usage.prompt_tokens}").hex()
            call.key = call.key or chain
    summary = FileSummary(
        reading.format, reading.digest, packed(reading.calls, reading.agent_types, anonymous)
    )
    return structs.replace(summary, left_out=dict(+reading.left_out), needs_others=reading.needs_others)


@collected_after(10**9)
def summarise_all(sizes: Mapping[str, int]) -> dict[str, Found]:
    """Read these files, which are given with their sizes in bytes.

    The other processes are new programs. multiprocessing would import the caller's script again in each, and
    its workers outlive a parent that is killed.
    """
    # A pipe has no size, and only this process can read it.
    names = sorted(filter(sizes.get, sizes), key=sizes.__getitem__, reverse=True)
    count = max(min(usable_cores(), _MOST_PROCESSES, len(names), sum(sizes.values()) // BYTES_A_PROCESS), 1)
    found: dict[str, Found] = {}
    with ExitStack() as stack, suppress(OSError):
        if count > 1:
            queue, width = _queue_of(names, stack)
            others = [_start(queue, width, stack) for _ in range(count - 1)]
            found |= {name: summarise(name) for name in _taken_from(queue.fileno(), width)}
            for process, output in others:
                if process.wait() == 0:
                    output.seek(0)
                    found |= pickle.load(output)
    # Whatever another process could not do is done here, where an error can be shown.
    return {name: found.get(name) or summarise(name) for name in sizes}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _queue_of(names: list[str], stack: ExitStack) -> tuple[IO[bytes], int]:
    """Return a file of these names, and the width to which each is padded.

    The processes share their position in the file, so each takes the next name when it is free.
    """
    encoded = [os.fsencode(name) for name in names]
    queue, width = stack.enter_context(TemporaryFile()), max(map(len, encoded))  # noqa: SIM115
    queue.writelines(name.ljust(width, b"\0") for name in encoded)
    queue.seek(0)
    return queue, width


def _taken_from(queue: int, width: int) -> Iterator[str]:
    while padded := os.read(queue, width):
        yield os.fsdecode(padded.rstrip(b"\0"))


def _start(queue: IO[bytes], width: int, stack: ExitStack) -> tuple["subprocess.Popen[bytes]", IO[bytes]]:
    output = stack.enter_context(TemporaryFile())  # noqa: SIM115
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({width})"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen(
        command, stdin=queue, stdout=output, stderr=subprocess.DEVNULL, env=environment
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process, output


@collected_after(10**9)
def serve(width: int) -> None:
    """Summarise files from the queue on standard input, for as long as the process that asked is alive."""
    parent = os.getppid()
    names = takewhile(lambda _: os.getppid() == parent, _taken_from(sys.stdin.fileno(), width))
    pickle.dump({name: summarise(name) for name in names}, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # The other process is waiting, and freeing all that was read would only delay it.
