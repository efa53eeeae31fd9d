import json

import pytest
from pytest import approx

import handofftax
from handofftax import BadInput, fit
from handofftax.advice.planning.joint import forecast_policy
from handofftax.cli import execute
from handofftax.study.store import Study
from tests.data.readers import samples
from tests.data.readers.samples import codes, write

# Counts large enough to be exact: failure is 0.2% at no load, and rises by 0.5% a thousand tokens.
NO_EXTRA_WORK = {"reread_tokens": 0, "note_tokens": 300}
"""The theory counts a handoff's tax and its note, and nothing more."""
CURVE = "load,n,failures\n" + "".join(
    f"{load},1000000,{2000 + 5 * load}\n" for load in range(0, 25_000, 2000)
)
WORKLOAD = {"base_tokens": 1400, "step_tokens": 400, "depth": 50}


@pytest.fixture
def table(tmp_path):
    return write(tmp_path, "curve.csv", CURVE)


@pytest.fixture
def traces(tmp_path):
    for n in range(3):
        write(
            tmp_path,
            f"runs/{n}.traj.json",
            samples.mini_swe(f"i{n}", range(1400, 1400 + 400 * (49 + n), 400)),
        )
    return tmp_path / "runs"


def test_traces_alone_give_shares_and_bills(traces):
    found = fit(traces, thresholds="21k,8k", prices="input=3,output=15,cache_read=0.3")
    assert [(each.compact_at_tokens, each.share_compacting) for each in found.thresholds] == [
        (8000, 1),
        (21_000, 1 / 3),
        (None, 0),
    ]
    work = found.workload
    uncached = work.prompt_tokens - work.cached_tokens
    assert work.usd == approx((3 * uncached + 0.3 * work.cached_tokens + 15 * work.output_tokens) / 1e6)
    assert (found.thresholds[-1].usd, found.thresholds[-1].saving) == (approx(work.usd), 0)
    assert found.guidance is None
    assert "no_curve" in codes(fit(traces, tax=0.02))


def test_with_no_tax_the_answer_is_a_function_of_it(table, traces):
    found = fit(table, traces)
    assert "borrowed" in codes(found)
    assert found.guidance.policy is None
    rule = next(rule for rule in found.guidance.rules if rule.max_tax > 0.05)
    assert fit(table, traces, tax=0.05).guidance.policy.compact_at_tokens == rule.compact_at_tokens
    # Theorem 4 gives sqrt(2h / (slope * step)) = 7 steps, which end at 4,500 tokens.
    assert (
        fit(
            table, traces, tax=0.05, thresholds="3300,4500,7300", **NO_EXTRA_WORK
        ).guidance.policy.compact_at_tokens
        == 4500
    )


def test_a_study_of_fits_plans_as_the_same_numbers_typed_do(tmp_path, table, traces):
    study = tmp_path / "study"
    fit(table, study=study)
    with pytest.raises(BadInput, match="no workload"):
        handofftax.plan(study)
    fit(traces, study=study, **NO_EXTRA_WORK)
    borrowed = handofftax.plan(study)
    assert (borrowed.verdict, borrowed.warns("borrowed"), borrowed.warns("no_tax")) == (
        "undecided",
        True,
        True,
    )
    fit(study=study, tax=0.02, same_task=True)
    plan = handofftax.plan(study)
    typed = {
        "curve": {"kind": "points", "loads": [0, 24_000], "failure": [0.002, 0.122]},
        "base_tokens": 1000,
        "step_tokens": 400,
        # A recorded run's handoff keeps its whole first prompt, which is a step more than the base.
        "handoffs": [{"note_tokens": 300, "tax": 0.02, "added_tokens": 700}],
    }
    exact = handofftax.plan(write(tmp_path, "typed.json", typed), depth=50)
    assert (plan.verdict, plan.policy.chunk) == ("chain", None)
    same = forecast_policy(exact.profile, plan.policy, exact.goal)
    assert (plan.choice.chunk, plan.choice.handoffs) == (same.chunk, plan.runs * same.handoffs)
    assert plan.choice.success.value == approx(same.success.value, abs=0.005)
    assert handofftax.plan(study, depth=200).policy.chunk
    fit(table, where="load!=0", study=study)
    assert handofftax.plan(study).warns("borrowed")


def test_a_measured_tax_joins_a_fitted_curve(tmp_path, table):
    study = tmp_path / "study"
    handofftax.measure("ledger", model="sim/ledger", study=study, budget="300k", depth=20)
    measured = handofftax.plan(study)
    fit(table, study=study, **WORKLOAD)
    combined = handofftax.plan(study)
    assert combined.goal.depth == 50
    assert combined.profile.handoffs[0].tax.tolist() == measured.profile.handoffs[0].tax.tolist()
    assert (combined.warns("no_tax"), combined.warns("simulated"), combined.warns("borrowed")) == (
        False,
        True,
        True,
    )
    assert handofftax.plan(study, config="default").choice == measured.choice


@pytest.mark.parametrize("column", ["turns", "model"])
def test_no_plan_rests_on_whole_tasks_or_on_models_mixed(tmp_path, column):
    rows = [f"{load},100,{load // 500},{value}" for load in (1000, 9000) for value in (5, 6)]
    path = write(tmp_path, "t.csv", "\n".join([f"load,n,failures,{column}", *rows]))
    found = fit(path, study=tmp_path / "study", **WORKLOAD)
    assert (len(found.curve), found.guidance) == (2, None)
    with pytest.raises(BadInput, match="no curve to plan on"):
        handofftax.plan(tmp_path / "study")


def test_graded_steps_of_the_runs_themselves_borrow_nothing(tmp_path):
    rows = [
        f"{run},{step},{1000 * step},{int((run + step) % 10 >= step)}"
        for run in range(30)
        for step in range(1, 7)
    ]
    found = fit(
        write(tmp_path, "t.csv", "\n".join(["episode,step,prompt_tokens,correct", *rows])), **NO_EXTRA_WORK
    )
    assert (found.workload.runs, found.workload.step_tokens, found.samples) == (30, 1000, None)
    assert found.guidance.rules
    assert "borrowed" not in codes(found)


def test_a_first_version_fit_still_opens_and_a_later_one_is_refused(tmp_path):
    def point(load, rate):
        failure = {"value": rate, "low": rate, "high": rate}
        sizes = {"observations": 1000, "failures": int(1000 * rate), "independent": 1000.0}
        return {"load": load, "min_load": load, "max_load": load, "failure": failure, **sizes}

    parts = {"curve": [point(1000, 0.01), point(9000, 0.3)], "runs": [[1000, 3000, 5000, 7000]], "tax": 0.01}
    with Study.open(tmp_path, write=True) as study:
        study.put("fit", "a", {"version": 1, "order": 1, "parts": parts, "summary": {}})
        study.add_evidence("tables")
    assert handofftax.plan(tmp_path).choice.chunk < 4
    with Study.open(tmp_path, write=True) as study:
        study.put("fit", "b", {"version": 2})
    with pytest.raises(BadInput, match="newer handofftax"):
        handofftax.plan(tmp_path)


def test_the_command(tmp_path, table, traces, capsys):
    assert execute(["fit", str(table), str(traces), "--tax", "0.02", "--thresholds", "4k,8k", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert shown == fit(table, traces, tax=0.02, thresholds=[4000, 8000]).to_dict()
    assert shown["workload"].keys() >= {"runs", "calls", "base_tokens", "step_tokens", "depth", "max_load"}
    assert execute(["fit", str(table), str(traces), "--study", str(tmp_path / "s")]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert "tokens if a note costs under" in words
    assert "load = load" in words
    assert execute(["fit", "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["error"]["code"] == "bad_input"


def test_names_from_a_file_stay_text_in_the_terminal(tmp_path, capsys):
    path = write(tmp_path, "t.csv", "id,arm,correct\n1,[red]a,1\n2,[red]a,0\n1,\x1b[2Jb,1\n2,\x1b[2Jb,1\n")
    assert execute(["fit", str(path)]) == 0
    shown = capsys.readouterr().out
    assert "[red]a" in shown
    assert "\x1b" not in shown
