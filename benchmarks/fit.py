"""A million rows through `handofftax fit`, in each format, and how soon a file past a limit is refused.

    python -m benchmarks.fit [ROWS]

Each case is a whole command in a process of its own, start-up included. The ratio is its CPU time over
that of only parsing the same file with the standard library.
"""

import csv
import gzip
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

TABLES = ("calls.csv", "calls.jsonl", "calls.json", "calls.parquet", "runs.csv")
PAST_LIMITS = ("deep.json", "large.csv", "expands.gz", "expands.eval")


def make_files(folder: Path, rows: int) -> None:
    import numpy as np
    import polars

    rng = np.random.default_rng(0)
    problem = np.arange(rows) // 10
    load = rng.integers(500, 200_000, problem[-1] + 1)[problem]
    right = rng.random(rows) > rng.beta(0.5, 2, problem[-1] + 1)[problem] * (0.5 + load / 400_000)
    calls = polars.DataFrame(
        {
            "problem": np.char.add("task-", problem.astype(str)),
            "sample": np.arange(rows) % 10,
            "prompt_tokens": load,
            "answer": np.where(right, 0, rng.integers(1, 5, rows)),
            "output_tokens": rng.integers(50, 30_000, rows),
            "correct": right,
        }
    )
    calls.write_csv(folder / "calls.csv")
    calls.write_ndjson(folder / "calls.jsonl")
    calls.write_json(folder / "calls.json")
    calls.write_parquet(folder / "calls.parquet")
    grown = 4000 + rng.lognormal(6.5, 1.2, (-(-rows // 50), 50)).cumsum(axis=1).ravel()[:rows].astype(int)
    steps = {"session_id": np.arange(rows) // 50, "step": np.arange(rows) % 50, "prompt_tokens": grown}
    polars.DataFrame(steps).write_csv(folder / "runs.csv")

    (folder / "deep.json").write_text("[" * 10**7)
    with (folder / "large.csv").open("wb") as file:
        file.truncate(3 << 30)
    blank = b" " * (1 << 24)
    (folder / "expands.gz").write_bytes(gzip.compress(blank) * 256)
    with (
        zipfile.ZipFile(folder / "expands.eval", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("header.json", "w") as member,
    ):
        for _ in range(16):
            member.write(blank)


def parsing_alone(path: Path) -> float | None:
    start = time.process_time()
    with path.open() as file:
        if path.suffix == ".csv":
            sum(1 for _ in csv.DictReader(file))
        elif path.suffix == ".jsonl":
            sum(1 for _ in map(json.loads, file))
        elif path.suffix == ".json":
            json.load(file, object_hook=lambda _: None)
        else:
            return None
    return time.process_time() - start


def run_fit(path: Path) -> tuple[dict, float, float, float]:
    """The output, seconds on the clock and of CPU, and peak megabytes."""
    command = [
        sys.executable,
        "-c",
        "from handofftax.cli import main; main()",
        "fit",
        str(path),
        "--json",
    ]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return output, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes


def elsewhere(function, *arguments):
    """In another process, because a child's peak memory starts from its parent's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        elsewhere(make_files, folder, rows)
        print(f"{'file':15}{'MB':>7}{'seconds':>9}{'CPU':>7}{'peak MB':>9}  result")
        for name in TABLES + PAST_LIMITS:
            path = folder / name
            output, seconds, cpu, megabytes = run_fit(path)
            if name in PAST_LIMITS:
                assert output["error"]["code"] == "too_large", output
                result = "refused"
            else:
                assert (output["observations"] or output["workload"]["calls"]) == rows, output
                assert output["thresholds"] or (output["curve"] and output["samples"]["plurality"]), output
                parsing = elsewhere(parsing_alone, path)
                result = f"{rows:,} rows" + (f", {cpu / parsing:.1f} times parsing alone" if parsing else "")
            print(
                f"{name:15}{path.stat().st_size / 1e6:7.1f}{seconds:9.1f}{cpu:7.1f}{megabytes:9.0f}  {result}"
            )


if __name__ == "__main__":
    main()
