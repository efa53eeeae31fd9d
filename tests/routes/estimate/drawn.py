"""Graded calls from a world whose truth is known."""

from benchmarks.advice.bulk import BulkStudy
from benchmarks.advice.cases import Case
from handofftax.core.policy import Assignment, Policy


def drawn(world, episodes, *, chunks=(2, 5, 10, 25, 50), notes=(300,), depth=50, seed=0, **options):
    """So many episodes of each design, taking turns."""
    study = BulkStudy(Case("drawn", world, depth, note_tokens=notes, **options), seed)
    policies = [Policy(chunk=chunk, note_tokens=note) for note in notes for chunk in chunks] * episodes
    study.run([Assignment(episode=n, depth=depth, policy=policy) for n, policy in enumerate(policies)])
    return study.observations()
