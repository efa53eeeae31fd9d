import math
from collections import defaultdict
from dataclasses import replace
from statistics import mean

import numpy as np
import pytest
from scipy import stats

from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint import make_plan
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.policy import Assignment, Policy
from handofftax.routes.steps import estimate as estimation
from handofftax.routes.steps.estimate import bootstrap
from handofftax.routes.steps.estimate.bootstrap import (
    Resampling,
    bin_starts,
    binned_curve,
    interval,
    paired_tax,
    single_agent_steps,
)
from tests.routes.estimate.paired_runs import Truth, paper_design, play


def analyse(observations, note_tokens=300, **options):
    resampling = bootstrap.resample(observations, **options)
    bins = binned_curve(single_agent_steps(observations.steps), resampling)
    return resampling, bins, paired_tax(observations, note_tokens, bins.loss, resampling)


def records(columns):
    return [dict(zip(vars(columns), row, strict=True)) for row in zip(*vars(columns).values(), strict=True)]


@pytest.mark.parametrize("draw", [0, 7])
def test_definition_1_agrees_with_a_row_by_row_calculation(draw):
    """Draw 0 is the data. Any other is the data with each episode repeated as often as it was drawn."""
    observations = play(paper_design(notes=(100, 300)), Truth())
    resampling, bins, tax = analyse(observations)
    times = dict(zip(resampling.episodes, resampling.weights[draw].astype(int), strict=True))
    steps, notes = (
        [row for row in records(calls) for _ in range(times[row["episode"]]) if row["failed"] >= 0]
        for calls in (observations.steps, observations.notes)
    )

    def loss(failures):
        return -math.log(1 - mean(map(int, failures)))

    by_bin = defaultdict(list)
    for row in steps:
        if not row["forked"]:
            by_bin[max(start for start in bins.starts if start <= row["load"])].append(row["failed"])
    curve = [loss(by_bin[start]) for start in bins.starts]
    noted = [row for row in steps if row["forked"] and row["note_tokens"] == 300]
    history = [row for row in steps if not row["forked"] and row["episode"] < 80 and row["step"] > 12]
    heavy, light = (sum(np.interp(row["load"], bins.loads, curve) for row in arm) for arm in (history, noted))
    curve_term = (heavy - light) / 80
    gap = loss(row["failed"] for row in noted) - loss(row["failed"] for row in history)
    lost = [row for row in notes if row["note_tokens"] == 300]

    def chunk_loss(rows):
        return -math.log(1 - sum(times[n] for n in {row["episode"] for row in rows if row["failed"]}) / 80)

    assert bins.loss.loss[draw] == pytest.approx(curve)
    assert tax.curve_term[draw] == pytest.approx(curve_term)
    assert tax.increment[draw] == pytest.approx(len(noted) / 80 * gap + curve_term)
    assert tax.balance[draw] == pytest.approx(loss(row["failed"] for row in lost))
    assert tax.joint[draw] == pytest.approx(chunk_loss(noted + lost) - chunk_loss(history) + curve_term)


def test_the_interval_is_scipys_bootstrap_over_episodes():
    rng = np.random.default_rng(1)
    failed = rng.random((150, 20)) < rng.beta(1, 4, (150, 1))
    ours = interval(
        Resampling(np.arange(150), resamples=4000).rate(np.repeat(np.arange(150), 20), failed.ravel())
    )
    theirs = stats.bootstrap(
        (failed.mean(axis=1),), np.mean, method="percentile", rng=rng
    ).confidence_interval
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=0.003)
    assert ours.high - ours.low > 1.5 * 2 * 1.96 * stats.sem(failed.ravel())


def test_intervals_cover_the_true_tax_and_curve():
    truth, design, covered = Truth(), paper_design(), []
    for seed in range(120):
        _, bins, tax = analyse(play(design, truth, seed), seed=seed, resamples=200)
        found = (interval(tax.increment), interval(bins.loss(np.array([6000.0]))[:, 0]))
        covered.append(
            [each.low <= true <= each.high for each, true in zip(found, (0.15, 0.056), strict=True)]
        )
    assert np.all((np.mean(covered, axis=0) >= 0.89) & (np.mean(covered, axis=0) <= 0.99))


@pytest.mark.parametrize("scale", [1, 100])
def test_much_data_recovers_the_truth_at_any_scale_of_load(scale):
    truth = Truth(base=2 * scale, step=4 * scale, slope=6e-4 / scale)
    design = paper_design(singles=600, pairs=1500, notes=(3 * scale,))
    profile = estimation.estimate(play(design, truth), method="paper")
    (handoff,) = profile.handoffs
    assert len(profile.curve.knots) == 12
    assert profile.curve.loss.mean(axis=0) == pytest.approx(truth.loss(profile.curve.knots), rel=0.2)
    assert handoff.tax.mean() == pytest.approx(0.15, abs=0.05)
    assert handoff.note_loss.mean() == pytest.approx(-math.log(0.97), abs=0.01)
    assert (profile.base_tokens, profile.step_tokens, handoff.added_tokens) == (
        2 * scale,
        4 * scale,
        3 * scale,
    )
    assert make_plan(profile, Goal(depth=40)).verdict == "chain"


def test_bins_serve_both_many_short_runs_and_a_few_long_ones():
    starts = bin_starts(np.concatenate([np.tile(np.arange(1, 11), 500), np.arange(1, 201)]) * 400)
    assert (starts <= 4000).sum() >= 4 and (starts > 4000).sum() >= 4


@pytest.mark.parametrize("g0", [0.0, 50.0])
def test_unanimous_grades_do_not_claim_certainty(g0):
    truth = Truth(g0=g0, slope=0, tax=0, lost_notes=0)
    plan = make_plan(bootstrap.estimate(play(paper_design(10, 10), truth)), Goal(depth=40))
    assert all(0 < point.failure.high - point.failure.low < 0.2 for point in plan.curve)
    assert 0 < plan.tax.high - plan.tax.low < math.inf
    assert plan.warns("too_weak") == bool(g0)


def test_a_negative_tax_is_clipped_and_said_to_be():
    profile = bootstrap.estimate(play(paper_design(pairs=400), Truth(g0=0.2, tax=-0.6)))
    assert not profile.handoffs[0].tax.any()
    assert [caveat.code for caveat in profile.caveats] == ["note_beats_history"]


def test_a_falling_curve_is_followed_and_named():
    profile = bootstrap.estimate(play(paper_design(), Truth(g0=0.3, slope=-1.5e-5)))
    assert "not_monotone" in [caveat.code for caveat in profile.caveats]
    assert make_plan(profile, Goal(depth=40)).verdict == "single"


def test_chains_give_a_tax_without_pairs():
    chains = [Assignment(episode=n, depth=30, policy=Policy(chunk=6)) for n in range(1200)]
    profile = bootstrap.estimate(play(chains, Truth()))
    assert profile.handoffs[0].tax.mean() == pytest.approx(0.15, abs=0.03)
    assert [caveat.code for caveat in profile.caveats] == ["unpaired"]


def test_an_episode_run_many_times_is_one_cluster():
    observations = play(paper_design(0, 120), Truth())
    steps, notes = (
        replace(calls, episode=calls.episode % 4) for calls in (observations.steps, observations.notes)
    )
    resampling, _, tax = analyse(replace(observations, steps=steps, notes=notes))
    assert (len(resampling.episodes), tax.pairs) == (4, 120)
    assert tax.history_failure[0] == pytest.approx(analyse(observations)[2].history_failure[0])


def test_a_fork_whose_history_was_never_run_is_left_out():
    design = [each for each in paper_design() if each.forked or each.episode >= 10]
    assert analyse(play(design, Truth()))[2].pairs == 70


def test_too_little_data_and_an_unknown_method_are_named():
    observations = play(paper_design(1, 1), Truth())
    with pytest.raises(CannotFinish, match="at least 3; there are 2"):
        estimation.estimate(observations, method="paper")
    with pytest.raises(BadInput, match="method"):
        estimation.estimate(observations, method="guess")
