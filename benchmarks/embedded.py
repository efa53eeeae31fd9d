"""The embedded model beside llama-server, on the same file and work: `python -m benchmarks.embedded [SLOTS]`.

The work is the quick task under one agent and under a chain, through the whole loop, less the loading of the
model. By default each is timed with one conversation at a time and with four, to see whether batching pays.
`make test-servers` installs llama-server.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

from handofftax.core.budget import Budget
from handofftax.core.policy import ONE_AGENT, Assignment, Policy
from handofftax.measuring.setup import make_setup
from handofftax.options.shared import SetupOptions
from handofftax.study.session import open_session
from handofftax.study.store import Study
from tests.servers.programs import SMALL_MODEL, llama_server

EPISODES, DEPTH, WINDOW = 4, 16, 2048


def cpu_seconds():
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (own, *own.children(recursive=True)))


async def work(**options):
    """Seconds, seconds of CPU, and the prompt tokens that were read afresh."""
    setup = make_setup("rooms", SetupOptions(window=WINDOW, **options))
    policies = (ONE_AGENT, Policy(chunk=4, note_tokens=setup.task.note_tokens[-1]))
    assignments = [Assignment(episode=n, depth=DEPTH, policy=p) for p in policies for n in range(EPISODES)]
    with tempfile.TemporaryDirectory() as folder, Study.open(folder, write=True) as study:
        async with open_session(study, setup, "benchmark", Budget()) as session:
            began, cpu = time.perf_counter(), cpu_seconds()
            assert await session.run(assignments)
            spent = session.ceiling.spent
            return time.perf_counter() - began, cpu_seconds() - cpu, spent.prompt_tokens - spent.cached_tokens


def served(slots):
    options = ("--ctx-size", WINDOW * slots, "--parallel", slots)
    # As in the embedded model. Flash attention would slow the server on this work.
    options += ("--flash-attn", "off")
    options += ("--threads", os.environ.get("HANDOFFTAX_THREADS", -1))
    with tempfile.TemporaryDirectory() as folder, llama_server(Path(folder), *options) as origin:
        return asyncio.run(work(model="openai/small", base_url=f"{origin}/v1"))


def main(slot_counts):
    for slots in slot_counts:
        ours, theirs = asyncio.run(work(model=f"local/{SMALL_MODEL}", concurrency=slots)), served(slots)
        for name, (wall, cpu, fresh) in (("embedded", ours), ("llama-server", theirs)):
            print(f"{slots} at once, {name}: {wall:.1f} s, {cpu:.1f} s of CPU, {fresh:,} tokens read afresh")
        print(f"{slots} at once: the embedded model takes {ours[0] / theirs[0]:.2f} of the time", flush=True)


if __name__ == "__main__":
    main([int(slots) for slots in sys.argv[1:]] or [1, 4])
