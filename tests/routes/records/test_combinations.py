"""`advise` on records with a target, through HTTP, against a clerk of known truth."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import handofftax
from handofftax import BadInput, CannotFinish
from handofftax.cli import execute
from handofftax.core.policy import Policy
from handofftax.measuring.probe.estimate import PLAIN, Outcome, Problem, combination_rule
from tests.models.server import ChatServer, error
from tests.routes.records.invoices import LONG_RULES, PRICES, SHORT_RULES, Clerk, write_invoices


@pytest.fixture
def file(tmp_path):
    return write_invoices(tmp_path / "labelled.jsonl")


def on(server, file, **options):
    own = {"model": "openai/clerk", "base_url": server.url, "system": LONG_RULES, "prices": PRICES}
    return own | {"study": file.parent / "study", "budget": "5usd"} | options


def advise(server, file, **options):
    return handofftax.advise(file, **on(server, file, **{"target": 0.95, "budget": "5usd"} | options))


def test_a_batch_with_votes_is_found_and_run_does_as_forecast(file):
    with ChatServer(Clerk(chatty=True, hopeless=0.005)) as server:
        advice = advise(server, file)
        sent = len(server.calls)
        assert (
            advise(server, file).policy == advice.policy and len(server.calls) == sent == advice.spent.calls
        )
        others = write_invoices(file.parent / "all.jsonl", 1200, first=5000)
        exported = json.loads(handofftax.export(advice.study).text)
        ran = handofftax.run(others, policy=exported, **on(server, file, study=file.parent / "run"))
    assert advice.policy.batch >= 15 and advice.policy.votes >= 3 and exported == advice.policy.to_dict()
    forecast = advice.choice.step_accuracy
    assert max(0.95, forecast.low) < ran.step_accuracy < forecast.high
    assert ran.spent.usd / 1200 == pytest.approx(advice.choice.usd / advice.goal.depth, rel=0.03)
    # The best way saves 53%, and one at 1.2 times its cost 43%.
    assert advice.choice.saving.value > 0.43 and advice.unmeasured == ()
    for words in (" ".join(str(advice).split()), advice.report.read_text().partition("</style>")[2]):
        assert "for 1,000 records" in words and "one record a call" in words.lower()
        assert "chain" not in words.partition('<section id="on-settings"')[0].partition("<script")[0]
    assert handofftax.plan(advice.study, target=0.99).warns("other_target")


def test_a_smaller_batch_is_found_where_large_ones_must_be_asked_again(file):
    clerk = Clerk(slips=0.01, per_neighbour=0)
    with ChatServer(lambda call: "That is too many." if "RECORD 11:" in call.last else clerk(call)) as server:
        assert advise(server, file, target=0.9).policy == Policy(chunk=10, batch=10, note_tokens=0)


def test_an_easy_target_is_met_by_the_largest_batch_and_costs_little_to_find(file):
    with ChatServer(Clerk(slips=0.01, per_neighbour=0)) as server:
        advice = advise(server, file, target=0.9)
    assert advice.policy == Policy(chunk=30, batch=30, note_tokens=0)
    assert sum("RECORD 2:" in call.last for call in server.calls) < 60


def test_a_verifier_is_chosen_where_no_vote_helps(file):
    class Stubborn(Clerk):
        def __call__(self, call):
            first_try = not any(message["role"] == "assistant" for message in call.messages)
            return Clerk(slips=0, hopeless=0.3 * first_try, per_neighbour=0, checks=True)(call)

    with ChatServer(Stubborn()) as server:
        advice = advise(server, write_invoices(file, 100), system=SHORT_RULES)
    assert advice.policy.verify and not advice.policy.votes and advice.target.reached


def test_of_several_models_the_cheapest_way_wins_and_later_commands_follow_it(file):
    with ChatServer(Clerk(hopeless=0, per_neighbour=0.0005)) as server:
        advice = advise(server, file, model=["openai/clerk", "openai/expert"], target=0.93)
    (other,) = advice.other_models
    assert (advice.to_dict()["model"], advice.to_dict()["other_models"][0]["model"]) == (
        "openai/expert",
        "openai/clerk",
    )
    assert other.choice.usd > 2 * advice.choice.usd and "openai/clerk" in str(advice)
    assert str(handofftax.plan(advice.study)) == str(advice)
    assert "openai/clerk" in handofftax.report(advice.study).html
    assert handofftax.plan(advice.study, config="default").policy == other.policy


def test_other_records_are_asked_as_the_chosen_model_was(file, capsys, monkeypatch):
    monkeypatch.chdir(file.parent)
    rows = [{"input": f"Invoice INV-{number}."} for number in range(1000, 1030)]
    Path("all.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with ChatServer(Clerk(hopeless=0, per_neighbour=0.0005)) as server:
        models = ["openai/clerk", "openai/expert"]
        advice = advise(server, file, model=models, target=0.93, prompt="Read: {input}", temperature=0.3)

        def asked(records, **options):
            sent = len(server.calls)
            done = handofftax.run(records, policy=advice.policy, study=advice.study, budget="1usd", **options)
            calls = server.calls[sent:]
            assert done.spent.usd > 0
            assert all(c.messages[0]["content"].startswith(LONG_RULES) and "Read: " in c.last for c in calls)
            return {(call.body["model"], call.body["temperature"]) for call in calls}

        assert asked(rows) == asked(rows[:10]) == {("expert", 0.3)}
        assert asked(rows) == set()
        assert asked(rows[:20], model="openai/clerk", temperature=1) == {("clerk", 1)}

        assert execute(["plan", "study"]) == 0
        for command in re.findall(r"handofftax ((?:export|run) .*)", capsys.readouterr().out):
            assert execute(shlex.split(command.replace("FILE", "all.jsonl"))) == 0
    assert Path("answers.csv").read_text().count("Initech Inc.") == 2 * len(rows)
    assert "Taken from the study of openai/expert: --system" in capsys.readouterr().err


def test_records_are_spoken_of_as_records(file):
    with ChatServer(Clerk()) as server:
        study = advise(server, file, target=0.7).study
        handofftax.trial(study, budget="5usd")
        done = handofftax.run(
            file, policy={"chunk": 1, "note_tokens": 0}, study=study, episodes=1, budget="5usd"
        )
        assert "in accuracy, over 90 records" in " ".join(str(handofftax.trial(study, dry_run=True)).split())
        other = write_invoices(file.with_name("other.jsonl"), count=100, first=1000)
        with pytest.raises(CannotFinish, match=r"with [1-9]\d* of 100 records done"):
            handofftax.run(other, policy={"chunk": 1, "note_tokens": 0}, study=study, budget="30k")
    words = f"{done} {handofftax.plan(study, study)} {handofftax.report(study).html}".lower()
    assert [each for each in ("reset every step", "steps right", "step accuracy") if each in words] == []


def test_a_judge_that_gives_no_verdict_is_named(file):
    with (
        ChatServer(lambda _: "Hmm.") as server,
        pytest.raises(CannotFinish, match="judge:openai/mute given a verdict"),
    ):
        advise(server, file, grader="judge:openai/mute")


def test_a_budget_holds_over_all_models_and_a_larger_one_carries_on(file):
    models = ["openai/clerk", "openai/expert"]
    with ChatServer(Clerk()) as server:
        with pytest.raises(CannotFinish, match="ran out before 60 records"):
            advise(server, file, model=models, budget="20k")
        short = advise(server, file, model=models, budget="400k")
        bought = [json.dumps(call.body) for call in server.calls]
        assert sum(each.spent.tokens for each in (short, *short.other_models)) <= 400_000
        assert any(each.warns("budget") for each in (short, *short.other_models))
        advise(server, file, model=models, budget="600k")
    assert len(bought) < len(server.calls) == len({json.dumps(call.body) for call in server.calls})


def test_a_model_that_refuses_to_think_is_searched_without(file):
    def plain(call):
        refusal = error(400, "Unrecognized request argument supplied: reasoning_effort")
        return refusal if "reasoning_effort" in call.body else Clerk(hopeless=0)(call)

    with ChatServer(plain) as server:
        advice = advise(server, file)
    assert advice.warns("no_thinking") and advice.target.reached and advice.policy.thinking is None


def test_a_target_above_the_floor_is_not_claimed(file):
    with ChatServer(Clerk(hopeless=0.2, slips=0.02)) as server:
        advice = advise(server, write_invoices(file, 60), system=SHORT_RULES)
    assert not advice.target.reached and str(advice).startswith("Nothing reaches 95%")


def test_a_dry_run_sends_nothing(file):
    with ChatServer(Clerk()) as server:
        one, two = (
            advise(server, file, dry_run=True, model=m) for m in ("openai/a", ["openai/a", "openai/b"])
        )
        with pytest.raises(BadInput, match="named twice"):
            advise(server, file, model=["openai/a", "openai/a"])
    assert two.calls == 2 * one.calls > 0 and not server.calls and not (file.parent / "study").exists()


@pytest.mark.parametrize(("hard", "lost_calls"), [(0, 0), (0.05, 0), (0, 0.1)])
def test_intervals_cover_where_records_or_whole_calls_fail_together(hard, lost_calls):
    rng, truth, covered = np.random.default_rng(0), 1 - 0.95 * (1 - hard) * (1 - lost_calls), 0
    for _ in range(200):
        failed = (rng.random((3, 200)) < 0.05) | (rng.random(200) < hard)
        failed |= np.repeat(rng.random((3, 20)) < lost_calls, 10, axis=1)
        answers = [Problem(n % 200, 0, {PLAIN: Outcome(f, 0.1, 1, 1)}) for n, f in enumerate(failed.ravel())]
        rate = combination_rule(Policy(batch=10), answers).failure
        covered += rate.low <= truth <= rate.high
    assert covered >= 180


def test_a_trial_counts_records_and_speaks_of_the_target(file):
    with ChatServer(Clerk()) as server:
        handofftax.measure(file, probe="samples", samples=5, **on(server, file))
        trial = handofftax.trial(file.parent / "study", target=0.95, budget="5usd")
    arm = trial.arms[1]
    assert trial.records == 80 and arm.observed.high - arm.observed.low < 0.12
    assert "the target of 95%" in " ".join(str(trial).split())
    with pytest.raises(handofftax.BadInput, match="Give the --target"):
        handofftax.export(file.parent / "study")


def test_a_gate_buys_new_calls_and_fails_on_a_worse_model_behind_the_old_name(file, capsys):
    clerk, version = Clerk(slips=0.01, hopeless=0, per_neighbour=0), ["clerk-1"]
    with ChatServer(lambda call: clerk(call) | {"model": version[0]}) as server:
        study = advise(server, file, target=0.9).study
        sent = len(server.calls)
        assert [execute(["trial", str(study), "--gate", "--budget", "5usd"]) for _ in range(2)] == [0, 0]
        assert len({json.dumps(call.body) for call in server.calls[sent:]}) == 2 * 3
        clerk.hopeless, version[0] = 0.2, "clerk-2"
        capsys.readouterr()
        assert execute(["trial", str(study), "--gate", "--budget", "5usd", "--json"]) == 3
    shown = json.loads(capsys.readouterr().out)
    assert not shown["gate"]["passed"] and shown["arms"][0]["refuted"] and shown["target"] == 0.9
    assert "model_changed" in [each["code"] for each in shown["warnings"]]
    assert "The gate failed." in handofftax.report(study).html


def test_several_studies_share_one_page(tmp_path):
    studies = [tmp_path / name for name in ("flat", "knee", "steep")]
    for study in studies:
        handofftax.measure("ledger", model=f"sim/{study.name}", depth=12, budget="300k", study=study)
    report = handofftax.report(*studies, figures=tmp_path / "figures")
    assert report.path == studies[0] / "comparison.html" and report.html == handofftax.report(studies).html
    assert {path.stem for path in report.figures} == {"curves", "choices"}
    assert all(f"sim/{study.name}" in (tmp_path / "figures/curves.svg").read_text() for study in studies)
