"""One job's runs and their grades. Every named check is kept, so another failure definition costs nothing."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from handofftax.core.calls import Checks, GradedCall
from handofftax.core.policy import Assignment
from handofftax.study.database import storable
from handofftax.study.observations import UNSCORED, Columns, Ints
from handofftax.tasks.grading import is_undecided

Ending = Literal["done", "window"]


class RunGrades(NamedTuple):
    """How one run went, under one failure definition."""

    ending: Ending | None
    steps: int
    scored: int
    failed: int
    failed_notes: int
    undecided: int = 0
    """The steps on which the grader could not tell. They are not among those scored."""

    @property
    def succeeded(self) -> bool:
        return self.ending == "done" and self.failed + self.failed_notes == 0


class UnansweredSteps(NamedTuple):
    """The steps that have no answer, by cause."""

    cut_off: int
    too_long: int
    other: int


class EndedRun(NamedTuple):
    design: str
    episode: int
    ending: Ending
    first_step: int
    last_step: int
    first_failure: int | None
    scored_steps: int
    steps_right: int


class GradeLog:
    def __init__(self, db: sqlite3.Connection, job: int) -> None:
        self._db, self._job = db, job
        self.agreement: dict[int, dict[int, float]] = {}
        """By run and step, how far the samples of a vote agreed. Replaying a run works it out again."""
        self._verdict_ids: dict[tuple[tuple[str, bool | None], ...], int] = {}

    def begin(self, design: str, episode: int, assignment: Assignment) -> int:
        """Return the run's number, the same whenever it is begun again."""
        policy = json.dumps(assignment.policy.to_dict())
        self._db.execute(
            "INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?, ?, NULL)",
            (self._job, design, episode, policy, assignment.forked or assignment.branched),
        )
        query = "SELECT id FROM runs WHERE job = ? AND design = ? AND episode = ?"
        return int(self._db.execute(query, (self._job, design, episode)).fetchone()[0])

    def runs(self, design: str) -> dict[int, int]:
        """Run numbers by episode."""
        query = "SELECT episode, id FROM runs WHERE job = ? AND design = ?"
        return dict(self._db.execute(query, (self._job, design)).fetchall())

    def ended(self, design: str) -> set[int]:
        """Return the episodes whose runs came to an end."""
        query = "SELECT episode FROM runs WHERE job = ? AND design = ? AND ending IS NOT NULL"
        return {episode for (episode,) in self._db.execute(query, (self._job, design))}

    def blanks(self, runs: Iterable[int]) -> UnansweredSteps:
        """Count the steps of these runs that have no answer. One that was too long to ask has no load."""
        query = """SELECT total(capped), total(NOT capped AND load = 0), total(NOT capped AND load > 0)
            FROM grades WHERE run IN (SELECT value FROM json_each(?)) AND kind = 'step' AND answer = '' """
        return UnansweredSteps(*map(int, self._db.execute(query, (json.dumps(list(runs)),)).fetchone()))

    def record(self, run: int, call: GradedCall) -> None:
        if call.agreement is not None:
            self.agreement.setdefault(run, {})[call.step] = call.agreement
        self._db.execute(
            "INSERT OR REPLACE INTO grades VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(run, call.kind, call.step, call.position, call.generation, call.chunk, call.note_tokens),
                *(call.load, call.output_tokens, call.capped, storable(call.answer)),
                self._verdict_id(call.checks),
                storable(call.miss.target) if call.miss else None,
            ),
        )

    def end(self, run: int, ending: Ending | None) -> None:
        self._db.execute("UPDATE runs SET ending = ? WHERE id = ?", (ending, run))

    def _verdict_id(self, checks: Checks) -> int:
        items = tuple(checks.items())
        if items not in self._verdict_ids:
            text = json.dumps(dict(items))
            self._db.execute("INSERT OR IGNORE INTO verdicts VALUES (NULL, ?)", (text,))
            found = self._db.execute("SELECT id FROM verdicts WHERE checks = ?", (text,)).fetchone()
            self._verdict_ids[items] = found[0]
        return self._verdict_ids[items]

    def _verdicts(self) -> dict[int, Checks]:
        return {number: json.loads(text) for number, text in self._db.execute("SELECT * FROM verdicts")}

    def check_names(self) -> tuple[str, ...]:
        """Return the checks that this job's steps were graded under, starting with the grader's first."""
        used = "SELECT DISTINCT checks FROM runs JOIN grades ON run = id WHERE job = ? AND kind = 'step'"
        verdicts = self._verdicts()
        numbers = sorted(number for (number,) in self._db.execute(used, (self._job,)))
        return tuple(dict.fromkeys(name for number in numbers for name in verdicts[number]))

    def verdict_counts(self, check: str, run: int | None = None) -> tuple[int, int]:
        """Count the steps of the job, or of one run, that got a verdict and that their grader left without.

        A step that has nothing to be graded against is in neither count.
        """
        empty = ", ".join(str(number) for number, checks in self._verdicts().items() if not checks)
        where, key = ("job = ?", self._job) if run is None else ("run = ?", run)
        graded, ungraded = self._db.execute(
            f"""SELECT total(failed >= 0), total(failed < 0) FROM (
                SELECT {self._failed(check)} AS failed FROM runs JOIN grades ON run = id
                WHERE {where} AND kind = 'step' AND checks NOT IN ({empty}))""",
            (key,),
        ).fetchone()
        return int(graded), int(ungraded)

    def undecided(self, check: str) -> int:
        """Count the steps of the job on which the grader could not tell."""
        query = (
            f"SELECT count(*) FROM runs JOIN grades ON run = id WHERE job = ? AND {self._undecided(check)}"
        )
        return int(self._db.execute(query, (self._job,)).fetchone()[0])

    def undecided_steps(self, run: int, check: str) -> set[int]:
        """Return the numbers of a run's steps on which the grader could not tell."""
        query = f"SELECT step FROM grades WHERE run = ? AND {self._undecided(check)}"
        return {step for (step,) in self._db.execute(query, (run,))}

    def _undecided(self, check: str) -> str:
        """Return SQL that is true of a step on which the grader could not tell."""
        verdicts = self._verdicts().items()
        numbers = (
            number for number, checks in verdicts if is_undecided(checks) and checks.get(check, 0) is None
        )
        return f"checks IN ({', '.join(map(str, numbers))})"

    def _failed_or_undecided(self, check: str, *, undecided_fails: bool = True) -> str:
        """Return the SQL of `_failed` for estimators, to which every undecided step is wrong, or right."""
        return f"CASE WHEN {self._undecided(check)} THEN {undecided_fails:d} ELSE {self._failed(check)} END"

    def _failed(self, check: str) -> str:
        """Return SQL that gives 1 for a failure, 0 for a pass, or `UNSCORED`."""
        verdicts = self._verdicts()
        passed, failed = (
            ", ".join(str(number) for number, checks in verdicts.items() if checks.get(check) is outcome)
            for outcome in (True, False)
        )
        return f"CASE WHEN checks IN ({passed}) THEN 0 WHEN checks IN ({failed}) THEN 1 ELSE {UNSCORED} END"

    def columns(self, kind: str, check: str, *, undecided_fails: bool = True) -> Columns:
        rows = self._db.execute(
            f"""SELECT episode, run, forked, step, position, generation, chunk, note_tokens, load,
                output_tokens, capped, {self._failed_or_undecided(check, undecided_fails=undecided_fails)}
            FROM runs CROSS JOIN grades ON run = id WHERE +job = ? AND kind = ? ORDER BY id, step""",
            (self._job, kind),
        )
        return Columns.from_table(np.fromiter(chain.from_iterable(rows), dtype=np.int64))

    def failures(self, kind: str, check: str) -> Ints:
        """Return the `failed` column alone, so that several checks of a large study can be held at once."""
        rows = self._db.execute(
            f"""SELECT {self._failed_or_undecided(check)} FROM runs CROSS JOIN grades ON run = id
            WHERE +job = ? AND kind = ? ORDER BY id, step""",
            (self._job, kind),
        )
        return np.fromiter(chain.from_iterable(rows), dtype=np.int64)

    def outcome(self, run: int, check: str, depth: int | None = None) -> RunGrades:
        """Return a run's grades.

        With `depth` it is as if the job had ended there, so the note after that step was never needed.
        """
        (ending,) = self._db.execute("SELECT ending FROM runs WHERE id = ?", (run,)).fetchone()
        counts = self._db.execute(
            f"""SELECT total(step), total(step AND failed >= 0), total(step AND failed = 1),
                total(NOT step AND failed = 1), total(undecided)
            FROM (SELECT kind = 'step' AS step, {self._failed(check)} AS failed,
                {self._undecided(check)} AS undecided FROM grades
                WHERE run = ?1 AND (?2 IS NULL OR step + (kind != 'step') <= ?2))""",
            (run, depth),
        )
        steps, *rest = map(int, counts.fetchone())
        return RunGrades("done" if steps == depth else ending, steps, *rest)

    def ended_runs(self, check: str) -> list[EndedRun]:
        """Return each run that came to an end, with the steps that it made itself."""
        rows = self._db.execute(
            f"""SELECT design, episode, ending, min(step), max(step),
                min(CASE failed WHEN 1 THEN step END),
                sum(kind = 'step' AND failed != {UNSCORED}), sum(kind = 'step' AND failed = 0) FROM (
                SELECT run, design, episode, ending, step, kind, {self._failed_or_undecided(check)} AS failed
                FROM runs JOIN grades ON run = id WHERE job = ? AND ending IS NOT NULL
            ) GROUP BY run""",
            (self._job,),
        )
        return [EndedRun(*row) for row in rows]

    def answers(self, run: int, check: str) -> Iterator[tuple[int, str, bool | None]]:
        """Yield each step's number, its answer, and whether that was right."""
        query = f"SELECT step, answer, {self._failed(check)} FROM grades WHERE run = ? AND kind = 'step'"
        for step, answer, failed in self._db.execute(f"{query} ORDER BY step", (run,)):
            yield step, answer, None if failed == UNSCORED else not failed

    def call_at(self, run: int, kind: str, step: int) -> tuple[int | None, str, str | None]:
        """Return the first call behind one row of `columns`, its answer or note, and any expected answer."""
        found = self._db.execute(
            """SELECT calls.id, answer, expected FROM runs JOIN grades ON run = runs.id
            LEFT JOIN calls USING (job, design, episode, step, kind)
            WHERE run = ? AND grades.kind = ? AND grades.step = ? ORDER BY sample""",
            (run, kind, step),
        ).fetchone()
        return found[0], found[1], found[2]
