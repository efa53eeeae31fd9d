"""What recent versions of the agents log: tiers, usage records, new tables, and ids that mislead."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import handofftax
from handofftax.advice.recorded.tariffs import list_price, price_list_for, with_assumed_cache
from handofftax.core import prices
from handofftax.data.readers import formats
from handofftax.data.readers.dataset import ReadOptions, read_dataset
from handofftax.data.readers.replayable import read_recordings
from handofftax.data.readers.transcripts.fetches import fetched


def stamp(seconds):
    return (datetime(2026, 12, 1, tzinfo=UTC) + timedelta(seconds=seconds)).isoformat()


def save(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def read(folder):
    return read_dataset([folder], ReadOptions())


def billed(folder, given=None):
    runs = read(folder).runs
    price_list, warnings = price_list_for(runs, given and prices.parse(given))
    return price_list.usd(runs), [each.code for each in warnings]


def claude(
    name="s", loads=(20_000, 30_000, 40_000), *, model="claude-opus-4-6", id=None, times=None, **usage
):
    """Each prompt reads the one before it from the cache, and writes the rest."""
    common = {"sessionId": name, "isSidechain": False}
    lines = [common | {"type": "user", "message": {"content": "Start."}}]
    for n, load in enumerate(loads):
        seen = loads[n - 1] if n and loads[n - 1] < load else 0
        if n and not seen:
            how = {"trigger": "auto", "precomputed": load > 50_000}
            lines.append(common | {"type": "system", "subtype": "compact_boundary", "compactMetadata": how})
        counts = {"cache_read_input_tokens": seen, "cache_creation_input_tokens": load - seen}
        use = {"type": "tool_use", "id": f"t{n}", "name": "Read", "input": {"file_path": f"f{n}"}}
        message = {"id": id or f"{name}{n}", "model": model, "content": [use]}
        message["usage"] = counts | {"output_tokens": 100} | usage
        result = {"type": "tool_result", "tool_use_id": f"t{n}", "content": "ok"}
        lines += [
            common | {"type": "assistant", "timestamp": stamp(times[n] if times else n), "message": message},
            common | {"type": "user", "message": {"content": [result]}},
        ]
    return lines


def entry(kind, **payload):
    return {"type": kind, "payload": payload}


def codex_steps(name, loads, total=0):
    for load in loads:
        total += load
        counts = {"input_tokens": load, "cached_input_tokens": 0, "output_tokens": 100}
        yield entry("response_item", type="function_call", call_id=f"{name}{load}", name="shell")
        yield entry("token_usage_record", response_id=f"r{load}", usage=counts)
        info = {"last_token_usage": counts, "total_token_usage": {"input_tokens": total}}
        yield entry("event_msg", type="token_count", info=info | {"model_context_window": 258_400})


def codex(name, *lines, **meta):
    return [entry("session_meta", id=name, **meta), entry("turn_context", model="gpt-5.5"), *lines]


STANDARD = (40_000 * 6.25 + 50_000 * 0.5 + 300 * 25) / 1e6


@pytest.mark.parametrize(
    ("usage", "times", "warnings"),
    [
        ({"speed": "standard", "service_tier": "standard", "inference_geo": "not_available"}, 1, []),
        ({"speed": "fast"}, 6, []),
        ({"inference_geo": "us"}, 1.1, []),
        ({"speed": "fast", "inference_geo": "us"}, 6.6, []),
        ({"speed": "warp"}, 1, ["no_price"]),
    ],
)
def test_a_call_is_billed_at_its_own_tier_or_the_result_says_that_it_is_not(tmp_path, usage, times, warnings):
    save(tmp_path / "s.jsonl", claude(**usage))
    assert billed(tmp_path) == (pytest.approx(times * STANDARD), warnings)


def test_codexs_tier_holds_from_where_it_is_set(tmp_path):
    tier = entry("event_msg", type="thread_settings_applied", thread_settings={"service_tier": "priority"})
    save(tmp_path / "r.jsonl", codex("a", *codex_steps("a", [1000]), tier, *codex_steps("a", [2000], 1000)))
    assert billed(tmp_path) == (pytest.approx((8000 + 2.5 * 13_000) / 1e6), [])


def test_the_host_in_a_models_name_sets_its_price():
    assert list_price("eu.anthropic.claude-opus-4-7").input == 5.5
    assert list_price("ollama/deepseek-r1:8b") is list_price("lmstudio/openai/gpt-oss-20b") is None
    assert list_price("claude-opus-5-6") is not None


@pytest.mark.parametrize("given", ["5,25", "5,25,cache_read=0.5", "5,25,cache_write=6.25"])
@pytest.mark.parametrize("model", ["claude-opus-4-6", "acme-large"])
def test_missing_cache_rates_are_taken_in_proportion(tmp_path, given, model):
    save(tmp_path / "s.jsonl", claude(model=model))
    guessed = model == "acme-large" and "cache_read" not in given
    assert billed(tmp_path, given) == (pytest.approx(STANDARD), ["no_cache_price"] * guessed)


@pytest.mark.parametrize(("model", "cached"), [("gpt-5", [0, 2000, 3000]), ("claude-opus-4-6", None)])
def test_a_provider_that_caches_unasked_is_taken_to_have_done_so(tmp_path, model, cached):
    rows = "".join(f"s,{n},{model},{1000 * n}\n" for n in (2, 3, 4))
    (tmp_path / "t.csv").write_text(f"session_id,step,model,prompt_tokens\n{rows}")
    runs, warnings = with_assumed_cache(read(tmp_path).runs)
    assert (runs.cached.tolist() if warnings else None) == cached


def test_replies_that_share_an_id_are_separate_calls_and_copies_are_not(tmp_path):
    for name, loads in (("a", (100, 200)), ("b", (110, 210, 310))):
        save(tmp_path / f"{name}.jsonl", claude(name, loads, id="relay"))
    save(tmp_path / "resumed.jsonl", claude("c", (100, 200, 300), id="relay"))
    assert sorted(read(tmp_path).runs.load) == [100, 110, 200, 210, 300, 310]


def test_a_spawned_copy_is_counted_once_and_twins_that_copy_nothing_twice(tmp_path):
    past = list(codex_steps("p", [1000, 2000]))
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "p"}}}
    save(tmp_path / "p.jsonl", codex("p", *past))
    save(tmp_path / "c.jsonl", codex("c", *past, *codex_steps("c", [3000], 3000), source=source))
    for twin in "xy":
        save(tmp_path / f"{twin}.jsonl", codex(twin, *codex_steps(twin, [500]), source=source))
    assert sorted(read(tmp_path).runs.load) == [500, 500, 1000, 2000, 3000]


def test_the_servers_summary_is_read_from_its_usage_record(tmp_path):
    record = entry("token_usage_record", response_id="c", usage={"input_tokens": 9500, "output_tokens": 6000})
    cut = [record, entry("compacted", message="", compaction_response_id="c")]
    lines = *codex_steps("a", [9000]), *cut, *codex_steps("a", [7000], 9000)
    save(tmp_path / "r.jsonl", codex("a", *lines, model_provider="openai"))
    data = read(tmp_path)
    runs = data.runs
    assert (runs.load.tolist(), runs.summary.tolist()) == ([9000, 9500, 7000], [False, True, False])
    assert (runs.note_tokens[2], runs.window[0], runs.server_compacts.all()) == (6000, 272_000, True)
    assert not data.left_out
    again = [json.loads(json.dumps(line).replace('"c"', '"d"')) for line in cut]
    save(tmp_path / "r.jsonl", codex("a", *lines, *again, *codex_steps("a", [6000], 16_000)))
    assert read(tmp_path).runs.summary.sum() == 2


def test_counts_in_a_record_of_an_unknown_kind_are_reported(tmp_path):
    usage = {"input_tokens": 77, "output_tokens": 7}
    save(tmp_path / "r.jsonl", codex("a", *codex_steps("a", [900]), entry("review", usage=usage)))
    progress = {"agentId": "a1", "message": {"type": "advisor", "message": {"id": "m", "usage": usage}}}
    more = [{"type": "advisor", "message": {"usage": usage}}, {"type": "progress", "data": progress}]
    save(tmp_path / "s.jsonl", [*claude(), *({"sessionId": "s"} | line for line in more)])
    assert read(tmp_path).left_out == {"records of an unknown kind that hold token counts": 3}


def test_a_compaction_in_a_long_pause_is_no_thresholds(tmp_path):
    loads = (300_000, 40_000, 900_000, 60_000, 905_000, 40_000)
    save(tmp_path / "s.jsonl", claude(loads=loads, times=(0, 9000, 9010, 9020, 9030, 20_000)))
    runs = read(tmp_path).runs
    assert runs.manual[runs.compacted].tolist() == [True, False, False]
    assert runs.precomputed[runs.compacted].tolist() == [False, True, False]


def test_a_message_typed_while_the_agent_works_is_the_users(tmp_path):
    lines, typed = claude(), {"type": "queued_command", "commandMode": "prompt", "prompt": "Use the other."}
    lines.insert(3, {"type": "attachment", "sessionId": "s", "attachment": typed})
    save(tmp_path / "s.jsonl", lines)
    (recording,) = read_recordings([tmp_path])
    assert [each.content for each in recording.messages if each.role == "user"] == [
        "Start.",
        "Use the other.",
    ]
    assert read(tmp_path).runs.after_user.tolist() == [True, True, False]


def test_output_that_was_logged_too_early_is_estimated(tmp_path):
    lines = claude(output_tokens=1)
    lines[1]["message"]["content"].append({"type": "text", "text": "word" * 1000})
    save(tmp_path / "s.jsonl", lines)
    data = read(tmp_path)
    assert data.runs.output[0] == pytest.approx(1000, abs=5)
    assert [each.code for each in data.warnings] == ["estimated_usage"]


def test_reads_inside_a_script_and_unknown_tools_count_as_reading():
    def script(command):
        return fetched("exec", {"input": f"await tools.exec_command({{cmd: {json.dumps(command)}}})"}, "/p")

    assert script('sed -n "1,9p" a.py') == fetched("Read", {"file_path": "a.py"}, "/p")
    assert script("pytest")[1] is fetched("TodoWrite", {"todos": []}, "")[1] is False
    assert fetched("mcp__db__query", {"sql": "select 1"}, "")[1] is True


@pytest.mark.parametrize("upgraded", [False, True])
def test_opencode_2s_tables_are_read(tmp_path, upgraded):
    model = {"providerID": "anthropic", "id": "claude-opus-5-5"}
    rows = [("assistant", 5000), ("compaction", 5500), ("assistant", 2000), ("future", 9)]
    with closing(sqlite3.connect(tmp_path / "opencode.db")) as db, db:
        db.execute("CREATE TABLE session_v2 (id, parent_id, directory, time_created)")
        db.execute("CREATE TABLE session_message (id, session_id, type, seq, data)")
        db.execute("INSERT INTO session_v2 VALUES ('new', NULL, '/p', 2)")
        for n, (kind, load) in enumerate(rows):
            data = {"model": model, "time": {"created": 10 + n}, "tokens": {"input": load, "output": 300}}
            db.execute(
                "INSERT INTO session_message VALUES (?, 'new', ?, ?, ?)", (n, kind, n, json.dumps(data))
            )
        if upgraded:
            db.execute("CREATE TABLE session (id, parent_id, directory, time_created)")
            db.execute("CREATE TABLE message (id, session_id, time_created, data)")
            db.execute("CREATE TABLE part (id, message_id, data)")
            for name in ("old", "new"):
                db.execute("INSERT INTO session VALUES (?, NULL, '/p', 1)", (name,))
                data = json.dumps({"role": "assistant", "tokens": {"input": 700}})
                db.execute("INSERT INTO message VALUES (?, ?, 1, ?)", (name, name, data))
    assert formats.is_transcripts(tmp_path)
    data = read(tmp_path)
    runs = data.runs
    assert sorted(runs.load) == [700] * upgraded + [2000, 5000, 5500]
    assert (runs.load[runs.summary].tolist(), runs.note_tokens[runs.compacted].tolist()) == ([5500], [300])
    assert data.left_out == {"records of an unknown kind that hold token counts": 1}


def test_a_harbor_job_names_its_agent_and_its_reward(tmp_path):
    for n in range(2):
        steps = [{"source": "agent", "metrics": {"prompt_tokens": load + n}} for load in (900, 9000, 2000)]
        run = {"schema_version": "ATIF-v1.7", "agent": {"name": "codex"}, "steps": steps}
        save(tmp_path / f"t{n}/agent/trajectory.json", [run])
        result = {"trial_name": f"t{n}", "task_name": "t", "agent_info": {}}
        save(
            tmp_path / f"t{n}/result.json", [result | {"verifier_result": {"rewards": {"reward": n, "n": 5}}}]
        )
    data = read(tmp_path)
    assert (list(data.runs.program.values), data.runs.compacted.sum(), len(data.trials)) == (["codex"], 2, 2)


def test_a_large_stray_and_a_file_that_vanishes_are_passed_over(tmp_path, monkeypatch):
    for name in "abc":
        save(tmp_path / f"{name}.jsonl", claude(name))
    (tmp_path / "out.json").write_text(json.dumps([{"id": 1, "name": "x" * 1000}] * 9000))
    opened, real = [], formats.read

    def read_as_the_agent_tidies(name):
        opened.append(name)
        (tmp_path / "c.jsonl").unlink(missing_ok=True)
        return real(name)

    monkeypatch.setattr(formats, "read", read_as_the_agent_tidies)
    data = read(tmp_path)
    assert (data.runs.starts.sum(), data.left_out) == (2, {"unusable files in a folder": 2})
    assert str(tmp_path / "out.json") not in opened


@pytest.mark.parametrize(("provider", "window"), [("openai-codex", 272_000), ("some-gateway", None)])
def test_pis_reserve_counts_down_from_its_own_window(tmp_path, provider, window):
    lines = [{"type": "session", "id": "p", "cwd": "w", "timestamp": stamp(0)}]
    for n in range(100):
        usage = {"input": 2000, "cacheRead": 8000 + 2000 * n, "output": 100}
        message = {"role": "assistant", "provider": provider, "model": "gpt-6-sol", "usage": usage}
        lines.append({"type": "message", "timestamp": stamp(n), "message": message})
    save(tmp_path / "in/p.jsonl", lines)
    advice = handofftax.advise(tmp_path / "in", study=tmp_path / "s", reread_tokens=0).to_dict()
    assert advice["window"] == window
    if window:
        own = {"reserveTokens": window - advice["choice"]["policy"]["compact_at_tokens"]}
        wanted = {"compaction": {"modelOverrides": {"openai-codex/gpt-6-sol": own}}}
        assert json.loads(advice["setting"]["text"]) == wanted
    else:
        assert advice["setting"] is None


def test_a_replay_resumes_on_the_runs_that_it_began_with(tmp_path):
    def write(name, steps):
        save(tmp_path / f"in/{name}.jsonl", claude(name, range(20_000, 20_000 + 100 * steps, 100)))

    def replay(folder="in", **more):
        return handofftax.advise(
            tmp_path / folder, model="sim/flat", budget="9M", study=tmp_path / "s", **more
        ).to_dict()

    write("a", 10)
    write("b", 11)
    first = replay()
    write("a", 14)
    (tmp_path / "in/b.jsonl").unlink()
    assert replay(dry_run=True)["calls"] == 0 < replay(dry_run=True, lookahead=6)["calls"]
    again = replay()
    assert (again["spent"], again["replay"]["handoffs"]) == (first["spent"], first["replay"]["handoffs"])
    assert any("runs that it began with" in each["message"] for each in again["warnings"])
    assert handofftax.advise(tmp_path / "in", study=tmp_path / "s").basis == "replay"
    save(tmp_path / "other/c.jsonl", claude("c", range(100, 1300, 100)))
    for dry_run in (True, False):
        with pytest.raises(handofftax.BadInput, match="never pooled"):
            replay("other", dry_run=dry_run)
