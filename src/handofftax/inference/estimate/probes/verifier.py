"""One verifier prompt in two positions, on the same replies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace

from handofftax.core.policy import Policy
from handofftax.inference.estimate.probes.tally import PLAIN, Findings, Problem, Tally

_POSITIONS: tuple[Literal["self", "fresh"], ...] = ("self", "fresh")


def verifier_rules(problems: Sequence[Problem], base: Policy, seed: int) -> Findings:
    """A rate is None where no reply was of the kind that it is a share of."""
    tally = Tally(problems, seed)
    rules, wrong = [tally.rule(PLAIN, "plain", base)], tally.failed(PLAIN)
    verifiers = {}
    for position in _POSITIONS:
        rules.append(tally.rule(position, "verifier", replace(base, verify=position)))
        rejected = np.array([("rejects", position) in problem.events for problem in problems])
        caught, alarmed, still_wrong = rejected * wrong, rejected * (1 - wrong), tally.failed(position)
        verifiers[position] = {
            "recall": tally.share(caught, wrong),
            "false_alarms": tally.share(alarmed, 1 - wrong),
            "retry_failure": tally.share(caught * still_wrong, caught),
            "spoilt_by_retry": tally.share(alarmed * still_wrong, alarmed),
            "unreadable": float(np.mean([("unreadable", position) in each.events for each in problems])),
            "failure": rules[-1].failure,
        }
    estimates = {
        "failure": rules[0].failure,
        "failures": int(wrong.sum()),
        "verifiers": verifiers,
        "fresh_advantage": tally.saving("fresh", against="self"),
    }
    return Findings(rules, estimates)
