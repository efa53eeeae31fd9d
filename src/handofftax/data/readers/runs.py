"""Calls into runs. A run is one agent's growing context, from its first call to its last."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from handofftax.data.files.table import Column, Flags, Floats, Table
from handofftax.data.readers.records import Call
from handofftax.data.readers.selection import label
from handofftax.data.readers.trials import read_loads

SHRUNK = 0.75
"""A prompt below this share of the one before it has lost its history. Less is thinking being dropped."""


@dataclass(frozen=True)
class Runs:
    """One row a call, in order within each run."""

    starts: Flags
    """True at each run's first call."""
    load: Floats
    output: Floats
    cached: Floats
    """NaN where the trace does not say."""
    cache_written: Floats
    compacted: Flags
    model: Column
    agent: Column

    @classmethod
    def joined(cls, parts: Sequence[Runs]) -> Runs:
        arrays = ("starts", "load", "output", "cached", "cache_written", "compacted")
        return cls(
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays},
            model=Column.joined([part.model for part in parts]),
            agent=Column.joined([part.agent for part in parts]),
        )


def distinct(calls: Iterable[Call], left_out: Counter[str]) -> list[Call]:
    """Each call with a known load, once. Of several reports the last has the whole reply counted."""
    seen: dict[object, Call] = {}
    for number, call in enumerate(calls):
        kept = seen.setdefault(call.key or number, call)
        if call.usage.prompt_tokens and call.usage.output_tokens >= kept.usage.output_tokens:
            kept.usage = call.usage
    known = [call for call in seen.values() if call.usage.prompt_tokens]
    left_out["calls with no token count"] += len(seen) - len(known)
    return known


def from_calls(calls: Iterable[Call]) -> Runs:
    threads = defaultdict(list)
    for call in calls:
        threads[call.conversation, call.agent].append(call)
    runs = [run for thread in threads.values() for run in _split(_in_order(thread))]
    ordered = [call for run in runs for call in run]
    counts = [
        (c.usage.prompt_tokens, c.usage.output_tokens, c.usage.cached_tokens, c.usage.cache_write_tokens or 0)
        for c in ordered
    ]
    load, output, cached, written = np.array(counts, dtype=np.float64).T
    starts = np.array([not n for run in runs for n in range(len(run))])
    marked = np.array([call.after_compaction for call in ordered])
    models, agents = Column.of(call.model for call in ordered), Column.of(call.agent for call in ordered)
    return Runs(starts, load, output, cached, written, (marked | _shrinks(load)) & ~starts, models, agents)


def from_table(table: Table, chosen: Mapping[str, str]) -> Runs | None:
    """From one row a call. None if no conversation has two calls."""

    def numbers(part: str) -> Floats:
        return table.numbers(chosen[part]) if part in chosen else np.full(len(table), np.nan)

    def labels(part: str) -> Column:
        return (
            table.columns[chosen[part]].recoded(label) if part in chosen else Column.constant("", len(table))
        )

    load, step = read_loads(table, chosen["load"]), np.nan_to_num(numbers("step"))
    agent, conversation = labels("agent"), labels("conversation")
    keys = np.array([labels("sample").codes, labels("arm").codes, agent.codes, conversation.codes])
    if "step" in chosen:
        keys = np.vstack([keys, labels("model").codes])
    order = np.lexsort([step, *keys])
    order = order[((load > 0) & conversation.holds(bool))[order]]
    starts = (np.diff(keys[:, order], prepend=-1) != 0).any(axis=0)
    if starts.all():
        return None
    load = load[order]
    output, cached = (
        np.nan_to_num(numbers("output"))[order].clip(0, 1e12),
        numbers("cached")[order].clip(0, load),
    )
    compacted = _shrinks(load) & ~starts
    return Runs(
        starts, load, output, cached, 0 * load, compacted, labels("model").take(order), agent.take(order)
    )


def _in_order(thread: list[Call]) -> list[Call]:
    return sorted(thread, key=lambda call: call.time) if all(call.time for call in thread) else thread


def _split(thread: list[Call]) -> Iterator[list[Call]]:
    """Not every smaller prompt is a compaction: it may be an aside, or the agent started afresh."""
    run = [thread[0]]
    for call, following in zip(thread[1:], [*thread[2:], None], strict=False):
        before, load = run[-1].usage.prompt_tokens, call.usage.prompt_tokens
        if call.after_compaction or load >= SHRUNK * before:
            fresh = call.invocation != run[-1].invocation and load <= before and not call.after_compaction
        elif (
            following
            and following.usage.prompt_tokens >= before
            and following.invocation == run[-1].invocation
        ):
            yield [call]
            continue
        else:
            fresh = call.invocation != run[-1].invocation
        if fresh and load <= 1.25 * run[0].usage.prompt_tokens:
            yield run
            run = []
        run.append(call)
    yield run


def _shrinks(load: Floats) -> Flags:
    return np.concatenate([[False], load[1:] < SHRUNK * load[:-1]])
