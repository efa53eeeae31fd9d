"""What jobs hand back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct

from handofftax.core.blocks import GAP, Aside, Block, Headline, Paragraph, cautions
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.estimates import as_json
from handofftax.core.policy import Policy
from handofftax.reporting.display import blocks_of
from handofftax.reporting.numbers import spending
from handofftax.reporting.words.checks import what_passes
from handofftax.reporting.words.policy import describe, way


class RunResult(Struct, Displayable, frozen=True, kw_only=True):
    """A task's work done under a policy, from `run`.

    Attributes:
        episodes: Those that ran to an end.
        succeeded: Those with every graded step right. None when no step was graded.
        steps: In all episodes together.
        step_accuracy: The share of graded steps that were right. One that cannot be told is not right.
        step_accuracy_at_most: The same, if every reply that the grader cannot tell is right.
        check: The failure definition.
        policy: The one that was followed.
        spent: The calls, tokens and money that it took.
        study: The folder that holds every call.
        warnings: Each has a `code` and a `message`.
        grader: As `--grader` names it. None where the task grades itself, or nothing was graded.
        independent: Whether the steps were flat records.
        out: The file that got the answers.
    """

    episodes: int
    succeeded: int | None
    steps: int
    step_accuracy: float | None
    check: str
    policy: Policy
    spent: Spent
    study: str
    warnings: tuple[Caveat, ...] = ()
    step_accuracy_at_most: float | None = None
    grader: str | None = None
    independent: bool = False
    out: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {**as_json(self), "policy": self.policy.to_dict()}

    def blocks(self) -> list[Block]:
        work = (
            f"{self.steps:,} records"
            if self.independent
            else f"{self.episodes:,} episodes, {self.steps:,} steps in all"
        )
        grading = [*what_passes(self.check), *([f"The grader was '{self.grader}'."] if self.grader else [])]
        share = f"{self.step_accuracy or 0:.1%}"
        if (most := self.step_accuracy_at_most) not in (None, self.step_accuracy):
            share = f"{share} to {most:.1%}"
        if self.step_accuracy is None:
            graded = "" if self.independent else " No step was graded."
        elif self.independent:
            graded = f" {share} were right."
        else:
            graded = f" {self.succeeded:,} succeeded, and {share} of steps were right."
        written = f" The answers are in {self.out}." if self.out else ""
        spent = f"Spent: {spending(self.spent)}.{written} Every call is in {self.study}."
        asides = [spent] if self.step_accuracy is None else [*grading, spent]
        how = way(self.policy) if self.independent else describe(self.policy)
        return [Headline(f"Ran {work} ({how}).{graded}"), Aside(" ".join(asides)), *cautions(self.warnings)]


@dataclass(frozen=True, kw_only=True)
class Measurement(Displayable):
    """What `measure` put into a study. `plan` turns it into advice.

    Attributes:
        study: The study's folder.
        config: The name under which it holds this model and task, if there is just one.
        rounds: The rounds of calibration.
        budget: The ceiling, as text.
        budget_reached: False when it stopped because measuring more was not worth it.
        spent: The calls, tokens and money that it took.
        warnings: Each has a `code` and a `message`.
        analysis: What a preset, a probe or a replay made of its calls. Its `to_dict` has the figures.
    """

    study: Path
    config: str | None
    rounds: int
    budget: str
    budget_reached: bool
    spent: Spent
    warnings: tuple[Caveat, ...]
    analysis: Displayable | None = None

    @classmethod
    def of_study(cls, folder: Path, spent: Spent | None = None, budget: object = None) -> Measurement:
        """Return the measurement of a route that has no configurations, and no analysis to show."""
        return cls(
            study=folder,
            config=None,
            rounds=1,
            budget=str(budget or "the default"),
            budget_reached=False,
            spent=spent or Spent(),
            warnings=(),
        )

    def to_dict(self) -> dict[str, Any]:
        analysis = self.analysis.to_dict() if self.analysis else None
        replayed: dict[str, Any] = {
            key: analysis[key] for key in ("basis", "replay") if analysis and key in analysis
        }
        return dict(as_json({**vars(self), "study": str(self.study), "analysis": analysis, **replayed}))

    def blocks(self) -> Iterator[Block]:
        if self.analysis:
            yield from (*blocks_of(self.analysis), GAP)
        why = (
            f"The budget of {self.budget} is spent."
            if self.budget_reached
            else "The measurement is complete."
        )
        yield Paragraph(f"{why} It took {spending(self.spent)}, and is stored in {self.study}.")
        said = getattr(self.analysis, "warnings", ())
        yield from cautions([each for each in self.warnings if each not in said])
