"""Each coding agent's setting, read back by that agent's own rule."""

import ast
import json
import tomllib

import pytest

from handofftax import BadInput, Policy, export
from handofftax.cli import execute
from handofftax.integrations.settings import AGENTS

WINDOW = 400_000


def opencode(text):
    found = json.loads(text)
    return found["provider"]["p"]["models"]["m"]["limit"]["input"] - found["compaction"]["reserved"]


def goose(text):
    found = {name: float(value) for name, value in (line.split(": ") for line in text.splitlines())}
    share = found.get("GOOSE_AUTO_COMPACT_THRESHOLD", 0.8)
    return min(found["GOOSE_AUTO_COMPACT_TOKEN_LIMIT"], share * WINDOW)


def openhands(text):
    return next(
        each.value.value for each in ast.parse(text).body[1].value.keywords if each.arg == "max_tokens"
    )


FIRES_AT = {
    "claude-code": lambda text: json.loads(text)["autoCompactWindow"] - 33_000,
    "codex": lambda text: tomllib.loads(text)["model_auto_compact_token_limit"],
    "opencode": opencode,
    "gemini-cli": lambda text: json.loads(text)["model"]["compressionThreshold"] * 1_048_576,
    "goose": goose,
    "pi": lambda text: WINDOW - json.loads(text)["compaction"]["modelOverrides"]["p/m"]["reserveTokens"],
    "openhands": openhands,
    "openai": lambda text: json.loads(text)["context_management"][0]["compact_threshold"],
}


def exported(agent, **policy):
    return export(Policy(**policy), to=agent, window=WINDOW, model="p/m")


def said(result):
    return " ".join(warning.message for warning in result.warnings)


@pytest.mark.parametrize("size", [90_000, 340_000])
@pytest.mark.parametrize("agent", AGENTS)
def test_the_agent_compacts_where_the_policy_says(agent, size):
    result = exported(agent, compact_at_tokens=size)
    assert (FIRES_AT[agent](result.text), result.warnings) == (pytest.approx(size), ())


@pytest.mark.parametrize(
    ("agent", "asked", "allowed"),
    [
        ("claude-code", 40_000, 67_000),
        ("codex", 390_000, 360_000),
        ("pi", 8000, 20_001),
        ("openai", 500, 1000),
    ],
)
def test_a_threshold_past_the_agents_limit_is_refused(agent, asked, allowed):
    with pytest.raises(BadInput, match=f"than {allowed:,} tokens"):
        exported(agent, compact_at_tokens=asked)
    assert FIRES_AT[agent](exported(agent, compact_at_tokens=allowed).text) == allowed


@pytest.mark.parametrize("agent", AGENTS)
def test_what_an_agent_cannot_apply_is_refused_by_name(agent):
    for name, value in {"strategy": "mask", "keep_recent": 4, "options": {"workers": 4}, "votes": 3}.items():
        with pytest.raises(BadInput, match=name):
            exported(agent, compact_at_tokens=90_000, **{name: value})
    if AGENTS[agent].takes_prompt:
        assert (
            "List the files." in exported(agent, compact_at_tokens=90_000, note_prompt="List the files.").text
        )
    else:
        with pytest.raises(BadInput, match="note_prompt"):
            exported(agent, compact_at_tokens=90_000, note_prompt="List the files.")
    assert "keeps its own default" in said(exported(agent))
    with pytest.raises(BadInput, match="counts tokens, not steps"):
        exported(agent, chunk=5)


def test_gooses_share_of_an_unknown_window_is_named():
    assert "80% of the window" in said(export(Policy(compact_at_tokens=190_000), to="goose"))


def test_a_prompt_stays_text():
    prompt = 'Say "all".\n[table]\nx = \\ \x7f \x1b é 😀'
    codex, other = (
        exported(to, compact_at_tokens=90_000, note_prompt=prompt) for to in ("codex", "opencode")
    )
    assert tomllib.loads(codex.text)["compact_prompt"] == prompt
    assert json.loads(other.text)["agent"]["compaction"]["prompt"] == prompt


@pytest.mark.parametrize("agent", ["opencode", "pi"])
def test_a_reserve_needs_the_window(agent):
    with pytest.raises(BadInput, match="--window"):
        export(Policy(compact_at_tokens=90_000), to=agent)


def test_standard_output_is_the_setting_alone(capsys):
    assert execute(["export", '{"compact_at_tokens": 67000, "note_tokens": 900}', "--to", "claude-code"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out) == {"autoCompactWindow": 100_000}
    assert "note_tokens" in printed.err


@pytest.mark.parametrize("agent", ["opencode", "pi"])
def test_a_setting_that_could_harm_other_models_needs_its_model(agent):
    with pytest.raises(BadInput, match="--model PROVIDER/NAME"):
        export(Policy(compact_at_tokens=90_000), to=agent, window=WINDOW)


def test_opencodes_global_reserve_stays_at_its_default():
    assert json.loads(exported("opencode", compact_at_tokens=90_000).text)["compaction"] == {
        "reserved": 20_000
    }


def test_claude_codes_entry_for_the_model_is_set_too():
    text = export(Policy(compact_at_tokens=67_000), to="claude-code", model="anthropic/claude-opus-5-5").text
    entry = {"autoCompactWindow": 100_000}
    assert json.loads(text) == entry | {"modelSettings": {"claude-opus-5-5": entry}}
