import pytest

from handofftax import BadInput
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.data.recordings import Recording
from handofftax.tasks.recorded.scripts import scripts_of
from tests.routes.replay.desk import recorded_runs

ROUGH = (
    Message("tool", "A result whose call was compacted away.", tool_call_id="old"),
    Message(
        "assistant",
        "",
        (ToolCall("x", "mcp.read", '{"path": "a", "limit": 3}'), ToolCall("y", "ls", "{oops")),
    ),
    Message("user", "Hurry."),
    Message("tool", "text of a", tool_call_id="x"),
    Message("system", "A reminder."),
    Message("assistant", "", (ToolCall("x", "mcp.read", '{"path": "b"}'),)),
    Message("tool", "text of b", tool_call_id="x"),
    Message("assistant", " "),
    Message("assistant", "Done."),
    Message("assistant", "Really."),
)


def test_a_rough_transcript_becomes_a_valid_conversation_with_its_tools_rebuilt():
    scripts = scripts_of([Recording(run="r", messages=ROUGH)])
    (script,) = scripts.each
    assert "".join(message.role[0] for message in script.messages) == "suattuuataua"
    results = [(m.tool_call_id, m.content) for m in script.messages if m.role == "tool"]
    assert results == [("c00000001", "text of a"), ("c00000002", "(no result)"), ("c00000003", "text of b")]
    read = {tool.name: tool for tool in script.tools}["mcp_read"].parameters
    assert (read["properties"], read["required"]) == (
        {"path": {"type": "string"}, "limit": {"type": "number"}},
        ["path"],
    )
    assert (scripts.rebuilt_tools, scripts.stand_in_systems) == (1, 1)


def test_parallel_calls_that_share_an_id_keep_their_own_results():
    turn = Message("assistant", "", (ToolCall("0", "ls", "{}"), ToolCall("0", "pwd", "{}")))
    results = [Message("tool", str(number), tool_call_id="0") for number in range(8)]
    messages = [each for first in range(0, 8, 2) for each in (turn, *results[first : first + 2])]
    (script,) = scripts_of([Recording(run="r", messages=tuple(messages))]).each
    assert "".join(message.content for message in script.messages if message.role == "tool") == "01234567"


def test_given_instructions_and_tools_serve_where_the_transcript_has_none():
    tools = [Tool("mcp.read", "Read a file."), Tool("ls")]
    scripts = scripts_of([Recording(run="r", messages=ROUGH)], system="Be brief.", tools=tools)
    assert scripts.each[0].messages[0] == Message("system", "Be brief.")
    assert [tool.description for tool in scripts.each[0].tools] == ["Read a file.", ""]
    assert (scripts.rebuilt_tools, scripts.stand_in_systems) == (0, 0)


def test_runs_that_succeeded_come_first_and_shared_examples_are_kept():
    outcomes = [False, None, True, None, True]
    runs = [
        Recording(**vars(run) | {"succeeded": o}) for run, o in zip(recorded_runs(5), outcomes, strict=True)
    ]
    scripts = scripts_of(runs).each
    assert [outcomes[int(script.run)] for script in scripts] == [True, True, None, None, False]
    assert {(script.keep_first, len(script.actions)) for script in scripts} == {(6, 24)}


def test_runs_without_text_are_refused():
    with pytest.raises(BadInput, match="only token counts"):
        scripts_of([Recording(run="r", messages=ROUGH[:3])])
