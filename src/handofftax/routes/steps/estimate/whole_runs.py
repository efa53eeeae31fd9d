"""The fit, set against the runs that went to the end.

Each design may depart from the fit, and designs with about as many agents depart alike. The runs say by how
much. Where they agree with the fit, most draws get no departure and it keeps its precision. Where they do
not, the forecast moves to what they showed, and is as unsure as they leave it.
"""

from dataclasses import dataclass, replace

import numpy as np

from handofftax.advice.profile import CurveDraws, Flags, Floats, Ints, WholeRuns
from handofftax.advice.replay import knot_weights
from handofftax.routes.steps.estimate.counts import held_to_whole_runs
from handofftax.study.observations import UNSCORED, Columns, Observations

_SCALES = np.array([0.0, 0.15, 0.3, 0.6, 1.2])
_SCALE_SHARES = np.array([0.4, 0.3, 0.2, 0.1])
"""A departure multiplies the nats lost. These are its possible standard deviations, in the log."""
_REACH = 1.5
_MOST_KNOTS = 8
_NEWTON_STEPS = 8


def rejoined(observations: Observations) -> Observations:
    """Return the observations with each forked run given a copy of the steps that it shared."""
    steps = observations.steps
    if not steps.forked.any():
        return observations
    firsts = np.flatnonzero(np.diff(steps.run, prepend=-1))
    trunks: dict[int, range] = {}
    rows, owners = [], []
    for first, end in zip(firsts.tolist(), [*firsts[1:].tolist(), len(steps)], strict=True):
        episode, own = int(steps.episode[first]), np.arange(first, end)
        if steps.forked[first]:
            own = np.append(np.array(trunks.get(episode, ())[: steps.step[first] - 1], np.int64), own)
        elif steps.generation[end - 1] == 0:
            trunks[episode] = range(first, end)
        rows.append(own)
        owners.append(np.full(len(own), first))
    owner = np.concatenate(owners)
    joined = replace(steps.where(np.concatenate(rows)), run=steps.run[owner], forked=steps.forked[owner])
    return replace(observations, steps=joined)


def copied(steps: Columns) -> Flags:
    """Return the rows that `rejoined` added. They belong to a run, and are no new evidence."""
    return np.asarray((steps.forked == 1) & (steps.generation == 0))


@dataclass(frozen=True, kw_only=True, eq=False)
class RunPredictions:
    """The predictions of one fit for each run, by its number among those observed."""

    on_steps: Floats
    on_notes: Floats
    """Draws by runs: nats lost in an episode of mean difficulty."""
    failures: Floats
    """The failed steps that are expected in each run, on average over the draws."""
    weights: Floats
    """How far a run is new evidence, and not a repeat."""
    difficulty_variance: Floats


def whole_runs(
    observations: Observations,
    as_run: RunPredictions,
    clean: RunPredictions | None,
    *,
    chance: float,
    rng: np.random.Generator,
) -> tuple[WholeRuns, float]:
    """Return the whole runs, and the chance that they depart from the fit, of which `chance` is the prior.

    `clean` is the fit to the steps before any error.
    """
    steps, notes, depth = observations.steps, observations.notes, observations.steps_in_job
    numbers, firsts, run = np.unique(steps.run, return_index=True, return_inverse=True)
    episode, taken, scored = (
        steps.episode[firsts],
        np.bincount(run),
        np.bincount(run, steps.failed != UNSCORED),
    )
    whole = (taken == observations.lengths(episode)) & (steps.step[firsts] == 1) & (scored > 0)
    wrong = np.bincount(run, steps.failed == 1)[whole]
    broken = notes.run[(notes.failed == 1) & (notes.capped == 0)]
    failures = wrong + np.diff(np.searchsorted(np.sort(broken), [numbers, numbers + 1]), axis=0)[0, whole]
    agents = (taken / np.maximum.reduceat(steps.position, firsts))[whole]
    episode, scored = np.unique(episode[whole], return_inverse=True)[1], scored[whole]

    knots = np.geomspace(1, max(depth, 2), min(int(np.log2(max(depth, 2))) + 1, _MOST_KNOTS))
    design = _Design(knots, agents, episode, chance, rng)
    losses = np.maximum(as_run.on_steps[:, whole], 1e-9)
    usual = -np.log1p(-np.clip(as_run.failures[whole] / scored, 1e-9, 1 - 1e-6))
    on_steps = design.departure(as_run, whole, wrong, scored, np.log(usual * losses / losses.mean(axis=0)))

    # Where errors breed errors, their count says nothing of success. Whether there was any always does.
    fit, carried = clean or as_run, on_steps * (clean is None)
    variance = fit.difficulty_variance[:, None]
    lost = np.log1p(variance * np.maximum(fit.on_steps + fit.on_notes, 1e-9)[:, whole]) / variance
    further = design.departure(
        fit, whole, failures > 0, np.ones(len(agents)), np.log(lost) + carried @ design.basis.T
    )
    on_success = CurveDraws(knots, carried + further)
    counted = held_to_whole_runs(on_success, lost, agents, 1.0 * (failures == 0), as_run.weights[whole], rng)
    runs = WholeRuns(
        depth=depth,
        episode=episode.astype(float),
        steps=taken[whole].astype(float),
        agents=agents,
        failures=failures,
        on_steps=CurveDraws(knots, on_steps),
        on_success=counted or on_success,
        by_threshold=np.isin(numbers[whole], observations.threshold_runs)
        if observations.compares_cuts
        else None,
    )
    return runs, 1.0 if counted else max(float(np.mean(each.any(axis=1))) for each in (carried, further))


class _Design:
    """The design that each whole run had, and its episode."""

    def __init__(
        self, knots: Floats, agents: Floats, episode: Ints, chance: float, rng: np.random.Generator
    ) -> None:
        self.basis = knot_weights(knots, agents, np.arange(len(agents)), len(agents))
        self._root = np.linalg.cholesky(np.exp(-np.abs(np.log(knots[:, None] / knots)) / _REACH))
        self._episode, self._rng = episode, rng
        self._prior = np.append(1 - chance, chance * _SCALE_SHARES)

    def departure(
        self, fit: RunPredictions, whole: Flags, failed: Floats | Flags, trials: Floats, logs: Floats
    ) -> Floats:
        """Draw the departure from the fit, as draws by knots.

        `logs` are draws by runs of the log of the nats that a trial should lose.
        """
        size = len(self._root)
        precision, scores = np.zeros((size, size)), np.zeros((len(logs), size))
        if whole.any():
            precision, scores = self._linearised(fit, whole, failed / trials, trials, logs)
        strengths, axes = np.linalg.eigh(precision)
        shrunk = _SCALES[:, None] ** 2 / (1 + _SCALES[:, None] ** 2 * strengths)
        scores = scores @ axes
        evidence = (
            shrunk @ scores.mean(axis=0) ** 2 - np.log1p(_SCALES[:, None] ** 2 * strengths).sum(axis=1)
        ) / 2
        odds = self._prior * np.exp(evidence - evidence.max())
        variance = shrunk[self._rng.choice(len(_SCALES), len(logs), p=odds / odds.sum())]
        drawn = variance * scores + np.sqrt(variance) * self._rng.standard_normal(scores.shape)
        return np.asarray(drawn @ axes.T @ self._root.T)

    def _linearised(
        self, fit: RunPredictions, whole: Flags, rate: Floats, trials: Floats, logs: Floats
    ) -> tuple[Floats, Floats]:
        """Approximate a departure's binomial likelihood by a normal one, and return its precision and scores.

        Runs of one episode share its difficulty, which therefore cancels between their designs.
        """
        terms, centre, episode = self.basis @ self._root, logs.mean(axis=0), self._episode
        shared, mode = float(fit.difficulty_variance.mean()), np.zeros(len(self._root))
        for _ in range(_NEWTON_STEPS):
            loss = np.exp(np.clip(centre + terms @ mode, -12, 2))
            chance, slope = -np.expm1(-loss), loss * np.exp(-loss)
            weight = fit.weights[whole] * trials * slope**2 / (chance * (1 - chance))
            residual = (rate - chance) / slope
            pull = shared / (1 + shared * np.bincount(episode, weight))
            within = residual - (pull * np.bincount(episode, weight * residual))[episode]
            # Failures that come in bursts are worth fewer than their number.
            weight /= max(float(np.mean(weight * residual * within)), 1.0) if trials.max() > 1 else 1.0
            pull = shared / (1 + shared * np.bincount(episode, weight))
            totals = np.column_stack([np.bincount(episode, weight * column) for column in terms.T])
            solved = weight[:, None] * (terms - (pull[:, None] * totals)[episode])
            precision, working = solved.T @ terms, residual + terms @ mode
            wanted = np.linalg.solve(precision + np.eye(len(mode)) / _SCALES[-2] ** 2, solved.T @ working)
            mode = mode + (wanted - mode) / max(float(np.abs(self._root @ (wanted - mode)).max()), 1.0)
        return precision, (working + centre - logs) @ solved
