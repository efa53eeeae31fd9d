"""Votes against thinking: what each way of deciding a step buys for its tokens."""

from collections.abc import Sequence

from handofftax.advice.probes import DecisionRule, Probe
from handofftax.core.policy import Policy
from handofftax.reporting.charts import Chart, Dot, Dots, Line, logarithmic, share_axis, tone
from handofftax.reporting.numbers import amount, small_rate
from handofftax.reporting.page.parts import Section, extent
from handofftax.reporting.words import probe as probe_words
from handofftax.reporting.words.policy import rule_name

_VOTES = {
    "plurality": "Votes",
    "majority": "A majority of votes",
    "selector": "The model picks a sample",
    "race": "Votes until one answer leads",
}


def votes_section(probes: Sequence[Probe], chosen: Policy) -> Section | None:
    if not probes:
        return None
    families: dict[str, list[DecisionRule]] = {}
    for probe in probes:
        for rule in probe.rules[1:]:
            if rule.policy.ahead_by in (None, chosen.ahead_by, *probe_words.LEADS_SHOWN):
                families.setdefault(_family(probe, rule), []).append(rule)
    plain = [probe.rules[0] for probe in probes]
    every = [*plain, *(rule for rules in families.values() for rule in rules)]
    ordered = {name: sorted(rules, key=_tokens) for name, rules in families.items()}
    tokens = [_tokens(rule) for rule in every]
    used = [rule for rule in every if rule_name(rule.policy) == rule_name(chosen)][:1]
    chart = Chart(
        name="votes",
        title="Failure of one step, against the tokens spent on it",
        x=logarithmic("Tokens in and out, for one step", [0.9 * min(tokens), 1.1 * max(tokens)]),
        y=share_axis("Steps that fail", extent([rule.failure for rule in every])),
        lines=[
            Line("", tone(n), [(_tokens(rule), rule.failure.value) for rule in rules])
            for n, rules in enumerate(ordered.values())
        ],
        dots=[
            *(Dots(name, tone(n), [*map(_dot, rules)]) for n, (name, rules) in enumerate(ordered.items())),
            Dots("One plain call", "ink", [*map(_dot, plain)], "hollow"),
            *(Dots("The choice", "ink", [_dot(rule)], "large") for rule in used),
        ],
    )
    finding = f"The choice decides each step by {rule_name(chosen)}."
    if used:
        finding += f" In the probe, that failed {small_rate(used[0].failure)} of steps."
    return Section(
        name="votes",
        title="Votes and thinking",
        finding=finding,
        explanation=[
            "Lower and further left is better. A line that levels off has met its floor: the steps that this "
            "model gets wrong however often it is asked.",
            *(["Each probe has its own plain call, on its own steps."] if len(probes) > 1 else []),
        ],
        charts=[chart],
        blocks=[block for probe in probes for block in probe_words.blocks(probe)],
    )


def _family(probe: Probe, rule: DecisionRule) -> str:
    if rule.family != "votes":
        return {"thinking": "Thinking longer", "verifier": "A verifier"}.get(rule.family, "Batches")
    way = _VOTES["race" if rule.policy.ahead_by else rule.policy.vote_rule or "plurality"]
    return f"{way}, {len(probe.ensemble)} models" if probe.ensemble else way


def _tokens(rule: DecisionRule) -> float:
    return rule.prompt_tokens + rule.output_tokens


def _dot(rule: DecisionRule) -> Dot:
    tip = f"{rule_name(rule.policy)}: {small_rate(rule.failure)}, {amount(_tokens(rule))} tokens"
    return Dot.upright(_tokens(rule), rule.failure, tip)
