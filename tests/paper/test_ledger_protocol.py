import json
import math
import shutil
from collections import defaultdict

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import handofftax
from handofftax.core.calls import GradedCall
from handofftax.core.errors import CannotFinish
from handofftax.reporting.console import console
from handofftax.reproduction import printed
from handofftax.reproduction.ledger_analysis import analyse_ledger
from handofftax.study.store import Study

PRESET = {"preset": "paper", "model": "sim/ledger"}


def within(value, estimate):
    return estimate.low <= value <= estimate.high


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return handofftax.measure("ledger", **PRESET, study=tmp_path_factory.mktemp("full"))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return handofftax.measure("ledger", **PRESET, episodes=8, study=tmp_path_factory.mktemp("small"))


def test_the_protocol_is_the_size_of_the_papers(full):
    dry = handofftax.measure("ledger", **PRESET, dry_run=True)
    assert dry.calls == full.spent.calls == 40_600
    assert dry.prompt_tokens == approx(309e6, rel=0.02) == full.spent.prompt_tokens
    assert len(full.analysis.curve) == 12 and sum(row.steps for row in full.analysis.curve) == 17_000
    assert "simulated" in [warning.code for warning in full.warnings]


def test_the_full_protocol_recovers_the_papers_curve_and_tax(full):
    ledger = full.analysis
    truth = np.interp([row.load for row in ledger.curve], printed.BIN_MIDDLES, printed.STATIONARY)
    covered = [within(rate, row.stationary) for rate, row in zip(truth, ledger.curve, strict=True)]
    # Twelve 95% intervals miss 0.6 times on average.
    assert sum(covered) >= 10
    for tax, h_inc, h_bal in zip(ledger.taxes, (0.077, 0.026, 0.015), (0, 0.010, 0), strict=True):
        assert within(h_inc, tax.h_inc) and within(h_bal, tax.h_bal) and within(h_inc + h_bal, tax.h_joint)
    assert [tax.note_tokens_produced for tax in ledger.taxes] == approx([137, 183, 255])
    assert within(printed.CROSSOVER, ledger.crossover)
    assert all(row.stationary.gain.low > 0 for row in ledger.depths[1:])


def test_fees_fail_after_a_wrong_balance_and_not_after_a_right_one(full):
    early, late = full.analysis.early_fees, full.analysis.late_fees
    assert early.every.failed / early.every.of < 0.2 < 0.6 < late.every.failed / late.every.of
    assert late.after_right_balance.failed / late.after_right_balance.of < 0.1
    assert late.after_right_balance.of + late.after_wrong_balance.of == late.every.of


def test_the_analysis_matches_section_10_done_by_hand(small):
    with Study.open(small.study) as study:
        seen = study.observations(check="stationary")
    runs = defaultdict(list)
    for run, *row in zip(
        *(getattr(seen.steps, c) for c in ("run", "episode", "step", "load", "failed")), strict=True
    ):
        runs[run].append(row)
    systems = defaultdict(list)
    for rows in runs.values():
        systems[rows[0][0]].append(rows)

    bins = defaultdict(list)
    for episode, (single, *_) in systems.items():
        for _, _, load, failed in single:
            if episode % 4 != 3 and failed >= 0:
                bins[sum(load >= 1000 * edge for edge in (2, 4, 6, 8, 10, 13, 16, 20, 25, 30, 36))].append(
                    (load, failed)
                )
    loads, rates = np.array([np.mean(bins[index], axis=0) for index in sorted(bins)]).T
    ledger = small.analysis
    assert [row.stationary.value for row in ledger.curve] == approx(rates)

    def g(load):
        return np.interp(load, loads, -np.log(1 - rates))

    pool = [arms for episode, arms in systems.items() if episode % 4 == 3]
    history = np.array([row for arms in pool for row in arms[0][12:] if row[3] >= 0])
    noted = np.array([row for arms in pool for row in arms[2] if row[3] >= 0])
    per_step = math.log((1 - history[:, 3].mean()) / (1 - noted[:, 3].mean())) + np.mean(
        g(history[:, 2]) - g(noted[:, 2])
    )
    tax = ledger.taxes[1]
    assert tax.h_inc.value == approx(per_step * len(noted) / 8)

    for group, row in enumerate(ledger.depths):
        pairs = [arms for episode, arms in systems.items() if episode % 4 == group]
        for arm, predicted in enumerate((row.predicted.single, row.predicted.chain)):
            losses = [
                sum(
                    g(load) + arm * (step > 5) * max(per_step, 0)
                    for _, step, load, failed in arms[arm]
                    if failed >= 0
                )
                + arm * (row.depth / 5 - 1) * tax.h_bal.value
                for arms in pairs
            ]
            # The forecast uses mean loads, and this sum each call's own.
            assert -math.log(predicted.value) == approx(
                -math.log(np.mean(np.exp(-np.array(losses)))), rel=0.02
            )
        lost = set(seen.notes.episode[seen.notes.failed == 1])
        won = np.array([[all(step[3] < 1 for step in rows) for rows in arms] for arms in pairs])
        won[:, 1] &= [arms[0][0][0] not in lost for arms in pairs]
        assert (row.stationary.single.value, row.stationary.chain.value) == approx(won.mean(axis=0))
        ahead, split = (won[:, 1] > won[:, 0]).sum(), (won[:, 1] != won[:, 0]).sum()
        assert row.stationary.p_value == approx(stats.binomtest(ahead, split).pvalue if split else 1)


def test_a_truncated_call_leaves_the_stop_only_curve_and_its_pair(small, tmp_path):
    shutil.copytree(small.study, tmp_path / "study")
    with Study.open(tmp_path / "study", write=True) as study:
        grades = study.grades()
        replaced = grades.columns("step", "increment").output_tokens[0]
        cut_off = {"load": 600, "output_tokens": 512, "capped": True, "answer": ""}
        checks = dict.fromkeys(("stationary", "increment", "balance"), False)
        call = GradedCall(
            kind="step", step=1, position=1, generation=0, chunk=0, note_tokens=0, checks=checks, **cut_off
        )
        grades.record(grades.runs("single")[0], call)
        ledger = analyse_ledger(study, "default")
    first, before = ledger.curve[0], small.analysis.curve[0]
    assert (
        first.stop_only.value < first.stationary.value and before.stop_only.value == before.stationary.value
    )
    assert first.output_tokens == approx(before.output_tokens + (512 - replaced) / first.steps)
    assert [row.final_untruncated.pairs for row in ledger.depths] == [7, 8, 8]
    assert (ledger.depths[0].single_usage.capped, ledger.depths[0].chain_usage.capped) == (1 / 160, 0)


def test_the_analysis_prints_and_serialises(small):
    assert json.loads(json.dumps(small.to_dict(), allow_nan=False))["analysis"]["depths"][2]["depth"] == 100
    terminal = console()
    with terminal.capture() as shown:
        terminal.print(small.analysis)
    assert all(words in shown.get() for words in ("Stop-only", "h_joint", "McNemar", "After a right balance"))


def test_a_study_cut_short_is_analysed_as_far_as_it_goes(tmp_path):
    options = {**PRESET, "episodes": 4, "study": tmp_path}
    with pytest.raises(CannotFinish, match="larger --budget"):
        handofftax.measure("ledger", **options, budget="1M")
    ledger = handofftax.measure("ledger", **options, budget="8M").analysis
    assert [row.stationary.pairs for row in ledger.depths] == [3, 3, 2]
    assert "left_out" in [warning.code for warning in ledger.warnings]


def test_a_run_that_meets_the_window_has_failed(tmp_path):
    ledger = handofftax.measure("ledger", **PRESET, episodes=3, window=12_000, study=tmp_path).analysis
    assert ledger.curve[-1].load < 12_000 and "window" in [warning.code for warning in ledger.warnings]
    assert [(row.final.pairs, row.final.single.value) for row in ledger.depths[1:]] == [(3, 0), (3, 0)]


def test_its_report_has_the_tables_and_is_under_two_megabytes(full):
    report = handofftax.report(full.study)
    assert 'id="on-protocol"' in report.html
    assert report.path.stat().st_size < 2_000_000
