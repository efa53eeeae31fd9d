import msgspec
import numpy as np
import pytest

import handofftax
from benchmarks.advice.__main__ import main
from benchmarks.advice.bulk import BulkStudy
from benchmarks.advice.cases import SIX, TEN, Case
from benchmarks.advice.methods import product, sweep
from handofftax.core.policy import Assignment
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.world import Sizes, luck
from handofftax.study.runner import design_name
from handofftax.study.store import CALIBRATION, DEFAULT_CONFIG, Study
from handofftax.tasks.base import Episode, Step


def test_ten_million_tokens_of_advice_beat_a_sweep_on_the_ten_worlds():
    advice = [product(case, 1e7, seed) for case in TEN for seed in (500, 501)]
    regret = np.array([outcome.regret for outcome in advice])
    swept = np.mean([sweep(case, 1e7, seed).regret for case in TEN for seed in range(500, 510)])
    assert regret[: 2 * len(SIX)].mean() <= 1.5
    assert regret.mean() <= min(2, swept / 2)
    assert np.mean([(outcome.rate_covered, outcome.tax_covered) for outcome in advice]) >= 0.85
    verdicts = {case.name: {each.verdict for each in advice[2 * n : 2 * n + 2]} for n, case in enumerate(TEN)}
    assert verdicts["knee"] == verdicts["ledger-50"] == {"chain"}
    assert "chain" not in verdicts["flat"] | verdicts["flat-costly"]


def test_the_benchmark_resumes_from_a_file_that_was_cut_short(tmp_path, capsys):
    path = tmp_path / "results.jsonl"
    arguments = ["--groups", "repeatable:3", "--budgets", "2M", "--first-seed", "0", "--results", str(path)]
    main(arguments)
    table, (first, second, third) = capsys.readouterr().out, path.read_text().splitlines(keepends=True)
    path.write_text(first + second + third[:30])
    main(arguments)
    assert capsys.readouterr().out == table and path.read_text() == first + second + third


class WithTheSimulatorsLuck(BulkStudy):
    def chances(self, batch, kind):
        steps = range(1, batch[0].depth + 1)
        return np.array(
            [
                [luck(self.seed, design_name(run.policy), run.episode, t, kind, 0) for t in steps]
                for run in batch
            ]
        )


def even_steps(seed):
    step = Step("word" * 397, "1", samples=("ANSWER: 1", "ANSWER: 2"))
    return Episode("word" * 200, [step] * 30)


@pytest.mark.parametrize("name", ["cascade", "decaying-notes"])
def test_grades_drawn_in_bulk_are_those_of_the_full_loop(name, tmp_path):
    measured = handofftax.measure(
        even_steps, depth=30, model=f"sim/{name}", study=tmp_path, budget="2M", seed=3
    )
    with Study.open(tmp_path) as study:
        looped = study.observations(DEFAULT_CONFIG, "answer")
        rounds = study.all(f"{DEFAULT_CONFIG}/{CALIBRATION}/round").values()
    assignments = [each for stored in rounds for each in msgspec.convert(stored, list[Assignment])]

    first_loads = looped.steps.load[looped.steps.position == 1]
    sizes = Sizes(base=197, step=400, note=np.ptp(first_loads))
    bulk = WithTheSimulatorsLuck(Case(name, WORLDS[name], 30, sizes), seed=3)
    bulk.run(assignments)

    def table(calls, *names):
        columns = ("episode", "step", "position", "generation", "chunk", "note_tokens", "failed", *names)
        return sorted(zip(*(getattr(calls, column).tolist() for column in columns), strict=True))

    assert measured.rounds > 1
    assert looped.steps.failed.sum() > 10
    assert table(bulk.observations().steps, "load") == table(looped.steps, "load")
    assert table(bulk.observations().notes) == table(looped.notes)
    assert bulk.tokens == pytest.approx(measured.spent.tokens, rel=0.01)
