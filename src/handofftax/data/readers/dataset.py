"""Any number of files, as one set of graded trials and one set of runs."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.garbage import collected_after
from handofftax.core.numbers import DecimalMark
from handofftax.data.files import field_name
from handofftax.data.files import table as tables
from handofftax.data.files.source import PathLike
from handofftax.data.files.table import Table
from handofftax.data.readers import columns, formats, harbor, names, runs, scores, spans
from handofftax.data.readers.distinct import DistinctCalls
from handofftax.data.readers.packed import FileSummary, packed
from handofftax.data.readers.records import Call, Reading
from handofftax.data.readers.runs import Rows, Runs
from handofftax.data.readers.selection import Condition, find_column, label, listed, named_column, rows_where
from handofftax.data.readers.summaries import Found, read_whole
from handofftax.data.readers.trials import Trials, read_trials, without_totals

_OF_A_CALL = ("model", "agent", "conversation")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    where: Sequence[Condition] = ()
    score: str | None = None
    pass_mark: float | None = None
    decimal_mark: DecimalMark | None = None


@dataclass
class Dataset:
    formats: dict[str, str] = field(default_factory=dict)
    """The format of each file."""
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """The column that played each part, in each file."""
    trials: Trials | None = None
    runs: Runs | None = None
    outcomes_of_runs: bool = False
    """Whether the trials were graded within the runs, so that both are of one task."""
    may_compare_files: bool = True
    """No column was named or switched off for the arms, so that each file may be one."""
    guessed_load: str | None = None
    """A column that was taken for the load, though its name could as well mean the length of the reply."""
    passed_over: set[str] = field(default_factory=set)
    """The files beside transcripts that hold nothing usable."""
    converted: set[str] = field(default_factory=set)
    """The files that a harness made from an agent's own, which was read in their place."""
    has_traces: bool = False
    """Some runs come from tables or from spans, which are read together and not file by file."""
    left_out: Counter[str] = field(default_factory=Counter)
    warnings: list[Caveat] = field(default_factory=list)

    def warnings_of_reading(self) -> tuple[Caveat, ...]:
        """Return the warnings, with one that counts all that was left out."""
        if not self.left_out:
            return tuple(self.warnings)
        counted = "; ".join(f"{what}: {number:,}" for what, number in self.left_out.items())
        return (*self.warnings, Caveat("left_out", f"Some of the data could not be used ({counted})."))


@collected_after(10**9)
def read_dataset(paths: Sequence[PathLike], request: ReadOptions) -> Dataset:
    files = list(formats.expand(paths))
    strays = formats.large_strays(dict(files))
    return _Gathering(request).read(files, lambda name: FileSummary() if name in strays else read_whole(name))


def read_runs(
    files: Sequence[tuple[str, bool]], found: Mapping[str, Found], history: Sequence[FileSummary]
) -> Dataset:
    """Return the runs of these files, which `expand` gave and were read already, and of files that are gone.

    Transcripts come as summaries, so no score is joined to them.
    """
    return _Gathering(ReadOptions(), history).read(files, found.__getitem__)


def _has_score(table: Table, name: str) -> bool:
    return any(
        find_column(table, ".".join(map(field_name, own.split(".")))) for own in (name, f"scores.{name}")
    )


def _no_outcome(table: Table) -> BadInput:
    gold, reply = (next(filter(table.columns.get, known), None) for known in (names.GOLD, names.REPLY))
    if gold and reply:
        problem = f"is not graded. Grade `{reply}` against `{gold}` first, in a column `correct`."
    else:
        problem = (
            "has no column that was recognised as an outcome, nor the calls of conversations. Name one with "
            f"--success, --failure or --conversation. Its columns are {listed(table.columns)}."
        )
    return BadInput(f"{table.name} {problem}", "no_outcome")


class _Gathering:
    def __init__(self, request: ReadOptions, history: Sequence[FileSummary] = ()) -> None:
        self.history = [summary.as_reading("a file that was read earlier") for summary in history]
        self.request, self.data = request, Dataset(may_compare_files="arm" not in request.columns)
        self.trials: list[Trials] = []
        self.runs: list[Runs] = []
        self.offered: dict[str, dict[str, None]] = {}
        """The values that each --where column has, for the message when nothing matches."""
        self.in_folders: set[str] = set()
        self.skipped: dict[str, BadInput] = {}
        self.graded: set[str] = set()
        """The runs whose outcome has been read."""

    def read(self, files: Sequence[tuple[str, bool]], found: Callable[[str], Found]) -> Dataset:
        data, read = self.data, self._read_files(files, found)
        readings = [*(reading for reading, _ in read), *self.history]
        for reading in readings:
            data.formats[reading.name] = reading.format
            data.left_out.update(reading.left_out)
            data.warnings += reading.warnings
        distinct, kept, calls = self._calls(readings, read)
        exported = [score for reading in readings for score in reading.scores]
        name = self.request.score
        named_once = scores.ids_of_one_run(calls) if any(len(table) for _, table in read) else set()
        for reading, table in read:
            table = scores.with_id_from_path(table, named_once)
            if name and calls and reading.format == "table" and (own := scores.from_table(table, name)):
                exported += own
            elif len(table) and not (name and reading.is_transcript and not _has_score(table, name)):
                try:
                    self._add_table(self._graded_once(table, reading, named_once), reading)
                except BadInput as error:
                    if not len(kept):
                        raise
                    self._skip_or_raise(table.name, error)
        if self.skipped and self.request.columns and not self.trials and not self.runs:
            raise next(iter(self.skipped.values()))
        self._name_what_was_missed(readings, distinct, kept)
        if not name and not self.trials:
            name = harbor.usual_score(readings, calls)
        if name and (exported or not self.trials):
            rows = scores.joined(exported, name, calls, data.left_out)
            self._add_table(tables.from_records(rows, f"the {name} scores"), Reading("", "scores"))
        elif exported and (calls or not len(kept)):
            found_names = listed(sorted({score.name for score in exported}))
            message = (
                f"These scores were not taken for outcomes: {found_names}. If one is, name it with --score."
            )
            data.warnings.append(Caveat("left_out", message))
        data.has_traces = bool(self.runs) or any(reading.spans for reading in readings)
        if len(kept):
            self.runs.append(distinct.runs(kept))
        data.trials = Trials.joined(self.trials) if self.trials else None
        data.runs = Runs.joined(self.runs) if self.runs else None
        data.left_out = +data.left_out
        if data.trials is None and data.runs is None:
            raise self._nothing()
        return data

    def _calls(
        self, readings: list[Reading], read: list[tuple[Reading, Table]]
    ) -> tuple[DistinctCalls, Rows, list[Call]]:
        """Return the calls and the rows that are used. Unless they came packed, return their objects too."""
        every_span = (span for reading in readings for span in reading.spans)
        groups = [(reading.calls, reading.agent_types) for reading in readings if reading.calls]
        groups.append((list(spans.calls_of(every_span, self.data.left_out)), {}))
        # A file that is gone has no name to be sorted by, so no summary goes by its name.
        summarised = sorted(
            ((reading.packed, reading.digest) for reading in readings if reading.packed is not None),
            key=lambda each: (each[0].began, each[1], each[0].detail),
        )
        parts = [*(part for part, _ in summarised), *(packed(*group) for group in groups)]
        distinct = DistinctCalls(parts, self.data.left_out)
        if summarised:
            return distinct, distinct.kept, []
        chosen = self._calls_where(distinct.chosen_of([call for calls, _ in groups for call in calls]), read)
        return distinct, np.array(list(chosen), np.int64), list(chosen.values())

    def _read_files(
        self, files: Sequence[tuple[str, bool]], found: Callable[[str], Found]
    ) -> list[tuple[Reading, Table]]:
        read, seen, no_rows = [], set(), tables.from_records([], "")
        self.in_folders = {path for path, in_folder in files if in_folder}
        unread: dict[str, BadInput] = {}
        for path, _ in files:
            if isinstance(held := found(path), FileSummary):
                unusable = BadInput(f"{path} is no transcript. Give it alone to see why.", "no_data")
                held = (held.as_reading(path), no_rows) if held.format else unusable
            if isinstance(held, BadInput):
                unread[path] = held
                continue
            reading, table = held
            # The reports of two runs may read the same, and differ only in their paths.
            is_one_report = reading.format == "table" and len(table) == 1 and not any(scores.ids_in(table))
            content = (reading.digest, os.path.realpath(path) if is_one_report else "")
            if content in seen:
                self.data.left_out["files that repeat another"] += 1
                continue
            seen.add(content)
            mark = self.request.decimal_mark
            read.append((reading, replace(table, decimal_mark=mark) if mark else table))
        with_calls = {reading.name: reading.format for reading, _ in read if reading.calls or reading.packed}
        converted = self.data.converted = harbor.converted(with_calls)
        others = harbor.join_trials([reading for reading, _ in read]) & self.in_folders
        self.data.left_out["files that repeat another"] += len(converted)
        self.data.left_out["unusable files in a folder"] += len(others)
        read = [each for each in read if each[0].name not in converted and each[0].name not in others]
        # The shell turns `sessions/*` into many names, and a damaged or stray one among them stops nothing.
        if sum(reading.is_transcript for reading, _ in read) > 1:
            self.in_folders |= {
                path for path, _ in files if path not in unread or unread[path].code != "no_file"
            }
        for path, problem in unread.items():
            self._skip_or_raise(path, problem)
        return read

    def _skip_or_raise(self, name: str, error: BadInput) -> None:
        """Skip a file that was only found in a folder, and raise the error for one that the user named."""
        if name not in self.in_folders:
            raise error
        self.data.formats.pop(name, None)
        self.skipped[name] = error
        self.data.left_out["unusable files in a folder"] += 1

    def _name_what_was_missed(self, readings: list[Reading], distinct: DistinctCalls, kept: Rows) -> None:
        warnings = self.data.warnings
        # A study of summaries may be shared, and a path says who works on what.
        shown = os.path.basename if any(each.packed for each in readings) else str
        if self.skipped:
            # The reason may quote a file, and what lies beside transcripts may hold their text.
            private = any(reading.is_transcript for reading in readings)
            self.data.passed_over = set(self.skipped) if private else set()
            reason = "Give one alone to see why." if private else next(iter(self.skipped.values())).message
            passed_over = listed(list(map(shown, self.skipped)), 5)
            warnings.insert(0, Caveat("left_out", f"Passed over: {passed_over}. {reason}"))
        if damaged := [
            shown(r.name) for r in readings if any(n and "damaged" in what for what, n in r.left_out.items())
        ]:
            warnings.append(Caveat("unreadable", f"Damaged, and read only in part: {listed(damaged, 5)}."))
        if estimated := distinct.estimated(kept).sum():
            message = (
                f"{estimated:,} of {len(kept):,} calls log no usage, so their tokens were estimated from "
                "their text, at four characters each. A prompt or tools that the file lacks are not counted."
            )
            warnings.append(Caveat("estimated_usage", message))
        if short := distinct.undercounted(kept).sum():
            message = (
                f"Claude Code logged under half of the output of {short:,} replies, so it was estimated from "
                "their text, at four characters a token."
            )
            warnings.append(Caveat("estimated_usage", message))

    def _graded_once(self, table: Table, reading: Reading, named_once: set[str]) -> Table:
        """Return the table without the rows of runs whose outcome another file gave."""
        ids = reading.graded
        if not ids and named_once and not names.OUTCOMES.isdisjoint(table.columns):
            ids = [id if id in named_once else "" for id in scores.ids_in(table)]
            # Several rows for one run are its steps or its samples.
            ids = ids if len(set(ids) - {""}) == len(ids) - ids.count("") else []
        repeated = np.array([id in self.graded for id in ids], dtype=np.bool_)
        self.graded.update(filter(None, ids))
        self.data.left_out["outcomes that repeat another"] += int(repeated.sum())
        return table.take(~repeated) if repeated.any() else table

    def _calls_where(self, calls: dict[int, Call], read: list[tuple[Reading, Table]]) -> dict[int, Call]:
        for condition in self.request.where if calls else ():
            if condition.column in _OF_A_CALL:
                values = dict.fromkeys(getattr(call, condition.column) for call in calls.values())
                self.offered.setdefault(condition.column, {}).update(values)
                accepted = set(filter(condition.accepts, values))
                calls = {
                    row: call for row, call in calls.items() if getattr(call, condition.column) in accepted
                }
            elif not any(find_column(table, condition.column) for _, table in read):
                raise BadInput(f"--where: traces have {listed(_OF_A_CALL)}, and no {condition.column}.")
        return calls

    def _rows_where(self, table: Table, reading: Reading) -> Table:
        conditions = [
            condition
            for condition in self.request.where
            if find_column(table, condition.column) or condition.column not in self.offered
        ]
        for condition in conditions:
            values = table.columns[named_column(table, condition.column, "--where")].values
            self.offered.setdefault(condition.column, {}).update(dict.fromkeys(map(label, values[:1000])))
        versions = table.columns[reading.first_of].values if reading.first_of else []
        if len(versions) > 1 and all(condition.column != reading.first_of for condition in conditions):
            conditions.append(Condition(reading.first_of, (label(versions[0]),)))
            message = (
                f"Each reply is graded under {listed(versions)}. The first was used: --where "
                f"{conditions[-1]}."
            )
            self.data.warnings.append(Caveat("column_assumed", message))
        return table.take(rows_where(table, conditions)) if conditions else table

    def _add_table(self, table: Table, reading: Reading) -> None:
        data, given = self.data, dict(self.request.columns)
        is_log = reading.format != "table"
        if is_log and self.request.score and "failure" not in given:
            own = f"scores.{field_name(self.request.score)}"
            given["success"] = (
                own if own in table.columns else named_column(table, self.request.score, "--score")
            )
        elif self.request.score and not {"success", "failure"} & given.keys():
            given["success"] = named_column(table, self.request.score, "--score")
        table = self._rows_where(table if is_log else without_totals(table, data.left_out), reading)
        if not len(table):
            return
        warned = len(data.warnings)
        chosen = columns.choose(table, given, data.warnings)
        graded = "success" in chosen or "failure" in chosen
        its_runs = None
        if not is_log and {"load", "conversation"} <= chosen.keys() and ("step" in chosen or not graded):
            its_runs = runs.from_table(table, chosen)
        if its_runs:
            self.runs.append(its_runs)
        if graded:
            trials = read_trials(table, chosen, self.request.pass_mark, data.left_out, data.warnings)
            self.trials += [trials] if len(trials) else []
            data.outcomes_of_runs |= bool(its_runs or reading.calls or reading.format == "scores")
        elif not its_runs and not reading.calls and not reading.is_transcript:
            del data.warnings[warned:]
            self._skip_or_raise(table.name, _no_outcome(table))
            return
        if is_log:
            # A log's other columns are this package's own, and would mean nothing to the user.
            chosen = {part: name for part, name in chosen.items() if part in (*given, "success")}
            if "scorer" in table.columns and chosen.get("success") == "success":
                chosen["success"] = label(table.columns["scorer"][0])
        elif "load" not in given and chosen.get("load", "").rpartition(".")[2] in names.MAYBE_LOAD:
            data.guessed_load = chosen["load"]
        data.columns[table.name] = chosen

    def _nothing(self) -> BadInput:
        if self.offered:
            offered = "; ".join(
                f"{column} is one of {listed(values, 30)}" for column, values in self.offered.items()
            )
            return BadInput(
                f"Nothing is left by --where {', '.join(map(str, self.request.where))}: {offered}."
            )
        if self.skipped and not self.data.formats:
            reason = next(iter(self.skipped.values())).message
            return BadInput(f"No file can be used, of {len(self.skipped):,}. {reason}", "no_data")
        reasons = [f"{number:,} {what}" for what, number in self.data.left_out.items()]
        words = [
            f"Left out: {', '.join(reasons)}." if reasons else "",
            *(w.message for w in self.data.warnings[:1]),
        ]
        where = listed(self.data.formats or self.in_folders, 3)
        return BadInput(
            f"There is no graded row and no counted call in {where}. {' '.join(words)}".strip(), "no_data"
        )
