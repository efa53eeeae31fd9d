"""What the commands tell a user to do next, after a result and after an ordinary mistake."""

import json
import sys
from pathlib import Path

import pytest

from handofftax.cli import execute

SIMULATED = ["--model", "sim/ledger", "--budget", "50k", "--study", "measured"]


@pytest.fixture
def said(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert execute(list(words)) == status
        return " ".join("".join(capsys.readouterr()).split())

    return run


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def test_with_no_model_and_no_local_extra_it_asks_for_a_model(said, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert "Name a model, as --model" in said("advise", "ledger", status=2)


def test_a_suggested_command_keeps_the_prompt_and_the_grader(said):
    file = write_lines("words.jsonl", [{"word": f"w{n}", "target": f"t{n}"} for n in range(60)])
    words = said("advise", file, "--prompt", "Say {word}", "--grader", "fuzzy", *SIMULATED)
    assert "--prompt 'Say {word}' --grader fuzzy" in words.partition("To weigh batches")[2]


def test_a_policy_with_no_note_prompt_is_the_one_that_was_measured(said):
    steps = [{"input": f"Add {n}.", "target": n} for n in range(3)]
    file = write_lines("sums.jsonl", [{"id": n, "note": "Give the sum.", "steps": steps} for n in range(2)])
    said("advise", file, *SIMULATED)
    words = said("trial", "measured", "--policy", '{"chunk": 2}')
    assert "on 1 paired episode of 3 steps" in words and "not measured" not in words
    assert "not measured" in said("trial", "measured", "--policy", '{"chunk": 2, "note_prompt": "Sum up."}')


def test_a_curve_alone_is_not_sent_to_plan(said):
    Path("results.csv").write_text("prompt_tokens,n,failures\n2k,2000,8\n8k,2000,10\n32k,2000,130\n")
    assert "`handofftax fit`" in said("advise", "results.csv", *SIMULATED, status=2)
    words = said("fit", "results.csv", "--study", "mine")
    assert "give the sizes of your job: handofftax fit --study mine --base-tokens" in words
    assert "handofftax plan" not in words
    Path("calls.csv").write_text("session_id,step,prompt_tokens\na,1,2100\na,2,5400\na,3,9000\na,4,21000\n")
    assert "To plan: handofftax plan mine" in said("fit", "calls.csv", "--study", "mine")


def test_a_study_of_transcripts_says_what_it_cannot_do_and_explains_its_setting(said):
    turn = [{"role": "user", "content": "word " * 4000}, {"role": "assistant", "content": "Done."}]
    file = write_lines("runs.jsonl", [{"messages": turn * (50 + n)} for n in range(5)])
    words = said("advise", file, "--agent", "claude-code", "--prices", "3,15", "--study", "seen")
    assert "(it compacts about 33,000 tokens below this number, unless" in words
    assert "handofftax tune --study seen" in said("trial", "seen", status=2)
    said("measure", "ledger", "--depth", "6", *SIMULATED)
    assert "seen holds only what transcripts cost, so it has no" in said(
        "report", "measured", "seen", status=2
    )
