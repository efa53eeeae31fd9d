"""`handofftax paper`, and the measured values that follow from the paper's tables."""

import json
import sys

import numpy as np
import pytest
from pytest import approx

import handofftax
from handofftax import theory as t
from handofftax.cli import execute
from handofftax.reproduction import measurement_checks, printed, theory_checks
from handofftax.reproduction.check import at_most, rounds_to


@pytest.fixture(scope="module")
def checks():
    return {check.name: check for check in handofftax.paper().checks}


def test_only_what_needs_unprinted_data_differs_and_each_says_why(checks):
    differing = [check for check in checks.values() if not check.agrees]
    assert {check.name for check in differing} == {
        "Table 4: strict interval at the top load, low",
        "Arithmetic slope: interval, low",
        "Arithmetic slope: interval, high",
        "Table 6: one agent, depth 20",
        *(
            f"{row}, depth {depth}"
            for row in ("Table 6: chain", "Chain by h_joint")
            for depth in (20, 50, 100)
        ),
        "Crossover of chunk 5",
        "Prompt tokens in all",
    }
    assert all(check.note for check in differing)


@pytest.mark.parametrize(
    ("name", "value", "within"),
    [
        ("Table 6: one agent, depth 20", 0.454, 5e-4),
        ("Table 6: chain, depth 20", 0.567, 5e-4),
        ("Table 6: one agent, depth 50", 0.011, 5e-4),
        ("Table 6: chain, depth 50", 0.227, 5e-4),
        ("Table 6: one agent, depth 100", 0.000, 5e-4),
        ("Table 6: chain, depth 100", 0.050, 5e-4),
        ("Crossover of chunk 5", 7, 0),
        ("h_inc, note of 137 tokens", 0.080, 5e-4),
        ("h_inc, note of 183 tokens", 0.026, 5e-4),
        ("h_inc, note of 255 tokens", 0.017, 5e-4),
        ("h_joint", 0.0666, 5e-5),
        ("McNemar p, depth 100", 0.00098, 5e-6),
        ("McNemar p, depth 20", 0.0145, 5e-5),
        ("Prompt tokens of one agent, depth 100", 2_029_600, 0),
        ("Calls in all", 40_600, 0),
        ("Hinge: crossover, k 400, h 0.02", 103, 0),
        ("Hinge: crossover, k 400, h 0.05", 131, 0),
        ("Hinge: crossover, k 2000, h 0.02", 20, 0),
        ("Hinge: crossover, k 2000, h 0.05", 26, 0),
    ],
)
def test_values_from_the_printed_tables(checks, name, value, within):
    assert checks[name].ours == approx(value, abs=within)


def test_equation_5_with_the_total_tax_crosses_at_9():
    scored = t.Formula(
        lambda loads: 0.9 * printed.LEDGER_CURVE(loads), limit=0.9 * printed.LEDGER_CURVE.limit
    )
    assert t.first_win(t.Chain(scored, 197, 398, 183, 0.036), 5) == 9


def test_agreement_is_to_the_printed_digit():
    assert [rounds_to("", "0.100", ours).agrees for ours in (0.1004, 0.1006, None)] == [True, False, False]
    assert [rounds_to("", "27e3", ours).agrees for ours in (26_600, 26_400)] == [True, False]
    assert [at_most("", "1e-13", ours).agrees for ours in (9e-14, 2e-13)] == [True, False]


def test_a_wrong_formula_would_be_caught(monkeypatch):
    right = t.vote_failure
    monkeypatch.setattr(t, "vote_failure", lambda law, votes: right(law, np.add(votes, 2)))
    monkeypatch.setattr(printed, "CURVE_TERM", 0.18)
    wrong = {c.name for c in (*theory_checks.reductions(), *measurement_checks.ledger()) if not c.agrees}
    assert {
        "Patel et al.: departures from the binomial tail",
        "h_joint",
        "h_inc, note of 183 tokens",
    } <= wrong


def test_the_command_gives_json_and_five_figures(tmp_path, monkeypatch, capsys, checks):
    monkeypatch.chdir(tmp_path)
    assert execute(["paper", "--json"]) == 0
    output = json.loads(capsys.readouterr().out)
    assert [check["name"] for check in output["checks"]] == list(checks)
    assert all({"name", "paper", "ours", "agrees"} <= set(check) for check in output["checks"])
    assert all(entry["reason"] for entry in output["not_recomputed"])
    assert output["figures"] == [f"paper-figures/figure-{number}.png" for number in range(2, 7)]
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in output["figures"])


def test_without_matplotlib_the_numbers_are_still_shown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert execute(["paper"]) == 0
    shown = capsys.readouterr().out
    assert "numbers agree" in shown and "Five of the twelve bins" in shown and ".[figures]" in shown
    assert execute(["paper", "--out", "here"]) == 2
    assert "'figures' extra" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_file_in_place_of_the_folder_is_named_and_kept(tmp_path, capsys):
    (tmp_path / "taken").write_text("mine")
    assert execute(["paper", "--out", str(tmp_path / "taken")]) == 2
    assert "taken" in capsys.readouterr().err
    assert (tmp_path / "taken").read_text() == "mine"
