"""Tables whose true curve is flat, with something else in them that goes with the load."""

import json
from random import Random

import pytest

import handofftax

LOADS = (2000, 8000, 16_000, 32_000)
JOB = {"base_tokens": 2000, "step_tokens": 1000, "depth": 30, "tax": 0.02, "same_task": True}


def written(folder, header, rows):
    path = folder / "table.csv"
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def planned(folder, header, rows, **changes):
    handofftax.fit(written(folder, header, rows), study=folder / "study", **JOB | changes)
    return handofftax.plan(folder / "study")


@pytest.mark.parametrize(
    ("column", "bad", "good"),
    [
        ("error", "429 Rate limit reached", ""),
        ("exception", "RemoteDisconnected", ""),
        ("is_error", "true", "false"),
        ("status_code", 503, 200),
        ("status", "timeout", "done"),
        ("error.message", "upstream said no", ""),
        ("response.status_code", 429, 200),
        ("timed_out", 1, 0),
        ("notes", "ThrottlingException", "checked"),
        ("prediction", "Error code: 429", "42"),
    ],
)
def test_calls_that_ended_in_an_error_make_no_curve(tmp_path, column, bad, good):
    rows = [
        (load, 0, bad) if n < load / 200 else (load, int(n % 100 > 0), good)
        for load in LOADS
        for n in range(1000)
    ]
    plan = planned(tmp_path, f"prompt_tokens,success,{column}", rows)
    assert plan.verdict != "chain" and not plan.policy.hands_off


def test_questions_that_only_mention_a_fault_are_kept(tmp_path):
    rows = [(int(n % 4 > 0), "Why the timeout?" if n % 3 else "Why?") for n in range(120)]
    found = handofftax.fit(written(tmp_path, "success,question", rows))
    assert (found.observations, found.failures) == (120, 30)


def test_errors_are_taken_out_of_rows_that_count_many_trials(tmp_path):
    rows = [(load, 1000 + load // 100, 990, load // 100) for load in LOADS]
    found = handofftax.fit(written(tmp_path, "prompt_tokens,n,successes,errors", rows))
    assert [(point.observations, point.failures) for point in found.curve] == [(1000, 10)] * 4
    rows = [(load, 1000, 10 + load // 100, load // 100) for load in LOADS]
    with pytest.raises(handofftax.BadInput, match="may or may not include"):
        handofftax.fit(written(tmp_path, "prompt_tokens,n,failures,errors", rows))


def test_counted_rows_whose_status_is_a_fault_are_left_out(tmp_path):
    rows = [row for load in LOADS for row in ((load, 200, 1000, 10), (load, 429, load // 100, load // 100))]
    found = handofftax.fit(written(tmp_path, "prompt_tokens,status,n,failures", rows))
    assert [(point.observations, point.failures) for point in found.curve] == [(1000, 10)] * 4


def test_the_reasons_for_wrong_answers_are_not_taken_for_errors(tmp_path):
    rows = [(1, ""), (1, ""), (0, "KeyError: 3"), (0, "AssertionError"), (0, "429 Too Many Requests")]
    found = handofftax.fit(written(tmp_path, "success,error", rows))
    assert (found.observations, found.failures) == (4, 2)


@pytest.mark.parametrize(
    ("column", "weak", "strong"),
    [("reasoning_effort", "low", "high"), ("temperature", 1, 0), ("arm", "a", "b"), ("quant", "q2", "q8")],
)
def test_loads_are_compared_within_one_setting(tmp_path, column, weak, strong):
    rows = [
        (load, weak, int(n % 10 > 0)) if n < load / 40 else (load, strong, int(n % 100 > 0))
        for load in LOADS
        for n in range(1000)
    ]
    plan = planned(tmp_path, f"prompt_tokens,{column},success", rows)
    assert plan.verdict != "chain" and not plan.policy.hands_off


def test_a_column_that_may_be_the_length_of_the_reply_has_to_be_named(tmp_path):
    rng = Random(0)
    path = written(tmp_path, "tokens,success", [(rng.randint(2000, 32_000), n % 2) for n in range(400)])
    with pytest.raises(handofftax.BadInput, match="--load tokens"):
        handofftax.fit(path)
    assert handofftax.fit(path, load="tokens").curve and not handofftax.fit(path, load="none").curve


def test_a_count_of_the_tokens_in_the_reply_is_no_load(tmp_path):
    rows = [(2000 + 50 * n, n % 2) for n in range(400)]
    assert not handofftax.fit(written(tmp_path, "response.token_count,success", rows)).curve


def test_there_is_no_verdict_far_beyond_the_loads_in_the_table(tmp_path):
    rows = [(load, 20_000, 40) for load in (1000, 2000, 4000)]
    near, far = (planned(tmp_path, "prompt_tokens,n,failures", rows, depth=depth) for depth in (3, 100))
    assert (near.verdict, far.verdict, far.regret, far.safe_to_stop) == ("single", "undecided", None, False)


def test_a_column_named_instance_pairs_the_arms(tmp_path):
    rows = [(n, arm, int(n % 3 > 0 or arm == "raw")) for n in range(30) for arm in ("raw", "summary")]
    found = handofftax.fit(written(tmp_path, "instance,arm,success", rows))
    assert found.columns["problem"] == "instance" and found.to_dict()["comparisons"]


@pytest.mark.parametrize("has_summary", [True, False])
def test_a_report_that_holds_no_id_is_of_the_run_that_its_folder_names(tmp_path, has_summary):
    resolved = {f"repo__task-{n}": n > 0 for n in range(4)}
    for name, outcome in resolved.items():
        calls = [{"role": "user", "content": name}, {"role": "assistant", "content": "Done."}]
        run = {"instance_id": name, "trajectory_format": "mini-swe-agent-1", "info": {}, "messages": calls}
        (tmp_path / f"{name}.traj.json").write_text(json.dumps(run))
        (tmp_path / "logs" / name).mkdir(parents=True)
        (tmp_path / "logs" / name / "report.json").write_text(json.dumps({"resolved": outcome}))
    if has_summary:
        lists = {"resolved_ids": list(resolved)[1:], "unresolved_ids": list(resolved)[:1]}
        (tmp_path / "summary.json").write_text(json.dumps(lists))
    found = handofftax.fit(tmp_path, score="resolved")
    assert (found.observations, found.failures) == (4, 1)
