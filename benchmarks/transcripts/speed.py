"""`advise` on gigabytes of made-up transcripts, beside ccusage on the same files in the same run.

    make .tools/ccusage
    python -m benchmarks.transcripts.speed [--gigabytes 4] [--folder KEPT] [--repeats 3] [--like REAL]

Four sessions in five are Claude Code's, some with sub-agents, and the rest are Codex's. With --like, they are
copies of the real transcripts in some folders, each with new ids.

Each repeat times ccusage, a first read into a new study, and a later read with one new file. Times are
medians of wall time, from a warm file cache. Memory is the highest sum over a command's processes, sampled
in a run of its own. The exit status is 1 if a target is missed.
"""

import argparse
import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from statistics import median

import msgspec
import psutil

TOOLS = Path(__file__).parents[2] / ".tools"
MOST_FIRST, MOST_LATER, MOST_MEGABYTES = 1.5, 0.5, 500
ID = re.compile(rb'(?<="(?:msg|req)_)\w{8}|(?<=")[0-9a-f]{8}(?=-[0-9a-f]{4}-)')
"""The part of an id that a copy replaces."""
CODE = "".join(f'{n:6}\u2192\tif err := run(ctx, "step {n}", options); err != nil {{\n' for n in range(4000))
PROSE = "The test fails because the lock is taken twice, so I will read the caller first. " * 400


def text(rng: random.Random, median: int, source: str = CODE) -> str:
    return source[: min(int(median * rng.lognormvariate(0, 1.2)) + 1, 50_000)]


def steps(rng: random.Random, now: float, most: int = 180):
    """Each call's time, load, cached tokens, file and result, and whether a compaction came before it."""
    load, cached = 30_000, 0
    for _ in range(rng.randint(most // 9, most)):
        if cut := load > 160_000:
            load, cached = 48_000, 20_000
        now, result = now + rng.expovariate(1 / 30), text(rng, 1500)
        stamp = datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        yield stamp, load, cached, f"/srv/app/file_{rng.randrange(60)}.go", result, cut
        load, cached = load + 300 + len(result) // 3, load


def claude_code(rng: random.Random, session: str, began: float, project: str, agent: str = ""):
    """Public runs have 3.6 KB of replies for each call, 8.9 KB of results, and 3 KB in two other lines."""
    model = "claude-haiku-4-5-20251001" if agent else "claude-opus-4-6"
    common = {"isSidechain": bool(agent), "userType": "external", "cwd": f"/home/dev/work/{project}"}
    common |= {"sessionId": session, "version": "2.1.37", "gitBranch": "main", "slug": "quiet-morning-river"}
    common |= {"agentId": agent} if agent else {}

    def new_id(prefix: str = "") -> str:
        return f"{prefix}{rng.getrandbits(96 if prefix else 144):x}"

    def line(kind: str, **fields) -> dict:
        return {
            "parentUuid": new_id(),
            **common,
            "type": kind,
            **fields,
            "uuid": new_id(),
            "timestamp": stamp,
        }

    for stamp, load, cached, path, result, cut in steps(rng, began, 24 if agent else 180):  # noqa: B007
        if cut:
            yield line("system", subtype="compact_boundary", compactMetadata={"trigger": "auto"})
            yield line("user", isCompactSummary=True, message={"role": "user", "content": PROSE[:12_000]})
        written = {"ephemeral_5m_input_tokens": load - cached - 3, "ephemeral_1h_input_tokens": 0}
        usage = {"input_tokens": 3, "cache_creation_input_tokens": load - cached - 3}
        usage |= {"cache_read_input_tokens": cached, "cache_creation": written, "output_tokens": 200}
        usage |= {"service_tier": "standard", "inference_geo": "not_available"}
        reply = {"model": model, "id": new_id("msg_"), "type": "message", "role": "assistant"}
        ending, request = {"stop_reason": None, "stop_sequence": None, "usage": usage}, new_id("req_")
        edit = {"file_path": path, "old_string": text(rng, 400), "new_string": text(rng, 600)}
        run = {"command": f"go test {path}", "description": "Run the tests of this package"}
        name, given = rng.choice([("Read", {"file_path": path}), ("Bash", run), ("Edit", edit)])
        use = {"type": "tool_use", "id": new_id("toolu_"), "name": name, "input": given}
        thought = {"type": "thinking", "thinking": text(rng, 300, PROSE), "signature": "x" * 600}
        said = {"type": "text", "text": text(rng, 100, PROSE)}
        for block in [*[thought] * rng.randrange(2), *[said] * rng.randrange(2), use]:
            yield line("assistant", message=reply | {"content": [block]} | ending, requestId=request)
        yield line("progress", data={"type": "bash_progress", "output": text(rng, 800)})
        yield line(
            "progress", data={"type": "hook_progress", "hookEvent": "PostToolUse", "command": "callback"}
        )
        answer = {"tool_use_id": use["id"], "type": "tool_result", "content": result}
        whole = {"type": "text", "file": {"filePath": path, "content": result + text(rng, 700)}}
        yield line("user", message={"role": "user", "content": [answer]}, toolUseResult=whole)


def codex(rng: random.Random, session: str, began: float, project: str):
    yield {"type": "session_meta", "payload": {"id": session, "base_instructions": {"text": PROSE[:14_000]}}}
    yield {"type": "turn_context", "payload": {"model": "gpt-5.4", "cwd": f"/srv/{project}"}}
    total = 0
    for n, (stamp, load, cached, path, result, cut) in enumerate(steps(rng, began)):
        total += load
        last = {"input_tokens": load, "cached_input_tokens": cached, "output_tokens": 200}
        info = {"total_token_usage": last | {"input_tokens": total}, "last_token_usage": last}
        arguments = json.dumps({"cmd": f"sed -n '1,200p' {path}", "workdir": "/srv/app"})
        lines = [
            *[("compacted", {"message": ""})] * cut,
            ("response_item", {"type": "reasoning", "encrypted_content": "x" * 1200}),
            (
                "response_item",
                {"type": "function_call", "name": "exec_command", "arguments": arguments, "call_id": f"c{n}"},
            ),
            ("event_msg", {"type": "token_count", "info": info}),
            ("event_msg", {"type": "exec_command_end", "call_id": f"c{n}", "aggregated_output": result}),
            ("response_item", {"type": "function_call_output", "call_id": f"c{n}", "output": result}),
        ]
        yield from ({"timestamp": stamp, "type": kind, "payload": payload} for kind, payload in lines)


def write_session(folder: Path, number: int) -> list[Path]:
    """One session's files, where its agent would put them."""
    rng, session = random.Random(number), f"s{number:06}"
    run = rng, session, 1.78e9 + rng.random() * 1e7, f"app{number % 7}"
    if number % 5 == 4:
        files = {folder / "codex/sessions/2026/06/01" / f"rollout-{session}.jsonl": codex(*run)}
    else:
        project = folder / "claude/projects" / f"-srv-{run[-1]}"
        files = {project / f"{session}.jsonl": claude_code(*run)}
        for agent in ("a1", "a2")[: max(rng.randrange(-1, 3), 0)]:
            lines = claude_code(rng, session, run[2] + 300, run[3], agent)
            files[project / session / "subagents" / f"agent-{agent}.jsonl"] = lines
    for path, lines in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.Encoder().encode_lines(list(lines)))
    return list(files)


@cache
def cut_at_ids(original: Path) -> list[bytes]:
    content = original.read_bytes()
    return ID.split(gzip.decompress(content) if original.suffix == ".gz" else content)


def write_copy(folder: Path, number: int, originals: list[Path]) -> list[Path]:
    """The files of one round of copies have the same new ids, so forks stay forks."""
    round, place = divmod(number, len(originals))
    content = (b"%08x" % round).join(cut_at_ids(originals[place]))
    within = "codex/sessions/2026/06/01" if b'"session_meta"' in content[:200] else "claude/projects/-srv-app"
    (path := folder / within / f"rollout-{number:06}.jsonl").parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return [path]


def make_files(folder: Path, gigabytes: float, originals: list[Path]) -> None:
    """Files that are there already are kept, so a folder can be used again."""
    size = sum(path.stat().st_size for path in folder.rglob("*.jsonl"))
    number = len([*folder.glob("claude/projects/*/*.jsonl"), *folder.glob("codex/**/*.jsonl")])
    while size < gigabytes * 1e9:
        written = write_copy(folder, number, originals) if originals else write_session(folder, number)
        size, number = size + sum(path.stat().st_size for path in written), number + 1
    cut_at_ids.cache_clear()


def timed(command: list, environment: dict) -> tuple[float, float, dict]:
    """Return the wall time, the CPU time of all its processes, and the JSON that it printed."""
    start, before = time.perf_counter(), os.times()
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4]), json.loads(printed)


def peak_megabytes(command: list, environment: dict) -> float:
    """Pages that processes share are counted in each of them."""
    peak = 0
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.005)
    return peak / 1e6


def compare(folder: Path, scratch: Path, repeats: int) -> bool:
    """Print the table, and return whether every target is met."""
    (home := scratch / "home").mkdir()
    alone = {"HOME": home, "PATH": TOOLS / "node/bin"}
    alone |= {"CLAUDE_CONFIG_DIR": folder / "claude", "CODEX_HOME": folder / "codex"}
    ccusage = [TOOLS / "ccusage/node_modules/.bin/ccusage", "monthly", "--offline", "--json"]
    advise = [sys.executable, "-m", "handofftax", "advise", folder, "--json", "--study", scratch / "study"]

    # An installed package has its bytecode. The first run, which is not timed, writes it.
    ours = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}

    def first_and_later(measure):
        shutil.rmtree(scratch / "study", ignore_errors=True)
        first, added = measure(advise, ours), write_session(folder, 999_999)
        try:
            return first, measure(advise, ours)
        finally:
            added[0].unlink()

    memory = peak_megabytes(ccusage, alone), *first_and_later(peak_megabytes)
    rounds = [(timed(ccusage, alone), *first_and_later(timed)) for _ in range(repeats)]
    bills = rounds[0][0][2]["totals"]["totalCost"], *(each[2]["total_usd"] for each in rounds[0][1:])
    assert bills[2] > bills[1], "The later read did not find the new file."
    walls = [[each[0] for each in runs] for runs in zip(*rounds, strict=True)]
    ratios = [median(each) / median(walls[0]) for each in walls]
    sizes = [path.stat().st_size for path in folder.rglob("*.jsonl")]
    print(f"{len(sizes):,} files, {sum(sizes) / 1e9:.2f} GB, {os.cpu_count()} cores, {repeats} repeats")
    print(f"{'':12}{'wall s':>8}{'range':>14}{'ratio':>7}{'target':>8}{'CPU s':>7}{'peak MB':>9}{'bill':>11}")
    for n, (name, target) in enumerate(
        {"ccusage": "", "first read": MOST_FIRST, "later read": MOST_LATER}.items()
    ):
        spread, cpu = f"{min(walls[n]):.2f}-{max(walls[n]):.2f}", median(each[n][1] for each in rounds)
        times = f"{median(walls[n]):8.2f}{spread:>14}{ratios[n]:7.2f}{target:>8}{cpu:7.1f}"
        print(f"{name:12}{times}{memory[n]:9.0f}{bills[n]:11,.0f}")
    return ratios[1] <= MOST_FIRST and ratios[2] <= MOST_LATER and max(memory[1:]) < MOST_MEGABYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--folder", type=Path, help="Keep the transcripts here, and use them again.")
    parser.add_argument("--repeats", type=int, default=3, help="With 0, only make the transcripts.")
    parser.add_argument(
        "--like", type=Path, nargs="+", default=[], help="Copy the transcripts in these folders."
    )
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (asked.folder or Path(scratch) / "transcripts").absolute()
        originals = sorted(path for each in asked.like for path in each.rglob("*.jsonl*"))
        make_files(folder, asked.gigabytes, originals)
        sys.exit(asked.repeats > 0 and not compare(folder, Path(scratch), asked.repeats))


if __name__ == "__main__":
    main()
