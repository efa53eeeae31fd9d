from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from benchmarks.advice.cases import SMALL
from handofftax.advice.planning import success as forecast
from handofftax.core.errors import CannotFinish
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.world import NoteLength, Sizes, World
from handofftax.routes.steps.estimate import posterior
from handofftax.routes.steps.estimate.posterior import Likelihood, log_likelihood
from handofftax.routes.steps.estimate.posterior.cells import gather, repeat_weights
from handofftax.routes.steps.estimate.posterior.prior import Prior
from handofftax.routes.steps.estimate.posterior.sampler import SamplerEffort, sample
from handofftax.routes.steps.estimate.sizes import measure_sizes
from handofftax.study.observations import UNSCORED, Columns, Observations
from handofftax.theory.curves import Flat, Linear
from tests.routes.estimate.drawn import drawn


def covers(draws, truth, level=0.99):
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
    return low <= truth <= high


def test_the_sampler_matches_a_posterior_known_in_closed_form():
    def two_narrow_modes(points):
        near = [np.log(share) - ((points[0] - at) / 0.05) ** 2 / 2 for share, at in ((0.25, -1), (0.75, 1))]
        return np.logaddexp(*near) - ((points[1] + points[2] - 2) / 0.1) ** 2 / 2

    draws = sample(
        two_narrow_modes, 6, SamplerEffort(particles=2000, moves=8, copies=2), np.random.default_rng(0)
    )
    assert (draws[0] > 0).mean() == pytest.approx(0.75, abs=0.05)
    assert (draws[1].mean(), draws[1].var()) == pytest.approx((2 / 2.01, 1 - 1 / 2.01), abs=0.06)
    assert (draws[1] + draws[2]).std() == pytest.approx(0.1, rel=0.1)
    assert draws[5].std() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("world", [WORLDS["costly"], World(Linear(0.2, 4e-5), (NoteLength(300, 200, 0.6),))])
def test_the_likelihood_of_the_cells_matches_quadrature_over_every_call(world):
    seen = drawn(world, 12)
    workload = measure_sizes(seen)
    cells = gather(seen, workload)
    prior = Prior(cells, workload)
    likelihood = Likelihood(prior)
    points = sample(likelihood, prior.dimensions, posterior.QUICK, np.random.default_rng(0))[:, :20]
    parts = prior.parts(points)
    terms = prior.terms(parts)
    terms *= likelihood.scale(parts.level, terms)

    exact, middles = [], (np.arange(150) + 0.5) / 150
    for own, variance in zip(terms.T.astype(float), parts.difficulty_variance.astype(float), strict=True):
        scale = stats.gamma.ppf(middles, 1 / variance, scale=variance)
        loss = np.outer((own[cells.step_terms] * cells.step_shares).sum(axis=1), scale)
        each = np.where(seen.steps.failed[:, None] == 1, np.log(-np.expm1(-loss)), -loss)
        exact.append(logsumexp(each.reshape(-1, 50, len(scale)).sum(axis=1), axis=1).sum())
    assert np.std(exact) > 1
    assert np.std(log_likelihood(cells, terms, parts.difficulty_variance) - exact) < 0.3 * np.std(exact)


@pytest.mark.parametrize(
    "name", ["ledger", "knee", "growing-tax", "decaying-notes", "cascade", "falling-first"]
)
def test_plenty_of_calls_recover_the_truth(name):
    world = WORLDS[name]
    profile = posterior.estimate(drawn(world, 120))
    chunks, (handoff,) = [3, 8, 17, 50], profile.handoffs
    success = forecast.success(profile, 50, chunks, handoff)
    assert success.mean(axis=0) == pytest.approx(
        [world.success(50, m, 300, Sizes()) for m in chunks], abs=0.06
    )
    assert covers(forecast.tax(profile, 50, 8, handoff), world.tax(50, 8, 300))


def test_a_model_that_fails_often_and_in_bursts_is_forecast_as_it_runs():
    case = SMALL[0]
    seen = drawn(case.world, 40, chunks=(2, 4, 8, 24), notes=(16,), depth=24, sizes=case.sizes)
    profile = posterior.estimate(seen)
    accuracy = forecast.step_accuracy(profile, 24, [2, 4, 8, 24], profile.handoffs[0]).mean(axis=0)
    assert accuracy == pytest.approx([case.rate(chunk, 16) for chunk in (2, 4, 8, 24)], abs=0.03)


def test_each_note_length_has_its_own_tax_and_produced_size():
    world = WORLDS["costly"]
    profile = posterior.estimate(drawn(world, 40, chunks=(3, 10), notes=(300, 0, 100, 900)))
    assert [own.note_tokens_produced for own in profile.handoffs] == [0, 70, 200, 600]
    for handoff in profile.handoffs:
        tax = forecast.tax(profile, 50, 3, handoff)
        assert np.median(tax) == pytest.approx(world.tax(50, 3, handoff.note_tokens), rel=0.3)


def test_an_easy_start_is_not_taken_for_tax():
    profile = posterior.estimate(drawn(WORLDS["easy-start"], 200, chunks=(3, 5, 10), depth=20))
    assert np.median(forecast.tax(profile, 20, 5, profile.handoffs[0])) == pytest.approx(0.04, abs=0.015)


def test_a_flat_curve_is_found_exactly_flat():
    profile = posterior.estimate(drawn(WORLDS["flat"], 60))
    loss = profile.curve(np.array([600.0, 19000.0]))
    assert np.mean(np.isclose(loss[:, 0], loss[:, 1])) > 0.5


def test_the_forecast_widens_past_the_loads_measured():
    profile = posterior.estimate(drawn(WORLDS["flat"], 60, chunks=(2, 5)))
    near, far = np.quantile(profile.curve(np.array([2000.0, 20000.0])), 0.975, axis=0)
    assert profile.measured_loads == (600, 2400)
    assert far > 5 * near


def test_a_reset_on_independent_records_costs_nothing():
    seen = replace(drawn(WORLDS["independent"], 5, notes=(0,)), independent=True)
    assert not posterior.estimate(seen).handoffs[0].tax.any()


def test_unscored_steps_add_load_but_no_loss():
    seen = drawn(WORLDS["flat"], 150, chunks=(50,))
    halved = replace(seen.steps, failed=np.where(seen.steps.step % 2, UNSCORED, seen.steps.failed))
    profile = posterior.estimate(replace(seen, steps=halved))
    assert covers(forecast.success(profile, 50, 50, None), WORLDS["flat"].success(25, 25, 0, Sizes()))
    assert profile.scored_share == 0.5


def test_repeats_that_copy_each_other_do_not_narrow_the_interval():
    once = drawn(WORLDS["ledger"], 3)
    laps = once.steps.where(np.tile(np.arange(len(once.steps)), 10))
    laps = replace(laps, run=np.arange(len(laps)) // 50)
    assert repeat_weights(laps).mean() == pytest.approx(0.1, abs=0.01)
    spreads = [
        forecast.step_accuracy(
            posterior.estimate(Observations(steps=steps, notes=Columns.empty())), 20, 20, None
        ).std()
        for steps in (once.steps, laps)
    ]
    assert spreads[1] == pytest.approx(spreads[0], rel=0.3)


def test_repeats_with_fresh_luck_count_in_full():
    steps = drawn(replace(WORLDS["ledger"], difficulty_variance=0), 30).steps
    assert repeat_weights(replace(steps, episode=steps.episode % 7)).mean() > 0.9


@pytest.mark.parametrize(
    ("loss", "depth", "low", "high"), [(0, 50, 0.99, 1), (50, 50, 0, 0.03), (0, 1, 0.4, 1)]
)
def test_data_with_no_variety_gives_a_finite_forecast(loss, depth, low, high):
    world = World(Flat(loss), (NoteLength(300, 200, 0),), difficulty_variance=0)
    profile = posterior.estimate(drawn(world, 2, depth=depth), effort=posterior.QUICK)
    assert low < forecast.step_accuracy(profile, depth, depth, None).mean() <= high


def test_one_seed_gives_one_answer():
    seen = drawn(WORLDS["knee"], 3)
    first, again, other = (posterior.estimate(seen, seed=seed, effort=posterior.QUICK) for seed in (1, 1, 2))
    assert np.array_equal(first.curve.loss, again.curve.loss)
    assert not np.array_equal(first.curve.loss, other.curve.loss)


def test_no_graded_step_is_said_plainly():
    with pytest.raises(CannotFinish, match="No step has been graded"):
        posterior.estimate(Observations(steps=Columns.empty(), notes=Columns.empty()))


def test_sizes_are_read_from_the_loads_even_where_episodes_differ():
    seen = drawn(WORLDS["flat"], 2, sizes=Sizes(base=900, step=250, note=120))
    workload = measure_sizes(seen)
    assert (workload.base_tokens, workload.step_tokens) == pytest.approx((900, 250))
    uneven = replace(seen.steps, load=seen.steps.load + 5000 * (seen.steps.episode % 5 == 0))
    assert measure_sizes(replace(seen, steps=uneven)).notes[300].added == pytest.approx(120)
