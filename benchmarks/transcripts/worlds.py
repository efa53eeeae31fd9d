"""A made-up coding agent with a prompt cache. It imports nothing of the package, whose oracle it is."""

import json
import random
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

MODEL = "claude-sonnet-4-5"
_RATES = {"read": 0.3, "write": 3.75, "hour": 6.0, "output": 15.0}
_PRICE_RATIOS = {MODEL: 1.0, "claude-haiku-4-5": 1 / 3}
_LONG = 200_000
"""Above this, input costs double and output half as much again."""
_INSTRUCTIONS = 16_000
"""The start of every prompt, which other sessions keep in the cache."""


@dataclass(frozen=True)
class World:
    today: int = 167_000
    """The threshold under which its transcripts are written."""
    runs: int = 80
    steps: int = 110
    """In the median run."""
    opening: int = 30_000
    model: str = MODEL
    summary: int = 3500
    attached: int = 6000
    reread: int = 9000
    pauses: float = 0.03
    """The share of steps that follow one of 6 to 90 minutes."""
    hour_cache: bool = False
    rereads_in_own_steps: bool = False
    # Each of these breaks something that the replay assumes.
    rereads_a_share: bool = False
    summary_misses: bool = False
    summaries_grow: float = 0.0


WORLDS = {
    "usual": World(),
    "no re-reading": World(reread=0),
    "heavy re-reading": World(reread=20_000, attached=12_000),
    "re-reading takes steps of its own": World(rereads_in_own_steps=True),
    "one-hour cache": World(hour_cache=True, pauses=0.08),
    "price tiers": World(today=400_000, steps=260, runs=50),
    "few compactions": World(runs=8),
    "never compacted": World(today=967_000, steps=90, runs=40),
}
BROKEN = {
    "re-reading is a share of what was dropped": World(rereads_a_share=True),
    "the unlogged summary misses the cache": World(summary_misses=True),
    "each summary is a fifth longer": World(summaries_grow=0.2),
    "never compacted, and re-reads twice the usual": World(today=967_000, steps=90, runs=40, reread=22_000),
}


@dataclass(frozen=True)
class Call:
    time: float
    load: int
    cached: int
    output: int
    fetched: tuple[tuple[int, int], ...] = ()
    """The files that it is the first to see, each with its size."""
    summary: bool = False


def play(world: World, seed: str, threshold: int, inline: dict[int, list[Call]] | None = None) -> list[Call]:
    """One run. Its work and its pauses follow from the seed alone, whatever the threshold.

    `inline` gives, for some steps, the calls of a sub-agent whose work it does itself before that step.
    """
    work, luck = random.Random(seed), random.Random(f"{seed} {threshold}")
    opening = round(work.gauss(world.opening, 3000))
    steps, pace = 3 + round(work.lognormvariate(0, 0.6) * world.steps), work.lognormvariate(6.6, 0.25)
    lasts = 3600 if world.hour_cache else 300
    calls, owed, seen = [], [], []
    now, load, held, last_call, cuts = 0.0, opening, _INSTRUCTIONS, 0.0, 0

    def send(prompt, output, fetched=(), *, summary=False):
        nonlocal held, last_call
        warm = held if now - last_call <= lasts else _INSTRUCTIONS
        cached = 0 if summary and world.summary_misses else min(warm, prompt)
        calls.append(Call(now, prompt, cached, output, tuple(fetched), summary))
        held, last_call = prompt, now

    def take_step(fetched, output):
        nonlocal load, held, cuts, owed
        if owed and world.rereads_in_own_steps:
            load += owed[-1][1] + 60
            send(load, 60, [owed.pop()])
        elif owed:
            fetched.append(owed.pop())
        load += calls[-1].output + sum(tokens for _, tokens in fetched)
        if load > threshold:
            written = round(
                world.summary * luck.uniform(0.7, 1.3) * (1 + world.summaries_grow) ** min(cuts, 6)
            )
            send(load + 300, written, summary=True)
            again = (
                world.reread * luck.uniform(0.3, 1.7) * ((load - opening) / 137_000) ** world.rereads_a_share
            )
            files = luck.randint(2, 8)
            owed = [(luck.choice(seen or [0]), round(again / files)) for _ in range(files)] * bool(again)
            load = opening + written + round(world.attached * luck.uniform(0.3, 1.7))
            held, cuts, fetched = _INSTRUCTIONS, cuts + 1, []
        send(load, output, fetched)

    send(load, 200)
    for step in range(1, steps):
        for call in (inline or {}).get(step, ()):
            take_step(list(call.fetched), call.output)
        now += work.uniform(360, 5400) if work.random() < world.pauses else work.uniform(3, 40)
        size, output = min(round(pace * work.lognormvariate(0, 1.1)), 20_000), work.randint(60, 500)
        # It reads some files twice with no compaction, which only a placebo tells from the tax.
        revisit, which = work.random() < 0.15, work.random()
        seen.append(seen[int(which * len(seen))] if revisit and seen else step)
        take_step([(seen[-1], size)], output)
    return calls


def dollars(world: World, calls: list[Call]) -> float:
    write = _RATES["hour" if world.hour_cache else "write"]
    return (
        1e-6
        * _PRICE_RATIOS[world.model]
        * sum(
            (call.cached * _RATES["read"] + (call.load - call.cached) * write)
            * (2 if call.load > _LONG else 1)
            + call.output * _RATES["output"] * (1.5 if call.load > _LONG else 1)
            for call in calls
        )
    )


def true_savings(world: World, seed: object, thresholds, runs: int | None = None) -> list[float]:
    """Of the runs that `write` gives for this seed, or of more like them."""

    def bill(threshold):
        return sum(
            dollars(world, play(world, f"{seed} {run}", threshold)) for run in range(runs or world.runs)
        )

    today = bill(world.today)
    return [1 - bill(threshold) / today for threshold in thresholds]


def write(world: World, seed: object, folder: Path, filler: str = "x") -> Path:
    """As Claude Code would, with no usage for the summaries' calls."""
    folder.mkdir(parents=True, exist_ok=True)
    for run in range(world.runs):
        write_run(
            folder / f"{run}.jsonl", world, f"s{run}", play(world, f"{seed} {run}", world.today), filler
        )
    return folder


def write_run(path: Path, world: World, name: str, calls: list[Call], filler="x", began=0.0, **fields):
    """`began` delays the run by so many seconds, and the `fields` are added to each of its lines."""
    entries = _entries(world, name, [replace(call, time=call.time + began) for call in calls], filler)
    path.write_text("".join(json.dumps(entry | fields) + "\n" for entry in entries))


def _entries(world: World, session: str, calls: list[Call], filler: str):
    def entry(kind, content, **more):
        return {"type": kind, "sessionId": session, "message": {"role": kind, "content": content}} | more

    def text(tokens):
        return (filler * (4 * tokens // len(filler) + 1))[: 4 * tokens]

    yield entry("user", text(20))
    for number, (call, after) in enumerate(zip(calls, [*calls[1:], None], strict=True)):
        if call.summary:
            fired = {"trigger": "auto", "preTokens": call.load - 300}
            yield {
                "type": "system",
                "sessionId": session,
                "subtype": "compact_boundary",
                "compactMetadata": fired,
            }
            yield entry("user", text(call.output), isCompactSummary=True)
            continue
        reads = {f"{session}-{number}-{n}": each for n, each in enumerate(after.fetched if after else ())}
        uses = [
            {"type": "tool_use", "id": key, "name": "Read", "input": {"file_path": f"/{filler}/{file}.py"}}
            for key, (file, _) in reads.items()
        ]
        fresh = call.load - call.cached
        usage = {
            "input_tokens": 0,
            "cache_read_input_tokens": call.cached,
            "cache_creation_input_tokens": fresh,
            "cache_creation": {"ephemeral_1h_input_tokens": fresh * world.hour_cache},
            "output_tokens": call.output,
        }
        reply = entry(
            "assistant", uses, timestamp=datetime.fromtimestamp(1.79e9 + call.time, UTC).isoformat()
        )
        reply["message"] |= {"id": f"{session}-{number}", "model": world.model, "usage": usage}
        yield reply
        for key, (_, tokens) in reads.items():
            yield entry("user", [{"type": "tool_result", "tool_use_id": key, "content": text(tokens)}])
