"""The calls of many files, each counted once and put into runs. Forks and copies report a call many times."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handofftax.core.usage import Usage
from handofftax.data.files.table import Column, Flags, Floats
from handofftax.data.readers.packed import COUNTS, NUMBERS, RESULTS, PackedCalls
from handofftax.data.readers.records import MARK_COMPACTIONS, SHRUNK, Call
from handofftax.data.readers.runs import ExtraPrompts, Results, Rows, Runs, shrinks

_IDLE_SECONDS = 50 * 60
"""Claude Code compacts an idle session shortly before its one-hour cache expires, or when it is resumed."""
_SAME_THRESHOLD = 0.03
_FLAGS = (
    "summary",
    "side",
    "estimated",
    "after_user",
    "server_compacts",
    "extends_to_summarise",
    "precomputed",
)
_SIZES = ("window", "threshold", "note_tokens", "fired_at")
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)


class DistinctCalls:
    """Every report of a call has a row. `kept` has one row for each call whose load is known.

    A call that forks share belongs to the longest of them that is no side run. Of its reports, the one with
    most output has the whole reply counted.
    """

    def __init__(self, parts: Sequence[PackedCalls], left_out: Counter[str]) -> None:
        self._parts, self._facts = parts, [each for part in parts for each in part.facts]
        self._sizes = np.array([len(part) for part in parts], np.int64)
        self._firsts = np.cumsum(self._sizes) - self._sizes
        numbers = np.frombuffer(b"".join([part.numbers for part in parts]), "<f8").reshape(-1, len(NUMBERS))
        self._numbers = dict(zip(NUMBERS, numbers.T, strict=True))
        offsets = np.repeat(_offsets([len(part.facts) for part in parts]), self._sizes)
        self._codes = self._numbers["facts"].astype(np.int64) + offsets
        self._thread = Column.of(each.thread for each in self._facts).codes[self._codes]
        self._time, rows = self._numbers["time"].copy(), np.arange(len(numbers))
        self._owner, self._counted = rows.copy(), rows.copy()
        """For each report: the one that stands for its call, and the one whose counts are used."""
        self._choose_among_copies()
        copies = np.flatnonzero(self._thread[self._owner] != self._thread)
        first_copy = np.full(len(self._facts), len(rows))
        np.minimum.at(first_copy, self._thread[copies], copies)
        self._forked = self._each("forked", rows) | (rows > first_copy[self._thread])
        owns, known = self._owner == rows, self._numbers["load"][self._counted] > 0
        left_out["calls with no token count"] += int((owns & ~known).sum())
        self.kept: Rows = np.flatnonzero(owns & known)

    def _each(self, fact: str, rows: Rows, kind: type = np.bool_) -> Any:
        return np.array(list(map(attrgetter(fact), self._facts)), kind)[self._codes[rows]]

    def _names(self, names: Sequence[str], rows: Rows) -> Column:
        return Column.of(names).take(self._codes[rows])

    def _choose_among_copies(self) -> None:
        keys = np.frombuffer(b"".join([part.keys for part in self._parts]), "<u8")
        ordered = np.sort(keys)
        repeated = np.unique(ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)])
        if not len(repeated):
            return
        rows = np.flatnonzero(repeated[np.searchsorted(repeated[:-1], keys)] == keys)
        load, time, thread = self._numbers["load"][rows], self._time[rows], self._thread[rows]
        when = np.where(time > 0, time.view(np.uint64), self._each("session", rows, np.uint64))
        call = _told_apart(keys[rows], load, when)
        lengths = np.bincount(self._thread, minlength=len(self._facts))
        seen_again = np.ones(len(rows), np.bool_)
        seen_again[np.unique(call * len(self._facts) + thread, return_index=True)[1]] = False
        lengths -= np.bincount(thread[seen_again], minlength=len(lengths))
        detail = np.repeat([part.detail for part in self._parts], self._sizes)[rows]

        def best(*merits: NDArray[Any]) -> Rows:
            order = np.lexsort((*merits[::-1], call))
            return np.asarray(rows[order[np.diff(call[order], append=-1) != 0]][call])

        self._owner[rows] = best(
            ~self._each("side", rows), lengths[thread], ~self._each("relayed", rows), detail, -rows
        )
        self._counted[rows] = best(load > 0, self._numbers["output"][rows], detail, rows)
        # A copy may be stamped with the time of the fork.
        earliest = np.full(call.max() + 1, np.nan)
        np.fmin.at(earliest, call, np.where(time > 0, time, np.nan))
        self._time[rows] = np.nan_to_num(earliest[call])

    def chosen_of(self, calls: Sequence[Call]) -> dict[int, Call]:
        """Return the kept ones by row, of the calls that were packed. A fork answers to its origin's ids."""
        for row in np.flatnonzero(self._owner > np.arange(len(calls))).tolist():
            calls[self._owner[row]].scored_as += (*calls[row].scored_as, calls[row].conversation)
        usages: list[Usage] = [calls[row].usage for row in self._counted[self.kept].tolist()]
        for row, usage in zip(self.kept.tolist(), usages, strict=True):
            calls[row].usage = usage
        return {row: calls[row] for row in self.kept.tolist()}

    def undercounted(self, rows: Rows) -> Flags:
        """Return the rows whose output Claude Code logged as it stood when the reply began."""
        output, visible = self._numbers["output"][self._counted[rows]], self._numbers["visible_output"][rows]
        is_claude = np.array([each.program == "claude-code" for each in self._facts], np.bool_)
        return np.asarray(is_claude[self._codes[rows]] & (2 * output < visible))

    def estimated(self, rows: Rows) -> Flags:
        return np.asarray(self._each("estimated", rows))

    def runs(self, rows: Rows) -> Runs:
        """Return the runs that these kept rows make."""
        marks = np.array([each.program in MARK_COMPACTIONS and not each.converted for each in self._facts])
        rows, starts = self._in_order(rows, marks)
        counted, time = self._counted[rows], np.where(self._time[rows] > 0, self._time[rows], np.nan)
        known: dict[str, Any] = {name: self._numbers[name][counted] for name in COUNTS}
        known["visible_output"] = self._numbers["visible_output"][rows]
        known["output"] = np.where(self.undercounted(rows), known["visible_output"], known["output"])
        known |= {name: self._each(name, rows) for name in _FLAGS}
        known |= {name: self._each(name, rows, np.float64) for name in _SIZES}
        known |= {name: self._names(each, rows) for name, each in self._words().items()}
        marked, manual = self._each("marked", rows) & ~starts, self._each("manual", rows)
        fell = shrinks(known["load"]) & ~starts & ~known["summary"]
        may_be_idle = marked & ~manual & known["program"].holds(lambda name: name == "claude-code")
        return Runs(
            starts=starts,
            time=time,
            compacted=marked | (fell & ~marks[self._codes[rows]]),
            marked=marked,
            manual=manual | _while_idle(may_be_idle, time, known["load"]),
            forked=self._forked[rows],
            results=self._results(rows),
            extra=self._extra(counted),
            **known,
        )

    def _words(self) -> dict[str, list[str]]:
        """Return each column of names, with a value for each of the facts."""
        facts, types = self._facts, dict(each for part in self._parts for each in part.agent_types)
        # A sub-agent may be sent to work in a subfolder.
        projects = {each.session: each.project for each in facts[::-1] if each.project and not each.side}
        sessions = {session: f"{session:x}" for session in {each.session for each in facts}}
        return {name: list(map(attrgetter(name), facts)) for name in ("model", "agent", "program")} | {
            "session": [sessions[each.session] for each in facts],
            "project": [projects.get(each.session, each.project) for each in facts],
            "agent_type": [types.get(each.thread, "") for each in facts],
        }

    def _in_order(self, rows: Rows, marks: Flags) -> tuple[Rows, Flags]:
        """Return the rows run by run, and where each run starts. Calls that all have times go by them."""
        thread, time = self._thread[rows], self._time[rows]
        first = np.full(len(self._facts), len(self._thread))
        np.minimum.at(first, thread, rows)
        is_timed = np.bincount(thread, time <= 0)[thread] == 0
        rows = rows[np.lexsort((time * is_timed, first[thread]))]
        starts = np.diff(self._thread[rows], prepend=-1) != 0
        edges = np.append(np.flatnonzero(starts), len(rows))
        if len(unmarked := np.flatnonzero(~marks[self._codes[rows[starts]]])):
            load, marked = self._numbers["load"][self._counted[rows]], self._each("marked", rows)
            invocation = self._each("invocation", rows, np.uint64)
            for start, end in zip(edges[unmarked].tolist(), edges[unmarked + 1].tolist(), strict=True):
                runs = list(_split(*(each[start:end].tolist() for each in (load, marked, invocation))))
                if len(runs) > 1:
                    rows[start:end] = rows[start:end][np.concatenate(runs)]
                    starts[start + _offsets([len(run) for run in runs])] = True
        return rows, starts

    def _placed(self, calls: Rows, rows: Rows) -> tuple[Rows, Rows]:
        """Return the entries that belong to these rows' reports, in order, and their places."""
        place = np.full(len(self._thread), -1)
        place[rows] = np.arange(len(rows))
        order = np.argsort(place[calls], kind="stable")
        order = order[place[calls[order]] >= 0]
        return order, place[calls[order]]

    def _results(self, rows: Rows) -> Results:
        parts = self._parts
        table = np.frombuffer(b"".join([part.results for part in parts]), "<u4").reshape(-1, len(RESULTS))
        own = dict(zip(RESULTS, table.T, strict=True))
        sizes = [len(part.results) // (4 * len(RESULTS)) for part in parts]
        order, call = self._placed(own["call"] + np.repeat(self._firsts, sizes), rows)
        tool = own["tool"] + np.repeat(_offsets([len(part.tools) for part in parts]), sizes)
        return Results(
            call=call,
            tokens=own["tokens"][order].astype(np.float64),
            of=own["of"][order].astype(np.int64),
            reads=own["reads"][order].astype(np.bool_),
            tool=Column.of(name for part in parts for name in part.tools).take(tool[order]),
        )

    def _extra(self, rows: Rows) -> ExtraPrompts:
        firsts = zip(self._parts, self._firsts.tolist(), strict=True)
        billed = [(first + row, model, counts) for part, first in firsts for row, model, counts in part.extra]
        order, call = self._placed(np.array([row for row, _, _ in billed], np.int64), rows)
        counts = np.array([counts for _, _, counts in billed], np.float64).reshape(-1, len(COUNTS))[order]
        models = Column.of(model for _, model, _ in billed).take(order)
        return ExtraPrompts(call=call, model=models, **dict(zip(COUNTS, counts.T, strict=True)))


def _offsets(sizes: Sequence[int]) -> Rows:
    return np.cumsum([0, *sizes], dtype=np.int64)[:-1]


def _told_apart(keys: NDArray[np.uint64], load: Floats, when: NDArray[np.uint64]) -> Rows:
    """Return a number for the call that each report is of.

    Some relays give many replies one id. Two reports of a call may differ in load, but three do not.
    """
    call, tokens = np.unique(keys, return_inverse=True)[1], load.astype(np.uint64)
    distinct = np.unique(keys + tokens * _MIXERS[0], return_index=True)[1]
    is_reused = np.bincount(call[distinct], load[distinct] > 0)[call] > 2
    if is_reused.any():
        call = np.unique(keys + (tokens * _MIXERS[0] + when * _MIXERS[1]) * is_reused, return_inverse=True)[1]
    return call.astype(np.int64)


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


def _split(loads: list[float], marked: list[bool], invocations: list[int]) -> Iterator[list[int]]:
    """Split calls into runs.

    Not every smaller prompt is a compaction: it may be an aside, or the agent started afresh.
    """
    run = [0]
    for call in range(1, len(loads)):
        before, load, invocation = loads[run[-1]], loads[call], invocations[run[-1]]
        if marked[call] or load >= SHRUNK * before:
            fresh = invocations[call] != invocation and load <= before and not marked[call]
        elif call + 1 < len(loads) and loads[call + 1] >= before and invocations[call + 1] == invocation:
            yield [call]
            continue
        else:
            fresh = invocations[call] != invocation
        if fresh and load <= 1.25 * loads[run[0]]:
            yield run
            run = []
        run.append(call)
    yield run
