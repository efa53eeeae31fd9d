"""Probes on simulated worlds: what they estimate, what they spend, and what they refuse."""

import json

import pytest
from scipy import stats

import handofftax
from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.models.simulator.catalogue import figure_3
from handofftax.study.store import Study
from tests.models.server import ChatServer


def holds(estimate, truth):
    return estimate["low"] <= truth <= estimate["high"]


def probe(study, task, world, name, **options):
    model = [f"sim/{each}" for each in world.split()]
    return handofftax.measure(task, model=model, study=study, probe=name, **options).to_dict()["analysis"]


def rule(found, **fields):
    decided = ("votes", "vote_rule", "ahead_by", "verify", "batch", "thinking")
    (match,) = (
        each
        for each in found["rules"]
        if all(each["policy"].get(name) == fields.get(name) for name in decided)
    )
    return match


@pytest.fixture
def records(tmp_path):
    path = tmp_path / "records.jsonl"
    path.write_text("".join(json.dumps({"input": f"{n} + 1?", "target": n + 1}) + "\n" for n in range(1000)))
    return path


def test_samples_recover_a_common_shock(tmp_path):
    found = probe(tmp_path, "hanoi", "low-correlation", "samples", problems=600)
    failure, samples = figure_3(1024), found["samples"]
    assert holds(samples["failure"], failure) and holds(samples["correlation"], 0.2)
    assert holds(samples["vote_floor"], 0.2 * failure) and samples["vote_floor"]["high"] < 0.06
    assert samples["laws"]["common_shock"]["fits"] and not found["seem_independent"]
    assert holds(rule(found, votes=3)["failure"], 0.08768)
    assert holds(found["selector_recall"], 0.9)


def test_forecasts_of_plurality_and_races_hold_when_the_agents_run(tmp_path):
    found = probe(tmp_path, "hanoi", "scattered", "samples", problems=400, samples=5)
    assert holds(found["samples"]["vote_floor"], stats.beta.sf(0.5, 1.4, 2.6))
    assert found["samples"]["plurality"]["5"] > found["samples"]["majority"]["5"] + 0.1

    def failure(**fields):
        policy = {"chunk": 1, "strategy": "state", **fields}
        return (
            1
            - handofftax.run(
                "hanoi", model="sim/scattered", study=tmp_path, policy=policy, episodes=40
            ).step_accuracy
        )

    assert holds(rule(found, votes=5)["failure"], failure(votes=5))
    # A race is forecast as if all wrong answers agreed, so where they scatter it does better.
    assert failure(ahead_by=2) < rule(found, ahead_by=2)["failure"]["value"]


def test_an_ensemble_that_shares_no_shocks_is_told_from_one_model(tmp_path):
    found = probe(tmp_path, "hanoi", "high-correlation low-correlation", "samples", problems=400, samples=6)
    within, between, _ = (pair["correlation"] for pair in found["pairs"])
    assert within == pytest.approx(0.8, abs=0.1) and between == pytest.approx(0, abs=0.1)
    assert rule(found, votes=3)["policy"]["ensemble"] == ["sim/high-correlation", "sim/low-correlation"]


def test_thinking_recovers_the_curve_and_its_floor(tmp_path):
    found = probe(tmp_path, "hanoi", "low-correlation", "thinking", problems=800, levels="256,1024,4096,8192")
    assert all(holds(point["failure"], figure_3(point["budget"])) for point in found["thinking"])
    assert holds(found["thinking_floor"], 0.08) and found["thinking_floor"]["low"] > 0.03


def test_a_verifier_is_scored_on_failures_and_on_right_replies(tmp_path):
    verifiers = probe(tmp_path, "hanoi", "low-correlation", "verifier", problems=1200)["verifiers"]
    assert holds(verifiers["fresh"]["recall"], 0.7) and holds(verifiers["self"]["recall"], 0.4)
    assert holds(verifiers["fresh"]["false_alarms"], 0.02)
    # A retry repeats the reply, or meets the same shock as it did, or fails anew.
    assert holds(verifiers["fresh"]["retry_failure"], 0.2 + 0.8 * (0.2 + 0.8 * figure_3(1024)))


def test_a_batch_counts_the_cost_of_asking_left_out_records_again(tmp_path, records):
    found = probe(tmp_path / "study", records, "batches", "batch", levels="5,20", system="Add up. " * 100)
    for point in found["batches"]:
        assert holds(point["failure"], 0.03)
    # Each record is left out 7.6% of the time, and when the last one is, all twenty are asked again.
    again = found["batches"][-1]["left_out"]
    assert again == pytest.approx(1 - (1 - 0.076) ** 2, abs=0.08)
    assert rule(found, batch=20)["calls"] == pytest.approx(1 / 20 + again, abs=0.005)
    assert rule(found, batch=20)["prompt_tokens"] < rule(found)["prompt_tokens"] * (1 / 5 + again)


def test_a_probe_keeps_its_budget_resumes_and_regrades_for_nothing(tmp_path):
    def verify(study, **options):
        return probe(tmp_path / study, "ledger", "verifier", "verifier", problems=96, **options)

    with pytest.raises(BudgetSpent):
        verify("cut", budget=2000)
    cut = verify("cut", budget="200k")
    assert 150_000 < cut["spent"]["prompt_tokens"] + cut["spent"]["output_tokens"] <= 200_000
    whole = verify("whole")
    assert verify("cut") == whole
    assert verify("whole", check="format")["spent"]["calls"] > whole["spent"]["calls"], "fee steps count now"
    assert verify("whole")["verifiers"] == whole["verifiers"]
    with Study.open(tmp_path / "whole") as study:
        assert study.spent().calls == 0, "calibration's budget is its own"


@pytest.mark.parametrize("name", ["samples", "thinking", "verifier", "batch"])
def test_a_dry_run_is_near_the_real_one_and_stores_nothing(tmp_path, records, name):
    options = {
        "model": "sim/batches",
        "study": tmp_path / "study",
        "probe": name,
        "problems": 60,
        "system": "Add. " * 200,
    }
    expected = handofftax.measure(records, dry_run=True, **options)
    assert not (tmp_path / "study").exists()
    spent = handofftax.measure(records, **options).spent
    assert expected.calls == pytest.approx(spent.calls, rel=0.1)
    assert expected.prompt_tokens == pytest.approx(spent.prompt_tokens, rel=0.2)


def test_identical_samples_at_temperature_zero_are_named_as_the_cause(tmp_path):
    with ChatServer(lambda call: "Ben is in room 12") as server:
        measured = handofftax.measure(
            "rooms",
            model="openai/m",
            base_url=server.url,
            study=tmp_path,
            probe="samples",
            samples=3,
            problems=6,
        )
    assert "greedy" in [warning.code for warning in measured.warnings]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"probe": "votes"}, "probe must be one of samples"),
        ({"probe": "batch"}, "flat records"),
        ({"probe": "thinking", "samples": 3}, "for --probe samples"),
        ({"probe": "samples", "samples": 1}, "at least 2"),
        ({"probe": "samples", "levels": "1"}, "--levels"),
        ({"probe": "samples", "chunk": "2,3"}, "one --chunk"),
        ({"probe": "samples", "model": ["sim/flat", "sim/flat"]}, "named twice"),
        ({"probe": "samples", "model": ["sim/flat", "sim/nowhere"]}, "no simulated world"),
        ({"problems": 5}, "--problems sizes a --probe"),
    ],
)
def test_what_cannot_be_probed_is_refused_before_anything_is_stored(tmp_path, options, cause):
    with pytest.raises(BadInput, match=cause):
        handofftax.measure("ledger", **{"model": "sim/flat", "study": tmp_path / "study", **options})
    assert not (tmp_path / "study").exists()
