"""Made-up transcripts through the command line, against a loop that only decodes each line with msgspec.

    python -m benchmarks.transcripts.speed [MEGABYTES] [COMMAND]

Four files in five are Claude Code's and the rest Codex's, with lines of the kinds and sizes that public runs
have. A tenth of the files is read first, and then all. Times are CPU seconds, and the command's include its
start. It exits with 1 if it takes over three times the loop, 400 MB, or ten times the tenth's time.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from benchmarks.fit import elsewhere

CODE = "".join(f'{n:6}\u2192\tif err := run(ctx, "step {n}", options); err != nil {{\n' for n in range(4000))
PROSE = "The test fails because the lock is taken twice, so I will read the caller first. " * 400


def text(rng: random.Random, median: int, source: str = CODE) -> str:
    return source[: min(int(median * rng.lognormvariate(0, 1.2)) + 1, 50_000)]


def steps(rng: random.Random):
    """Each call's time, load, cached tokens, file and result, and whether a compaction came before it."""
    now, load, cached = 1.78e9 + rng.random() * 1e7, 30_000, 0
    for _ in range(rng.randint(20, 180)):
        if cut := load > 160_000:
            load, cached = 48_000, 20_000
        now, result = now + rng.expovariate(1 / 30), text(rng, 1500)
        stamp = datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        yield stamp, load, cached, f"/srv/app/file_{rng.randrange(60)}.go", result, cut
        load, cached = load + 300 + len(result) // 3, load


def claude_code(rng: random.Random, session: str):
    for n, (stamp, load, cached, path, result, cut) in enumerate(steps(rng)):
        common = {"parentUuid": f"{rng.getrandbits(128):x}", "isSidechain": False, "userType": "external"}
        common |= {"cwd": "/srv/app", "sessionId": session, "version": "2.1.37", "gitBranch": "main"}
        common |= {"uuid": f"{rng.getrandbits(128):x}", "timestamp": stamp}
        if cut:
            yield common | {
                "type": "system",
                "subtype": "compact_boundary",
                "compactMetadata": {"trigger": "auto"},
            }
            yield common | {"type": "user", "isCompactSummary": True, "message": {"content": PROSE[:12_000]}}
        usage = {"input_tokens": 3, "cache_read_input_tokens": cached, "output_tokens": 200}
        usage |= {"cache_creation_input_tokens": load - cached - 3, "service_tier": "standard"}
        usage |= {
            "cache_creation": {"ephemeral_5m_input_tokens": load - cached - 3, "ephemeral_1h_input_tokens": 0}
        }
        reply = {"model": "claude-opus-4-6", "id": f"msg_{session}_{n}", "role": "assistant", "usage": usage}
        name, given = rng.choice([("Read", {"file_path": path}), ("Bash", {"command": f"go test {path}"})])
        blocks = [{"type": "thinking", "thinking": text(rng, 300, PROSE), "signature": "x" * 600}][
            : rng.randrange(2)
        ]
        blocks += [{"type": "text", "text": text(rng, 100, PROSE)}][: rng.randrange(2)]
        for block in [*blocks, {"type": "tool_use", "id": f"toolu_{n}", "name": name, "input": given}]:
            yield common | {"type": "assistant", "message": reply | {"content": [block]}}
        yield common | {"type": "progress", "data": {"type": "bash_progress", "output": text(rng, 1500)}}
        answer = {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": f"toolu_{n}", "content": result}],
        }
        yield common | {"type": "user", "message": answer, "toolUseResult": {"file": {"content": result}}}


def codex(rng: random.Random, session: str):
    yield {"type": "session_meta", "payload": {"id": session, "base_instructions": {"text": PROSE[:14_000]}}}
    yield {"type": "turn_context", "payload": {"model": "gpt-5.4", "cwd": "/srv/app"}}
    total = 0
    for n, (stamp, load, cached, path, result, cut) in enumerate(steps(rng)):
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


def make_files(folder: Path, megabytes: float) -> None:
    """Every tenth goes into the subfolder `tenth`."""
    rng, size, encode = random.Random(0), 0, msgspec.json.Encoder().encode_lines
    (folder / "tenth").mkdir()
    for n in range(10**9):
        if size >= megabytes * 1e6 and n % 50 == 0:
            break
        lines = (codex if n // 10 % 5 == 4 else claude_code)(rng, f"s{n}")
        size += (folder / ("" if n % 10 else "tenth") / f"s{n}.jsonl").write_bytes(encode(list(lines)))


def bare_loop(folder: Path) -> tuple[float, int]:
    start, lines, decode = time.process_time(), 0, msgspec.json.Decoder().decode
    for path in folder.rglob("*.jsonl"):
        with path.open("rb", buffering=1 << 18) as file:
            for line in file:
                decode(line)
                lines += 1
    return time.process_time() - start, lines


def run(command: str, folder: Path, study: Path) -> tuple[float, float]:
    """Seconds of CPU, and peak megabytes."""
    arguments = [sys.executable, "-m", "handofftax", command, str(folder), "--study", str(study), "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        output = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    assert output.get("thresholds"), output
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def main() -> None:
    megabytes = float(sys.argv[1]) if len(sys.argv) > 1 else 1000
    command = sys.argv[2] if len(sys.argv) > 2 else "advise"
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch) / "sessions").mkdir()
        elsewhere(make_files, folder, megabytes)
        print(f"{'files':>6}{'MB':>7}{'lines':>9}{'loop':>7}{command:>8}{'ratio':>7}{'peak MB':>9}")
        times = []
        for part in (folder / "tenth", folder):
            sizes = [path.stat().st_size for path in part.rglob("*.jsonl")]
            (loop, lines), (cpu, peak) = (
                bare_loop(part),
                run(command, part, Path(scratch) / f"{part.name}.study"),
            )
            times.append(cpu)
            read = f"{len(sizes):6}{sum(sizes) / 1e6:7.0f}{lines:9}"
            print(f"{read}{loop:7.2f}{cpu:8.2f}{cpu / loop:7.1f}{peak:9.0f}")
    print(f"Ten times the files took {times[1] / times[0]:.1f} times the time.")
    sys.exit(cpu > 3 * loop or peak > 400 or times[1] > 10 * times[0])


if __name__ == "__main__":
    main()
