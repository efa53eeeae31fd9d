"""The six falsifiable predictions of the paper's Section 8.4, each as an experiment on held-out episodes."""

from handofftax.app.paper.predictions.chains import (
    Calibrated,
    chunk_size,
    crossover,
    models_differ,
    note_length,
)
from handofftax.app.paper.predictions.contest import Contest, Untestable, dry_run, run_contests
from handofftax.app.paper.predictions.redundancy import run_verifiers, verifier_design, votes_or_thinking
from handofftax.app.paper.predictions.results import STATEMENTS, Claim, PredictionResult, judge

__all__ = [
    "STATEMENTS",
    "Calibrated",
    "Claim",
    "Contest",
    "PredictionResult",
    "Untestable",
    "chunk_size",
    "crossover",
    "dry_run",
    "judge",
    "models_differ",
    "note_length",
    "run_contests",
    "run_verifiers",
    "verifier_design",
    "votes_or_thinking",
]
