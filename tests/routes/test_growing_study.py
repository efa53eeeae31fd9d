"""A study of transcripts reads only what is new, keeps what is gone, and can be pooled with others."""

import gzip
import json
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import islice

import pytest

import handofftax
from handofftax.advice.workload import encode_runs
from handofftax.data.readers import formats, summaries
from handofftax.data.readers.transcripts.vocabulary import project_name
from handofftax.routes.transcripts import ROUTE, collection
from handofftax.routes.transcripts.options import TranscriptOptions
from handofftax.study.store import Study
from tests.data.readers.test_todays_agents import codex, codex_steps, save, stamp

DAY = 86_400
KILLED_AT = """
import os, sqlite3, sys, handofftax
connect, seen = sqlite3.connect, []
def watch(statement):
    seen.append(sys.argv[1] in statement)
    if sum(seen) == int(sys.argv[2]):
        os.kill(os.getpid(), 9)
def watched(*arguments, **keywords):
    (database := connect(*arguments, **keywords)).set_trace_callback(watch)
    return database
sqlite3.connect = watched
handofftax.advise("runs", study="study")
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(collection, "_SETTLING_NANOSECONDS", 0)


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that were read."""
    names, read = [], formats.read
    monkeypatch.setattr(formats, "read", lambda name: names.append(name.rpartition("/")[2]) or read(name))
    return names


def step(session, name, n, *, start=0, tool="Read", agent=None, folder="/home/ada/shop", **given):
    """One call of Claude Code, whose load is 20,000 tokens and 1,000 more for each before it."""
    common = {"sessionId": session, "isSidechain": bool(agent), "agentId": agent, "cwd": folder}
    common["timestamp"] = stamp(start + 10 * n)
    use = {"type": "tool_use", "id": f"t{name}{n}", "name": tool, "input": {"file_path": "plans.py"} | given}
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 19_000 + 1000 * n, "output_tokens": 100}
    reply = {"id": f"m{name}{n}", "model": "claude-opus-4-6", "content": [use], "usage": usage}
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": "merger " * 40}
    return [
        common | {"type": "assistant", "message": reply},
        common | {"type": "user", "message": {"content": [result]}},
    ]


def session(name, steps, *, of=None, **facts):
    return [line for n in range(steps) for line in step(of or name, name, n, **facts)]


def relayed(lines, agent, delegation):
    """A sub-agent's lines as its parent's file has them."""
    return [
        {"type": "progress", "sessionId": line["sessionId"], "parentToolUseID": delegation}
        | {"data": {"type": "agent_progress", "agentId": agent, "message": line}}
        for line in lines
    ]


def chat(steps):
    """A transcript whose calls have no ids and no times."""
    turn = [{"role": "user", "content": "Go on. " * 50}, {"role": "assistant", "content": "Done."}]
    return [{"messages": turn * steps}]


def read(*paths, study, **options):
    """Return the runs that the study is left with, and the warnings. Nothing is forecast."""
    more = {"more": paths[1:]} if paths[1:] else {}
    ROUTE.measure(TranscriptOptions.parse(task=paths[0], study=study, **more, **options))
    with Study.open(study) as opened:
        workload = opened.workload()
    return workload.runs, workload.stated.warnings


def same(first, second):
    return encode_runs(first[0]) == encode_runs(second[0]) and first[1] == second[1]


def answer(*paths, **options):
    found = handofftax.advise(*paths, **options).to_dict()
    return {
        key: found[key] for key in found.keys() - {"study", "report", "paths", "next_steps", "by_the_bill"}
    }


def change(files, rng, name):
    """Make one thing happen to the transcripts, which are lists of lines by path."""
    old = rng.choice(sorted(files) or [""])
    what = rng.choice(["new", "codex", "grow", "grow", "fork", "delegate", "rewrite", "cut"])
    lines = files.get(old, [])
    own, done = lines and lines[0].get("sessionId"), sum(line["type"] == "assistant" for line in lines)
    if what == "codex":
        past = [*codex_steps("shared", [1000, 2000]), *codex_steps(name, [rng.randint(3000, 9000)], 3000)]
        files[f"codex/{name}.jsonl"] = codex(name, *past, forked_from_id="origin")
    elif what == "new" or not own:
        files[f"{rng.choice('pq')}/{name}.jsonl"] = session(
            name, rng.randint(1, 6), start=rng.choice([0, DAY])
        )
    elif what == "grow":
        files[old] = lines + step(own, name, done, start=2 * DAY)[: rng.randint(1, 2)]
    elif what == "fork":
        past = [line | {"sessionId": name} for line in lines]
        files[f"p/{name}.jsonl"] = past + step(name, name, done, start=2 * DAY) * rng.randint(0, 1)
    elif what == "delegate":
        work = session(name, 3, of=own, agent=name, start=5)
        files[old] = lines + relayed(work[:4], name, "t")
        files |= {f"p/{own}/subagents/agent-{name}.jsonl": work} if rng.random() < 0.5 else {}
    elif what == "rewrite":
        files[old] = session(name, done or 1)
    else:
        files[old] = lines[: max(len(lines) // 2, 1)]


def claude_ids(lines):
    entries = (line["data"]["message"] if line["type"] == "progress" else line for line in lines)
    return {entry["message"]["id"] for entry in entries if entry["type"] == "assistant"}


@pytest.mark.parametrize("seed", range(6))
def test_reading_again_gives_what_a_fresh_read_of_every_file_ever_seen_gives(tmp_path, seed):
    rng, files, gone = random.Random(seed), {}, {}
    for turn in range(10):
        before = dict(files)
        if len(files) > 1 and rng.random() < 0.5:
            name = rng.choice(sorted(files))
            gone[name] = files.pop(name)
            (tmp_path / "runs" / name).unlink()
        for n in range(rng.randint(1, 3)):
            change(files, rng, f"s{turn}x{n}")
        for name, lines in (gone | files).items():
            save(tmp_path / f"all{turn}" / name, lines)
            if name in files and lines != before.get(name):
                save(tmp_path / "runs" / name, lines)
        again = read("runs", study="study")
        assert same(again, read(f"all{turn}", study=f"fresh{turn}"))
        ids = set().union(*map(claude_ids, (gone | files).values()))
        assert again[0].program.holds(lambda name: name == "claude-code").sum() == len(ids)


def test_the_whole_answer_stays_when_every_file_is_gone(tmp_path):
    for n in range(4):
        save(tmp_path / f"runs/s{n}.jsonl", session(f"s{n}", 120, start=n * DAY))
    first = answer("runs")
    for file in (tmp_path / "runs").iterdir():
        file.unlink()
    assert answer("runs") == first and first["total_usd"] > 0
    (tmp_path / "runs").rmdir()
    assert answer("studies/transcripts-runs/study.sqlite", study="copy") == first


def test_only_new_and_changed_files_are_read_until_the_readers_change(tmp_path, opened, monkeypatch):
    for name in "abc":
        save(tmp_path / f"runs/{name}.jsonl", session(name, 3))
    save(tmp_path / "runs/settings.json", [{"theme": "dark"}])
    first = read("runs", study="study")
    opened.clear()
    assert same(read("runs", study="study"), first) and opened == []
    save(tmp_path / "runs/b.jsonl", session("b", 4))
    save(tmp_path / "runs/d.jsonl", session("d", 3))
    (tmp_path / "runs/c.jsonl").unlink()
    second = read("runs", study="study")
    assert (sorted(opened), len(second[0].load)) == (["b.jsonl", "d.jsonl"], 13)
    opened.clear()
    monkeypatch.setattr(collection, "readers_version", lambda: "a later one")
    assert same(read("runs", study="study"), second)
    assert sorted(opened) == ["a.jsonl", "b.jsonl", "d.jsonl", "settings.json"]


def test_a_file_that_is_moved_or_compressed_counts_once_and_one_that_is_emptied_not_at_all(tmp_path):
    for name in "abc":
        save(tmp_path / f"runs/{name}.jsonl", chat(ord(name) - 94))
    first = read("runs", study="study")
    (tmp_path / "runs/a.jsonl").rename(tmp_path / "runs/moved.jsonl")
    (tmp_path / "runs/b.jsonl.gz").write_bytes(gzip.compress((tmp_path / "runs/b.jsonl").read_bytes()))
    (tmp_path / "runs/b.jsonl").unlink()
    assert same(read("runs", study="study"), first)
    (tmp_path / "runs/c.jsonl").write_text("")
    assert same(read("runs", study="study"), read("runs", study="fresh"))


def test_rows_that_are_only_in_a_databases_log_are_found(tmp_path):
    tables = "session(id, parent_id, directory, time_created)", "part(id, message_id, data)"
    with closing(sqlite3.connect(tmp_path / "opencode.db", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        for table in (*tables, "message(id, session_id, time_created, data)"):
            database.execute(f"CREATE TABLE {table}")
        database.execute("INSERT INTO session VALUES ('s', NULL, '/srv/shop', 1)")
        for n in (1, 2):
            reply = {"role": "assistant", "time": {"created": n}, "tokens": {"input": 1000 * n}}
            database.execute("INSERT INTO message VALUES (?, 's', ?, ?)", (n, n, json.dumps(reply)))
            assert len(read("opencode.db", study="study")[0].load) == n


def test_selecting_runs_loses_none(tmp_path):
    save(tmp_path / "runs/p/old.jsonl", session("old", 3))
    save(tmp_path / "runs/q/new.jsonl", session("new", 4, start=10 * DAY))
    save(tmp_path / "other/s.jsonl", session("s", 5))
    assert len(read("runs", study="study", since="2026-12-05")[0].load) == 4
    (tmp_path / "runs/p/old.jsonl").unlink()
    sources = ("other", "runs/p", "runs/q/new.jsonl", "runs", "study")
    assert [len(read(source, study="study")[0].load) for source in sources] == [5, 3, 4, 7, 12]


@pytest.mark.parametrize(
    ("statement", "count"), [("INSERT INTO transcripts", 2), ("INTO documents", 1), ("INTO documents", 2)]
)
def test_a_kill_loses_nothing_and_doubles_nothing(tmp_path, statement, count):
    for name in "abc":
        save(tmp_path / f"runs/{name}.jsonl", session(name, 3))
    read("runs", study="study")
    for name in "bcd":
        save(tmp_path / f"runs/{name}.jsonl", session(name, 5))
    fresh = read("runs", study="fresh")
    (tmp_path / "runs/a.jsonl").unlink()
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, statement, str(count)], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert same(read("runs", study="study"), fresh)


def test_pooling_counts_a_shared_run_once_though_one_copy_has_grown(tmp_path):
    save(tmp_path / "ada/shared.jsonl", session("shared", 3)[:-1])
    save(tmp_path / "ada/own.jsonl", session("ada", 4))
    save(tmp_path / "ada/chat.jsonl", chat(2))
    save(tmp_path / "bob/copy.jsonl", session("shared", 6))
    save(tmp_path / "bob/own.jsonl", session("bob", 5, folder="/Users/bob/bank"))
    for name in ("ada", "bob"):
        read(name, study=f"{name}.study")
    save(tmp_path / "ada/chat.jsonl", chat(3))
    runs = read("ada", "bob", study="fresh")[0]
    assert (len(runs.load), sorted(runs.project.values)) == (18, ["", "bank", "shop"])
    shutil.rmtree("bob")
    for order in (1, -1):
        pooled = read(*["ada.study", "bob.study", "ada"][::order], study=f"team{order}")[0]
        assert encode_runs(pooled) == encode_runs(runs)
    read("ada", study="ada.study")
    # Pools may hold each other, and then they stop growing.
    for _ in range(2):
        assert encode_runs(read("ada.study", "bob.study", "team1", study="ada.study")[0]) == encode_runs(runs)
        assert encode_runs(read("ada.study", study="team1")[0]) == encode_runs(runs)


def test_different_runs_at_one_path_are_both_counted(tmp_path):
    for steps, name in enumerate(("ada", "bob"), 2):
        save(tmp_path / "out/chat.jsonl", [{"system": name * steps * 9} | chat(steps)[0]])
        read("out", study=name)
    runs = read("ada", "bob", study="team")[0]
    assert (runs.starts.sum(), len(runs.load)) == (2, 5)


def test_a_study_that_cannot_be_pooled_or_replayed_says_why(tmp_path):
    save(tmp_path / "runs/a.jsonl", session("a", 3))
    (tmp_path / "calls.csv").write_text("conversation,prompt_tokens\na,1000\na,2000\n")
    read("runs", study="study")
    read("runs", "calls.csv", study="mixed")
    with Study.open("empty", write=True):
        pass
    for paths, options, words in [
        (["study", "empty"], {}, "empty has no runs that can be pooled"),
        (["study", "mixed"], {}, "mixed has runs from tables"),
        (["study"], {"model": "sim"}, "no text to replay"),
    ]:
        with pytest.raises(handofftax.BadInput, match=words):
            handofftax.advise(*paths, study="team", **options)


@pytest.mark.parametrize("column", ["transcripts SET summary", "arrays SET body"])
def test_damaged_runs_are_called_that(tmp_path, column):
    save(tmp_path / "runs/a.jsonl", session("a", 3))
    read("runs", study="study")
    with closing(sqlite3.connect("study/study.sqlite", isolation_level=None)) as database:
        database.execute(f"UPDATE {column} = substr({column.split()[-1]}, 1, 99)")
    with pytest.raises(handofftax.BadInput, match="is damaged"):
        handofftax.plan("study") if "arrays" in column else handofftax.advise("study")


def test_a_study_holds_the_projects_name_and_no_other_word(tmp_path):
    lines = session("secretsession", 2, tool="mcp__secretserver__query", folder="/home/secretuser/shop")
    lines += step("secretsession", "x", 2, tool="Task", subagent_type="secretreviewer")
    lines += relayed(
        session("y", 2, of="secretsession", agent="secretagent", tool="Secrettool"), "secretagent", "tx2"
    )
    save(tmp_path / "runs/secretfolder/a.jsonl", lines)
    save(tmp_path / "runs/secretfolder/secretchat.jsonl", chat(2))
    save(tmp_path / "runs/secretfolder/notes.json", [{"secretkey": "secretvalue"}])
    runs = read("runs", study="study")[0]
    assert sorted(runs.results.tool.values) == ["MCP tools", "other tools"]
    assert sorted(runs.agent_type.values) == ["", "custom"]
    names = [getattr(runs, name).values for name in ("project", "agent", "session", "model")]
    stored = (tmp_path / "study/study.sqlite").read_bytes().lower() + repr(names).encode()
    assert b"shop" in stored and not any(word in stored for word in (b"secret", b"merger", b"plans.py"))


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("/home/ada", "~"),
        ("C:\\Users\\ada\\", "~"),
        ("D:\\work\\shop", "shop"),
        ("/a/shop/.claude/worktrees/b", "shop"),
    ],
)
def test_a_project_is_named_after_its_folder_and_never_after_its_user(folder, name):
    assert project_name(folder) == name


def test_a_sub_agent_is_billed_once_wherever_it_is_logged(tmp_path):
    work = session("w", 5, of="s", agent="a1", start=25, folder="/home/ada/shop/tests")
    main = [*session("s", 2), *step("s", "s", 2, tool="Agent", subagent_type="Explore")]
    for case in ("relayed", "both", "own"):
        save(tmp_path / case / "s.jsonl", main + relayed(work, "a1", "ts2") * (case != "own"))
    for case in ("both", "own"):
        save(tmp_path / case / "s/subagents/agent-a1.jsonl", work)
    save(tmp_path / "own/s/subagents/agent-a1.meta.json", [{"agentType": "Explore"}])
    # Opus costs $5 for a million fresh tokens, $0.50 for cached ones and $25 for output.
    usd = [(1000 * 5 + (19_000 + 1000 * n) * 0.5 + 100 * 25) / 1e6 for n in range(5)]
    for case in ("relayed", "both", "own"):
        advice = handofftax.advise(case, study=f"{case}.study")
        assert (advice.subagents.runs, advice.subagents.usd) == (1, pytest.approx(sum(usd)))
        assert advice.total_usd == pytest.approx(sum(usd) + sum(usd[:3]))
        runs, warnings = read(case, study=f"{case}.study")
        assert (set(runs.agent_type.take(runs.side).values), runs.project.values) == ({"Explore"}, ["shop"])
        assert not warnings


@pytest.mark.parametrize("python", [sys.executable, "/bin/false", "/absent"])
def test_other_processes_read_what_this_one_would(tmp_path, monkeypatch, opened, python):
    for n in range(5):
        save(tmp_path / f"runs/s{n}.jsonl", session(f"s{n}", n + 2))
    save(tmp_path / "runs/chat.jsonl", chat(2))
    (tmp_path / "runs/torn.json").write_text("{")
    alone = read("runs", study="alone")
    opened.clear()
    monkeypatch.setattr(summaries, "BYTES_A_PROCESS", 1)
    monkeypatch.setattr(summaries, "usable_cores", lambda: 2)
    monkeypatch.setattr(sys, "executable", python)
    # This process would otherwise take all seven files before the other had started.
    taken_from = summaries._taken_from
    monkeypatch.setattr(summaries, "_taken_from", lambda *queue: islice(taken_from(*queue), 4))
    assert same(read("runs", study="together"), alone)
    assert len(opened) == (7 if python in ("/bin/false", "/absent") else 4)
