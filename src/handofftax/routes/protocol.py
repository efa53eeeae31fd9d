"""What a route is: the way from one kind of thing that a user has to evidence in a study."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from handofftax.core.errors import BadInput

if TYPE_CHECKING:
    from handofftax.advice.evidence import Evidence
    from handofftax.advice.results import Advice, NextStep
    from handofftax.advice.trial_results import TrialResult
    from handofftax.measuring.results import Measurement
    from handofftax.options.declaring import Options
    from handofftax.options.shared import PlanOptions
    from handofftax.reporting.page.parts import Section
    from handofftax.study.dry_run import DryRun
    from handofftax.study.store import Study


class Route(ABC):
    """A route must add its evidence to a plan. Everything else has a default.

    Importing a route must load no numpy, because `--help` lists every route's options. So its methods import
    what they need when they are called.
    """

    name: ClassVar[str]
    """A study lists its evidence under this name, so it never changes."""
    subject: ClassVar[str]
    """What the user has, as in "transcripts". Help and messages use it."""
    options: ClassVar[Mapping[str, type[Options]]] = {}
    """The route's own options, for each of the commands `advise`, `measure` and `trial` that it serves."""

    def takes(self, options: Options) -> bool:
        """Return whether `advise` or `measure` was given this route's kind of source."""
        return False

    def measure(self, options: Any) -> Measurement | DryRun:
        """Put evidence into a study, or say what that would cost. `options` are this route's own."""
        raise NotImplementedError

    @abstractmethod
    def add_evidence(self, study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
        """Return what earlier routes found, with this route's evidence added.

        `earlier` itself adds nothing.
        """

    def trial(self, study: Study, evidence: Evidence, options: Any) -> TrialResult | DryRun:
        """Test the forecast on fresh work. `options` are this route's own."""
        raise BadInput(
            f"The study in {study.folder} holds {self.subject}, so it has no task to run a trial on. To "
            f"measure success, run your agent: handofftax tune --study {study.folder} --command CMD "
            "--cases FILE",
            "no_curve",
        )

    def sections(
        self, study: Study, evidence: Evidence, advice: Advice | None, examples: int
    ) -> Iterable[Section]:
        """Return this route's sections of the page. `examples` is how many of the model's texts to quote."""
        return ()

    def next_steps(
        self, study: Study, evidence: Evidence, advice: Advice, options: PlanOptions
    ) -> Iterable[NextStep]:
        """Return the commands to suggest when this route's evidence decides the answer."""
        from handofftax.measuring.next_steps import to_use_it

        return [to_use_it(study.folder, advice, options)]

    def rows(self, study: Study, config: str | None) -> Iterable[dict[str, Any]] | None:
        """Return what `export --to calls` gives in place of the study's calls, if anything."""
        return None
