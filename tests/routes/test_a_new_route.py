"""A route is one class and one registration. This one takes a file that tallies the runs of some designs."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
import pytest

import handofftax
from handofftax import routes
from handofftax.advice.candidates import Candidates
from handofftax.advice.choose import Forecast
from handofftax.advice.goal import Goal
from handofftax.advice.results import Observed, Option, estimates
from handofftax.options import kinds
from handofftax.options.shared import SavingOptions, SourceOptions
from handofftax.routes.protocol import Route
from handofftax.study.store import Study


class TallyOptions(SourceOptions, SavingOptions):
    usd_a_run: Annotated[float | None, kinds.number("Job", "What a run of one agent costs.")] = None


class Tallies(Route):
    name = "tallies"
    subject = "a tally of runs"
    options: ClassVar = {"advise": TallyOptions}

    def takes(self, options):
        return str(options.task).endswith(".tally")

    def measure(self, options):
        with Study.open(options.study, write=True) as study:
            study.put("tally", "rows", json.loads(Path(options.task).read_text()))
            study.put("tally", "usd", options.usd_a_run)
            study.add_evidence(self.name)
        return handofftax.Measurement.of_study(options.study)

    def add_evidence(self, study, options, earlier):
        sizes, runs, succeeded, shares = zip(*study.get("tally", "rows"), strict=True)
        draws = np.random.default_rng(0).beta(
            np.add(succeeded, 1), np.subtract(runs, succeeded) + 1, (2000, len(runs))
        )
        costs, rates = np.multiply(shares, study.get("tally", "usd")), estimates(draws)

        def option(place):
            return Option(
                policy=handofftax.Policy(compact_at_tokens=sizes[place]),
                success=rates[place],
                step_accuracy=rates[place],
                observed=Observed(runs[place], succeeded[place]),
                usd=float(costs[place]),
                **dict.fromkeys(("chunk", "note_tokens_produced", "prompt_tokens", "output_tokens"), 1),
                **dict.fromkeys(("handoffs", "peak_load"), 0),
            )

        forecast = Forecast(
            basis="outcomes",
            goal=Goal(depth=1),
            candidates=Candidates(log_rate=np.log(draws), cost=costs),
            option=option,
            allowed=np.ones(len(runs), bool),
            baseline=0,
            label="a tally",
        )
        return replace(earlier, outcomes=forecast)


@pytest.fixture
def advice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(routes, "_routes", dict(routes.every_route()))
    routes.register(Tallies())
    Path("runs.tally").write_text(
        json.dumps([[None, 200, 120, 1], [90_000, 200, 170, 0.8], [70_000, 200, 150, 0.5]])
    )
    return handofftax.advise("runs.tally", usd_a_run=2, study="s")


def test_advise_plan_report_and_export_all_work_on_it(advice):
    assert advice.policy.compact_at_tokens == 90_000
    assert "170 of 200" in str(advice)
    assert handofftax.plan("s").to_dict()["choice"] == advice.to_dict()["choice"]
    assert "$1.60" in handofftax.report("s").html
    assert json.loads(handofftax.export("s", to="claude-code").text) == {"autoCompactWindow": 123_000}


def test_it_gets_targets_and_margins_from_the_one_chooser(advice):
    assert handofftax.plan("s", target=0.65).policy.compact_at_tokens == 70_000
    assert handofftax.export("s", margin=1).to_dict()["compact_at_tokens"] == 90_000


def test_it_refuses_the_options_of_other_routes_and_they_refuse_its_own(advice):
    with pytest.raises(handofftax.BadInput, match="--lookahead does not apply to a tally of runs"):
        handofftax.advise("runs.tally", lookahead=3, study="s")
    with pytest.raises(handofftax.BadInput, match="--usd-a-run does not apply to a task"):
        handofftax.advise("ledger", model="sim/flat", usd_a_run=2)
