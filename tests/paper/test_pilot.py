import re

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import handofftax
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.reporting.console import console
from handofftax.reproduction.hinge import fit_hinge, fit_line
from handofftax.reproduction.pilot_analysis import contrast
from handofftax.reproduction.presets import preset
from handofftax.reproduction.printed import PILOT_FAILURES, PILOT_LOADS
from tests.models.server import ChatServer

CALLS = np.full(5, 200)


def test_the_fits_to_table_4():
    weighted = fit_hinge(PILOT_LOADS, PILOT_FAILURES["strict"], CALLS)
    assert weighted == (approx(0.0667, abs=5e-5), 26_700, approx(7.77e-6, abs=5e-9))
    coarse = np.arange(0, 32_001, 500)
    likeliest = fit_hinge(PILOT_LOADS, PILOT_FAILURES["strict"], CALLS, knees=coarse, likelihood=True)
    assert (likeliest.knee, likeliest.slope) == (27_500, approx(7.78e-6, abs=5e-9))
    assert fit_line(PILOT_LOADS, PILOT_FAILURES["arithmetic"], CALLS)[1] == approx(-1e-8, abs=5e-9)


@pytest.mark.parametrize("seed", range(5))
def test_the_hinge_matches_general_optimisers(seed):
    loads, knees = np.array(PILOT_LOADS), np.arange(0, 32_001, 4000)
    failures = np.random.default_rng(seed).binomial(200, [0.1, 0.1, 0.12, 0.2, 0.4])
    rate = failures / 200
    fits = []
    for knee in knees:
        line, (misfit,), *_ = np.polyfit(
            np.maximum(0, loads - knee), -np.log(1 - rate), 1, w=np.sqrt(200 * (1 - rate) / rate), full=True
        )
        fits.append((misfit, line[1], knee, line[0]))
    assert tuple(fit_hinge(loads, failures, CALLS, knees=knees)) == approx(min(fits)[1:])

    def surprise(line):
        fitted = 1 - np.exp(-line[0] - line[1] * np.maximum(0, loads - 8000) / 1e5)
        return -stats.binom.logpmf(failures, 200, fitted).sum()

    g0, slope = optimize.minimize(surprise, [0.1, 0.7], method="Nelder-Mead", tol=1e-8).x
    likeliest = fit_hinge(loads, failures, CALLS, knees=[8000], likelihood=True)
    assert (likeliest.g0, likeliest.slope) == approx((g0, slope / 1e5), rel=1e-4)


def test_a_hinge_is_finite_when_every_call_passes_or_fails():
    assert np.isfinite(fit_hinge(PILOT_LOADS, [[0] * 5, [200] * 5, [0, 0, 0, 0, 200]], CALLS)).all()


def test_the_contrast_is_a_paired_t_test():
    failed = np.random.default_rng(0).binomial(1, [0.1] * 8 + [0.4] * 2, (30, 10))
    found = contrast(np.repeat(np.arange(30), 10), np.tile(np.arange(10) >= 8, 30), failed.ravel())
    expected = stats.ttest_rel(failed[:, 8:].mean(axis=1), failed[:, :8].mean(axis=1))
    assert (found.t, found.degrees_of_freedom) == (approx(expected.statistic), 29)


def forgetful(call):
    """Right every time. Far from the format instruction, it ends odd answers with a remainder instead."""
    (_, stock), *operations = re.findall(r"(has|by|into|receives|ships) (\d+)", call.last)
    stock = int(stock)
    for verb, n in ((verb, int(amount)) for verb, amount in operations):
        stock = {"by": stock * n, "into": stock // n, "receives": stock + n, "ships": stock - n}[verb]
    forgets = len(call.last) > 6000 and "ANSWER" not in call.last and stock % 2
    return f"It keeps {stock}, remainder 0." if forgets else f"ANSWER: {stock}"


def run_pilot(server, study, **options):
    settings = {"loads": "0,500,1k,2k", **options}
    return handofftax.measure(
        "arithmetic",
        preset="paper",
        episodes=20,
        model="openai/m",
        base_url=server.url,
        study=study,
        set=settings,
    ).analysis


def test_the_pilot_tells_the_failure_definitions_apart(tmp_path):
    with ChatServer(forgetful) as server:
        pilot = run_pilot(server, tmp_path / "plain")
        forgotten = sum("remainder 0" in forgetful(call) for call in server.calls if "Problem:" in call.last)
        repeated = run_pilot(server, tmp_path / "repeated", repeat_format=True)

    assert 0 < forgotten < 40 and [level.calls for level in pilot.levels] == [40] * 4
    failures = {name: definition.failures for name, definition in pilot.definitions.items()}
    assert failures.pop("arithmetic") == [0] * 4
    assert list(failures.values()) == [[0, 0, 0, forgotten]] * 3
    assert pilot.levels[-1].right_but_unformatted == forgotten
    strict = pilot.definitions["strict"]
    assert strict.problems_by_failures == [20 - forgotten // 2, 0, forgotten // 2]
    assert strict.top_against_rest.difference == approx(forgotten / 40)
    # Both samples of a problem fail together, so the interval is that of 20 problems, not of 40 calls.
    expected = stats.binom.ppf([0.025, 0.975], 20, forgotten / 40) / 20
    assert (strict.failure[-1].low, strict.failure[-1].high) == approx(expected, abs=0.051)
    assert pilot.hinge.slope.low > 0 and pilot.hinge.knee.value == approx(pilot.levels[2].load, rel=0.1)
    flat = pilot.definitions["arithmetic"].slope
    assert flat.low < 0 < flat.high
    assert repeated.definitions["strict"].failures == [0] * 4

    terminal = console()
    with terminal.capture() as shown:
        terminal.print(pilot)
    assert f"{forgotten} replies were right with no answer line" in shown.get()


def test_the_preset_is_a_thousand_calls_at_the_papers_settings():
    protocol = preset("arithmetic")
    assert len(set(protocol.assignments)) == 1000
    assert protocol.options == {"temperature": 0.7, "thinking": "low", "max_output_tokens": 1024}
    assert handofftax.measure(
        "arithmetic", preset="paper", model="sim/flat", dry_run=True
    ).prompt_tokens == approx(200 * sum(PILOT_LOADS), rel=0.02)


def test_loads_beyond_the_window_are_left_out_and_said_to_be(tmp_path):
    options = {"preset": "paper", "episodes": 3, "model": "sim/ledger"}
    pilot = handofftax.measure("arithmetic", **options, window=9000, study=tmp_path / "wide").analysis
    assert [level.padding for level in pilot.levels] == [0, 2000, 8000]
    assert [warning.code for warning in pilot.warnings] == ["window"]
    with pytest.raises(CannotFinish, match="smaller loads"):
        handofftax.measure("arithmetic", **options, window=3000, study=tmp_path / "narrow")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rooms",), "none for rooms"),
        (("ledger", None, 1), "at least 2 episodes"),
        (("arithmetic", {"loads": "0,2k"}), "at least 3 values"),
        (("arithmetic", {"loads": [0, "x", 9]}), "loads must be"),
        (("arithmetic", {"loads": 1.5}), "loads must be"),
        (("arithmetic", {"samples": 0}), "samples must be"),
    ],
)
def test_an_impossible_preset_is_named(arguments, message):
    with pytest.raises(BadInput, match=message):
        preset(*arguments)
