"""`run` on records: the answers joined to them, and the dry run against the bill."""

import csv
import datetime
import json
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from random import Random
from statistics import fmean

import openpyxl
import polars as pl
import pytest

import handofftax
from handofftax import BadInput
from handofftax.core.errors import BudgetSpent, CannotFinish
from handofftax.measuring.run.samples import StoredSample, StoredSteps
from tests.models.server import ChatServer

ALONE = {"chunk": 1, "note_tokens": 0}
TEXTS = [
    "007",
    "=1+1",
    "-5",
    "@home",
    'a "b",\nc',
    "1/2",
    "é\x07",
    "https://example.com",
    "1e3",
    "<r>a&b</r>",
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(task, script=lambda call: call.last[5:], policy=ALONE, **options):
    with ChatServer(script) as server:
        return handofftax.run(task, policy=policy, model="openai/m", base_url=server.url, **options)


def read_back(name, **dialect):
    if name.endswith(".parquet"):
        frame = pl.read_parquet(name)
        return [frame.columns, *map(list, frame.iter_rows())]
    if name.endswith(".csv"):
        with Path(name).open(newline="", encoding="utf-8-sig") as file:
            return list(csv.reader(file, **dialect))
    cells = list(openpyxl.load_workbook(name).active.iter_rows())
    assert all(cell.data_type != "f" and cell.hyperlink is None for row in cells for cell in row)
    return [[cell.value for cell in row] for row in cells]


@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "out.xlsx"])
def test_answers_stand_beside_their_records_and_text_stays_text(out):
    with Path("in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["Order ID", "Question"], *([text, f"Echo {text}"] for text in TEXTS)])
    assert run("in.csv", out=out, depth=3).out == out
    header, *rows = read_back(out)
    shown = {
        "out.csv": {"=1+1": "'=1+1", "@home": "'@home"},
        "out.xlsx": {"é\x07": "é_x0007_"},
    }.get(out, {})
    assert header == ["Order ID", "Question", "answer", "correct"]
    assert [[row[0], row[2]] for row in rows] == [[shown.get(text, text)] * 2 for text in TEXTS]


def test_stored_answers_are_written_again_and_graded_once_they_have_targets():
    rows = [{"input": f"Echo {n}"} for n in range(30)]
    with ChatServer(lambda call: call.last[5:]) as server:
        options = {"policy": ALONE, "model": "openai/m", "base_url": server.url, "study": "s"}
        first, again = (handofftax.run(rows, out=out, **options) for out in ("a.csv", "b.csv"))
        graded = handofftax.run([row | {"target": n} for n, row in enumerate(rows)], **options)
    assert read_back("a.csv") == read_back("b.csv") and (first.steps, again.steps) == (30, 30)
    assert (graded.step_accuracy, len(server.calls)) == (1, 30)


def test_a_json_answers_fields_get_columns_and_none_takes_an_inputs_name():
    rows = [{"id": n, "question": f'Echo {{"n": {n}, "tags": ["a"]}}', "answer": {"n": 1}} for n in (1, 2)]
    run(rows, out="out.parquet")
    header, _, second = read_back("out.parquet")
    assert header[3:] == ["model_answer", "model_answer.n", "model_answer.tags", "model_correct"]
    assert second == [2, rows[1]["question"], '{"n": 1}', '{"n": 2, "tags": ["a"]}', 2, '["a"]', False]


def test_parquet_keeps_the_types_of_its_columns():
    frame = pl.DataFrame({"day": [datetime.date(2025, 1, 2)], "tags": [["a"]], "input": ["Echo x"]})
    frame.write_parquet("in.parquet")
    run("in.parquet", out="out.parquet")
    assert pl.read_parquet("out.parquet").drop("correct").equals(frame.with_columns(answer=pl.lit("x")))


def test_a_spreadsheets_semicolons_are_kept_and_plain_text_gets_no_byte_order_mark():
    Path("in.csv").write_text("input;target\nEcho 0.5;0,5\n")
    run("in.csv", out="out.csv")
    assert Path("out.csv").read_bytes() == b"input;target;answer;correct\r\nEcho 0.5;0,5;0.5;True\r\n"


def test_records_that_the_budget_did_not_reach_keep_their_rows():
    rows = [{"input": f"Echo {n}"} for n in range(200)]
    with pytest.raises(BudgetSpent):
        run(rows, out="out.csv", budget=2000)
    _, *partly = read_back("out.csv")
    assert {answer in ("", text[5:]) for text, answer, _ in partly} == {True} and len(partly) == 200
    assert 0 < sum(bool(answer) for _, answer, _ in partly) < 200
    run(rows, out="out.csv")
    assert [answer for _, answer, _ in read_back("out.csv")[1:]] == [str(n) for n in range(200)]


def test_any_other_name_gets_json_lines_and_episodes_a_row_a_step():
    run([{"input": "Echo a", "target": "a"}], out="out.txt")
    line = {"episode": 0, "step": 1, "answer": "a", "correct": True, "record": 1}
    assert json.loads(Path("out.txt").read_text()) == line
    run([{"id": "e", "steps": [{"input": "Echo a"}]}], out="out.csv", study="s")
    assert read_back("out.csv") == [["episode", "step", "answer", "correct"], ["e", "1", "a", ""]]


def test_what_a_sheet_cannot_hold_is_refused_before_anything_is_sent():
    with pytest.raises(BadInput, match="32,767 characters"):
        run([{"input": "x" * 40_000}], script=None, out="out.xlsx")


def test_answers_that_are_cut_off_or_missing_are_counted():
    with pytest.raises(CannotFinish, match=r"2 of 2 records. Cut off at 10 output tokens: 1. Refused.*: 1"):
        run([{"input": "Echo " + "long " * 50}, {"input": "Echo  "}], max_output_tokens=10)


def test_a_batch_is_as_large_as_its_policy_says():
    policy = {"chunk": 30, "note_tokens": 0, "batch": 30}
    rows = [{"input": "a", "target": "b"}] * 90
    assert run(rows, lambda _: "".join(f"RECORD {n}: b\n" for n in range(1, 31)), policy).spent.calls == 3


def clerk():
    """It counts tokens in its own way, explains itself, errs now and then, and caches its instructions."""
    luck = Random(0)

    def answer(number):
        amount = number + luck.randint(1, 50) * (number % 50 == 0 or luck.random() < 0.15)
        return f"{'Let me see. ' * luck.randint(2, 12)}\nANSWER: {json.dumps({'amount': amount})}"

    def script(call):
        texts = [answer(int(n)) for n in re.findall(r"INV-(\d+)", call.last)]
        text = (
            "\n".join(f"RECORD {n}:\n{each}" for n, each in enumerate(texts, 1))
            if "RECORD" in call.last
            else "".join(texts[:1])
        )
        if "VERDICT" in call.last:
            text = "Checking. " * 20 + f"VERDICT: {'WRONG' if luck.random() < 0.3 else 'RIGHT'}"
        payload = call.answer(text, prompt_tokens=round(1.4 * call.prompt_tokens))
        payload["usage"]["prompt_tokens_details"] = {"cached_tokens": 100}
        return payload

    return script


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    labelled = [{"input": f"Invoice INV-{n}.", "target": {"amount": n}} for n in range(150)]
    folder = tmp_path_factory.mktemp("measured")
    with ChatServer(clerk()) as server:
        options = {"model": "openai/m", "base_url": server.url, "system": "Rule. " * 60, "concurrency": 1}
        for probe, size in (("samples", {"samples": 4}), ("verifier", {})):
            handofftax.measure(labelled, probe=probe, study=folder / "s", **size, **options)
        yield folder, options | {"prices": "input=1,output=4,cache_read=0.1"}


@pytest.mark.parametrize(
    "rule", [{}, {"ahead_by": 2}, {"verify": "fresh"}, {"chunk": 10, "batch": 10, "ahead_by": 2}], ids=str
)
def test_a_dry_run_from_a_study_of_other_records_is_near_the_bill(measured, monkeypatch, tmp_path, rule):
    folder, options = measured
    monkeypatch.chdir(folder)
    # Longer than the labelled ones, and sorted by length.
    rows = [{"input": f"Invoice INV-{n}. {'Terms. ' * (n // 6)}"} for n in range(300)]
    options = options | {"policy": ALONE | rule, "study": tmp_path / "run", "budget": "100usd"}
    forecast = handofftax.run(rows, dry_run=True, **options)
    spent = handofftax.run(rows, **options).spent
    assert "like" in forecast.remark and "not known" not in forecast.remark
    for name in ("calls", "prompt_tokens", "output_tokens", "usd"):
        assert getattr(forecast, name) == pytest.approx(getattr(spent, name), rel=0.2), name
    assert handofftax.run(rows, dry_run=True, **options).calls == 0


def test_a_dry_run_with_no_study_says_what_it_cannot_know(measured, monkeypatch):
    folder, options = measured
    monkeypatch.chdir(folder)
    policy = ALONE | {"ahead_by": 2}
    forecast = handofftax.run(
        [{"input": "a"}] * 50, policy=policy, dry_run=True, **options | {"system": "Other."}
    )
    assert forecast.calls == 100
    assert "No study" in forecast.remark and "how often samples disagree" in forecast.remark


@pytest.mark.parametrize(("wrong_answers", "hopeless"), [(1, 0), (1000, 0), (1000, 0.05)])
def test_a_race_on_three_stored_samples_is_as_long_as_the_true_one(wrong_answers, hopeless):
    """Three samples cannot tell a hopeless step from a hard one, so that race is forecast a little short."""
    luck = Random(1)

    def step():
        right = 0 if luck.random() < hopeless else luck.choice([0.7, 0.95])
        while True:
            yield StoredSample(0 if luck.random() < right else -luck.randint(2, wrong_answers + 1), 1, 1)

    def race(samples):
        counts = Counter({"nothing": 0})
        for taken, sample in enumerate(samples, 1):
            counts[sample.ballot] += 1
            (_, first), (_, second) = counts.most_common(2)
            if first - second == 2 or taken == 20:
                return taken
        return None

    stored = StoredSteps([list(islice(step(), 3)) for _ in range(2000)])
    forecast = fmean(race(stored.samples(number, luck)) for number in range(4000))
    assert forecast == pytest.approx(fmean(race(step()) for _ in range(10_000)), rel=0.1)


def test_a_shuffled_option_is_joined_in_words_and_an_unused_column_is_warned_of_once(capsys):
    rows = [
        {"question": "?", "correct_answer": f"dog {n}", "distractor1": "cat", "source": "x"}
        for n in range(12)
    ]
    done = run(rows, lambda call: re.search(r"(\w)\. dog", call.last)[1], out="out.csv", progress=True)
    header, *joined = read_back("out.csv")
    assert header[4:] == ["answer", "answer.option", "correct"] and {row[4] for row in joined} == {"A", "B"}
    assert [row[5] for row in joined] == [f"dog {n}" for n in range(12)]
    before = capsys.readouterr().err
    assert (before + str(done)).count("That leaves out source.") == 1
