import csv
import gzip
import io
import json

import pytest

from handofftax import BadInput, fit
from tests.data.readers import samples
from tests.data.readers.samples import chat, claude_turn, codes, loads, otlp, span, write


@pytest.mark.parametrize("name", samples.TWO_CALLS)
def test_each_format_gives_the_same_run(tmp_path, name):
    found = fit(write(tmp_path, name, samples.TWO_CALLS[name]))
    assert loads(found) == [[1000, 1500]]
    work = found.workload
    assert (work.base_tokens, work.step_tokens, work.depth, work.cached_tokens) == (1000, 500, 2, 900)


def test_spans_exported_as_csv_or_gzip(tmp_path):
    rows, text = samples.phoenix(), io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    assert loads(fit(write(tmp_path, "spans.csv", text.getvalue()))) == [[1000, 1500]]
    packed = gzip.compress(json.dumps(otlp(samples.SPANS)).encode())
    assert loads(fit(write(tmp_path, "spans.gz", packed))) == [[1000, 1500]]


def test_a_trace_spread_over_files_and_read_twice_counts_once(tmp_path):
    write(tmp_path, "a.json", otlp(samples.SPANS[:3]))
    write(tmp_path, "b.json", otlp(samples.SPANS[2:]))
    write(tmp_path, "notes.json", {"about": "nothing"})
    found = fit(tmp_path, tmp_path / "a.json")
    assert loads(found) == [[1000, 1500]]
    assert found.left_out == {"files that repeat another": 1, "unusable files in a folder": 1}


def test_an_agents_total_alone_is_no_load(tmp_path):
    total = span("a", gen_ai__operation__name="invoke_agent", gen_ai__usage__input_tokens=5000)
    with pytest.raises(BadInput, match="no counted call"):
        fit(write(tmp_path, "t.json", otlp([total])))


def test_a_conversation_spans_traces_and_is_split_by_agent(tmp_path):
    session = {"gen_ai__conversation__id": "c"}
    spans = [
        chat("a", 1000, time=1, **session),
        span("tool", "a", 2, gen_ai__operation__name="execute_tool"),
        span("sub", "tool", 2, name="invoke_agent searcher"),
        chat("b", 200, "sub", 3),
        chat("c", 1800, time=4, trace="t2", **session),
        chat("d", 700, time=5, trace="t3"),
    ]
    found = fit(path := write(tmp_path, "t.json", otlp(spans)))
    assert loads(found) == [[1000, 1800], [200], [700]]
    assert found.workload.compactions == 0
    assert loads(fit(path, where="agent=searcher")) == [[200]]


@pytest.mark.parametrize(
    ("sizes", "runs", "compactions"),
    [
        ([1000, 5000, 1300, 1900], [[1000, 5000, 1300, 1900]], 1),
        ([1000, 5000, 80, 5600], [[80], [1000, 5000, 5600]], 0),
        ([1000, 5000, 4800], [[1000, 5000, 4800]], 0),
    ],
)
def test_a_compaction_is_told_from_an_aside_and_from_dropped_thinking(tmp_path, sizes, runs, compactions):
    found = fit(
        write(tmp_path, "t.json", otlp([chat(f"s{n}", size, time=n) for n, size in enumerate(sizes)]))
    )
    assert (loads(found), found.workload.compactions) == (runs, compactions)


def test_an_agent_started_afresh_is_a_new_run(tmp_path):
    agents = [span(id, name="invoke_agent worker") for id in "xy"]
    calls = [chat("a", 500, "x", 1), chat("b", 900, "x", 2), chat("c", 510, "y", 3), chat("d", 1000, "y", 4)]
    assert loads(fit(write(tmp_path, "t.json", otlp(agents + calls)))) == [[500, 900], [510, 1000]]


def test_a_call_with_no_count_is_left_out_and_not_read_as_zero(tmp_path):
    found = fit(write(tmp_path, "t.json", otlp([chat("a", 0), chat("b", 700)])))
    assert (loads(found), found.left_out) == ([[700]], {"calls with no token count": 1})


def test_claude_code_subagents_compactions_resumes_and_a_line_being_written(tmp_path):
    entries = [
        *samples.claude_code(),
        claude_turn("side", 400, isSidechain=True, agentId="a1"),
        claude_turn("oops", 3, model="<synthetic>"),
        {"type": "system", "subtype": "compact_boundary", "sessionId": "s1"},
        claude_turn("m3", 1400),
    ]
    write(tmp_path, "one.jsonl", "".join(json.dumps(entry) + "\n" for entry in entries) + '{"type": "assis')
    write(tmp_path, "two.jsonl", samples.claude_code())
    found = fit(tmp_path)
    assert loads(found) == [[1000, 1500, 1400], [400]]
    assert (found.workload.compactions, found.workload.output_tokens) == (1, 40)
    assert found.left_out == {"calls that ended in an error": 1, "last lines that were cut off": 1}
    assert "Anthropic" in found.workload.prices


def test_inspect_scores_epochs_and_errors(tmp_path):
    graded = [
        samples.inspect_sample(id, epoch, "I" if id == epoch == 1 else "C")
        for id in (1, 2)
        for epoch in (1, 2)
    ]
    broken = samples.inspect_sample(3) | {"scores": None, "error": {"message": "timeout"}}
    path = write(tmp_path, "log.eval", samples.inspect_archive(*graded, broken))
    found = fit(path)
    assert (found.observations, found.failures, found.columns) == (4, 1, {"success": "match"})
    assert found.samples.pass_at == {1: 0.75, 2: 1.0}
    assert found.left_out == {"calls by a grader": 5, "samples with an error or no score": 1}
    assert "whole_task" in codes(found)
    assert fit(path, score="style").failures == 4


def test_a_log_written_by_inspect_itself(tmp_path, monkeypatch):
    """Its archives are compressed with zstd."""
    log = pytest.importorskip("inspect_ai.log")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    from inspect_ai.event import ModelEvent
    from inspect_ai.model import GenerateConfig, ModelOutput, ModelUsage
    from inspect_ai.scorer import Score

    usage = ModelUsage(input_tokens=600, input_tokens_cache_read=900, output_tokens=5, total_tokens=1505)
    event = ModelEvent(
        model="m",
        input=[],
        tools=[],
        tool_choice="none",
        config=GenerateConfig(),
        output=ModelOutput(usage=usage),
    )
    sample = log.EvalSample(
        id=1, epoch=1, input="q", target="a", events=[event], scores={"m": Score(value="I")}
    )
    spec = log.EvalSpec(
        created="2025-01-01T00:00:00", task="t", dataset=log.EvalDataset(), model="m", config=log.EvalConfig()
    )
    log.write_eval_log(log.EvalLog(status="success", eval=spec, samples=[sample]), str(tmp_path / "a.eval"))
    found = fit(tmp_path / "a.eval")
    assert (loads(found), found.failures) == ([[1500]], 1)


def test_scores_join_by_trace_by_session_and_by_instance(tmp_path):
    traces = [samples.langfuse("t1", "s"), samples.langfuse("t2", "s", 2000, 1), samples.langfuse("t3")]
    path = write(tmp_path, "traces.jsonl", traces)
    assert loads(fit(path)) == [[1000, 1500, 2000, 2500], [1000, 1500]]
    long = write(
        tmp_path, "long.csv", "traceId,name,value\nt1,Solved,1\nt2,solved,0\nt2,tone,1\nt9,solved,1\n"
    )
    found = fit(path, long, score="solved")
    assert (found.observations, found.failures, found.curve[0].max_load) == (2, 1, 2500)
    assert found.left_out["scores of no trace that was read"] == 1
    wide = write(tmp_path, "wide.csv", "session_id,solved\ns,no\n")
    assert fit(path, wide, score="solved").failures == 1
    with pytest.raises(BadInput, match=r"There are: .*tone"):
        fit(path, long, score="missing")
    runs = [write(tmp_path, f"{name}.traj.json", samples.mini_swe(name)) for name in "abc"]
    report = write(
        tmp_path, "report.json", {"resolved_ids": ["a"], "unresolved_ids": ["b"], "error_ids": ["c"]}
    )
    found = fit(runs, report, score="resolved")
    assert (found.observations, found.failures, found.workload.runs) == (2, 1, 3)


def test_a_score_is_an_outcome_only_when_named(tmp_path):
    path = write(tmp_path, "t.json", samples.langfuse(scores=[{"name": "quality", "value": 0.8}]))
    assert fit(path).observations == 0
    assert "left_out" in codes(fit(path))
    with pytest.raises(BadInput, match="--pass-mark"):
        fit(path, score="quality")
    assert fit(path, score="quality", pass_mark=0.9).failures == 1


def test_lm_eval_counts_a_reply_once_however_many_filters_grade_it(tmp_path):
    path = write(tmp_path, "samples.jsonl", samples.lm_eval())
    assert (fit(path).observations, fit(path).failures, fit(path).curve) == (4, 3, [])
    found = fit(path, where="filter=flexible", load="max_length", bins=2)
    assert [(point.load, point.failures) for point in found.curve] == [(4096, 0), (8192, 1)]


def test_promptfoo_errors_are_not_failures_and_a_cached_reply_has_no_load(tmp_path):
    found = fit(write(tmp_path, "output.json", samples.promptfoo()))
    assert (found.observations, found.failures) == (2, 1)
    assert [(point.load, point.observations) for point in found.curve] == [(120, 1)]
