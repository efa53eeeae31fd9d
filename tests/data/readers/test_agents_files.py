"""The ways in which each agent's own files differ from one plain run."""

import json

import numpy as np
import pytest

from handofftax import fit
from handofftax.core.messages import Message
from handofftax.data.readers.replayable import read_recordings
from handofftax.data.readers.transcripts.fetches import fetched
from tests.data.readers import sessions
from tests.data.readers.samples import write
from tests.data.readers.sessions import DONE, SOURCE, SUMMARY, TASK, stamp, text, usage
from tests.data.readers.test_transcripts import THE_JOB, by_run, dataset, said


def step(second, load, extra=None, **more):
    metrics = {"prompt_tokens": load, "completion_tokens": 10, "extra": extra} | more.pop("metrics", {})
    return {"source": "agent", "timestamp": stamp(second), "message": DONE, "metrics": metrics, **more}


def trajectory(session, steps, name="a", about=None, **more):
    agent = {"name": name, "model_name": "m", "extra": about}
    return {"schema_version": "ATIF-v1.8", "session_id": session, "agent": agent, "steps": steps, **more}


@pytest.mark.parametrize("marker", [{"context_management": {"boundary": "replace"}}, None])
def test_a_trajectory_goes_on_in_another_file_after_a_summary_in_a_third(tmp_path, marker):
    names = [f"trajectory.summarization-1-{part}.json" for part in ("summary", "questions")]
    links = [{"subagent_trajectory_ref": [{"trajectory_path": name} for name in names]}]
    cut = {"source": "system", "observation": {"results": links}, "extra": marker}
    copied = {"source": "agent", "message": "Before.", "is_copied_context": True}
    start, rest = [step(1, 1000), step(2, 1500), cut], "trajectory.cont-1.json"
    write(tmp_path, "trajectory.json", trajectory("s", start, continued_trajectory_ref=rest))
    write(tmp_path, rest, trajectory("s-1", [copied, step(5, 1400), step(6, 1450)]))
    for n, (name, load) in enumerate(zip(names, (1600, 300), strict=True)):
        about = {"parent_session_id": "s", "summarization_index": 1}
        write(tmp_path, name, trajectory(name, [copied, step(3 + n, load)], about=about))
    runs = dataset(tmp_path).runs
    assert by_run(runs) == [[300], [1000, 1500, 1600, 1400, 1450]]
    assert (sorted(runs.load[runs.summary]), runs.load[runs.marked].tolist()) == ([300, 1600], [1400])
    assert (runs.load[runs.side].tolist(), len(list(read_recordings([tmp_path])))) == ([300], 2)


@pytest.mark.parametrize("following", ["job.json", "absent.json", "../other.json"])
def test_a_continuation_that_is_no_other_file_beside_it_is_not_followed(tmp_path, following):
    write(tmp_path, "other.json", trajectory("t", [step(2, 1500)]))
    path = write(tmp_path, "a/job.json", trajectory("s", [step(1, 1000)], continued_trajectory_ref=following))
    assert by_run(dataset(path).runs) == [[1000]]


def test_subagents_among_a_trajectorys_steps_are_runs_of_their_own(tmp_path):
    steps = [step(n, load) for n, load in enumerate([9000, 1000, 1200, 1100, 9500])]
    for n, agent in ((1, "x"), (2, "y"), (3, "x")):
        steps[n]["extra"] = {"is_sidechain": True, "agent_id": agent}
    runs = dataset(write(tmp_path, "job.json", trajectory("s", steps))).runs
    assert (by_run(runs), runs.side.sum(), runs.compacted.any()) == (
        [[1000, 1100], [1200], [9000, 9500]],
        3,
        False,
    )


def test_pis_summary_in_a_trajectory_is_no_step(tmp_path):
    steps = [step(1, 9000), step(2, 2000), step(3, 5000)]
    steps[1]["extra"] = {"pi_event_type": "compaction", "tokens_before": 9100}
    runs = dataset(write(tmp_path, "job.json", trajectory("s", steps))).runs
    assert (runs.summary.tolist(), runs.compacted.tolist()) == ([False, True, False], [False, False, True])
    assert runs.fired_at[2] == 9100


HOUR = {"cache_creation_input_tokens": 300, "cache_creation": {"ephemeral_1h_input_tokens": 200}}
LOOP = [{"type": "message", "input_tokens": load, "output_tokens": 5} for load in (400, 600)]


@pytest.mark.parametrize(
    ("agent", "extra", "counts"),
    [
        ("claude-code", HOUR, [1000, 10, 300, 200, 0]),
        ("claude-code", {"iterations": LOOP}, [600, 5, 0, 0, 400]),
        ("codex", {"cache_write_input_tokens": 300, "total_tokens": 1010}, [1000, 10, 300, 0, 0]),
        ("pi", {"cache_write_tokens": 300, "reasoning_tokens": 4}, [1000, 10, 300, 0, 0]),
        ("mini", {"prompt_tokens_details": {"cache_creation_tokens": 300}}, [1000, 10, 300, 0, 0]),
        ("opencode", {"cache_write_tokens": 300, "reasoning_tokens": 4}, [1300, 14, 300, 0, 0]),
    ],
)
def test_each_agents_own_counts_in_a_trajectory(tmp_path, agent, extra, counts):
    steps = [step(1, 1000, extra, metrics={"cached_tokens": 600})]
    runs = dataset(write(tmp_path, "job.json", trajectory("s", steps, agent))).runs
    columns = (runs.load, runs.output, runs.cache_written, runs.cache_written_1h, runs.extra.load)
    assert [np.nansum(column) for column in columns] == counts


def test_what_is_typed_into_a_terminal_is_a_command():
    assert fetched("bash_command", {"keystrokes": "cat a.py\n"}, "/app") == fetched("read", sessions.READ, "")


def test_a_job_of_harbor_counts_each_call_and_each_trial_once(tmp_path):
    for n, name in enumerate(("a__1", "b__2", "c__3")):
        result = {"trial_name": name, "task_name": name[0], "agent_info": {}}
        write(tmp_path, f"{name}/result.json", result | {"verifier_result": {"rewards": {"reward": n % 2}}})
        write(tmp_path, f"{name}/agent/trajectory.json", trajectory(name, [step(1, 1000), step(2, 1500)]))
        tests = [{"name": name, "passed": True}, {"name": "other", "passed": False}]
        write(tmp_path, f"{name}/verifier/tests.json", tests)
    write(tmp_path, "a__1/agent/sessions/s.jsonl", sessions.claude_code())
    data = dataset(tmp_path)
    assert (by_run(data.runs), len(data.trials)) == ([[1000, 1500], [1000, 1500], [1000, 1500, 700]], 3)
    assert data.left_out == {"files that repeat another": 1, "unusable files in a folder": 3}
    assert sorted(each.agent for each in read_recordings([tmp_path])) == ["", "", *["claude-code"] * 2]
    found = fit(tmp_path, score="reward")
    assert (found.observations, found.failures) == (3, 2)


@pytest.mark.parametrize("given", [1495, 905])
def test_litellms_prompt_with_and_without_what_was_written_to_the_cache(tmp_path, given):
    events, messages = sessions.older_openhands(), sessions.chat()
    counts = usage(given, 900) | {"cache_creation_input_tokens": 590, "total_tokens": given + 10}
    events[-1]["tool_call_metadata"]["model_response"]["usage"] = messages[-1]["usage"] = counts
    for content in (events, {"trajectory_format": "mini-swe-agent-1", "messages": messages}):
        assert by_run(dataset(write(tmp_path, "job.json", content)).runs) == [[1000, 1495]]


def test_the_older_openhands_has_one_file_an_event_and_totals_for_a_plain_reply(tmp_path):
    def totals(prompt, output):
        return {
            "llm_metrics": {"accumulated_token_usage": {"prompt_tokens": prompt, "completion_tokens": output}}
        }

    asked, called, result, done = sessions.older_openhands()
    idle = [{"observation": "null", "extras": {}}] * 8
    condensed = {"action": "condensation", "args": {"summary": SUMMARY, "forgotten_event_ids": [9, 10]}}
    reply = {"action": "message", "args": {"content": "More."}}
    events = [asked, *idle, called | totals(1000, 10), result, done | totals(2500, 20)]
    events += [condensed | totals(2900, 120), reply | totals(3600, 130), reply | totals(5200, 150)]
    events = [{"source": "agent"} | each | {"id": n, "timestamp": stamp(n)} for n, each in enumerate(events)]
    for event in events:
        write(tmp_path, f"events/{event['id']}.json", event)
    write(tmp_path, "event_cache/0-25.json", events)
    data = dataset(tmp_path)
    assert (by_run(data.runs), data.runs.output.tolist()) == ([[1000, 1500, 400, 700]], [10, 10, 100, 10])
    assert (data.runs.load[data.runs.summary].tolist(), data.runs.model.values) == ([400], ["m"])
    assert (data.left_out, len(data.formats)) == ({"calls with no token count": 1}, 1)
    assert by_run(dataset(tmp_path, write(tmp_path, "copy.json", events)).runs) == [[1000, 1500, 400, 700]]


def test_a_reply_that_mini_swe_agent_could_not_parse_is_a_call(tmp_path):
    asked, called, result, done = sessions.chat()
    complaint = {"role": "user", "content": "Use a tool.", "extra": {"response": {"usage": usage(990)}}}
    run = {"trajectory_format": "mini-swe-agent-1.1", "messages": [asked, complaint, called, result, done]}
    path = write(tmp_path, "job.traj.json", run)
    assert by_run(dataset(path).runs) == [[990, 1000, 1500]]
    assert said(next(read_recordings([path]))) == [THE_JOB[0], Message("user", "Use a tool."), *THE_JOB[1:]]


def swe_attempt(task):
    history = [{"role": "user", "content": task}]
    steps = []
    for n in range(3):
        sent = [m | {"content": "Omitted."} if m["content"] == SOURCE else m for m in history[:-1]]
        steps.append({"response": f"ls {n}", "query": [*sent, history[-1]]})
        history += [{"role": "assistant", "content": f"ls {n}"}, {"role": "user", "content": SOURCE}]
    return {"trajectory": steps, "history": history, "info": {"model_stats": {"api_calls": 4}}}


def test_swe_agents_attempts_count_once_at_the_size_that_was_sent(tmp_path):
    attempts = [swe_attempt("t" * size) for size in (400, 800)]
    for n, attempt in enumerate(attempts):
        write(tmp_path, f"attempt_{n}/i.traj", json.dumps(attempt))
    write(
        tmp_path, "i.traj", json.dumps(attempts[1] | {"attempts": attempts, "info": {"best_attempt_idx": 1}})
    )
    write(tmp_path, "report.json", {"resolved_ids": ["i"]})
    data = dataset(tmp_path)
    assert (by_run(data.runs), data.left_out) == (
        [[100, 201, 204], [200, 301, 304]],
        {"calls with no token count": 2},
    )
    assert [each.succeeded for each in read_recordings([tmp_path])] == [None, True]


def test_tau2_as_a_folder_and_the_cache_in_the_providers_reply(tmp_path):
    results = sessions.tau2()
    run = results.pop("simulations")[0] | {"termination_reason": "user_stop"}
    last = run["messages"][-1]
    last |= {"usage": {"prompt_tokens": 1500}, "raw_data": {"model": "m", "usage": last["usage"]}}
    index = [{"id": "r", "task_id": "0", "trial": 0, "reward": 1.0}]
    write(tmp_path, "results.json", results | {"tasks": [], "simulation_index": index})
    write(tmp_path, "simulations/r.json", run)
    data = dataset(tmp_path)
    assert (by_run(data.runs), np.nansum(data.runs.cached), data.left_out) == ([[1000, 1500]], 900, {})
    assert (len(data.trials), said(next(read_recordings([tmp_path])))) == (1, THE_JOB)


def test_pis_calls_that_are_no_steps_are_billed(tmp_path):
    def counts(load):
        return {"input": load, "output": 100, "cacheRead": 0, "cacheWrite": 0}

    entries = sessions.pi()
    entries[3]["message"]["usage"] = counts(50)
    entries[5]["usage"] = counts(400)
    entries.append({"type": "usage", "kind": "cache_warm", "model": "other", "usage": counts(710)})
    prompt = {"role": "system", "content": "", "sections": {"preamble": "Be good."}}
    tools = [sessions.TOOLS[0]["function"]]
    entries.insert(1, {"type": "message", "message": prompt | {"toolsAdded": tools}})
    printed = [
        {"type": "compaction_end", "result": each} if each["type"] == "compaction" else each
        for each in entries
    ]
    printed = [each | {"type": "message_end"} if each["type"] == "message" else each for each in printed]
    paths = [write(tmp_path, "session.jsonl", entries), write(tmp_path, "printed.jsonl", printed)]
    for path in (*paths, tmp_path):
        runs = dataset(path).runs
        assert (by_run(runs), runs.summary.tolist()) == (
            [[1000, 1500, 400, 700]],
            [False, False, True, False],
        )
        assert (runs.extra.load.tolist(), runs.extra.model.values) == ([50, 710], ["m", "other"])
        first = next(read_recordings([path]))
        assert (first.messages[0], first.tools[0].name) == (Message("system", "Be good."), "read")


def test_the_history_that_gemini_cli_keeps_after_a_summary_holds_no_calls(tmp_path):
    def message(id, kind, words, load=None):
        return {"id": id, "type": kind, "content": text(words), "tokens": load and {"input": load}}

    summary = f"<state_snapshot>{SUMMARY}</state_snapshot>"
    kept = [("user", summary), ("gemini", "Got it."), ("user", "Next."), ("gemini", "Begun.")]
    rewritten = {"$set": {"messages": [message(f"new{n}", *each) for n, each in enumerate(kept)]}}
    later = [message("3", "user", "Next."), message("4", "gemini", "Begun.", 1600), rewritten]
    path = write(
        tmp_path, "s.jsonl", [*sessions.gemini_log(), *later, message("5", "gemini", DONE, 1300), rewritten]
    )
    data = dataset(path)
    assert (by_run(data.runs), data.left_out) == ([[1000, 1500, 1600, 1300]], {})
    assert data.runs.marked.tolist() == [False, False, False, True]
    before, after = read_recordings([path])
    assert (before.messages[0].content, after.messages[0].content) == (TASK, summary)
    assert [each.content for each in after.messages[1:]] == ["Next.", "Begun.", DONE]
