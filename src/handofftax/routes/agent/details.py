"""What the advice on a tuned agent holds and says beside its choice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handofftax.advice.goal import Goal
from handofftax.advice.results import Advice, Alternative, Details, NextStep, Option, WorkWording
from handofftax.advice.scores import ScoreRange
from handofftax.core.blocks import Aside, Block
from handofftax.core.estimates import Estimate, as_json
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.integrations.settings import AGENTS
from handofftax.measuring.next_steps import on_study, to_use_it
from handofftax.options.shared import PlanOptions, TrialOptions
from handofftax.reporting.numbers import counted, spending
from handofftax.reporting.words.policy import prompt_texts, told_apart

USUAL_MARGIN = 5.0


class TunedOption(Option, frozen=True, kw_only=True):
    """A policy that `tune` considered.

    Its `step_accuracy` is implied: it is the rate for each step that would give `success` at the typical
    depth.
    """

    success: Estimate | None  # type: ignore[assignment]
    step_accuracy: Estimate | None  # type: ignore[assignment]
    """Both are None where the agent reports only a score."""
    episodes: int
    """Runs under this policy that gave an outcome, or failed by crashing repeatedly."""
    succeeded: int
    reached: int
    """The number of its runs that handed off at least once."""
    faults: int
    steps: float
    score: float | None = None
    """The mean of its own runs."""
    expected_score: Estimate | None = None
    """The score from all runs, with the cases' own difficulty taken out, where the choice goes by score."""
    score_share: Estimate | None = None
    """The same, as a share of the range."""

    def rate(self, goal: Goal) -> Estimate:
        rate = self.score_share or self.success
        assert rate is not None
        return rate


class Challenger(Alternative, frozen=True, kw_only=True):
    """An option set against the baseline."""

    most_lost: float
    """The most that it loses with 95% confidence, from the cases on which both ran and nothing else."""
    pairs: int


def terms_of(
    policies: Sequence[Policy], baseline: Policy, agent: str | None, scores: ScoreRange | None
) -> WorkWording:
    names = told_apart(policies)
    if agent is not None:
        # A coding agent writes a note of its own length, and with no threshold keeps its default.
        own = {
            policy: name.replace(f", {policy.note_tokens}-token note", "") for policy, name in names.items()
        }
        names = (own if len(set(own.values())) == len(own) else names) | {
            ONE_AGENT: f"{AGENTS[agent].title}'s default"
        }
    return WorkWording(
        measure="score" if scores else "success",
        column="Score" if scores else "Success",
        achieves="scores {}" if scores else "succeeds {} of the time",
        job="a run",
        baseline=f'"{names[baseline]}"',
        is_todays=True,
        names=names,
        scores=scores,
    )


@dataclass(frozen=True, kw_only=True)
class TunedDetails(Details):
    """What `tune` adds to the advice. `against_baseline` and `cheaper` also have `most_lost` and `pairs`.

    Attributes:
        margin: The points that the choice was allowed to lose, if it was sought by cost.
        contender: In the keys of `cheaper`, a cheaper policy that is not yet shown to be within the margin.
        runs_needed: The runs in all that would show it four times in five, if it is as good.
        score_range: Its `low` and `high`, where the choice goes by score. Gains are then in score, each
            option has an `expected_score`, and its `success` is null unless the agent reports that too.
        agent: The coding agent that was run, if it was named or its transcripts tell.
        extra_steps: The steps that one handoff adds to a run.
        detectable: The difference from the baseline that these runs would detect four times in five.
        episodes: The runs that it rests on.
        cases: The different cases among them.
    """

    margin: float | None
    contender: Challenger | None
    runs_needed: int | None
    score_range: ScoreRange | None
    extra_steps: Estimate | None
    detectable: float
    episodes: int
    cases: int
    agent: str | None
    by_score: bool

    def to_dict(self) -> dict[str, Any]:
        content = {
            name: as_json(value)
            for name, value in vars(self).items()
            if name not in ("contender", "by_score")
        }
        content["contender"] = self.contender and self.contender.to_dict()
        return content | ({"objective": "score"} if self.by_score else {})

    def risks(self, advice: Advice) -> list[str]:
        own, cheaper, words = advice.against_baseline, advice.cheaper, []
        assert isinstance(own, Challenger)
        if advice.policy.options and advice.choice != advice.baseline:
            words.append(
                "The choice is a design of your own. No adapter carries out its options, so deploy the code "
                "that ran it here, with the policy from `export --to policy`."
            )
        if self.margin is not None and advice.choice != advice.baseline:
            words.append(f"With 95% probability it loses {self._at_most(advice, own)}.")
        if isinstance(cheaper, Challenger) and cheaper.option != advice.choice:
            words.append(
                f'"{advice.terms.names[cheaper.option.policy]}" would save {cheaper.saving:.0%}, and with '
                "95% "
                f"probability loses {self._at_most(advice, cheaper)}."
            )
        if self.contender:
            words += self._unproven(advice, self.contender)
        elif self.margin is not None and cheaper is None and len(advice.options) > 1:
            words.append("No cheaper policy that was tried seems to be within the margin.")
        if self.margin is None and len(advice.options) > 1:
            words += self._certainty(advice)
        return words

    def _at_most(self, advice: Advice, other: Challenger) -> str:
        lost = f"at most {advice.terms.points(other.most_lost):.1f} points of" if other.most_lost else "no"
        return f"{lost} {advice.terms.measure} ({counted(other.pairs, 'pair')} of runs)"

    def _unproven(self, advice: Advice, other: Challenger) -> Iterator[str]:
        yield (
            f'"{advice.terms.names[other.option.policy]}" would save {other.saving:.0%}, but '
            f"{counted(other.pairs, 'pair')} of runs cannot rule out a loss of "
            f"{advice.terms.points(other.most_lost):.3g} points."
        )
        if self.runs_needed is None:
            yield "No number of runs shows that nothing at all is lost: give a larger --margin."
        else:
            flag = f", with --margin {USUAL_MARGIN:g}," if self.margin is None else ""
            yield f"If it is as good, about {self.runs_needed:,} runs in all{flag} are needed to show it."

    def _certainty(self, advice: Advice) -> Iterator[str]:
        single, best = advice.terms.names[advice.single.policy], advice.best_chain
        other = "handing off" if best and not best.policy.is_own_design else "the best other design"
        if advice.verdict == "chain":
            yield f"{other.capitalize()} beats {single}, with at least 95% probability."
        elif advice.verdict == "single":
            yield f"With 95% probability, {other} gains under half a point over {single}."
        else:
            yield f"These runs can detect a difference of about {100 * self.detectable:.0f} points."
            if advice.tokens_to_settle:
                runs = self.episodes * advice.tokens_to_settle / advice.spent.tokens
                yield (
                    f"Against {single} it is undecided, and about {float(f'{runs:.2g}'):,.0f} more runs "
                    "might settle it."
                )

    def cells(self, option: Option) -> dict[str, str]:
        assert isinstance(option, TunedOption)
        cells = {
            "Handed off": f"{option.reached:,}" if option.policy.hands_off else "",
            "Steps": f"{option.steps:.1f}",
        }
        if option.score is None:
            return cells
        if self.score_range:
            return {"Observed": f"{option.score:.3g} in {option.episodes:,}"} | cells
        return {"Score": f"{option.score:.3g}"} | cells

    def rivals(self) -> list[tuple[str, Option]]:
        return [("Cheaper, but unproven", self.contender.option)] if self.contender else []

    def blocks(self, advice: Advice) -> list[Block]:
        words = list(prompt_texts(advice.terms.names))
        if (steps := self.extra_steps) and (steps.low, steps.high) != (0, 0):
            words.append(
                f"Each handoff changes a run's length by {steps.value:+.1f} steps (95%: {steps.low:+.1f} "
                f"to {steps.high:+.1f})."
            )
        return [*map(Aside, words)]

    def basis(self, advice: Advice) -> str:
        words = [f"This rests on {counted(self.episodes, 'run')} on {counted(self.cases, 'case')}."]
        if advice.best_chain:
            words.append("Each forecast also draws on the runs at nearby thresholds.")
        if scale := self.score_range:
            words.append(f"A point is a hundredth of the scores' range, {scale.low:g} to {scale.high:g}.")
        return " ".join([*words, f"Spent: {spending(advice.spent)}."])


def next_steps(folder: Path, advice: Advice, options: PlanOptions) -> Iterator[NextStep]:
    details = advice.details
    assert isinstance(details, TunedDetails)
    if advice.choice != advice.baseline:
        if options.given.keys() <= TrialOptions.model_fields.keys():
            yield NextStep("To confirm it on fresh runs", on_study("trial", folder, None, *options.words()))
        yield to_use_it(folder, advice, options, to=details.agent)
