"""A probe's findings in plain words and a few rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from rich.console import Group

from handofftax.app.report.console import amount, table, text
from handofftax.app.report.job_text import describe
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.inference.probes import Probe, Rule

_LEADS_SHOWN = (2, 3, 4, 6)
_VERIFIERS = {"self": "a self-check", "fresh": "a fresh verifier"}


def rate(estimate: Estimate | Mapping[str, Any] | None) -> str:
    """A small probability keeps two figures, since a long job turns on them."""
    if estimate is None:
        return "unknown"
    known = msgspec.convert(estimate, Estimate)
    return f"{_percent(known.value)}% ({_percent(known.low or 0)} to {_percent(known.high or 0)})"


def _percent(share: float) -> str:
    if 0 < share < 1e-6:
        return "<0.0001"
    return f"{100 * share:.1f}" if share >= 0.01 else f"{100 * share:.2g}"


def rule_name(policy: Policy) -> str:
    """How a step is decided, whatever the handoffs."""
    parts = {
        f"best of {policy.votes} by a selector": policy.vote_rule == "selector",
        f"{policy.votes} votes": policy.votes and policy.vote_rule != "selector",
        f"first ahead by {policy.ahead_by}": policy.ahead_by,
        f"from {len(policy.ensemble or ())} models": policy.ensemble,
        f"{policy.batch} records a call": policy.batch,
        f"{policy.thinking} effort": isinstance(policy.thinking, str),
        f"thinking for {policy.thinking} tokens": isinstance(policy.thinking, int),
        _VERIFIERS.get(policy.verify or "", ""): policy.verify,
    }
    return " ".join(words for words, given in parts.items() if given) or "one plain call"


def headline(probe: Probe) -> str:
    found, plain = probe.findings, probe.rules[0]
    if probe.name == "samples":
        repeats = found["samples"]
        return (
            f"One sample fails {rate(repeats['failure'])} of steps. "
            f"No majority vote gets below {rate(repeats['vote_floor'])}."
        )
    if probe.name == "thinking":
        floor = rate(found["thinking_floor"])
        return f"A plain call fails {rate(plain.failure)} of steps. Thinking levels off at {floor}."
    if probe.name == "verifier":
        fresh, own = (found["verifiers"][position]["recall"] for position in ("fresh", "self"))
        if fresh is None:
            return "No step failed, so a verifier had nothing to catch."
        return f"A fresh verifier catches {rate(fresh)} of failures, and a self-check {rate(own)}."
    worse = [point["records"] for point in found["batches"][1:] if point["added_failure"]["low"] > 0]
    harm = (
        f"Batches of {', '.join(map(str, worse))} fail more often."
        if worse
        else "No batch was clearly worse."
    )
    return f"A record alone fails {rate(plain.failure)} of the time. {harm}"


def sentences(probe: Probe) -> Iterator[str]:
    found = probe.findings
    if probe.name == "samples":
        yield from _about_samples(found)
    for position, own in found.get("verifiers", {}).items():
        yield (
            f"{_VERIFIERS[position].capitalize()} rejects {rate(own['false_alarms'])} of right replies. "
            f"After it catches a failure, the share of retries that fail is {rate(own['retry_failure'])}."
        )
    if left_out := [
        f"{point['left_out']:.1%} at {point['records']}" for point in found.get("batches", ())[1:]
    ]:
        yield f"Records left out of the reply, which count as failures: {', '.join(left_out)}."


def _about_samples(found: Mapping[str, Any]) -> Iterator[str]:
    repeats = found["samples"]
    correlation, bound = repeats["correlation"], repeats["floor_bound"]
    yield (
        f"Two samples' failures have a correlation of {correlation['value']:.2f} "
        f"({correlation['low']:.2f} to {correlation['high']:.2f})"
        + (f", which by itself holds that floor under {rate(bound)}." if bound else ".")
    )
    shapes = [
        f"{rate(law['floor'])} as a {name.replace('_', ' ')}"
        if law["fits"]
        else f"not a {name.replace('_', ' ')}"
        for name, law in repeats["laws"].items()
    ]
    yield f"That floor assumes no shape for the law of failure rates. With one: {'; '.join(shapes)}."
    most = max(repeats["majority"], key=int)
    yield (
        f"Of {most} samples, most are right on {repeats['majority'][most]:.1%} of steps, and the commonest "
        f"answer is right on {repeats['plurality'][most]:.1%}."
    )
    for member in found.get("models", ()):
        yield f"{member['model']} fails {rate(member['failure'])}."
    for pair in found.get("pairs", ()):
        one, other = pair["models"]
        between = f"within {one}" if one == other else f"between {one} and {other}"
        yield f"Correlation {between}: {pair['correlation']:z.2f}."


def rows(probe: Probe) -> tuple[list[str], list[list[str]]]:
    def row(rule: Rule) -> list[str]:
        tokens = amount(rule.prompt_tokens + rule.output_tokens)
        return [rule_name(rule.policy), rate(rule.failure), f"{rule.calls:.3g}", tokens]

    shown = [rule for rule in probe.rules if rule.policy.ahead_by in (None, *_LEADS_SHOWN)]
    return ["A step decided by", "Fails", "Calls", "Tokens"], list(map(row, shown))


def render(probe: Probe) -> Group:
    least, most = probe.loads
    basis = (
        f"From {probe.problems:,} steps of {probe.episodes:,} episodes ({describe(probe.setting.policy)}), "
        f"at loads of {least:,} to {most:,}, under the check '{probe.check}'. Brackets hold 95% intervals."
    )
    words = [text(headline(probe), "bold"), *map(text, sentences(probe))]
    return Group(*words, text(""), table(*rows(probe)), text(""), text(basis, "dim"))
