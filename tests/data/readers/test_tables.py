import gzip
import io
import json

import pytest

from handofftax import BadInput, fit
from tests.data.readers.samples import codes, write

ROWS = [(load, int(n >= wrong)) for load, wrong in ((500, 1), (12_000, 2), (32_000, 4)) for n in range(6)]
CURVE = [(500, 6, 1), (12_000, 6, 2), (32_000, 6, 4)]


def text(header="load,success", load=str, flags=("0", "1"), separator=","):
    return "\n".join([header, *(f"{load(size)}{separator}{flags[right]}" for size, right in ROWS)]) + "\n"


def curve(found):
    return [(point.load, point.observations, point.failures) for point in found.curve]


def workbook():
    import openpyxl

    book, held = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes on the run"])
    sheet = book.create_sheet("Data")
    for row in [["My results"], [], [None, "Load", "Success"], *([None, a, bool(b)] for a, b in ROWS)]:
        sheet.append(row)
    book.save(held)
    return held.getvalue()


def parquet():
    import polars

    held = io.BytesIO()
    polars.DataFrame([{"usage": {"prompt_tokens": a}, "correct": bool(b)} for a, b in ROWS]).write_parquet(
        held
    )
    return held.getvalue()


RECORDS = [{"load": load, "success": right} for load, right in ROWS]
SAVED = {
    "semicolons": text("load;success", separator=";"),
    "tabs": text("load\tsuccess", separator="\t"),
    "decimal commas": text("load;success", lambda n: f"{n},0", ("0,0", "1,0"), ";"),
    "points between thousands": text("load;success", lambda n: f"{n:,}".replace(",", "."), separator=";"),
    "32k": text(load=lambda n: f"{n / 1000:g}k"),
    "12,000": text(load=lambda n: f'"{n:,}"'),
    "12 000 tokens": text(load=lambda n: f"{n:,} tokens".replace(",", "\u202f")),
    "yes and no": text(flags=("No", "YES")),
    "pass and fail": text("Prompt Tokens , RESULT", flags=(" FAIL", " PASS")),
    "failures": text("contextLength,failed", flags=("true", "False")),
    "bom and crlf": "\ufeff" + text().replace("\n", "\r\n"),
    "utf-16": text().encode("utf-16"),
    "utf-16 with no mark": text().encode("utf-16-le"),
    "cp1252 title": ("Résultats, été\n\n" + text()).encode("cp1252"),
    "blank rows": text().replace("\n", "\n\n,\n"),
    "sep line": "sep=;\n" + text("load;success", separator=";"),
    "fenced": f"```csv\n{text()}```\n",
    "totals": text() + "Total,11\n",
    "gzip": gzip.compress(text().encode()),
    "json": json.dumps(RECORDS),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "wrapped": json.dumps({"meta": {"v": 1}, "data": {"rows": RECORDS}}),
    "wrapped as results": json.dumps({"accuracy": 0.61, "results": RECORDS}),
    "by column": json.dumps({"load": [a for a, _ in ROWS], "success": [b for _, b in ROWS]}),
    "pandas": json.dumps({name: {n: row[name] for n, row in enumerate(RECORDS)} for name in RECORDS[0]}),
    "pandas split": json.dumps({"columns": ["load", "success"], "data": ROWS}),
    "counts": "load,n,correct\n500,6,5\n12000,6,4\n32000,6,2\n",
    "counts of both": "load,successes,failures\n500,5,1\n12000,4,2\n32000,2,4\n",
    "rates": "load,n,accuracy\n500,6,0.833\n12000,6,0.667\n32000,6,0.333\n",
    "percentages": "load,n,accuracy\n500,6,83%\n12000,6,67%\n32000,6,33%\n",
    "units in names": "Context length (tokens),n,Accuracy (%)\n500,6,83\n12000,6,67\n32000,6,33\n",
    "numpy's header": "# " + text(),
    "cells like names": text("load (tokens),mood,verdict", flags=("wrong,fail", "ok,pass")),
    "a list beside the outcome": json.dumps([{"result": [1, 2], **row} for row in RECORDS]),
    "tallies": "load,success,count\n500,yes,5\n500,no,1\n12k,yes,4\n12k,no,2\n32k,yes,2\n32k,no,4\n",
    "tallies of 0 and 1": "load,success,count\n500,1,5\n500,0,1\n12k,1,4\n12k,0,2\n32k,1,2\n32k,0,4\n",
    "cache beside input": text("input_tokens,cache_read_input_tokens,success", lambda n: f"3,{n - 3}"),
    "xlsx": workbook,
    "parquet": parquet,
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved_the_curve_is_the_same(tmp_path, way):
    content = SAVED[way]
    assert curve(fit(write(tmp_path, "data", content() if callable(content) else content))) == CURVE


def test_a_name_with_a_full_stop_or_other_case_is_the_same_model(tmp_path):
    found = fit(write(tmp_path, "t.csv", "model,success\nsmall,1\nSmall.,0\nlarge,1\nlarge,1\n"))
    assert {arm.model: arm.observations for arm in found.arms} == {"small": 2, "large": 2}


def test_columns_given_by_flag(tmp_path):
    path = write(tmp_path, "t.csv", "Size,Bad,Runs,Kind\n500,0,9,a\n900,1,9,a\n900,5,9,b\n")
    found = fit(path, load="size", failure="BAD", count="runs", where="kind!=B")
    assert curve(found) == [(500, 9, 0), (900, 9, 1)]
    assert found.columns == {"load": "size", "failure": "bad", "count": "runs"}


def test_rows_that_cannot_be_used_are_counted_and_the_first_is_named(tmp_path):
    found = fit(write(tmp_path, "t.csv", text() + "500,\n500,timeout\n,1\nlots,0\n"))
    assert curve(found) == CURVE
    assert found.observations == 20
    assert found.left_out == {
        "rows with no readable success": 2,
        "rows with no known load (off the curve only)": 2,
    }
    assert "line 21: success is 'timeout'" in found.warnings[0].message
    assert "left_out" in codes(found)


def test_a_cost_that_is_no_number_is_named_and_left_out_of_the_mean(tmp_path):
    found = fit(write(tmp_path, "t.csv", "model,cost,success\na,1,1\na,about 9,0\na,3,1\nb,5,1\n"))
    assert (found.observations, {arm.model: arm.cost for arm in found.arms}) == (4, {"a": 2, "b": 5})
    assert any("line 3: cost is 'about 9'" in warning.message for warning in found.warnings)


def test_errors_recorded_as_failures_are_left_out(tmp_path):
    path = write(tmp_path, "t.csv", "correct,error\n1,\n0,\n0,429 Too Many Requests\n")
    found = fit(path)
    assert (found.observations, found.failures, found.left_out) == (2, 1, {"rows that ended in an error": 1})


def test_no_context_added_is_a_level_but_no_prompt_is_unknown(tmp_path):
    def load(size):
        return size - 500

    assert curve(fit(write(tmp_path, "a", text("context_tokens,success", load))))[0] == (0, 6, 1)
    assert curve(fit(write(tmp_path, "b", text("prompt_tokens,success", load))))[0] == (11_500, 6, 2)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("load,success\n1.500,1\n12.000,0\n", {}, "line 2: load is 1.500, which may mean 1500"),
        ("load,success\n12,000,1\n500,0\n", {}, "line 2: 3 cells under 2 column names"),
        ("load,score\n500,1\n900,0.5\n", {}, "line 3: score is 0.5, neither a pass nor a fail"),
        ("load,n,accuracy\n500,200,85\n", {}, "percentage or a count"),
        ("load,n,correct\n500,6,7\n", {}, "line 2: correct gives 7 of 6 trials"),
        ("load,success,correct\n500,1,0\n", {}, "success and correct could each be the outcome"),
        ("load,Load,success\n1,1,1\n", {}, "two columns are named 'load'"),
        ("500,1\n900,0\n", {}, "column names"),
        ("load,mood\n500,good\n", {}, "Its columns are load, mood"),
        ("load,success\n", {}, "no graded row"),
        ("load,success\n500,1\n", {"load": "laod"}, "Did you mean load"),
        ("model,success\na,1\nb,0\n", {"where": "model=c"}, "model is one of a, b"),
        ("load,success\n500,1\n", {"where": "model"}, "COL=VALUE"),
        ('load,success\n500,"1\n900,0\n', {}, "line 2: a quoted cell"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, content, options, message):
    with pytest.raises(BadInput, match=message):
        fit(write(tmp_path, "t.csv", content), **options)


def test_the_decimal_mark_can_be_stated(tmp_path):
    path = write(tmp_path, "t.csv", "load,success\n1.500,1\n12.000,0\n")
    assert fit(path, decimal_mark="comma").curve[-1].max_load == 12_000
    assert fit(path, decimal_mark="point").curve[-1].max_load == 12


ANSWERS = [["4", "4", "5"], ["1", "2", "2"], ["7", "8", "9"]]
GOLD = ["4", "1", "7"]


@pytest.mark.parametrize(
    "row",
    [
        lambda given, gold: {"target": gold, "answers": given},
        lambda given, gold: {"answer": given, "is_corrects": [a == gold for a in given]},
        lambda given, gold: {"samples": [{"prediction": a, "correct": a == gold} for a in given]},
    ],
)
def test_samples_held_within_a_row(tmp_path, row):
    found = fit(write(tmp_path, "t.jsonl", list(map(row, ANSWERS, GOLD))))
    assert (found.observations, found.failures) == (9, 5)
    assert found.samples.plurality_of_all == pytest.approx((1 + 0 + 1 / 3) / 3)


def test_a_column_of_right_answers_gives_no_plurality(tmp_path):
    rows = [f"{n},{GOLD[n]},{a == GOLD[n]}" for n in range(3) for a in ANSWERS[n]]
    found = fit(write(tmp_path, "t.csv", "\n".join(["problem,answer,correct", *rows])))
    assert found.samples.plurality is None


def test_one_problem_under_other_models_or_loads_is_not_a_repeat(tmp_path):
    rows = [f"{p},{model},{load},1" for p in range(9) for model in "ab" for load in (1000, 9000)]
    found = fit(write(tmp_path, "t.csv", "\n".join(["problem,model,tokens,correct", *rows])))
    assert (found.samples, [point.load for point in found.curve]) == (None, [1000, 9000])
    assert "observational" not in codes(found)


def test_files_of_the_same_problems_are_arms_unless_told_otherwise(tmp_path):
    paths = [write(tmp_path, f"run_{n}.csv", f"id,correct\na,1\nb,{n}\nc,0\n") for n in (0, 1)]
    assert [(each.arm, each.baseline, each.only_arm) for each in fit(paths).comparisons] == [("1", "0", 1)]
    assert fit(paths, arm="none").samples.pass_at[2] == pytest.approx(2 / 3)


def test_the_thinking_curve_is_in_order_of_budget(tmp_path):
    sized = fit(write(tmp_path, "a.csv", "budget,n,correct\n8k,10,9\n512,10,4\n8000,10,7\n"))
    assert [(point.budget, point.failure.value) for point in sized.thinking] == [(512, 0.6), (8000, 0.2)]
    named = fit(write(tmp_path, "b.csv", "effort,n,correct\nHigh,10,9\nlow,10,4\nmedium,10,7\n"))
    assert [point.budget for point in named.thinking] == ["low", "medium", "high"]


def test_a_total_cost_is_shared_among_a_rows_trials(tmp_path):
    path = write(tmp_path, "t.csv", "model,correct,total,totalCost\nbig,9,10,2\nbig,4,30,18\ntiny,6,10,0.2\n")
    assert [arm.cost for arm in fit(path).arms] == pytest.approx([0.5, 0.02])


def test_samples_keyed_by_problem(tmp_path):
    scored = {"a": [True] * 3, "b": [False] * 3, "c": [True, False, True], "d": [False, False, True]}
    texts = {problem: ["1", "2", "1"] for problem in scored}
    path = write(tmp_path, "t.json", {"generations": texts, "scored": scored, "pass_at_1": 50.0})
    for found in (fit(path), fit(path, success="scored"), fit(write(tmp_path, "bare.json", scored))):
        assert (found.observations, found.failures, found.samples.never_right) == (12, 6, 1)


def test_tokens_that_differ_among_a_puzzles_samples_are_no_load(tmp_path):
    rows = [
        {"puzzleId": f"p{n // 2}", "correct": n % 2 == 1, "tokens": 50 + n + 6000 * (n % 2)}
        for n in range(12)
    ]
    found = fit(write(tmp_path, "t.json", {"runs": rows}))
    assert (found.curve, found.columns["problem"], found.columns["output"]) == ([], "puzzle_id", "tokens")


def test_answers_that_are_not_graded_are_to_be_graded_first(tmp_path):
    write(tmp_path, "qa_4k.csv", ",target,output\n0,porch,porch\n1,shed,attic\n")
    with pytest.raises(BadInput, match="Grade `output` against `target` first"):
        fit(tmp_path)
