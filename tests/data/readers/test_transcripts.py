"""Agents' transcripts: their counts, their content, and what repeats or is damaged in them."""

import gzip
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from handofftax import BadInput, fit
from handofftax.core.messages import Message, ToolCall
from handofftax.data.readers.dataset import ReadOptions, read_dataset
from handofftax.data.readers.formats import is_transcripts
from handofftax.data.readers.replayable import read_recordings
from handofftax.data.readers.transcripts.fetches import fetched
from tests.data.readers import samples, sessions
from tests.data.readers.samples import DATA, codes, loads, needs_data, write
from tests.data.readers.sessions import claude_reply, claude_user, codex_count, codex_line, codex_says

THE_JOB = [
    Message("user", sessions.TASK),
    Message("assistant", "", (ToolCall("t1", "read", json.dumps(sessions.READ)),)),
    Message("tool", sessions.SOURCE, tool_call_id="t1"),
    Message("assistant", sessions.DONE),
]


def dataset(*paths):
    return read_dataset(paths, ReadOptions())


def by_run(runs):
    return sorted(part.tolist() for part in np.split(runs.load, np.flatnonzero(runs.starts)[1:]))


def said(recording):
    return [message for message in recording.messages if message.role != "system"]


def lines(entries):
    return "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)


@pytest.mark.parametrize("name", sessions.ONE_JOB)
def test_every_format_gives_the_same_counts_and_messages(tmp_path, name):
    path = write(tmp_path, name, sessions.ONE_JOB[name])
    data, compacts = dataset(path), name in sessions.COMPACTED
    steps = data.runs.take(~data.runs.summary)
    assert is_transcripts(path)
    assert is_transcripts(tmp_path)
    assert (by_run(steps), data.left_out) == ([[1000, 1500] + [700] * compacts], {})
    assert (np.nansum(steps.cached), set(steps.output), steps.estimated.any()) == (900, {10}, False)
    results = steps.results
    assert (results.call.tolist(), results.tokens.tolist(), results.reads.tolist()) == ([1], [100], [True])
    assert results.of[0] == fetched("", {"command": "cat a.py"}, "/app")[0]
    first, *later = read_recordings([path])
    assert (said(first), len(later)) == (THE_JOB, compacts)
    if compacts:
        assert (steps.marked.tolist(), steps.note_tokens[2]) == ([False, False, True], 100)
        assert [said(later[0])[n].content for n in (0, -1)] == [sessions.SUMMARY, "More."]
        assert later[0].run == first.run


SAVED = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "utf-16": lambda text: text.encode("utf-16"),
    "mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r"),
    "indented": lambda text: "".join(json.dumps(json.loads(x), indent=2) + "\n" for x in text.splitlines()),
    "a list": lambda text: json.dumps([json.loads(line) for line in text.splitlines()], indent=1),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", ["claude-job.jsonl", "codex-job.jsonl", "pi.jsonl"])
def test_however_it_was_saved(tmp_path, name, how):
    path = write(tmp_path, name, SAVED[how](lines(sessions.ONE_JOB[name])))
    data = dataset(path)
    assert (by_run(data.runs), data.left_out, is_transcripts(path)) == ([[1000, 1500, 700]], {}, True)
    assert said(next(read_recordings([path]))) == THE_JOB


def test_a_role_is_read_in_any_case_and_an_unknown_one_is_counted(tmp_path):
    messages = [message | {"role": f" {message['role'].title()}."} for message in sessions.chat()]
    path = write(tmp_path, "chat.jsonl", [{"messages": [*messages, {"role": "critic", "content": "No."}]}])
    data = dataset(path)
    assert (by_run(data.runs), data.left_out) == ([[1000, 1500]], {"messages with an unknown role": 1})
    assert said(next(read_recordings([path]))) == THE_JOB


def test_opencodes_and_codexs_unknown_roles_are_counted_too(tmp_path):
    export = sessions.opencode()
    export["messages"][1]["info"]["role"] = "Assistant"
    export["messages"][-1]["info"]["role"] = "asistant"
    data = dataset(write(tmp_path, "export.json", export))
    assert (by_run(data.runs), data.left_out) == ([[1000, 1500, 1200]], {"messages with an unknown role": 1})
    data = dataset(write(tmp_path, "codex.jsonl", [*sessions.codex(), codex_says("usr", "Go on.")]))
    assert data.left_out == {"messages with an unknown role": 1}


def test_swe_agents_history_and_its_configuration_as_text(tmp_path):
    asked, called, result, done = sessions.chat(counted=False)
    result = {"role": "tool", "content": result["content"], "tool_call_ids": ["t1"]}
    configuration = json.dumps({"agent": {"model": {"name": "m"}}})
    run = {"trajectory": [], "history": [asked, called, result, done], "replay_config": configuration}
    runs = dataset(path := write(tmp_path, "job.traj", json.dumps(run, indent=2))).runs
    assert (runs.model[0], runs.estimated.all(), runs.results.tokens.tolist()) == ("m", True, [100])
    assert 100 < runs.load[1] - runs.load[0] < 120
    assert said(next(read_recordings([path]))) == THE_JOB


def test_a_task_or_a_table_is_no_transcript(tmp_path):
    write(tmp_path, "task.jsonl", [{"input": "1+1", "target": "2"}, {"messages": sessions.chat()[:1]}])
    write(tmp_path, "task.csv", "input,target\n1+1,2\n")
    write(tmp_path, "samples.jsonl", samples.lm_eval())
    assert not any(map(is_transcripts, [tmp_path, *tmp_path.iterdir(), tmp_path / "absent", "ledger"]))


def test_what_the_files_say_of_a_compaction_and_of_the_agent(tmp_path):
    claude, codex, opencode = (
        dataset(write(tmp_path, n, sessions.ONE_JOB[n])).runs for n in list(sessions.COMPACTED)[:3]
    )
    assert [runs.program.values for runs in (claude, codex, opencode)] == [
        ["claude-code"],
        ["codex"],
        ["opencode"],
    ]
    assert (claude.manual[2], claude.fired_at[2], np.diff(claude.time).tolist()) == (True, 1510, [1, 1])
    assert (codex.window[0], codex.summary.any(), codex.manual.any()) == (9474, False, False)
    assert (opencode.load[opencode.summary].tolist(), opencode.manual.any()) == ([1200], False)


def test_codex_logs_a_summarys_call_only_when_it_wrote_the_summary_itself(tmp_path):
    start, after = sessions.codex()[:6], [codex_says("assistant", "More."), codex_count(700, 9000)]
    own = [
        codex_says("assistant", "Summary."),
        codex_count(1400, 2400, output=80),
        codex_line("compacted", message="S"),
    ]
    path = write(tmp_path, "own.jsonl", start + own + after)
    runs = dataset(path).runs
    assert (runs.summary.tolist(), runs.note_tokens[2]) == ([False, True, False], 80)
    assert said(next(read_recordings([path]))) == THE_JOB[:3]
    served = dataset(
        write(tmp_path, "served.jsonl", [*start, codex_line("compacted", message=""), *after])
    ).runs
    assert (served.summary.any(), served.marked.tolist()) == (False, [False, True])
    # The file was read before the cut, although no step saw it.
    assert runs.results.call.tolist() == served.results.call.tolist() == [0]


def test_a_fork_of_codex_counts_and_is_recorded_once(tmp_path):
    parent = sessions.codex()[:8]
    write(tmp_path, "parent.jsonl", parent)
    for name, load in (("a", 1600), ("b", 1700)):
        meta = codex_line("session_meta", id=name, forked_from_id="s", source={"subagent": {}})
        own = [codex_says("user", "Check."), codex_says("assistant", name), codex_count(load, 2500 + load)]
        write(tmp_path, f"{name}.jsonl", [meta, *parent, *own])
    write(tmp_path, "stranger.jsonl", [codex_line("session_meta", id="x"), codex_count(1000, 1000)])
    runs = dataset(tmp_path).runs
    assert by_run(runs) == [[1000], [1000, 1500], [1600], [1700]]
    assert runs.load[runs.side].tolist() == runs.load[runs.forked].tolist() == [1600, 1700]
    recorded = {each.run: [m.content for m in said(each)] for each in read_recordings([tmp_path])}
    assert recorded == {"s": [m.content for m in THE_JOB], "a": ["Check.", "a"], "b": ["Check.", "b"]}


def test_an_aside_or_a_resumed_session_takes_no_calls_from_the_main_run(tmp_path):
    main = [claude_reply(f"m{n}", 1000 * n, sessions.text("Yes."), second=n) for n in (1, 2, 3)]
    aside = [
        entry | {"isSidechain": True, "agentId": "btw"}
        for entry in [*main, claude_reply("x", 3100, second=4)]
    ]
    write(tmp_path, "a-aside.jsonl", aside)
    write(tmp_path, "b-earlier.jsonl", [entry | {"sessionId": "old"} for entry in main[:2]])
    write(tmp_path, "c-resumed.jsonl", main)
    runs = dataset(tmp_path).runs
    assert (by_run(runs), runs.load[runs.side].tolist()) == ([[1000, 2000, 3000], [3100]], [3100])
    assert [len(each.messages) for each in read_recordings([tmp_path])] == [3]


def test_a_load_is_one_prompt_and_the_bill_every_turn_of_a_servers_loop(tmp_path):
    def turn(read, written, kind="message", **more):
        counts = {"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        return counts | {
            "type": kind,
            "output_tokens": 5,
            "cache_creation": {"ephemeral_1h_input_tokens": written},
            **more,
        }

    turns = [turn(1000, 200), turn(0, 900, "advisor_message", model="wise"), turn(1200, 100)]
    entries = [claude_reply("a", 1000), claude_reply("b", 0, usage=turn(2200, 300) | {"iterations": turns})]
    runs = dataset(write(tmp_path, "s.jsonl", entries)).runs
    assert (runs.load.tolist(), runs.cache_written_1h.tolist()) == ([1000, 1300], [0, 100])
    assert (runs.extra.call.tolist(), runs.extra.load.tolist()) == ([1, 1], [1200, 900])
    assert runs.extra.model.values == ["m", "wise"]
    twice = runs.joined([runs, runs])
    assert twice.take(np.array([False, False, True, True])).extra.call.tolist() == [1, 1]


def test_clearing_old_results_is_no_compaction_and_a_rewind_starts_a_recording(tmp_path):
    entries = [
        claude_user("One.", uuid="u1"),
        claude_reply("a", 9000, sessions.text("1"), uuid="a"),
        claude_user("Two.", uuid="u2", parentUuid="a"),
        {"type": "system", "subtype": "microcompact_boundary", "sessionId": "s"},
        claude_reply("b", 4000, sessions.text("2"), uuid="b"),
        claude_user("Rather, three.", parentUuid="a"),
        claude_reply("c", 4000, sessions.text("3")),
    ]
    path = write(tmp_path, "s.jsonl", entries)
    assert not dataset(path).runs.compacted.any()
    assert [len(each.messages) for each in read_recordings([path])] == [4, 2]


def test_a_result_between_two_blocks_of_a_reply_follows_the_whole_reply(tmp_path):
    entries = []
    for id in "xy":
        entries.append(claude_reply("m", 1000, [{"type": "tool_use", "id": id, "name": "Bash", "input": {}}]))
        entries.append(claude_user([{"type": "tool_result", "tool_use_id": id, "is_error": id == "y"}]))
    (recording,) = read_recordings([write(tmp_path, "s.jsonl", entries)])
    shape = [(message.role, len(message.tool_calls), message.is_error) for message in recording.messages]
    assert shape == [("assistant", 2, False), ("tool", 0, False), ("tool", 0, True)]


def test_a_file_has_one_hash_however_it_is_read():
    same, reads = fetched("Read", {"file_path": "/app/src/a.py", "offset": 9}, "")
    assert reads
    for command in (
        "sed -n '1,9p;12p' src/a.py",
        "nl -ba ./src/a.py | head",
        "cd src && cat a.py 2>/dev/null",
    ):
        assert fetched("exec_command", {"cmd": command}, "/app") == (same, True)
    assert fetched("shell", {"command": ["sh", "-c", "cat a.py"], "workdir": "/app/src"}, "") == (same, True)
    assert fetched("Edit", {"file_path": "src/a.py"}, "/app") == (same, False)
    for command in ("sed -i s/a/b/ src/a.py", "cat > src/a.py <<EOF", "pytest src/a.py"):
        assert not fetched("Bash", {"command": command}, "/app")[1]
    assert fetched("Grep", {"pattern": "a", "path": "/app/src/a.py"}, "")[0] != same


def test_opencodes_database_is_read_while_open_and_left_as_it_was(tmp_path):
    path = tmp_path / "opencode.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE session(id, parent_id, directory, time_created);"
            "CREATE TABLE message(id, session_id, time_created, data);"
            "CREATE TABLE part(id, message_id, data);"
        )
        for session in ("s", "fork"):
            database.execute("INSERT INTO session VALUES (?, NULL, '/app', 0)", (session,))
            for message in sessions.opencode(session)["messages"]:
                id = message["info"].pop("id")
                database.execute(
                    "INSERT INTO message VALUES (?, ?, 0, ?)", (id, session, json.dumps(message["info"]))
                )
                database.executemany(
                    "INSERT INTO part VALUES (0, ?, ?)", [(id, json.dumps(p)) for p in message["parts"]]
                )
        database.execute("INSERT INTO part VALUES (1, 's1', '{torn')")
        database.commit()
        assert by_run(dataset(tmp_path).runs) == [[1000, 1500, 1200, 700]]
    before = path.read_bytes()
    assert (is_transcripts(path), dataset(path).left_out) == (True, {"damaged rows": 1})
    assert [said(each)[-1].content for each in read_recordings([path])] == [sessions.DONE, "More."]
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE t(x)")
    assert not is_transcripts(other)
    with pytest.raises(BadInput, match="not one of opencode"):
        dataset(other)


def test_a_conversations_folder_of_openhands(tmp_path):
    run = sessions.openhands()
    write(
        tmp_path,
        "base_state.json",
        {"agent": {"llm": {}}, "stats": {"usage_to_metrics": {"agent": run["metrics"]}}},
    )
    for n, event in enumerate(run["history"]):
        write(tmp_path, f"events/event-{n:05}-x.json", event)
    data = dataset(tmp_path)
    assert (by_run(data.runs), data.left_out, len(data.formats)) == ([[1000, 1500, 700]], {}, 1)


def test_without_usage_loads_are_estimated_and_that_is_said(tmp_path):
    history = [{"role": "system", "content": "s" * 4000}, *sessions.chat(counted=False)]
    history[3] = {"role": "tool", "content": sessions.SOURCE, "tool_call_ids": ["t1"]}
    path = write(tmp_path, "a__b-1.traj", json.dumps({"trajectory": [], "history": history}, indent=2))
    write(tmp_path, "report.json", {"resolved_ids": ["a__b-1"]})
    found = fit(tmp_path)
    assert (loads(found), "estimated_usage" in codes(found)) == ([[1004, 1111]], True)
    (recording,) = read_recordings([tmp_path])
    assert (said(recording), recording.succeeded) == (THE_JOB, True)
    assert dataset(path).runs.estimated.all()


def requests_of(run, steps):
    said = [{"role": "user", "content": f"Job {run}."}]
    for step in range(steps):
        said += [
            {"role": "assistant", "content": f"Step {step}."},
            {"role": "user", "content": "Go on. " * 50},
        ]
        yield {"messages": said[:]}


def test_a_log_of_requests_counts_each_call_once(tmp_path):
    in_turn = [
        line for lines in zip(*(requests_of(run, 5) for run in range(3)), strict=True) for line in lines
    ]
    data = dataset(path := write(tmp_path, "log.jsonl", in_turn))
    assert ([*map(len, by_run(data.runs))], data.left_out) == (
        [5] * 3,
        {"lines that a later one repeats": 12},
    )
    assert len(list(read_recordings([path]))) == 3


def test_runs_that_begin_alike_and_turns_that_are_each_graded_all_count(tmp_path):
    alike = [list(requests_of(0, steps))[-1] for steps in (4, 5, 6)]
    assert [*map(len, by_run(dataset(write(tmp_path, "runs.jsonl", alike)).runs))] == [4, 5, 6]
    graded = [line | {"correct": True} for line in requests_of(0, 5)]
    assert fit(write(tmp_path, "turns.jsonl", graded)).observations == 5


def test_a_table_with_messages_keeps_its_columns(tmp_path):
    rows = [
        {"id": n % 3, "messages": sessions.chat(), "tools": sessions.TOOLS, "arm": "ab"[n // 6], "won": n > 1}
        for n in range(12)
    ]
    path = write(tmp_path, "runs.jsonl", rows)
    found = fit(path, success="won")
    assert (found.observations, found.failures, len(found.comparisons), found.workload.runs) == (12, 2, 1, 12)
    assert found.samples is not None
    assert fit(path).observations == 0
    assert [tool.name for tool in next(read_recordings([path])).tools] == ["read"]


def test_an_outcome_counts_once_whatever_repeats_it(tmp_path):
    for name, resolved in (("a", True), ("b", False)):
        write(tmp_path, f"swe/{name}.traj.json", samples.mini_swe(name))
        write(tmp_path, f"swe/{name}.report.json", {name: {"resolved": resolved}})
    write(tmp_path, "swe/outcomes.csv", "instance_id,resolved\na,True\nb,False\n")
    write(tmp_path, "swe/report.json", {"resolved_ids": ["a"], "unresolved_ids": ["b"]})
    write(tmp_path, "swe/preds.json", {"a": {"instance_id": "a", "model_patch": "diff"}})
    for score in (None, "resolved"):
        found = fit(tmp_path / "swe", score=score)
        assert (found.observations, found.failures, found.workload.calls) == (2, 1, 4)
        assert any(w.code == "left_out" and "preds.json" in w.message for w in found.warnings)
    write(tmp_path, "inspect/log.json", samples.inspect_log())
    write(tmp_path, "inspect/log.eval", samples.inspect_archive())
    write(tmp_path, "tau/all.json", sessions.tau2())
    write(tmp_path, "tau/again.json", json.dumps(sessions.tau2(), indent=2))
    for folder in ("inspect", "tau"):
        found = fit(tmp_path / folder)
        assert (found.observations, loads(found)) == (1, [[1000, 1500]])


def test_damage_is_counted_and_named_and_stops_nothing_and_no_text_is_shown(tmp_path):
    whole = lines(sessions.claude_code()).splitlines(keepends=True)
    clipped = json.dumps(claude_reply("m4", 800, sessions.text("Half an emoji \ud83d"), second=4)) + "\n"
    torn = [
        whole[0][30:],
        *whole[:4],
        '{"type": "user", "secret": "sec\n',
        "\n",
        *whole[4:],
        clipped,
        whole[0][:-9],
    ]
    write(tmp_path, "torn.jsonl", "".join(torn))
    long = lines(claude_reply(f"g{n}", 1000 + n, sessionId="g") for n in range(5000))
    write(tmp_path, "short.jsonl.gz", (packed := gzip.compress(long.encode()))[: len(packed) // 2])
    write(tmp_path, "zeros.jsonl", b"\0" * 5000)
    write(tmp_path, "stray.json", {"a secret key": "secret"})
    found = fit(tmp_path)
    assert [1000, 1500, 700, 800] in loads(found)
    assert 1000 < found.workload.calls < 5000
    damage = {"damaged lines": 2, "last lines that were cut off": 1, "ends of damaged files": 1}
    assert found.left_out == damage | {"unusable files in a folder": 2}
    warned = " ".join(warning.message for warning in found.warnings)
    assert all(path.name in warned for path in tmp_path.iterdir())
    assert "secret" not in (str(found) + json.dumps(found.to_dict())).lower()
    assert fit(sorted(tmp_path.iterdir())).workload.calls == found.workload.calls


@needs_data
@pytest.mark.parametrize(
    ("name", "totals", "medians"),
    [
        ("claude-code-cli", (183, 16_176, 1_576_536_625, 173_215, 69), (41_471, 155_637, 51_665)),
        ("claude-code-git-sync", (29, 5082, 1_104_187_947, 625_949, 0), (28_983,)),
        ("codex-git-sync", (25, 2554, 301_632_954, 235_662, 10), (None, 228_419, 22_868)),
        ("pi", (2, 910, 103_909_434, 184_915, 2), (2231, 179_827, 27_178)),
        ("mini-swe-gemini3", (50, 2031, None, 77_390, 0), ()),
        ("tau-airline", (200, 2454, None, None, 0), ()),
    ],
)
def test_public_runs_against_values_counted_independently(name, totals, medians):
    runs = dataset(DATA / "transcripts" / name).runs
    if name == "claude-code-cli":  # The values are of the main threads.
        assert runs.side.sum() == 1606
        runs = runs.take(~runs.side)
    cuts = np.flatnonzero(runs.compacted)
    found = (runs.starts.sum(), len(runs.load), runs.load.sum(), runs.load.max(), len(cuts))
    assert tuple(None if right is None else own for own, right in zip(found, totals, strict=True)) == totals
    for rows, median in zip((runs.starts, cuts - 1, cuts), medians, strict=False):
        assert median is None or abs(np.median(runs.load[rows]) - median) <= 0.5


@needs_data
def test_public_forks_of_codex_each_read_alone():
    alone = [dataset(path).runs for path in (DATA / "transcripts" / "codex-git-sync").glob("*.gz")]
    assert (sum(len(runs.load) for runs in alone), sum(runs.marked.sum() for runs in alone)) == (3332, 11)
    assert np.median([runs.load[0] for runs in alone]) == 12_368
    together = dataset(DATA / "transcripts" / "codex-git-sync").runs
    assert (together.forked & together.starts).sum() == 8


@needs_data
def test_public_outcomes_and_tool_calls():
    mini, tau = (
        list(read_recordings([DATA / "transcripts" / n])) for n in ("mini-swe-gemini3", "tau-airline")
    )
    assert (len(mini), sum(each.succeeded for each in mini)) == (50, 39)
    assert (len(tau), sum(each.succeeded for each in tau)) == (200, 84)
    assert sum(len(message.tool_calls) for each in tau for message in each.messages) == 1164
    assert all(each.messages[0].role == "system" for each in mini + tau)
    assert dataset(DATA / "transcripts" / "pi").trials is None
