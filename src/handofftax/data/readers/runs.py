"""Calls into runs. A run is one agent's growing context, from its first call to its last."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from handofftax.core.usage import Usage
from handofftax.data.files.table import Column, Flags, Floats, Table
from handofftax.data.readers.records import SHRUNK, Call, LoggedCompaction
from handofftax.data.readers.selection import label
from handofftax.data.readers.trials import read_loads

T = TypeVar("T")
Rows = NDArray[np.int64]
_IDLE_SECONDS = 50 * 60
"""Claude Code compacts an idle session shortly before its one-hour cache expires, or when it is resumed."""
_SAME_THRESHOLD = 0.03
_FLAGS = ("summary", "side", "forked", "estimated", "after_user", "server_compacts", "extends_to_summarise")


@dataclass(frozen=True)
class Results:
    """One row a tool result, in order. Sizes and hashes only."""

    call: Rows
    """The row of the first call that saw it, or if a compaction came first, of the step before that."""
    tokens: Floats
    """Estimated from its length."""
    of: Rows
    """A hash of the file that the tool named, whichever tool and lines, or else of the whole tool call."""
    reads: Flags
    """It fetched something, or may have, where an edit, a test run or a plan does not."""
    tool: Column
    """A built-in tool's name, or `MCP tools` or `other tools`."""

    @classmethod
    def of_calls(cls, calls: Sequence[Call]) -> Results:
        rows = [(n, r.tokens, r.of, r.reads) for n, call in enumerate(calls) for r in call.results]
        call, tokens, of, reads = np.array(rows, dtype=np.int64).reshape(-1, 4).T
        tool = Column.of(result.tool for each in calls for result in each.results)
        return cls(call, tokens.astype(np.float64), of, reads.astype(np.bool_), tool)


@dataclass(frozen=True)
class Extra:
    """One row for each prompt that was billed with a call and is not its load: a server's tool loop."""

    call: Rows
    load: Floats
    output: Floats
    cached: Floats
    cache_written: Floats
    cache_written_1h: Floats
    model: Column

    @classmethod
    def of_calls(cls, calls: Sequence[Call]) -> Extra:
        rows = [(n, model or c.model, usage) for n, c in enumerate(calls) for model, usage in c.extra]
        return cls(
            call=np.array([n for n, _, _ in rows], dtype=np.int64),
            model=Column.of(model for _, model, _ in rows),
            **_counts([usage for _, _, usage in rows]),
        )


@dataclass(frozen=True)
class Runs:
    """One row a call, in order within each run. A number that the trace does not give is NaN."""

    starts: Flags
    """True at each run's first call."""
    load: Floats
    output: Floats
    cached: Floats
    cache_written: Floats
    cache_written_1h: Floats
    """A part of `cache_written`."""
    visible_output: Floats
    """The reply's size by its text, or 0. It is also the `output` where Claude Code logs under half of it."""
    time: Floats
    """Seconds since 1970."""
    summary: Flags
    """The call wrote a compaction's summary. It is billed, and is no step."""
    compacted: Flags
    """The first step after a compaction: a marked one, or where a format marks none, a lasting fall."""
    marked: Flags
    manual: Flags
    """No threshold caused it: the user asked for it, or the agent compacted while the session was idle."""
    precomputed: Flags
    """The summary was written early, so the context that follows also holds everything that came later."""
    note_tokens: Floats
    fired_at: Floats
    """These five describe that compaction: the last two are its summary's size and its stated load."""
    after_user: Flags
    """The call directly follows a message that the user typed."""
    server_compacts: Flags
    """The agent's provider writes summaries on its own server."""
    extends_to_summarise: Flags
    """The agent is opencode 2, which asks for a summary at the end of the conversation itself."""
    side: Flags
    """Of a sub-agent or an aside."""
    forked: Flags
    """Its run began with a copy of another's history, so the first load is no fresh start."""
    estimated: Flags
    """Its counts come from its text, since none were logged."""
    window: Floats
    threshold: Floats
    model: Column
    agent: Column
    program: Column
    """The coding agent that wrote the transcript, such as `claude-code`, or empty."""
    session: Column
    """A sub-agent has that of the run that delegated to it."""
    project: Column
    """The name of the folder in which the session began, or empty."""
    agent_type: Column
    """A built-in type of sub-agent or `custom`. It is empty for a main run, and where no file says."""
    results: Results
    extra: Extra

    @classmethod
    def of(cls, starts: Flags, load: Floats, **known: Any) -> Runs:
        """Every other column is false, empty or unknown, and the output and cache writes are 0."""
        rows = len(load)
        blank = {
            "Flags": np.zeros(rows, np.bool_),
            "Floats": np.full(rows, np.nan),
            "Column": Column.constant("", rows),
            "Results": Results.of_calls([]),
            "Extra": Extra.of_calls([]),
        }
        columns: dict[str, Any] = {each.name: blank[str(each.type)] for each in fields(cls)}
        columns |= dict.fromkeys(("output", "cache_written", "cache_written_1h", "visible_output"), 0 * load)
        columns.update(starts=starts, load=load, **known)
        return cls(**columns)

    @classmethod
    def joined(cls, parts: Sequence[Runs]) -> Runs:
        firsts = np.cumsum([0, *(len(part.load) for part in parts)])
        return _joined(
            [
                part._renumbered(first + np.arange(len(part.load)))
                for part, first in zip(parts, firsts, strict=False)
            ]
        )

    def began(self) -> Floats:
        """Return the time of each run's first call, or NaN if it has no times."""
        return np.asarray(np.fmin.reduceat(self.time, np.flatnonzero(self.starts)))

    def take(self, rows: Flags) -> Runs:
        """These calls, with their results and extras. A run starts at the first of its calls that is kept."""
        kept = _taken(self._renumbered(np.where(rows, np.cumsum(rows) - 1, -1)), rows)
        return replace(kept, starts=np.diff(np.cumsum(self.starts)[rows], prepend=0) > 0)

    def _renumbered(self, numbers: Rows) -> Runs:
        return replace(
            self,
            results=replace(self.results, call=numbers[self.results.call]),
            extra=replace(self.extra, call=numbers[self.extra.call]),
        )


def _joined(parts: Sequence[T]) -> T:
    first: Any = parts[0]
    if isinstance(first, np.ndarray | Column):
        join: Any = Column.joined if isinstance(first, Column) else np.concatenate
        return cast(T, join(parts))
    return cast(
        T, replace(first, **{name: _joined([getattr(p, name) for p in parts]) for name in vars(first)})
    )


def _taken(table: T, rows: Flags) -> T:
    def take(column: Any) -> Any:
        if isinstance(column, Results | Extra):
            return _taken(column, column.call >= 0)
        return column.take(rows) if isinstance(column, Column) else column[rows]

    return type(table)(**{name: take(column) for name, column in vars(table).items()})


def _counts(usages: Sequence[Usage]) -> dict[str, Any]:
    rows = [
        (
            u.prompt_tokens,
            u.output_tokens,
            u.cached_tokens,
            u.cache_write_tokens or 0,
            u.cache_write_1h_tokens or 0,
        )
        for u in usages
    ]
    names = ("load", "output", "cached", "cache_written", "cache_written_1h")
    return dict(zip(names, np.array(rows, dtype=np.float64).reshape(-1, len(names)).T, strict=True))


def distinct(calls: Sequence[Call], left_out: Counter[str]) -> list[Call]:
    """Each call with a known load, once. Of several reports the last has the whole reply counted.

    A call that forks share belongs to the longest of them that is no side run.
    """
    _tell_apart(calls)
    lengths = Counter((call.conversation, call.agent) for call in calls)

    def claim(call: Call) -> tuple[bool, int]:
        return not call.side, lengths[call.conversation, call.agent]

    owners: dict[str, Call] = {}
    for call in calls:
        if call.key and (kept := owners.setdefault(call.key, call)) is not call:
            if claim(call) > claim(kept):
                owners[call.key] = call
                kept.scored_as, call.scored_as = (), (*call.scored_as, *kept.scored_as, kept.conversation)
            whole = (
                call
                if call.usage.prompt_tokens and call.usage.output_tokens >= kept.usage.output_tokens
                else kept
            )
            # A copy may be stamped with the time of the fork.
            owner, time = owners[call.key], min(call.time or kept.time, kept.time or call.time)
            owner.usage, owner.extra, owner.time = whole.usage, whole.extra, time
    known, forks = [], set()
    for call in calls:
        thread, owner = (call.conversation, call.agent), owners.get(call.key, call)
        if (owner.conversation, owner.agent) != thread:
            forks.add(thread)
        elif owner is call and call.usage.prompt_tokens:
            call.forked |= thread in forks
            known.append(call)
        elif owner is call:
            left_out["calls with no token count"] += 1
    return known


def _tell_apart(calls: Sequence[Call]) -> None:
    """Some relays give many replies one id. Two reports of a call may differ in load, but three do not."""
    reports = Counter(call.key for call in calls if call.key)
    loads = defaultdict(set)
    for call in calls:
        if reports[call.key] > 2 and call.usage.prompt_tokens:
            loads[call.key].add(call.usage.prompt_tokens)
    for call in calls if loads else ():
        if len(loads.get(call.key, ())) > 2:
            call.key = f"{call.key}/{call.time or call.conversation}/{call.usage.prompt_tokens}"


def from_calls(calls: Iterable[Call]) -> Runs:
    threads = defaultdict(list)
    for call in calls:
        threads[call.conversation, call.agent].append(call)
    runs = [run for thread in threads.values() for run in _split(_in_order(thread))]
    ordered = [call for run in runs for call in run]

    def column(name: str, kind: type = np.float64, among: Sequence[object] = ordered) -> Any:
        return np.array(list(map(attrgetter(name), among)), dtype=kind)

    counts, time = _counts([call.usage for call in ordered]), column("time")
    starts = np.array([not n for run in runs for n in range(len(run))])
    marked = np.array([call.compaction is not None for call in ordered]) & ~starts
    unmarked = LoggedCompaction()
    cuts = [call.compaction or unmarked for call in ordered]
    program = Column.of(call.program for call in ordered)
    fell = _shrinks(counts["load"]) & ~starts & ~column("summary", np.bool_)
    time, manual = np.where(time > 0, time, np.nan), column("manual", np.bool_, cuts)
    may_be_idle = marked & ~manual & program.holds(lambda name: name == "claude-code")
    counts["output"] = np.where(
        column("undercounts_output", np.bool_), column("visible_output"), counts["output"]
    )
    return Runs(
        starts=starts,
        time=time,
        compacted=marked | (fell & ~column("marks_compactions", np.bool_)),
        marked=marked,
        manual=manual | _while_idle(may_be_idle, time, counts["load"]),
        precomputed=column("precomputed", np.bool_, cuts),
        note_tokens=column("note_tokens", among=cuts),
        fired_at=column("load", among=cuts),
        model=Column.of(call.model for call in ordered),
        agent=Column.of(call.agent for call in ordered),
        program=program,
        session=Column.of(call.parent or call.conversation for call in ordered),
        project=Column.of(call.project for call in ordered),
        agent_type=Column.constant("", len(ordered)),
        results=Results.of_calls(ordered),
        extra=Extra.of_calls(ordered),
        **counts,
        **{name: column(name) for name in ("visible_output", "window", "threshold")},
        **{name: column(name, np.bool_) for name in _FLAGS},
    )


def _while_idle(automatic: Flags, time: Floats, load: Floats) -> Flags:
    """Return the automatic compactions that a long pause caused, and no threshold.

    One that came in a pause, but at a load at which others came without any, is the threshold's.
    """
    paused, before = np.diff(time, prepend=np.nan) >= _IDLE_SECONDS, np.roll(load, 1)
    thresholds = before[automatic & ~paused]
    idle = automatic & paused
    for row in np.flatnonzero(idle):
        idle[row] = not (abs(thresholds / before[row] - 1) < _SAME_THRESHOLD).any()
    return idle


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
    return Runs.of(
        starts,
        load,
        output=output,
        cached=cached,
        compacted=_shrinks(load) & ~starts,
        model=labels("model").take(order),
        agent=agent.take(order),
        session=conversation.take(order),
    )


def _in_order(thread: list[Call]) -> list[Call]:
    return sorted(thread, key=lambda call: call.time) if all(call.time for call in thread) else thread


def _split(thread: list[Call]) -> Iterator[list[Call]]:
    """Not every smaller prompt is a compaction: it may be an aside, or the agent started afresh."""
    if thread[0].marks_compactions:
        yield thread
        return
    run = [thread[0]]
    for call, following in zip(thread[1:], [*thread[2:], None], strict=False):
        before, load = run[-1].usage.prompt_tokens, call.usage.prompt_tokens
        if call.compaction or load >= SHRUNK * before:
            fresh = call.invocation != run[-1].invocation and load <= before and not call.compaction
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
