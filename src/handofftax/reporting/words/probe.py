"""A probe's findings in plain words and a few rows."""

from collections.abc import Iterator, Mapping
from typing import Any

from handofftax.advice.probes import DecisionRule, Probe
from handofftax.core.blocks import Aside, Block, Headline, Paragraph, ResultTable, spaced
from handofftax.reporting.numbers import amount, small_rate
from handofftax.reporting.words.checks import what_passes
from handofftax.reporting.words.policy import VERIFIERS, describe, rule_name

LEADS_SHOWN = (2, 3, 4, 6)


def blocks(probe: Probe) -> list[Block]:
    least, most = probe.loads
    basis = (
        f"The probe asked {probe.problems:,} steps of {probe.episodes:,} episodes, with prompts of "
        f"{least:,} to {most:,} tokens, in this design: {describe(probe.setting.policy)}."
    )
    basis = " ".join([basis, *what_passes(probe.check), "Brackets hold 95% intervals."])
    words = [Headline(_headline(probe)), *map(Paragraph, _sentences(probe))]
    return spaced(words, [_rules(probe)], [Aside(basis)])


def _headline(probe: Probe) -> str:
    found, plain = probe.findings, probe.rules[0]
    if probe.name == "samples":
        repeats = found["samples"]
        return (
            f"One sample fails {small_rate(repeats['failure'])} of steps. "
            f"No majority vote gets below {small_rate(repeats['vote_floor'])}."
        )
    if probe.name == "thinking":
        floor = small_rate(found["thinking_floor"])
        return f"A plain call fails {small_rate(plain.failure)} of steps. Thinking levels off at {floor}."
    if probe.name == "verifier":
        fresh, own = (found["verifiers"][position]["recall"] for position in ("fresh", "self"))
        if fresh is None:
            return "No step failed, so a verifier had nothing to catch."
        return (
            f"A fresh verifier catches {small_rate(fresh)} of failures, and a self-check {small_rate(own)}."
        )
    worse = [point["records"] for point in found["batches"][1:] if point["added_failure"]["low"] > 0]
    harm = (
        f"Batches of {', '.join(map(str, worse))} fail more often."
        if worse
        else "No batch was clearly worse."
    )
    return f"A record alone fails {small_rate(plain.failure)} of the time. {harm}"


def _sentences(probe: Probe) -> Iterator[str]:
    found = probe.findings
    if probe.name == "samples":
        yield from _about_samples(found)
    for position, own in found.get("verifiers", {}).items():
        yield (
            f"{VERIFIERS[position].capitalize()} rejects {small_rate(own['false_alarms'])} of right "
            "replies. After it catches a failure, the share of retries that fail is "
            f"{small_rate(own['retry_failure'])}."
        )
    if left_out := [
        f"{point['left_out']:.1%} at {point['records']}" for point in found.get("batches", ())[1:]
    ]:
        yield f"Records that were asked again alone, which the cost includes: {', '.join(left_out)}."


def _about_samples(found: Mapping[str, Any]) -> Iterator[str]:
    repeats = found["samples"]
    correlation = repeats["correlation"]
    yield (
        f"The failures of two samples have a correlation of {correlation['value']:.2f} "
        f"({correlation['low']:.2f} to {correlation['high']:.2f}). The lower it is, the more a vote helps."
    )
    most = max(repeats["majority"], key=int)
    yield (
        f"With {most} samples, a majority is right on {repeats['majority'][most]:.1%} of steps, and the "
        f"commonest answer is right on {repeats['plurality'][most]:.1%}."
    )
    for member in found.get("models", ()):
        yield f"{member['model']} fails {small_rate(member['failure'])}."
    for pair in found.get("pairs", ()):
        one, other = pair["models"]
        between = f"within {one}" if one == other else f"between {one} and {other}"
        yield f"Correlation {between}: {pair['correlation']:z.2f}."


def _rules(probe: Probe) -> ResultTable:
    def row(rule: DecisionRule) -> list[str]:
        tokens = amount(rule.prompt_tokens + rule.output_tokens)
        return [rule_name(rule.policy), small_rate(rule.failure), f"{rule.calls:.3g}", tokens]

    shown = [rule for rule in probe.rules if rule.policy.ahead_by in (None, *LEADS_SHOWN)]
    return ResultTable(["A step decided by", "Fails", "Calls", "Tokens"], list(map(row, shown)))
