"""Each feature on an input and on one ten times larger: `python -m benchmarks.features [NAME ...]`.

Each runs once as a command, from a cold start, and once as a Python function in a process that has already
run the small case. The inputs are of lopsided shapes that no other benchmark uses. Models are simulated.
"""

import json
import shlex
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path
from random import Random

import handofftax
from benchmarks import loopback
from benchmarks.transcripts import worlds
from handofftax.options.declaring import flag_of

AGENT = """\
import json, os, random
limit = json.loads(os.environ["HANDOFFTAX_POLICY"])["compact_at_tokens"] or 10**9
loads, handoffs = [900], 0
for _ in range(40):
    is_due = loads[-1] + 500 > limit
    loads.append(1300 if is_due else loads[-1] + 500)
    handoffs += is_due
success = random.Random(os.environ["HANDOFFTAX_RUN"]).random() > sum(loads) / 1e6
applied = ["compact_at_tokens", "note_tokens", "note_prompt"]
print(json.dumps({"success": success, "loads": loads, "handoffs": handoffs, "applied": applied}))
"""


def write_lines(name, lines):
    with Path(name).open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    return name


def many_sessions(size):
    worlds.write(worlds.World(runs=200 * size, steps=12, today=45_000), 1, Path("logs"))
    return "advise", ["logs"], {"study": "s"}


def one_long_session(size):
    world = worlds.World(runs=1, steps=2000 * size)
    worlds.write(world, 1, Path("logs"))
    return "advise", ["logs"], {"study": "s"}


def report_on_sessions(size):
    as_command(many_sessions(size))
    return "report", ["s"], {}


def tune_from_sessions(size):
    as_command(many_sessions(size))
    cases = write_lines("cases.jsonl", range(30))
    return "tune", [], {"command": "true", "cases": cases, "study": "s", "budget": "500usd", "dry_run": True}


def tune(size):
    command = shlex.join([sys.executable, "-S", write_lines("agent.py", [AGENT])])
    cases = write_lines("cases.jsonl", range(20 * size))
    return "tune", [], {"command": command, "cases": cases, "episodes": 60 * size, "study": "s"}


def long_episodes(size):
    def episode(rng):
        steps = [{"input": "Μέτρα. " * rng.choice([2, 2, 2, 90]), "target": n} for n in range(40 * size)]
        return json.dumps({"steps": steps})

    file = write_lines("task.jsonl", (episode(Random(n)) for n in range(25)))
    return "advise", [file], {"model": "sim/ledger", "budget": f"{4 * size}M", "study": "s"}


def trial(size):
    as_command(("measure", ["orders"], {"model": "sim/knee", "budget": "2M", "study": "t"}))
    return "trial", ["t"], {"episodes": 40 * size, "budget": "5000M"}


def wide_plan(size):
    as_command(("measure", ["branches"], {"model": "sim/cliff", "budget": "2M", "study": "s"}))
    return "plan", ["s"], {"width": 30 * size, "depth": 70}


def sheet(rows, labelled):
    unused = ",".join(f"field {n}" for n in range(30))
    lines = (f"What is {n} and 9?,{n + 9 if n % labelled == 0 else ''},{unused}" for n in range(rows))
    return write_lines("sheet.csv", [f"input,target,{unused}", *lines])


def search_records(size):
    options = {"model": "sim/low-correlation", "target": 0.93, "budget": "3000M", "study": "s"}
    return "advise", [sheet(900 * size, labelled=7)], options


def run_with_votes(size):
    policy = json.dumps({"chunk": 1, "note_tokens": 0, "ahead_by": 2})
    options = {"model": "sim/low-correlation", "policy": policy, "study": "s", "out": "out.xlsx"}
    return "run", [sheet(1500 * size, labelled=2)], options


def probe(size):
    options = {"model": "sim/low-correlation", "probe": "verifier", "problems": 400 * size, "study": "s"}
    return "measure", ["hanoi"], options


def fit_samples(size):
    rng = Random(0)
    rows = (f"p{n % (150 * size)},{int(rng.random() > n % 50 / 70)}" for n in range(30_000 * size))
    return "fit", [write_lines("samples.csv", ["problem,correct", *rows])], {}


FEATURES = (
    many_sessions,
    one_long_session,
    report_on_sessions,
    tune_from_sessions,
    tune,
    long_episodes,
    trial,
    wide_plan,
    search_records,
    run_with_votes,
    probe,
    fit_samples,
)


def as_command(job):
    """Run a job as a command, and return what it used."""
    name, arguments, options = job
    flags = [flag_of(key) if value is True else f"{flag_of(key)}={value}" for key, value in options.items()]
    return loopback.measured("-m", "handofftax", name, *arguments, *flags, "--json")


def in_python(folder, job):
    """Run a job as a function in a copy of its folder, and return the seconds that it took."""
    name, arguments, options = job
    with tempfile.TemporaryDirectory() as copy, chdir(shutil.copytree(folder, copy, dirs_exist_ok=True)):
        began = time.perf_counter()
        getattr(handofftax, name)(*arguments, **options)
        return time.perf_counter() - began


def main(names):
    chosen = [feature for feature in FEATURES if not names or feature.__name__ in names]
    with tempfile.TemporaryDirectory() as root:
        jobs, commands = {}, {}
        # A child's peak memory starts from that of this process, so the commands go first, and other
        # processes make their inputs.
        for key in ((feature, size) for feature in chosen for size in (1, 10)):
            folder = Path(tempfile.mkdtemp(dir=root))
            with chdir(folder), ProcessPoolExecutor(1) as child:
                jobs[key] = folder, child.submit(*key).result()
            with chdir(shutil.copytree(folder, f"{folder}-copy")):
                commands[key] = as_command(jobs[key][1])
        print(f"{'':20}{'Command, s':>22}{'Memory, MB':>22}{'Python, s':>22}")
        for feature in chosen:
            small, large = commands[feature, 1], commands[feature, 10]
            _, *seconds = (in_python(*jobs[feature, size]) for size in (1, 1, 10))
            pairs = (small.wall_seconds, large.wall_seconds), (small.megabytes, large.megabytes), seconds
            cells = (f"{first:.3g} {second:.3g} x{second / first:.1f}" for first, second in pairs)
            print(f"{feature.__name__:20}{''.join(f'{cell:>22}' for cell in cells)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
