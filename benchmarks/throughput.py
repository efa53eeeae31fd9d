"""The whole command over loopback HTTP: `python -m benchmarks.throughput [in-flight | protocol | scaling]`.

`in-flight` keeps 256 calls going against 200 ms of latency. `protocol` runs the paper's 40,600 calls and
their analysis. `scaling` does that, and then ten times the episodes, which takes minutes and 1 GB of disk.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.loopback import chat_server, measured, tally

IN_FLIGHT, LATENCY, REPEATS = 256, 0.2, 3


def handofftax(url, *arguments):
    """What the command used, what the server saw, and the study's megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        options = (
            "--model",
            "openai/stub",
            "--base-url",
            url,
            "--study",
            folder,
            "--budget",
            "100B",
            "--json",
        )
        usage = measured(
            "-c", "from handofftax.cli import main; raise SystemExit(main())", *arguments, *options
        )
        return usage, tally(url), sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6


def in_flight():
    """On the client benchmark's fixed text, and on the ledger, which is also written as it goes."""
    ideal = IN_FLIGHT / LATENCY
    work = ("--policy", "{}", "--depth", 30, "--episodes", 4 * IN_FLIGHT, "--concurrency", IN_FLIGHT)
    with chat_server(LATENCY) as url:
        for task in ("benchmarks/client.py:crates", "ledger"):
            runs = [handofftax(url, "run", task, *work)[1] for _ in range(REPEATS)]
            assert all(served["peak"] == IN_FLIGHT for served in runs)
            shares = sorted(served["calls"] / served["seconds"] / ideal for served in runs)
            listed = ", ".join(f"{share:.1%}" for share in shares)
            print(
                f"{task}, {IN_FLIGHT} at once: {listed} of the ideal {ideal:,.0f} calls a second", flush=True
            )


def protocol(episodes=100):
    with chat_server() as url:
        usage, served, disk = handofftax(
            url, "measure", "ledger", "--preset", "paper", "--episodes", episodes
        )
    print(
        f"{served['calls']:,} calls: {usage.wall_seconds:.1f} s ({usage.cpu_seconds:.1f} s of CPU), "
        f"{usage.megabytes:.0f} MB of memory, {disk:.0f} MB of disk"
    )
    return usage


def scaling():
    once, tenfold = protocol(), protocol(1000)
    wall, cpu, memory = (larger / smaller for larger, smaller in zip(tenfold, once, strict=True))
    print(
        f"Ten times the episodes: {wall:.1f} times the time ({cpu:.1f} of CPU), {memory:.2f} times the memory"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("in-flight", "scaling"):
        {"in-flight": in_flight, "protocol": protocol, "scaling": scaling}[name]()
