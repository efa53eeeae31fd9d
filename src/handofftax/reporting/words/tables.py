"""The one table of options, and the table of several models."""

import math
from collections.abc import Sequence

from handofftax.advice.planning.joint import on_records
from handofftax.advice.results import Advice, Option
from handofftax.core.blocks import ResultTable
from handofftax.reporting.numbers import amount, cost, rate_words, saving, score_words
from handofftax.reporting.words.policy import describe, way

_MOST_ROWS = 7


def name_of(plan: Advice, option: Option) -> str:
    return plan.terms.names.get(option.policy) or (way if on_records(plan) else describe)(option.policy)


def cost_of(plan: Advice, option: Option) -> str:
    return cost(option, 1 / plan.terms.jobs)


def model_of(plan: Advice) -> str:
    return plan.model or plan.label.partition(" on ")[0]


def tables(plan: Advice) -> list[ResultTable]:
    others = [models_table([plan, *plan.other_models], 0)] if plan.other_models else []
    return [options_table(plan), *others]


def options_table(plan: Advice, options: Sequence[Option] = ()) -> ResultTable:
    """Return a row for each of the `options`, or for the few worth seeing. An empty column is left out."""
    shown = options or worth_showing(plan)
    rows = [_cells(plan, option) for option in shown]
    headers = [
        header
        for header in dict.fromkeys(name for row in rows for name in row)
        if any(row.get(header) for row in rows)
    ]
    marked = next((number for number, option in enumerate(shown) if option == plan.choice), None)
    return ResultTable(
        headers, [[row.get(header, "") for header in headers] for row in rows], marked, pointer=True
    )


def worth_showing(plan: Advice) -> Sequence[Option]:
    return plan.shown or (_nearest_in_cost if on_records(plan) else _near_the_choice)(plan)


def counts_steps_in_runs(plan: Advice) -> bool:
    """Return whether the goal counts the steps within runs. Independent records are each a run instead."""
    return plan.goal.counts_steps and not on_records(plan)


def observed_words(plan: Advice, option: Option) -> str:
    """Return how a design's own runs went, in the goal's own measure, or nothing if that is not known."""
    seen = option.observed
    if seen is None or plan.terms.scores:
        return ""
    if counts_steps_in_runs(plan):
        return f"{seen.steps_right:,} of {seen.steps:,} steps were right in whole runs" if seen.steps else ""
    return f"{seen.succeeded:,} of {seen.runs:,} {'were right' if on_records(plan) else 'runs succeeded'}"


def _cells(plan: Advice, option: Option) -> dict[str, str]:
    terms, seen, is_todays = plan.terms, option.observed, plan.terms.is_todays and option == plan.baseline
    name = name_of(plan, option).removeprefix("hand off ")
    cells = {"Design": f"{name} (today)" if is_todays else name}
    if plan.measures_quality:
        rate = plan.rate(option)
        forecast = (
            score_words(terms.scores.score(rate), terms.scores.width)
            if terms.scores
            else rate_words(rate, brief=True)
        )
        cells[terms.column] = forecast if option.fits or rate.value else "over the window"
        if counts_steps_in_runs(plan):
            cells["All steps right"] = rate_words(option.success, brief=True)
        cells["Observed"] = f"{seen.succeeded:,} of {seen.runs:,}" if seen else ""
        if plan.fitted and not (terms.is_todays or plan.goal.counts_steps):
            cells["Steps right"] = rate_words(option.step_accuracy, brief=True)
    if plan.branches and option.longest_path:
        cells["Longest path"] = f"{option.longest_path:,}"
    cells |= plan.details.cells(option)
    if option.usd is None or not terms.is_todays:
        cells["Tokens"] = amount(terms.jobs * (option.prompt_tokens + option.output_tokens))
    cells["Cost"] = "" if option.usd is None else cost_of(plan, option)
    if plan.basis != "outcomes" and terms.is_todays and option.saving and not is_todays:
        cells["Saving"] = saving(option.saving)
    if plan.goal.objective == "cost-per-success":
        cells["Per success"] = per_success(plan, option)
    return cells


def per_success(plan: Advice, option: Option) -> str:
    rate = plan.rate(option).value
    if rate < 1e-6:
        return "a million runs or more"
    return cost(option, rate * (plan.goal.depth if plan.goal.counts_steps else 1))


def _nearest_in_cost(plan: Advice) -> list[Option]:
    """Return the choice, the baseline, and the options nearest in cost that no cheaper one beats."""
    front = sorted(plan.front, key=lambda each: abs(math.log((each.cost or 1) / (plan.choice.cost or 1))))
    kept = {each.policy: each for each in reversed((plan.choice, plan.baseline, *front[: _MOST_ROWS - 2]))}
    return sorted(kept.values(), key=lambda each: each.cost)


def _near_the_choice(plan: Advice) -> list[Option]:
    """Return the choice, its rivals, each other note length at its best, and half and double the chunk."""
    if plan.fitted is None:
        return _nearest_in_cost(plan) if plan.measures_quality else list(plan.options)
    chain = plan.best_chain
    shown = [plan.choice, plan.single, chain, plan.branches.option if plan.branches else None]
    if plan.joint is not None:
        shown += [rival.option for rival in plan.joint.rivals]
        return list({option.policy: option for option in shown if option and not option.approximate}.values())
    shown += [other.option for other in (plan.cheaper, plan.usual) if other and other.option.handoffs]
    shown += [option for option in plan.options if option.policy.branches]
    chains = [option for option in plan.options if option.handoffs and not option.policy.branches]
    for size in sorted({option.policy.note_tokens for option in chains}):
        own = [option for option in chains if option.policy.note_tokens == size]
        if chain and size != chain.policy.note_tokens:
            shown.append(max(own, key=lambda option: plan.rate(option).value))
    if chain is not None and chains:
        own = [option for option in chains if option.policy.note_tokens == chain.policy.note_tokens]
        for chunk in (chain.chunk / 2, chain.chunk * 2):
            shown.append(min(own, key=lambda option: abs(math.log(option.chunk / chunk))))
    first, *rest = list({option.policy: option for option in shown if option}.values())[: _MOST_ROWS - 1]
    return [first, *sorted(rest, key=_by_size)]


def _by_size(option: Option) -> tuple[bool, int, int]:
    return not option.policy.branches, option.chunk, option.policy.note_tokens


def models_table(plans: Sequence[Advice], marked: int | None) -> ResultTable:
    rows = [
        [
            model_of(plan),
            way(plan.policy),
            rate_words(plan.choice.step_accuracy, brief=True),
            cost_of(plan, plan.choice),
        ]
        for plan in plans
    ]
    return ResultTable(["Model", "Its choice", "Records right", "A thousand"], rows, marked, word_columns=2)
