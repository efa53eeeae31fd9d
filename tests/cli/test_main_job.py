import asyncio
import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import handofftax
from handofftax.cli import COMMANDS, execute
from handofftax.study.store import Study
from tests.api.plans import forecasts_in
from tests.cli.commands import as_json, served_by, write_episodes


def episodes_asked(calls):
    return {int(found[1]) // 100 for call in calls if (found := re.search(r"Say (\d+)\.$", call.last))}


@pytest.mark.parametrize("method", ["posterior", "paper"])
def test_advise_finds_the_chain_and_a_trial_on_unseen_episodes_confirms_it(capsys, task, server, method):
    advise = ["advise", task, *served_by(server), "--budget", "600k", "--method", method, "--study", "s"]
    advice = as_json(capsys, *advise)
    assert advice["verdict"] == "chain"
    assert advice["choice"]["chunk"] <= 5
    assert advice["spent"]["calls"] == server.served_calls
    assert advice["spent"]["prompt_tokens"] == server.served_prompt_tokens
    assert server.served_prompt_tokens + server.served_output_tokens <= 600_000
    assert Path(advice["report"]).stat().st_size > 1000

    calibration = list(server.calls)
    assert as_json(capsys, *advise) == advice
    assert server.calls == calibration

    trial = as_json(capsys, "trial", "s")
    single, chain = trial["arms"]
    assert (single["episodes"], chain["policy"]) == (12, advice["choice"]["policy"])
    assert chain["forecast"] == pytest.approx(advice["choice"]["success"])
    assert trial["comparisons"][0]["p_value"] < 0.05 < trial["comparisons"][0]["gain"]["low"]
    assert not episodes_asked(calibration) & episodes_asked(server.calls[len(calibration) :])


def test_the_forecast_is_on_disk_before_a_trials_first_call_and_never_changes(capsys, task, server):
    measure = ["measure", task, *served_by(server), "--method", "paper", "--study", "s", "--budget"]
    first = as_json(capsys, *measure, "150k")
    script, seen = server.script, []

    def watching(call):
        if not seen:
            with Study.open("s") as study:
                seen.append(study.all("default/trial/forecast"))
        return script(call)

    server.script = watching
    trial = ["trial", "s", "--policy", '{"chunk": 3}', "--episodes"]
    before = as_json(capsys, *trial, 2)
    assert seen[0]["1"]["forecasts"][1]["success"] == before["arms"][1]["forecast"]

    assert as_json(capsys, *measure, "400k")["spent"]["calls"] > 2 * first["spent"]["calls"]
    after = as_json(capsys, *trial, 99)
    assert after["arms"][1]["forecast"] == before["arms"][1]["forecast"]
    assert (after["arms"][1]["episodes"], after["warnings"][-1]["code"]) == (12, "few_runs")


def test_run_writes_a_line_a_step_in_the_files_order(capsys, server):
    Path("flat.csv").write_text("input,target\n" + "".join(f"Say {n}.,{n if n else ''}\n" for n in range(7)))
    server.script = lambda call: "ANSWER: 0" if "3" in call.last else f"ANSWER: {call.last[4]}"
    policy = '{"chunk": 2, "note_tokens": 0}'
    work = as_json(capsys, "run", "flat.csv", *served_by(server), "--policy", policy, "--out", "a.jsonl")
    lines = [json.loads(line) for line in Path("a.jsonl").read_text().splitlines()]
    assert [line["answer"] for line in lines] == list("0120456")
    assert [line["correct"] for line in lines] == [None, True, True, False, True, True, True]
    assert (work["episodes"], work["succeeded"], work["spent"]["calls"]) == (2, 1, 7)


def test_a_corrected_label_regrades_and_buys_nothing(capsys, server):
    for target, succeeded in (("wrong", 0), ("5", 1)):
        Path("t.jsonl").write_text(json.dumps({"steps": [{"input": "Say 5.", "target": target}]}))
        work = as_json(capsys, "run", "t.jsonl", *served_by(server), "--policy", "{}")
        assert (work["succeeded"], server.served_calls) == (succeeded, 1)


def test_exports_agree_with_the_plan(capsys):
    advice = as_json(
        capsys, "advise", "--model", "sim/ledger", "--budget", "1M", "--depth", 20, "--study", "s"
    )
    assert "simulated" in {warning["code"] for warning in advice["warnings"]}
    assert as_json(capsys, "export", "s", "--to", "policy") == advice["choice"]["policy"]
    as_json(capsys, "export", "s", "--to", "profile", "--out", "p.json")
    again = as_json(capsys, "plan", "p.json")
    assert all(
        forecasts_in(again[key]) == forecasts_in(advice[key])
        for key in ("verdict", "choice", "single", "crossover", "tax")
    )
    calls = as_json(capsys, "export", "s", "--to", "calls")["calls"]
    assert sum(call["prompt_tokens"] for call in calls) == advice["spent"]["prompt_tokens"]


def test_a_models_text_stays_text_in_csv_cells(capsys, server):
    replies = ["=1+1", "+1", "-1", "@A1", " =1", 'a,"b"\nc']
    Path("t.jsonl").write_text(json.dumps({"steps": [{"input": "?"}] * len(replies)}))
    server.script = lambda call: replies[call.number]
    as_json(capsys, "run", "t.jsonl", *served_by(server), "--policy", "{}", "--study", "s")
    as_json(capsys, "export", "s", "--to", "calls", "--out", "calls.csv")
    with Path("calls.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [row["reply"].replace(" ", "") for row in csv.DictReader(file)]
    assert cells == ["'=1+1", "'+1", "'-1", "'@A1", "'=1", 'a,"b"\nc']


def test_a_name_stays_text_in_the_terminal(capsys):
    name = "[red]x\x1b[2J"
    assert (
        execute(["run", "ledger", "--model", "sim/flat", "--depth", "2", "--policy", "{}", "--study", name])
        == 0
    )
    assert execute(["plan", f"{name}-missing"]) == 2
    for printed in capsys.readouterr():
        assert "[red]x\\x1b[2J" in printed
        assert "\x1b" not in printed


def test_a_dry_run_needs_no_key_and_leaves_nothing_behind(capsys, tmp_path):
    outlay = as_json(
        capsys, "advise", "--model", "openai/any", "--budget", "5M", "--prices", "2,10", "--dry-run"
    )
    assert outlay["prompt_tokens"] + outlay["output_tokens"] == pytest.approx(5e6, rel=1e-3)
    assert outlay["usd"] == pytest.approx(
        (2 * outlay["prompt_tokens"] + 10 * outlay["output_tokens"]) / 1e6, rel=1e-3
    )
    assert not list(tmp_path.iterdir())


def test_a_runs_dry_run_is_close_to_what_it_spends(capsys):
    run = ["run", "ledger", "--model", "sim/ledger", "--policy", '{"chunk": 7}', "--episodes", 3]
    outlay, spent = as_json(capsys, *run, "--dry-run"), as_json(capsys, *run)["spent"]
    assert outlay["calls"] == spent["calls"] == 3 * (50 + 7)
    assert outlay["prompt_tokens"] == pytest.approx(spent["prompt_tokens"], rel=0.1)


def test_the_python_api_takes_a_function_and_works_inside_a_running_loop(server):
    def counting(seed, depth=6):
        def steps():
            number = seed
            for _ in range(depth):
                reply = yield handofftax.Step(f"Say {number}.", number)
                number += len(reply)

        return handofftax.Episode("Echo.", steps())

    async def notebook():
        advice = handofftax.advise(counting, model="openai/mock", base_url=server.url, budget="30k")
        return advice, handofftax.trial(advice.study, task=counting, episodes=3)

    advice, trial = asyncio.run(notebook())
    assert advice.single.step_accuracy.value > 0.95
    assert [arm.episodes for arm in trial.arms] == [3, 3]


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from handofftax.cli import COMMANDS, execute\n"
        "assert not any(execute([name, '--help']) for name in COMMANDS)\n"
        "assert not {'numpy', 'scipy', 'aiohttp', 'jinja2'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert all(f"handofftax {name}" in shown for name in COMMANDS)


def test_episodes_of_one_step_come_with_a_warning(capsys, server):
    task = write_episodes(Path("short.jsonl"), steps=1)
    measured = as_json(capsys, "measure", task, *served_by(server), "--budget", "5k")
    assert "no_handoff" in {warning["code"] for warning in measured["warnings"]}
