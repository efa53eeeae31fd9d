"""From the steps that a probe asked again to rules with their failure, and the probe's own estimates."""

from handofftax.inference.estimate.probes.batch import batch_rules
from handofftax.inference.estimate.probes.samples import SELECTOR_VOTES, sample_rules
from handofftax.inference.estimate.probes.tally import PLAIN, Findings, Outcome, Problem
from handofftax.inference.estimate.probes.thinking import thinking_rules
from handofftax.inference.estimate.probes.verifier import verifier_rules

__all__ = [
    "PLAIN",
    "SELECTOR_VOTES",
    "Findings",
    "Outcome",
    "Problem",
    "batch_rules",
    "sample_rules",
    "thinking_rules",
    "verifier_rules",
]
