"""Runs as columns. A run is one agent's growing context, from its first call to its last."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from handofftax.data.files.table import Column, Flags, Floats, Table
from handofftax.data.readers.records import SHRUNK
from handofftax.data.readers.selection import label
from handofftax.data.readers.trials import read_loads

T = TypeVar("T")
Rows = NDArray[np.int64]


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


@dataclass(frozen=True)
class ExtraPrompts:
    """One row for each prompt that was billed with a call and is not its load: a server's tool loop."""

    call: Rows
    load: Floats
    output: Floats
    cached: Floats
    cache_written: Floats
    cache_written_1h: Floats
    model: Column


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
    """The time of each call, in seconds since 1970."""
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
    """Whether the call is a sub-agent's or an aside."""
    forked: Flags
    """Whether its run began with a copy of another's history, so that the first load is no fresh start."""
    estimated: Flags
    """Whether its counts come from its text, since none were logged."""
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
    extra: ExtraPrompts

    @classmethod
    def of(cls, starts: Flags, load: Floats, **known: Any) -> Runs:
        """Build runs from a few columns.

        Every other is false, empty or unknown, and the output and cache writes are 0.
        """
        columns = vars(_blank(cls, len(load)))
        columns = columns | dict.fromkeys(
            ("output", "cache_written", "cache_written_1h", "visible_output"), 0 * load
        )
        columns.update(starts=starts, load=load, **known)
        return cls(**columns)

    @classmethod
    def joined(cls, parts: Sequence[Runs]) -> Runs:
        if len(parts) == 1:
            return parts[0]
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
        """Return these calls, with their results and extras.

        A run starts at the first of its calls that is kept.
        """
        kept = _taken(self._renumbered(np.where(rows, np.cumsum(rows) - 1, -1)), rows)
        return replace(kept, starts=np.diff(np.cumsum(self.starts)[rows], prepend=0) > 0)

    def _renumbered(self, numbers: Rows) -> Runs:
        return replace(
            self,
            results=replace(self.results, call=numbers[self.results.call]),
            extra=replace(self.extra, call=numbers[self.extra.call]),
        )


def _blank(table: type[T], rows: int) -> T:
    blanks: dict[str, Callable[[], Any]] = {
        "Rows": lambda: np.zeros(rows, np.int64),
        "Flags": lambda: np.zeros(rows, np.bool_),
        "Floats": lambda: np.full(rows, np.nan),
        "Column": lambda: Column.constant("", rows) if rows else Column.of([]),
        "Results": lambda: _blank(Results, 0),
        "ExtraPrompts": lambda: _blank(ExtraPrompts, 0),
    }
    return table(**{name: blanks[kind]() for name, kind in table.__annotations__.items()})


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
        if isinstance(column, Results | ExtraPrompts):
            return _taken(column, column.call >= 0)
        return column.take(rows) if isinstance(column, Column) else column[rows]

    return type(table)(**{name: take(column) for name, column in vars(table).items()})


def from_table(table: Table, chosen: Mapping[str, str]) -> Runs | None:
    """Build runs from a table of one row a call, or return None if no conversation has two calls."""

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
        compacted=shrinks(load) & ~starts,
        model=labels("model").take(order),
        agent=agent.take(order),
        session=conversation.take(order),
    )


def shrinks(load: Floats) -> Flags:
    return np.concatenate([[False], load[1:] < SHRUNK * load[:-1]])
