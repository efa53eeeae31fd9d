"""Probe, plan, run, kill, resume and referee the Towers of Hanoi, all through the command line.

python -m benchmarks.redundancy.hanoi [DISKS]

Twenty disks take over four million simulated calls, and need about 2 GB in the temporary folder.
"""

import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.redundancy.replay import solves
from handofftax.core.policy import Policy
from handofftax.measuring.run.work import job_name
from handofftax.study.store import Study
from handofftax.tasks.builtin.hanoi import hanoi

TARGET = "0.99"
STUDY_BYTES_A_STEP_AT_THE_KILL = 100


def command(*words: object) -> list[str]:
    return [sys.executable, "-m", "handofftax", *map(str, words), "--json"]


def answer(*words: object) -> dict:
    done = subprocess.run(command(*words), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return json.loads(done.stdout)


def planned(task: list[str], world: str, study: Path) -> dict:
    answer("measure", *task, "--model", world, "--study", study, "--probe", "samples", "--problems", 20_000)
    return answer("plan", study, "--target", TARGET)


def size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("study.sqlite*"))


def kill_part_way(words: list[object], study: Path, steps: int) -> None:
    enough = size(study) + STUDY_BYTES_A_STEP_AT_THE_KILL * steps
    with subprocess.Popen(command(*words), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as running:
        while running.poll() is None and size(study) < enough:
            time.sleep(0.2)
        running.kill()


def main(disks: int) -> None:
    task, steps = ["hanoi", "--set", f"disks={disks}"], 2**disks - 1
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shared = planned(task, "sim/hanoi-shared", folder / "shared")
        said = [warning["message"] for warning in shared["warnings"] if warning["code"] == "shared_failures"]
        print(f"Simulated. With shared failures, target reached: {shared['target']['reached']}.", *said)

        study, moves = folder / "study", folder / "moves.jsonl"
        choice = planned(task, "sim/hanoi", study)["choice"]
        print(f"Without: {choice['policy']}, forecast {choice['success']}", flush=True)
        words = ["run", *task, "--model", "sim/hanoi", "--study", study, "--episodes", 1, "--out", moves]
        words += ["--policy", json.dumps(choice["policy"])]
        started, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
        kill_part_way(words, study, steps)
        with Study.open(study) as opened:
            kept = opened.spent(job=job_name(Policy(**choice["policy"]), steps)).calls
        print(f"Killed with {kept:,} calls stored.", flush=True)
        done = answer(*words)
        seconds, after = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)

        start, end = re.findall(r"on peg (\w)", hanoi(disks=disks).episode(0, steps).system)
        with moves.open() as lines:
            solved = solves((json.loads(line)["answer"] for line in lines), disks, start, end)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(
            f"Resumed: {done['steps']:,} steps, {done['spent']['calls']:,} calls. Solved by replay: {solved}."
        )
        print(f"Peak memory {after.ru_maxrss / 1024:.0f} MB. Study on disk {size(study) / 2**20:,.0f} MB.")
        print(f"{seconds:.0f} s, of which {cpu:.0f} s of CPU.")
    if not solved:
        sys.exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
