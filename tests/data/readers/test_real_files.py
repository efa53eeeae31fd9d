"""Other people's files, against values that were computed from them independently."""

import csv

import numpy as np
import pytest
from pytest import approx

from handofftax import BadInput, fit
from handofftax.data.readers.dataset import ReadOptions, read_dataset
from tests.data.readers.samples import DATA, codes, loads, needs_data

pytestmark = needs_data


def right(points):
    return [point.observations - point.failures for point in points]


def trials_of(path):
    return read_dataset([path], ReadOptions()).trials


def successes_by_problem(path):
    trials = trials_of(path)
    problems = trials.labels["problem"].floats(float).astype(int)
    return np.bincount(problems, trials.count - trials.failures).astype(int).tolist()


@pytest.mark.parametrize("name", ["calls.csv", "chart_data.json"])
def test_locodiff(name):
    path = DATA / "locodiff" / name
    found = fit(path)
    assert (found.observations, found.observations - found.failures, len(found.arms)) == (5792, 1756, 29)
    assert right(found.curve) == [816, 429, 319, 192]
    assert [point.observations for point in found.curve] == [1450, 1449, 1448, 1445]
    assert {"pooled", "observational"} <= codes(found)
    assert found.samples is None
    assert found.left_out == ({} if name == "calls.csv" else {"rows that were not attempted": 8})
    by_model = {
        "anthropic/claude-4.5-sonnet": [48, 41, 36, 32],
        "openai/gpt-5": [35, 15, 11, 2],
        "anthropic/claude-sonnet-4thinking": [38, 37, 35, 36],
        "openai/gpt-oss-120b": [2, 0, 1, 0],
    }
    for model, successes in by_model.items():
        one = fit(path, where={"model": model})
        assert right(one.curve) == successes
        assert [(p.min_load, p.max_load) for p in one.curve] == [
            (1994, 20990),
            (21186, 35454),
            (35974, 59828),
            (59831, 97521),
        ]
        assert ("too_weak" in codes(one), "not_monotone" in codes(one)) == ("oss" in model, False)


def test_longmemeval_pairs_two_files_and_reads_true_in_any_case():
    files = sorted((DATA / "context-rot").glob("*longmemeval*"))
    found = fit(files)
    assert [(p.min_load, p.max_load, p.observations) for p in found.curve] == [
        (67, 874, 306),
        (108707, 114947, 306),
    ]
    assert right(found.curve) == [267, 191]
    medians = [np.median(trials_of(path).numbers["load"]) for path in files]
    assert medians == approx([251, 112_767], abs=0.5)
    (pair,) = found.comparisons
    assert (pair.arm, pair.baseline) == ("focused", "full")
    assert (pair.both, pair.only_arm, pair.only_baseline, pair.neither) == (180, 87, 11, 28)
    assert "observational" not in codes(found)


def test_niah_has_a_constant_column_and_a_curve_that_falls():
    path = DATA / "context-rot" / "gpt_4_1_niah_evaluated.csv"
    found = fit(path)
    assert found.columns["load"] == "approximate_input_length"
    assert [point.load for point in found.curve] == [
        500,
        1000,
        5000,
        10_000,
        50_000,
        100_000,
        500_000,
        900_000,
    ]
    assert right(found.curve) == [11, 11, 11, 2, 1, 4, 4, 5]
    assert {"no_curve", "not_monotone"} <= codes(found)
    assert "no_curve" in codes(fit(path, load="token_count"))


GPT_OSS = (2210, 3000, 27, 5, 0, [0.8424, 0.8956, 0.9236, 0.9414, 0.9760], "4,724.5 when right and 17,002")
QWEN = (1573, 2400, 22, 9, 4, [0.7333, 0.7772, 0.8058, 0.8257, 0.8600], "29,196 when right and 78,528")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("aime2025_gpt-oss-20b_samples.csv", GPT_OSS),
        ("analysis_aime2025_gpt-oss-20b.jsonl", GPT_OSS),
        ("analysis_aime2025_Qwen3-4B.jsonl", QWEN),
    ],
)
def test_boinf(name, values):
    correct, total, plurality, mostly_wrong, never, pass_at, medians = values
    found = fit(DATA / "boinf" / name)
    samples = found.samples
    assert (found.observations - found.failures, found.observations, samples.problems) == (correct, total, 30)
    assert (samples.mostly_wrong, samples.never_right) == (mostly_wrong, never)
    assert samples.plurality_of_all == approx(plurality / 30)
    assert samples.vote_floor.value == approx(mostly_wrong / 30, abs=0.002)
    assert [samples.pass_at[k] for k in (2, 4, 8, 16, 64)] == approx(pass_at, abs=5e-5)
    assert (found.curve, found.thinking) == ([], [])
    assert any(w.code == "tokens_spent" and medians in w.message for w in found.warnings)


@pytest.mark.parametrize("name", ["aime2025_gpt-oss-20b_samples.csv", "analysis_aime2025_gpt-oss-20b.jsonl"])
def test_boinf_problem_by_problem(name):
    expected = "100 96 99 99 96 100 56 94 84 67 81 64 16 1 1 94 100 72 99 88 83 96 62 60 93 78 89 36 88 18"
    assert successes_by_problem(DATA / "boinf" / name) == list(map(int, expected.split()))
    column = fit(DATA / "boinf" / name).columns["problem"]
    outvoted = fit(DATA / "boinf" / name, where={column: ["13", "14", "29"]})
    assert (outvoted.samples.problems, outvoted.samples.plurality_of_all) == (3, 0)


def test_tokens_spent_given_as_a_budget_become_cutoffs():
    found = fit(DATA / "boinf" / "aime2025_gpt-oss-20b_samples.csv", thinking="tokens")
    assert [point.budget for point in found.thinking[:6]] == [2000, 4000, 8000, 16000, 32000, 64000]
    assert right(found.thinking[:6]) == [406, 960, 1577, 1938, 2132, 2205]
    assert "tokens_spent" in codes(found)
    assert found.samples.problems == 30


def test_tau_bench():
    found = fit(DATA / "tau-bench" / "gpt-4o-airline.json")
    assert (found.observations, found.failures, found.samples.never_right) == (200, 116, 14)
    tasks = np.bincount(successes_by_problem(DATA / "tau-bench" / "gpt-4o-airline.json"))
    assert tasks.tolist() == [14, 12, 10, 4, 10]
    assert found.samples.pass_all == approx({1: 0.42, 2: 0.2733, 3: 0.22, 4: 0.2}, abs=5e-5)
    assert found.samples.pass_at == approx({1: 0.42, 2: 0.5667, 3: 0.66, 4: 0.72}, abs=5e-5)


def test_complexity_trap():
    found = fit(DATA / "complexity-trap" / "runs.csv")
    arms = {(arm.model, arm.arm): arm for arm in found.arms}
    pairs = {each.model: each for each in found.comparisons if each.arm == "summary"}
    expected = {
        "gemini-2.5-flash": ([(164, 498), (180, 496), (178, 499)], 0.032, (494, 52, 36)),
        "gemini-2.5-flash-thinking": ([(202, 500), (157, 497), (182, 499)], -0.090, (497, 29, 74)),
        "qwen3-coder-480b": ([(267, 500), (269, 498), (274, 500)], 0.004, (498, 37, 35)),
        "qwen3-32b": ([(85, 500), (80, 500), (75, 500)], -0.010, (500, 37, 42)),
        "qwen3-32b-thinking": ([(115, 500), (124, 500), (123, 500)], 0.018, (500, 45, 36)),
    }
    for model, (solved, gain, paired) in expected.items():
        own = [arms[model, name] for name in ("raw", "summary", "masking")]
        assert list(zip(right(own), [arm.observations for arm in own], strict=True)) == solved
        assert pairs[model].gain_missing_as_failed == approx(gain)
        assert (pairs[model].pairs, pairs[model].only_arm, pairs[model].only_baseline) == paired
    flash = [arms["gemini-2.5-flash", name] for name in ("raw", "masking", "summary")]
    assert [arm.cost for arm in flash] == approx([0.4149, 0.1771, 0.2253], abs=5e-5)
    assert (flash[2].note_cost, flash[2].handed_off) == (approx(0.0158, abs=5e-5), 496 - 326)
    assert (found.curve, found.samples) == ([], None)


def test_the_authors_own_file_and_interval():
    folder = DATA / "complexity-trap"
    found = fit(folder / "experiment_instance_costs_sweagent.gemini-2.5-flash.csv")
    summary = next(each for each in found.comparisons if each.arm == "LLM-Summary")
    with (folder / "paired_ci_diffs_vs_raw.csv").open() as file:
        theirs = next(csv.DictReader(file))
    assert summary.gain.value == approx(16 / 494)
    ends = (float(theirs["solve_rate_lo"]), float(theirs["solve_rate_hi"]))
    assert (summary.gain.low, summary.gain.high) == approx(ends, abs=0.002)
    with pytest.raises(BadInput, match="no column that was recognised as an outcome"):
        fit(folder / "paired_ci_diffs_vs_raw.csv")


def test_a_mean_load_of_zero_is_unknown_and_a_whole_task_is_no_step():
    found = fit(DATA / "complexity-trap" / "runs.csv", load="mean_prompt_tokens")
    others = found.left_out["rows of another model or setting (off the curve only)"]
    assert sum(point.observations for point in found.curve) + others == 7487 - 44
    assert "whole_task" in codes(found)


def test_inspect():
    folder = DATA / "inspect"
    browser = fit(next(folder.glob("*browser.json")))
    assert loads(browser) == [[1124, 1568, 2732, 3896, 5915]]
    assert (browser.workload.cached_tokens, browser.observations, browser.failures) == (9088, 1, 0)
    streaming = fit(folder / "log_streaming.eval")
    assert (loads(streaming), streaming.failure.value) == ([[66], [66], [60], [60]], 0.25)
    guide = fit(path := next(folder.glob("*security-guide*")))
    assert [run[0] for run in loads(guide)] == [
        61,
        60,
        61,
        60,
        60,
        60,
        62,
        65,
        62,
        68,
        65,
        64,
        61,
        64,
        62,
        68,
    ]
    assert (guide.workload.calls, guide.failures, guide.left_out) == (16, 5, {"calls by a grader": 16})
    assert fit(path, where={"problem": [f"security_guide/{n}" for n in (7, 9, 13, 14, 15)]}).failures == 5


def test_mini_swe_agent():
    found = fit(DATA / "mini-swe-agent")
    work, (run,) = found.workload, loads(found)
    expected = """1540 1667 2225 2608 2993 3341 3462 3587 3851 4183 4348 4569 4694 4806 5187 5283 5800 6277
        6385 6616 6926 8977 9108 9421 9585 9978 10194 10843 10967 11883 12152 12273 12948 13269 13823 13969
        14163 14366 14726 14833 15080"""
    assert (work.calls, run, found.observations) == (41, list(map(int, expected.split())), 0)
    assert (work.prompt_tokens, work.cached_tokens, work.output_tokens) == (332_906, 322_176, 5196)


@pytest.mark.parametrize(
    ("name", "runs", "output", "cached"),
    [
        ("otel-genai/tempo_export_with_batches.json", [[2256, 2392]], 129, 0),
        ("otel-genai/helm.json", [[1820, 1956]], 130, 1792),
        ("langfuse/pydantic-ai-tools-2025-12-04.trace.json", [[265, 417, 502], [131]], None, None),
        ("langfuse/openai-agents-2025-09-30.trace.json", [[55, 85]], None, 0),
    ],
)
def test_spans(name, runs, output, cached):
    found = fit(DATA / name)
    assert (loads(found), found.workload.compactions, found.observations, found.left_out) == (runs, 0, 0, {})
    assert found.workload.cached_tokens == cached
    assert output in (None, found.workload.output_tokens)


def test_logs_with_no_token_counts_give_no_curve():
    harness, promptfoo = fit(DATA / "lm-eval"), fit(DATA / "promptfoo")
    assert (harness.observations, harness.failures, harness.columns["success"]) == (10, 10, "exact_match")
    assert (promptfoo.observations, promptfoo.failures) == (8, 0)
    assert harness.curve == promptfoo.curve == []
    assert promptfoo.workload is None
    assert {"no_curve", "vacuous"} <= codes(promptfoo)
    lengths = fit(DATA / "lm-eval", load="prompt_characters", bins=1).curve[0]
    assert (lengths.min_load, lengths.max_load, lengths.load) == (50, 270, 128)
