"""`advise TRANSCRIPTS --model`, through HTTP, against an agent whose truth is known."""

import json
import re

import pytest

import handofftax
from handofftax import BadInput
from handofftax.core.handoff import NOTE_PROMPTS
from handofftax.core.wire import chat
from handofftax.data.recordings import Recording
from handofftax.tasks.builtin.orders import TOOLS
from tests.models.server import Call, ChatServer
from tests.routes.replay.desk import DROPS, KEEPS, Desk, recorded_runs, write_runs
from tests.routes.replay.strict import MODELS, Strict, check
from tests.tasks.recorded.test_scripts import ROUGH


@pytest.fixture
def runs(tmp_path):
    return write_runs(tmp_path / "runs.jsonl", recorded_runs(10, step_tokens=400))


def advise(runs, server, **options):
    shared = {"model": "openai/x", "base_url": server.url, "budget": "50M", "prices": "3,15"}
    return handofftax.advise(runs, **{"study": runs.parent / "study"} | shared | options)


def test_the_prompt_that_keeps_the_facts_is_chosen_and_nothing_is_bought_twice(runs):
    with ChatServer(Desk()) as server:
        advice = advise(runs, server, note_prompt=[DROPS, KEEPS])
        sent = len(server.calls)
        again = advise(runs, server, note_prompt=[DROPS, KEEPS])
    shown = advice.to_dict()
    assert (shown["basis"], shown["verdict"], shown["choice"]["success"]) == ("replay", "undecided", None)
    keeps, drops = shown["replay"]["handoffs"]
    assert (keeps["policy"]["note_prompt"], keeps["changed"]["value"]) == (KEEPS, 0)
    assert drops["changed"]["low"] > 0.5 and drops["behind"]["low"] > 0.5
    assert shown["replay"]["noise"]["value"] == 0 and shown["replay"]["cuts"] >= 16
    assert [load["changed"]["value"] for load in shown["replay"]["loads"]] == [0, 0]
    assert advice.policy.note_prompt == KEEPS and advice.choice.changes
    assert advice.spent.calls == sent == len(server.calls)
    assert (again.replay.handoffs, again.thresholds) == (advice.replay.handoffs, advice.thresholds)
    assert handofftax.plan(advice.study).to_dict()["replay"] == again.to_dict()["replay"]
    assert json.loads(handofftax.export(advice.study).text)["note_prompt"] == KEEPS
    assert not advice.warns("cost_only") and advice.warns("proxy")


def test_a_note_that_loses_facts_is_asked_for_less_often_and_a_rotting_context_is_charged(runs):
    def chosen(name, desk, prompt):
        with ChatServer(desk) as server:
            return advise(runs, server, note_prompt=prompt, study=runs.parent / name)

    lossless, lossy = chosen("a", Desk(), KEEPS), chosen("b", Desk(), DROPS)
    assert lossy.choice.handoffs < lossless.choice.handoffs
    tax = lossy.replay.handoffs[0].changed.value
    for row in lossy.thresholds:
        assert row.changed.value == pytest.approx(tax * row.handoffs / lossy.runs)
    assert all(row.changed.value == 0 for row in lossless.thresholds)
    write_runs(runs, recorded_runs(24, step_tokens=400))
    rotting = chosen("c", Desk(rots_above=12_000), DROPS)
    assert rotting.thresholds[-1].handoffs == 0 and rotting.thresholds[-1].changed.low > 0
    assert lossy.thresholds[-1].changed.high == 0


def test_facts_that_a_note_only_thinks_aloud_are_lost_as_they_would_be_in_production(runs):
    def musing(call):
        if not call.last.startswith("NOTE"):
            return Desk()(call)
        note, _ = Desk().act([message.get("content") or "" for message in call.messages])
        return f"<analysis>{note}</analysis>\n<summary>{note.splitlines()[0]}</summary>"

    with ChatServer(musing) as server:
        (handoff,) = advise(runs, server, note_prompt=KEEPS).replay.handoffs
    assert handoff.changed.low > 0.5


def test_the_report_quotes_a_changed_action_beside_its_note_as_text(runs):
    def hostile(call):
        if not call.last.startswith("NOTE"):
            return Desk()(call)
        note, _ = Desk().act([message.get("content") or "" for message in call.messages])
        return f"<script>alert(1)</script> {note}"

    with ChatServer(hostile) as server:
        page = runs.parent.joinpath(advise(runs, server, note_prompt=DROPS).report).read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script>alert" not in page
    assert "X000" in page and "What a handoff changes" in page


def test_a_dry_run_counts_the_calls_and_sends_nothing(runs):
    with ChatServer(Desk()) as server:
        outlay = advise(runs, server, note_prompt=KEEPS, dry_run=True, lookahead=4)
        assert not server.calls and not (runs.parent / "study").exists()
        few = write_runs(runs, recorded_runs(6))
        planned = advise(few, server, note_prompt=KEEPS, dry_run=True)
        spent = advise(few, server, note_prompt=KEEPS).spent
    assert f"would go to openai/x at {server.url}" in outlay.remark
    assert planned.calls == spent.calls


@pytest.mark.parametrize("budget", ["2usd", "700k"])
def test_a_small_budget_buys_the_whole_cuts_that_its_dry_run_says(runs, budget):
    options = {"note_prompt": [KEEPS, DROPS], "budget": budget}
    with ChatServer(Desk()) as server:
        whole = advise(runs, server, **options | {"budget": "50M"}, dry_run=True)
        planned = advise(runs, server, **options, dry_run=True)
        advice, sent = advise(runs, server, **options), len(server.calls)
        again, left = advise(runs, server, **options), advise(runs, server, **options, dry_run=True)
        rest = advise(runs, server, **options | {"budget": "50M"}, dry_run=True)
    found, cuts = advice.replay, int(re.search(rf"{budget} buys (\d+) cuts of 8 runs", planned.remark)[1])
    assert advice.warns("budget") and (found.runs, found.cuts) == (8, pytest.approx(cuts, abs=2))
    assert planned.calls == pytest.approx(sent, rel=0.2) and planned.calls < whole.calls / 2
    assert all(
        each.usd <= 2 if "usd" in budget else each.tokens <= 700_000 for each in (planned, advice.spent)
    )
    assert again.replay.handoffs == found.handoffs and len(server.calls) == sent
    assert (left.calls, rest.calls) == (0, whole.calls - sent)


def test_a_dry_run_names_the_budget_that_would_show_an_effect(runs):
    with ChatServer(Desk()) as server:
        remark = advise(runs, server, note_prompt=KEEPS, budget="0.01usd", dry_run=True).remark
        enough = re.search(r"buys 0 cuts .* takes 6 runs, or about (\S+usd)", remark)[1]
        assert "of 6 runs" in advise(runs, server, note_prompt=KEEPS, budget=enough, dry_run=True).remark


def test_a_replay_goes_on_while_only_the_curve_is_in_doubt(tmp_path):
    def forgets_when_padded(call):
        return "I am lost." if '"p00000001"' in json.dumps(call.messages) else Desk()(call)

    runs = write_runs(tmp_path / "runs.jsonl", recorded_runs(24, depth=40))
    with ChatServer(forgets_when_padded) as server:
        found = advise(runs, server, note_prompt=KEEPS).replay
    assert found.runs == 16 and [each.changed.low > 0.5 for each in found.loads] == [True, True]


def test_the_user_is_told_where_the_text_goes_before_it_does(runs, capsys):
    said_by_then = []

    def listening(call):
        said_by_then.append(capsys.readouterr().err if not call.number else "")
        return Desk()(call)

    with ChatServer(listening) as server:
        measured = handofftax.measure(
            runs,
            model="openai/x",
            base_url=server.url,
            budget="600k",
            note_prompt=KEEPS,
            study=runs.parent / "s",
        )
    assert f"will go to openai/x at {server.url}, and will be kept in" in said_by_then[0]
    assert measured.budget_reached and measured.to_dict()["replay"]["cuts"] > 0
    assert handofftax.plan(measured.study).basis == "replay"


def test_what_a_transcript_omits_is_rebuilt_or_given(tmp_path):
    bare = tmp_path / "bare.jsonl"
    lines = (json.dumps({"messages": chat.encode_messages(run.messages[1:])}) for run in recorded_runs(3))
    bare.write_text("\n".join(lines))
    (tools := tmp_path / "tools.json").write_text(json.dumps(chat.encode_tools(TOOLS)))
    with ChatServer(Desk()) as server:
        rebuilt = advise(bare, server, note_prompt=KEEPS)
        given = advise(bare, server, note_prompt=KEEPS, tools=tools, system="Be brief.", study=tmp_path / "b")
    assert [each.code for each in rebuilt.warnings].count("rebuilt") == 2 and not given.warns("rebuilt")
    assert server.calls[-1].messages[0]["content"] == "Be brief."
    assert server.calls[-1].body["tools"] == chat.encode_tools(TOOLS)


@pytest.mark.parametrize("model", MODELS)
def test_rough_transcripts_are_valid_requests_on_every_protocol(tmp_path, model):
    rough = [Recording(run="", messages=(*each.messages[:14], *ROUGH * 3)) for each in recorded_runs(3)]
    runs, strict = write_runs(tmp_path / "runs.jsonl", rough), Strict()
    with ChatServer(strict) as server:
        options = {"keep_recent": "0,2", "strategy": "note,mask,reset", "lookahead": 2, "window": "1M"}
        advice = advise(runs, server, model=model, base_url=server.origin + MODELS[model], **options)
    assert strict.faults == [] and len(server.calls) > 100
    assert {each.policy.note_prompt for each in advice.replay.handoffs} == {None, *NOTE_PROMPTS.values()}


def test_the_strict_server_can_refuse():
    orphan = [{"role": "user", "content": "Go."}, {"role": "tool", "content": "Done.", "tool_call_id": "a"}]
    with pytest.raises(AssertionError, match="a result without its call"):
        check(Call(0, "/v1/chat/completions", {}, {"model": "x", "messages": orphan}, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": None, "model": "ollama/x:cloud"}, "Nothing is sent to ollama/x:cloud without"),
        ({"lookahead": 30}, "No run has 33 steps"),
        ({"target": 0.9}, "--target does not apply to transcripts"),
    ],
)
def test_a_replay_that_cannot_work_is_refused_before_anything_is_sent(runs, options, message):
    with ChatServer() as server, pytest.raises(BadInput, match=message):
        advise(runs, server, **options)
    assert not server.calls and not (runs.parent / "study").exists()


def test_a_task_takes_one_kind_of_note(tmp_path):
    with pytest.raises(BadInput, match="A task is measured under one --note-prompt"):
        handofftax.measure("ledger", model="sim/flat", note_prompt=["a", "b"], study=tmp_path)
