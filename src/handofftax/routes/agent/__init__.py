"""The route from the user's own agent: whole runs under policies that are assigned at random."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from handofftax.routes.agent.options import AgentTrialOptions, TuneOptions
from handofftax.routes.protocol import Route

if TYPE_CHECKING:
    from handofftax.advice.evidence import Evidence
    from handofftax.advice.results import Advice, NextStep
    from handofftax.advice.trial_results import TrialResult
    from handofftax.measuring.results import Measurement
    from handofftax.options.shared import PlanOptions
    from handofftax.reporting.page.parts import Section
    from handofftax.study.dry_run import DryRun
    from handofftax.study.store import Study


class OwnAgent(Route):
    name = "agent"
    subject = "runs of your own agent"
    options: ClassVar = {"tune": TuneOptions, "trial": AgentTrialOptions}

    def measure(self, options: TuneOptions) -> Measurement | DryRun:
        from handofftax.routes.agent.measure import tune_agent

        return tune_agent(options)

    def add_evidence(self, study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
        from handofftax.routes.agent.forecast import add_outcomes

        return add_outcomes(study, options, earlier)

    def trial(self, study: Study, evidence: Evidence, options: AgentTrialOptions) -> TrialResult | DryRun:
        from handofftax.routes.agent.measure import trial_of_agent

        return trial_of_agent(study, evidence, options)

    def sections(
        self, study: Study, evidence: Evidence, advice: Advice | None, examples: int
    ) -> Iterable[Section]:
        from handofftax.routes.agent.page import agent_sections

        return agent_sections(study, advice) if advice and evidence.outcomes else ()

    def next_steps(
        self, study: Study, evidence: Evidence, advice: Advice, options: PlanOptions
    ) -> Iterable[NextStep]:
        from handofftax.routes.agent.details import next_steps

        return next_steps(study.folder, advice, options)

    def rows(self, study: Study, config: str | None) -> Iterable[dict[str, Any]]:
        """Return the agent's runs, since the study never sees its calls."""
        from handofftax.routes.agent.store import every_run

        return every_run(study)


ROUTE = OwnAgent()
