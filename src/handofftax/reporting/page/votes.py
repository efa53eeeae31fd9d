"""Votes against thinking: what each way of deciding a step buys for its tokens."""

from collections.abc import Sequence

from handofftax.advice.probes import Probe, Rule
from handofftax.reporting.charts import Chart, Dot, Dots, Line, logarithmic, share_axis, tone
from handofftax.reporting.numbers import amount, rate_words
from handofftax.reporting.page.parts import Section, extent
from handofftax.reporting.words import probe as probe_words
from handofftax.reporting.words.policy import rule_name

_AS_GOOD = 1.1


def votes_section(probes: Sequence[Probe]) -> Section | None:
    if not probes:
        return None
    families: dict[str, list[Rule]] = {}
    for probe in probes:
        for rule in probe.rules[1:]:
            families.setdefault(_family(probe, rule), []).append(rule)
    plain = [probe.rules[0] for probe in probes]
    every = [*plain, *(rule for rules in families.values() for rule in rules)]
    ordered = {name: sorted(rules, key=_tokens) for name, rules in families.items()}
    tokens = [_tokens(rule) for rule in every]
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
        ],
    )
    least = min(rule.failure.value for rule in every)
    best = min((rule for rule in every if rule.failure.value <= _AS_GOOD * least), key=_tokens)
    return Section(
        name="votes",
        title="Votes and thinking",
        finding=f"{rule_name(best.policy).capitalize()} fails {rate_words(best.failure)} of steps. "
        "Nothing more expensive did much better.",
        explanation=[
            "Lower and further left is better. A line that levels off has met its floor: the steps that this "
            "model gets wrong however often it is asked.",
            *["Each probe has its own plain call, on its own steps."] * (len(probes) > 1),
        ],
        charts=[chart],
        blocks=[block for probe in probes for block in probe_words.blocks(probe)],
    )


def _family(probe: Probe, rule: Rule) -> str:
    if rule.family != "votes":
        return {"thinking": "Thinking longer", "verifier": "A verifier"}.get(rule.family, "Batches")
    way = "Ahead by k" if rule.policy.ahead_by else (rule.policy.vote_rule or "votes").capitalize()
    return f"{way}, {len(probe.ensemble)} models" if probe.ensemble else way


def _tokens(rule: Rule) -> float:
    return rule.prompt_tokens + rule.output_tokens


def _dot(rule: Rule) -> Dot:
    tip = f"{rule_name(rule.policy)}: {rate_words(rule.failure)}, {amount(_tokens(rule))} tokens"
    return Dot.upright(_tokens(rule), rule.failure, tip)
