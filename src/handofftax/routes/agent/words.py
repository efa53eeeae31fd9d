"""A tuned plan in words."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.integrations.settings import AGENTS
from handofftax.report.blocks import Aside, Block, Headline, Paragraph, ResultTable, cautions, spaced
from handofftax.report.numbers import amount, counted, money, percent, spending
from handofftax.report.words.policy import prompt_names, prompt_texts, told_apart

if TYPE_CHECKING:
    from handofftax.core.estimates import Estimate
    from handofftax.routes.agent import TunedOption, TunedPlan
    from handofftax.routes.agent.forecast import Challenger

_MOST_ROWS = 16


def blocks(plan: TunedPlan) -> list[Block]:
    words = TunedWords(plan)
    ending = [*map(Aside, words.prompts()), Aside(words.basis()), *cautions(plan.warnings)]
    return spaced(words.opening(), [words.table()], ending)


def score_words(score: Estimate, width: float) -> str:
    """To about a thousandth of the range."""
    digits = 3 if width <= 1 else 2 if width <= 10 else 1
    return f"{score.value:.{digits}f} ({score.low or 0:.{digits}f} to {score.high or 0:.{digits}f})"


class TunedWords:
    def __init__(self, plan: TunedPlan) -> None:
        self.plan = plan
        self.measure = "score" if plan.score_range else "success"
        self._points = 100 / plan.score_range.width if plan.score_range else 100

    @cached_property
    def names(self) -> dict[Policy, str]:
        plan = self.plan
        names = told_apart(option.policy for option in (*plan.options, plan.single))
        if plan.agent is None:
            return names
        # It writes a note of its own length, and with no threshold keeps its default.
        own = {
            policy: name.replace(f", {policy.note_tokens}-token note", "") for policy, name in names.items()
        }
        own = own if len(set(own.values())) == len(own) else names
        return own | {ONE_AGENT: f"{AGENTS[plan.agent].title}'s default"}

    def opening(self) -> list[Block]:
        reasons = (self._cheaper(), self._contender(), self._verdict(), self._extra_steps())
        return [self._headline(), *map(Paragraph, filter(None, reasons))]

    def basis(self) -> str:
        plan, scale = self.plan, self.plan.score_range
        pooled = (
            f"{self.measure.capitalize()} pools all runs through the fitted curve and tax; Reached counts "
            "the runs that handed off. "
        )
        points = (
            f"A point is a hundredth of the scores' range, {scale.low:g} to {scale.high:g}. " if scale else ""
        )
        return (
            f"From {counted(plan.episodes, 'run')} on {counted(plan.cases, 'case')}. "
            f"{pooled * bool(plan.best_chain)}{points}Spent: {spending(plan.spent)}."
        )

    def prompts(self, *, ours: bool = False) -> Iterator[str]:
        return prompt_texts(self.names, ours=ours)

    def table(self, most: int | None = _MOST_ROWS) -> ResultTable:
        plan, scale = self.plan, self.plan.score_range
        best = sorted(plan.options, key=lambda option: -plan.rate(option).value)[:most]
        named = (
            plan.choice,
            plan.baseline,
            *(each.option for each in (plan.cheaper, plan.contender) if each),
        )
        shown = [option for option in plan.options if option in (*best, *named)]

        # A prompt's name or a score takes the room of what every row would repeat.
        crowded = prompt_names(self.names) or any(option.score is not None for option in shown)
        lengths = {
            policy.note_tokens for policy in self.names if policy.handoff == "note" and policy.hands_off
        }
        note = f", {min(lengths)}-token note" if len(lengths) == 1 and prompt_names(self.names) else ""

        def cells(option: TunedOption) -> dict[str, str]:
            name = self.names[option.policy]
            expected = scale and option.expected_score and score_words(option.expected_score, scale.width)
            tokens = amount(option.prompt_tokens + option.output_tokens)
            return {
                "Policy": name.replace(" tokens,", ",").replace(note, "").replace("prompt '", "'")
                if crowded
                else name,
                "Score": expected or ("" if option.score is None else f"{option.score:.3g}"),
                "Success, %": percent(option.success).replace("%", "")
                if option.success and not scale
                else "",
                "Runs": f"{option.episodes:,}",
                "Reached": f"{option.reached:,}" if option.policy.hands_off else "",
                "Steps": f"{option.steps:.1f}",
                "Tokens" if option.usd is None else "Cost": tokens
                if option.usd is None
                else money(option.usd),
            }

        rows = [*map(cells, shown)]
        headers = [header for header in rows[0] if any(row[header] for row in rows)]
        marked = shown.index(plan.choice) if plan.choice in shown else None
        return ResultTable(
            headers, [[row[header] for header in headers] for row in rows], marked, pointer=True
        )

    def _difference(self, other: Challenger) -> str:
        gain, saving = other.gain, other.saving
        value, low, high = (self._points * (end or 0) for end in (gain.value, gain.low, gain.high))
        cost = f"{abs(saving):.0%} {'less' if saving > 0 else 'more'}" if abs(saving) > 0.005 else "the same"
        return f"{value:+.1f} points of {self.measure} (95%: {low:+.1f} to {high:+.1f}), at {cost} cost"

    def _at_most(self, other: Challenger) -> str:
        lost = f"at most {self._points * other.most_lost:.1f} points of" if other.most_lost else "no"
        return (
            f"saves {other.saving:.0%}, and with 95% probability loses {lost} {self.measure} "
            f"({counted(other.pairs, 'pair')} of runs)"
        )

    def _headline(self) -> Headline:
        plan = self.plan
        baseline, choice = self.names[plan.baseline.policy], self.names[plan.policy]
        if plan.choice == plan.baseline and plan.margin is not None:
            return Headline(
                f'Keep "{baseline}": no cheaper policy is yet shown to be within {plan.margin:g} points '
                "of it."
            )
        if plan.margin is not None:
            grounds = f'Against "{baseline}", it {self._at_most(plan.against_baseline)}.'
            return Headline(f"Cheapest within {plan.margin:g} points: {choice}.", grounds)
        if plan.choice == plan.baseline:
            why = "no policy tried did better" if len(plan.options) > 1 else "no other policy was tried"
            return Headline(f'Keep "{baseline}": {why}.')
        grounds = f'Against "{baseline}", {self._difference(plan.against_baseline)}.'
        return Headline(f"Best on the evidence: {choice}.", grounds)

    def _cheaper(self) -> str | None:
        plan = self.plan
        if plan.cheaper is None or plan.cheaper.option == plan.choice:
            return None
        within = f"Cheapest within {plan.goal.margin:g} points of the baseline"
        return f"{within}: {self.names[plan.cheaper.option.policy]}. It {self._at_most(plan.cheaper)}."

    def _contender(self) -> str | None:
        plan, other = self.plan, self.plan.contender
        if other is None:
            hopeless = plan.margin is not None and plan.cheaper is None and len(plan.options) > 1
            return "No cheaper policy that was tried seems to be within it." if hopeless else None
        words = (
            f'"{self.names[other.option.policy]}" would save {other.saving:.0%}, but '
            f"{counted(other.pairs, 'pair')} of runs cannot rule out a loss of "
            f"{self._points * other.most_lost:.3g} points."
        )
        if plan.runs_needed is None:
            return f"{words} No number of runs shows that nothing at all is lost: give a larger --margin."
        flag = f", with --margin {plan.goal.margin:g}," * (plan.margin is None)
        return (
            f"{words} If it is as good, about {plan.runs_needed:,} runs in all{flag} are needed to show it."
        )

    def _verdict(self) -> str | None:
        plan, single = self.plan, self.names[self.plan.single.policy]
        if plan.verdict == "chain":
            return f"Handing off beats {single}, with at least 95% probability."
        if plan.verdict == "single":
            return f"With 95% probability, handing off gains under half a point over {single}."
        if len(plan.options) == 1 or plan.margin is not None:
            return None
        words = f"These runs can detect a difference of about {100 * plan.detectable:.0f} points."
        if not plan.tokens_to_settle:
            return words
        runs = plan.episodes * plan.tokens_to_settle / plan.spent.tokens
        more = f"About {float(f'{runs:.2g}'):,.0f} more runs might settle it."
        return f"Against {single} it is undecided. {words} {more}"

    def _extra_steps(self) -> str | None:
        if (steps := self.plan.extra_steps) is None:
            return None
        interval = f"95%: {steps.low:+.1f} to {steps.high:+.1f}"
        return f"Each handoff changes a run's length by {steps.value:+.1f} steps ({interval})."
