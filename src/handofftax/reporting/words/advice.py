"""The one wording of an answer: what to do, what it saves and what it risks, and then a table."""

from collections.abc import Iterator

from handofftax.advice.candidates import SURE
from handofftax.advice.planning.joint import on_records
from handofftax.advice.results import Advice, BranchAdvice, Option, Target
from handofftax.core.blocks import Aside, Block, Command, Headline, Paragraph, Verbatim, cautions, spaced
from handofftax.reporting.numbers import (
    amount,
    cost,
    counted,
    money,
    points,
    probability,
    saved,
    saving,
    score_words,
    share,
    spending,
)
from handofftax.reporting.words.checks import what_passes
from handofftax.reporting.words.policy import describe
from handofftax.reporting.words.reasons import turning_points
from handofftax.reporting.words.tables import cost_of, model_of, name_of, per_success, tables

_SAME_COST = 0.03
_LIKELY = 0.8


def blocks(plan: Advice) -> list[Block]:
    said = opening(plan)
    to_paste = [
        [Paragraph(f"{place}:"), Verbatim(text)] if text else [Paragraph(f"{place}.")]
        for place, text in plan.details.to_paste(plan)
    ]
    prose = " ".join(block.words for block in said if isinstance(block, Paragraph))
    unsaid = [each for each in plan.warnings if each.message not in prose]
    return spaced(
        said,
        *to_paste,
        *([table] for table in tables(plan) if len(table.rows) > 1 or plan.measures_quality),
        plan.details.blocks(plan),
        [*(Aside(each.message) for each in plan.findings), Aside(basis(plan)), *cautions(unsaid)],
        [Command(step.command, step.purpose) for step in plan.next_steps],
    )


def opening(plan: Advice) -> list[Block]:
    headline = Headline(("Simulated. " if plan.warns("simulated") else "") + _what_to_do(plan))
    saves, risks = (
        [Paragraph(" ".join(words))] if words else []
        for words in (list(_what_it_saves(plan)), list(_what_it_risks(plan)))
    )
    return [*(plan.details.overview(plan) or [headline, *saves]), *risks]


def _what_to_do(plan: Advice) -> str:
    terms, goal, design = plan.terms, plan.goal, _design(plan)
    if plan.warns("shared_failures"):
        return f"No vote will do, since the samples share their failures. The least bad: {design}."
    if plan.warns("too_weak"):
        return f"This model is too weak for this job in any design. The least bad: {design}."
    if plan.fitted and plan.fitted.borrowed:
        return f"No verdict, since the curve is from another task. If it carries over: {design}."
    if plan.target is not None:
        return f"{_reaching(plan, plan.target)}: {design}."
    if terms.is_todays and plan.choice == plan.baseline:
        kept = f"Leave {terms.agent} as it is" if terms.agent else f"Keep {terms.baseline}"
        return f"{kept}: {_why_kept(plan)}."
    if goal.margin is not None:
        return f"The cheapest within {_points(goal.margin)} of {terms.baseline}: {design}."
    if not plan.measures_quality:
        return f"Have {terms.agent or 'the agent'} {design}."
    if (
        budget := money(goal.job_usd)
        if goal.job_usd
        else goal.job_tokens and f"{amount(goal.job_tokens)} tokens"
    ):
        return f"For {budget} a job: {design}."
    if plan.joint and plan.joint.changed:
        return f"The best of what was measured: {design}."
    if terms.is_todays or plan.fitted is None:
        lead = "It is a tie. The best bet so far" if _is_a_tie(plan) else "The best on the evidence"
        return f"{lead}: {design}."
    if plan.verdict == "undecided":
        lead = "A safe choice" if plan.safe_to_stop else "The best bet so far"
        return f"{_doubt(plan)}{lead}: {design}."
    if plan.policy.branches:
        lead = "Split the work" if plan.verdict == "chain" else "One agent will do. The best on average"
        return f"{lead}: {design}."
    if not plan.choice.handoffs:
        return "Keep one agent." if plan.verdict == "single" else f"The best on average: {design}."
    if plan.verdict == "single":
        return f"One agent will do. A chain gains under half a point at its best: {design}."
    return f"Use a chain: {design}."


def _design(plan: Advice) -> str:
    choice = plan.choice
    if plan.terms.names or plan.fitted is None or (plan.joint and plan.joint.changed):
        return (f"{model_of(plan)}, " if plan.other_models else "") + name_of(plan, choice)
    if choice.policy.branches:
        within = f", and within a branch {_instruction(choice)}" if choice.handoffs else ""
        return f"give each branch an agent of its own{within}"
    return _instruction(choice) if choice.handoffs else "one agent throughout"


def _instruction(option: Option) -> str:
    policy = option.policy
    every = "after every step" if option.chunk == 1 else f"every {option.chunk:,} steps"
    when = f"once, after step {option.chunk:,}" if option.handoffs == 1 and not policy.branches else every
    tokens = f"{policy.compact_at_tokens:,} tokens"
    when = f"{when} (at about {tokens})" if policy.chunk else f"at {tokens} (typically {every})"
    if policy.handoff == "note":
        return f"hand off {when}, with a {policy.note_tokens:,}-token note"
    return f"start afresh {when}, with no note" if policy.handoff == "reset" else describe(policy)


def _reaching(plan: Advice, target: Target) -> str:
    aim = f"{100 * target.rate:g}% {'of ' if on_records(plan) else ''}{plan.terms.measure}"
    if not target.reached:
        return f"Nothing reaches {aim}. The nearest"
    cheaper = (each for each in plan.options if each.cost < plan.choice.cost and not each.approximate)
    if any(plan.rate(each).value >= target.rate for each in cheaper):
        return f"The best buy for {aim}, since cheaper designs are less sure to reach it"
    return f"The cheapest way to {aim}"


def _why_kept(plan: Advice) -> str:
    if len(plan.options) < 2:
        return "no other policy was tried"
    if plan.goal.margin is not None:
        return f"no cheaper policy is yet shown to be within {_points(plan.goal.margin)} of it"
    if plan.measures_quality:
        return "no other policy did better"
    return "no other threshold clearly lowers the cost of a finished job"


def _points(margin: float) -> str:
    return f"{margin:g} point{'' if margin == 1 else 's'}"


def _is_a_tie(plan: Advice) -> bool:
    """Return whether the choice cannot be told from the baseline."""
    lead = plan.against_baseline
    by_quality = plan.goal.objective != "cost-per-success" and plan.choice != plan.baseline
    return by_quality and lead is not None and (lead.gain.low or 0) <= 0


def _doubt(plan: Advice) -> str:
    """Return a sentence to say so if neither one agent nor the best split of the work is surely ahead."""
    ahead = plan.branches.probability if plan.branches and plan.policy.branches else plan.chain_probability
    if plan.gain is None or ahead is None or not 1 - SURE < ahead < SURE:
        return ""
    return "It is a tie. " if 1 - _LIKELY < ahead < _LIKELY else "There is no verdict yet. "


def _what_it_saves(plan: Advice) -> Iterator[str]:
    choice, baseline, terms = plan.choice, plan.baseline, plan.terms
    bill = f"{cost_of(plan, choice)} {terms.job}"
    if not plan.measures_quality:
        yield f"It costs {bill}." if choice == baseline else _saving(plan)
    elif choice == baseline or choice.policy == baseline.policy:
        chain = None if terms.is_todays else plan.best_chain
        rival = f", against {_rate(plan, chain)} for the best chain" if chain else ""
        yield f"It {_achieves(plan)}{rival}, and takes {bill}."
    elif not baseline.fits:
        yield f"It {_achieves(plan)}, and takes {bill}. One agent cannot finish within the window."
    else:
        yield f"It {_achieves(plan)}, against {_rate(plan, baseline)} for {terms.baseline}."
        yield _saving(plan)
    if plan.branches and plan.measures_quality:
        yield from _about_branches(plan, plan.branches)
    if plan.goal.objective == "cost-per-success" and plan.best_chain and plan.single.fits:
        by_chain, by_one = per_success(plan, plan.best_chain), per_success(plan, plan.single)
        yield f"A success costs {by_chain} by the best chain, and {by_one} by one agent."
    if on_records(plan) and terms.jobs < 1:
        yield f"All {plan.goal.depth:,} come to {cost(choice)}."


def _about_branches(plan: Advice, branches: BranchAdvice) -> Iterator[str]:
    if not plan.policy.branches:
        yield f"An agent for each branch would get {_rate(plan, branches.option)}."
        return
    if path := plan.choice.longest_path:
        yield f"Its longest path has {counted(path, 'step')}, in place of {plan.goal.depth:,}."
    if plan.best_chain:
        yield f"The best chain gets {_rate(plan, plan.best_chain)}."


def _by_steps(plan: Advice) -> bool:
    """Return whether no design succeeds, so that only the share of steps right tells them apart."""
    return plan.warns("too_weak") and plan.basis == "steps" and not on_records(plan)


def _rate(plan: Advice, option: Option) -> str:
    if scores := plan.terms.scores:
        return score_words(scores.score(plan.rate(option)), scores.width).partition(" ")[0]
    return share((option.step_accuracy if _by_steps(plan) else plan.rate(option)).value)


def _achieves(plan: Advice) -> str:
    words = ("gets {} of steps right" if _by_steps(plan) else plan.terms.achieves).format(
        _rate(plan, plan.choice)
    )
    return words + (" if its samples fail independently" if plan.warns("unproven_floor") else "")


def _saving(plan: Advice) -> str:
    choice, baseline = plan.choice, plan.baseline
    ratio = choice.cost / baseline.cost if baseline.cost else 1.0
    bills = f"It costs {cost_of(plan, choice)} {plan.terms.job} in place of {cost_of(plan, baseline)}"
    if ratio < 1 and choice.saving and choice.saving.low != choice.saving.high:
        return f"{bills}, which saves {saving(choice.saving)}."
    if abs(ratio - 1) < _SAME_COST:
        return f"{bills}, which is about the same."
    more = f"{ratio - 1:.0%} more" if ratio < 3 else f"{float(f'{ratio:.2g}'):,g} times as much"
    return f"{bills}, which saves {saved(1 - ratio)}." if ratio < 1 else f"{bills}, which is {more}."


def _what_it_risks(plan: Advice) -> Iterator[str]:
    target, rate = plan.target, plan.rate(plan.choice) if plan.measures_quality else None
    is_exact = rate is not None and rate.low == rate.high
    if target and target.reached and not (is_exact or plan.warns("unproven_floor")):
        yield f"Its true rate meets the target with {probability(target.probability)} probability."
        if on_records(plan) and target.probability < SURE and not plan.warns("budget"):
            yield "Only more labelled records can make that surer."
    if own := plan.details.risks(plan):
        yield from own
    elif plan.fitted and plan.fitted.draws == 1:
        is_of_chains = not (plan.policy.branches or (plan.joint and plan.joint.changed))
        yield from turning_points(plan) if is_of_chains else ()
    elif not target and plan.basis != "outcomes":
        yield from () if plan.joint and plan.joint.changed else _certainty(plan)
        yield from _regret(plan)


def _certainty(plan: Advice) -> Iterator[str]:
    split, gain, ahead = "The best chain", plan.gain, plan.chain_probability
    if plan.branches and (gain is None or plan.policy.branches or plan.branches.gain.value > gain.value):
        split, gain, ahead = "An agent for each branch", plan.branches.gain, plan.branches.probability
    if gain is None or ahead is None or not plan.single.fits:
        return
    by = "" if plan.goal.objective == "cost-per-success" else f": its gain is {points(gain)}"
    yield f"{split} is ahead of one agent with {probability(ahead)} probability{by}."
    if plan.tokens_to_settle and not (plan.warns("too_weak") or plan.safe_to_stop):
        yield f"About {amount(plan.tokens_to_settle)} more tokens would settle it."


def _regret(plan: Advice) -> Iterator[str]:
    if plan.regret is None or any(map(plan.warns, ("too_weak", "no_handoff"))):
        return
    expected, most = (f"{100 * (each or 0):.1f}" for each in (plan.regret.value, plan.regret.high))
    enough = ", so it is safe to stop measuring" if plan.safe_to_stop else ""
    yield (
        f"Another design may be better, but this one is expected to lose {expected} points to it, "
        f"and at most {most}{enough}."
    )


def basis(plan: Advice) -> str:
    """Return what the advice is for, and what it rests on."""
    if own := plan.details.basis(plan):
        return own
    if plan.fitted is None:
        return "Brackets hold 95% intervals."
    profile, goal = plan.profile, plan.goal
    spent = f" ({spending(plan.spent)})" if plan.spent.calls else ""
    if on_records(plan):
        ways = counted(len({rule.policy for probe in profile.probes for rule in probe.rules}), "way")
        records = counted(max(probe.problems for probe in profile.probes), "labelled record")
        words = [f"This compares {ways} of asking, on up to {records}{spent}. Brackets hold 95% intervals."]
    elif profile.method == "exact":
        words = [_the_job(plan), "The numbers given are taken as exact."]
    else:
        method = " by the paper's method" if profile.method == "paper" else ""
        measured = [f"Measuring{method} took {spending(plan.spent)}."] if plan.spent.calls else []
        words = [_the_job(plan), *measured, *what_passes(profile.check), "Brackets hold 95% intervals."]
    if goal.prices is not None:
        caching = ", with prompt caching" if goal.cache and goal.prices.cache_read is not None else ""
        unit = "1,000 records" if on_records(plan) else "one job"
        words.append(f"Cost is for {unit} at {goal.prices.source}{caching}.")
    return " ".join(words)


def _the_job(plan: Advice) -> str:
    profile, depth = plan.profile, plan.goal.depth
    if (runs := profile.recorded) is not None and runs.episodes and runs.depth == depth:
        least, most = min(runs.depths), max(runs.depths)
        steps = counted(most, "step") if least == most else f"{least:,} to {most:,} steps"
        return f"This is for {counted(len(runs.depths), 'episode')} of {steps}, as they were given."
    within = f" in {plan.branches.width:,} branches and a merge" if plan.branches else ""
    return (
        f"The job has {counted(depth, 'step')}{within}, and each adds about {profile.step_tokens:,.0f} "
        f"tokens. The instructions take {profile.base_tokens:,.0f}."
    )


def purpose(plan: Advice) -> str:
    """Return a sentence on the goal and the job for which the choice was made."""
    goal, terms = plan.goal, plan.terms
    if goal.target is not None:
        aim = f"to reach {100 * goal.target:g}% {'of ' if on_records(plan) else ''}{terms.measure} cheaply"
    elif goal.margin is not None:
        aim = f"for the lowest cost within {_points(goal.margin)} of {terms.baseline}"
    elif goal.objective == "cost-per-success":
        aim = "for the lowest cost of a success"
    else:
        aim = f"for the most {terms.measure}" if plan.measures_quality else "for the lowest bill"
    if goal.job_usd or goal.job_tokens:
        aim += f" within {money(goal.job_usd) if goal.job_usd else f'{goal.job_tokens:,} tokens'} a job"
    job = (
        "your records"
        if on_records(plan)
        else "your runs"
        if terms.is_todays
        else f"a job of {counted(goal.depth, 'step')}"
    )
    return f"This policy was chosen {aim}, on {job}. It costs {cost_of(plan, plan.choice)} {terms.job}."
