"""Failure against the number of records in a call."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from handofftax.core.policy import Policy
from handofftax.inference.estimate.probes.tally import PLAIN, Findings, Problem, Tally


def batch_rules(problems: Sequence[Problem], policies: Sequence[Policy], seed: int) -> Findings:
    """The first policy has one record a call."""
    tally = Tally(problems, seed)
    rules, points = [], []
    for policy in policies:
        label = policy.batch or PLAIN
        rules.append(tally.rule(label, "batch" if policy.batch else "plain", policy))
        points.append(
            {
                "records": policy.batch or 1,
                "failure": rules[-1].failure,
                "left_out": float(np.mean([("left out", label) in each.events for each in problems])),
                "added_failure": tally.saving(PLAIN, against=label) if policy.batch else None,
            }
        )
    return Findings(rules, {"batches": points})
