"""A wrong Python argument raises BadInput, which names it, before anything is read or written."""

import inspect
import math
import pkgutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import handofftax
from handofftax import BadInput, Compactor, Episode, Policy, Step
from handofftax.cli import COMMANDS, execute
from handofftax.routes.steps.options import MeasureOptions

NEEDED = {
    "advise": {},
    "measure": {},
    "plan": {"source": "nowhere"},
    "trial": {"study": "nowhere"},
    "run": {"task": "nowhere", "policy": {"chunk": 2}},
    "fit": {"files": "nowhere"},
    "tune": {"command": "true", "cases": "nowhere"},
    "report": {"study": "nowhere"},
    "export": {"study": "nowhere"},
    "paper": {},
}
SWITCHES = {"dry_run", "progress", "no_cache", "same_task", "gate", "no_figures"}
LIMITS = {"timeout", "requests_per_minute", "tokens_per_minute"}
ANY_LIST = {("tune", "cases"), ("tune", "policies"), ("trial", "policies")}


@pytest.fixture(autouse=True)
def untouched_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert list(tmp_path.iterdir()) == []


def refusal(function, *arguments, **keywords):
    with pytest.raises(BadInput) as caught:
        function(*arguments, **keywords)
    assert isinstance(caught.value, TypeError), caught.value
    return caught.value.message


@pytest.mark.parametrize("name", COMMANDS)
def test_every_keyword_refuses_what_none_can_mean(name):
    function = getattr(handofftax, name)
    keywords = inspect.signature(function).parameters
    assert keywords
    for keyword in keywords:
        endless = -math.inf if keyword in LIMITS and name != "tune" else math.inf
        wrong = [object(), math.nan, endless, -1.5e301, b"3", "no" if keyword in SWITCHES else True]
        if (name, keyword) not in ANY_LIST and keyword != "prices":
            wrong += [[object()], [None]]
        for value in wrong:
            message = refusal(function, **NEEDED[name] | {keyword: value})
            assert keyword in message, (keyword, value)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_misspelt_keyword_gets_the_nearest(name):
    function = getattr(handofftax, name)
    last = [*inspect.signature(function).parameters][-1]
    assert f"Did you mean {last}?" in refusal(function, **NEEDED[name], **{last + last[-1]: 1})


@pytest.mark.parametrize("value", [None, 3, [3]])
@pytest.mark.parametrize("name", [name for name in COMMANDS if NEEDED[name]])
def test_a_wrong_positional_is_named(name, value):
    first, *rest = NEEDED[name]
    assert first in refusal(getattr(handofftax, name), value, **{each: NEEDED[name][each] for each in rest})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: handofftax.plan(), "source must be given"),
        (lambda: handofftax.plan("a", None), "not None"),
        (lambda: handofftax.run(), "task must be given"),
        (lambda: handofftax.advise("ledger", "sim/flat"), "Only task can be given by position"),
        (lambda: handofftax.paper("figures"), "Nothing can be given by position"),
        (lambda: handofftax.advise("ledger", task="rooms"), "task was given twice"),
        (lambda: handofftax.advise(objective="speed"), "one of success, step-accuracy, cost-per-success"),
        (lambda: handofftax.advise(depth=2.5), "depth must be a whole number of at least 1, not 2.5"),
        (lambda: handofftax.advise(timeout=0), "timeout must be a number above 0"),
        (lambda: handofftax.measure(probe="votes"), "probe must be one of samples"),
        (lambda: handofftax.export("a", to="yaml"), "to must be one of policy"),
        (lambda: Policy(strategy="summary"), "strategy must be one of note, reset, mask, state"),
        (lambda: Policy(votes=3, ensemble="openai/a"), "ensemble must be a list"),
        (lambda: Policy(chunk=True), "chunk must be a whole number"),
        (lambda: Step(3), "input must be text, not 3"),
        (lambda: Step("a", grade="exact"), "grade must be a function"),
        (lambda: Episode(3, []), "system must be text"),
        (lambda: Episode("a", Step("b")), "steps must be a list of Steps"),
        (lambda: Episode("a", ["b"]), "steps must be a list of Steps"),
        (lambda: Compactor(3), "A policy is"),
        (lambda: Compactor({"chunk": 2}, "gpt"), "write_note must be a function"),
        (lambda: Compactor({}, keep_first="1"), "keep_first must be"),
        (lambda: Compactor({}, note_models=["a"]), "note_models must be"),
    ],
)
def test_the_message_says_what_is_wanted(call, words):
    assert words in refusal(call)


@pytest.mark.parametrize("field", Policy.__struct_fields__)
def test_every_field_of_a_policy_is_checked(field):
    for value in (object(), math.nan, [3]):
        assert refusal(Policy, **{field: value}).startswith(field)


def test_a_header_is_never_repeated_in_a_refusal():
    for header in ("sk-secret", ["sk-secret", 3]):
        assert "sk-secret" not in refusal(handofftax.advise, header=header)


def test_options_are_read_parsed_and_written_as_given():
    options = MeasureOptions.parse(
        chunk=range(4, 0, -2), window="32k", depth=np.int64(5), set={"people": 3}, study=Path("s"), seed=None
    )
    assert (options.chunk, options.window, options.seed, options.dry_run) == ((2, 4), 32_000, None, False)
    assert type(options.depth) is int
    assert " ".join(options.words()) == "--chunk 4,2 --window 32k --depth 5 --set people=3 --study s"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_opens_with_a_few_flags(name, capsys):
    assert execute([name, "--help"]) == 0
    panels = [panel for panel in capsys.readouterr().out.split("╭─ ")[1:] if not panel.startswith("Input")]
    assert panels[0].startswith("Main options")
    assert 1 <= sum(line.lstrip("│ *").startswith("--") for line in panels[0].splitlines()) <= 8


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("langchain.HandoffMiddleware", None),
        ("deepagents.HandoffMiddleware", None),
        ("pydantic_ai.HandoffCapability", None),
        ("inspect_ai.Handoff", None),
        ("langgraph.HandoffModel", SimpleNamespace(invoke=print)),
        ("openai_agents.HandoffModel", "gpt-5-mini"),
    ],
)
def test_an_adapter_names_its_wrong_argument(path, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    adapter = pkgutil.resolve_name(f"handofftax.integrations.{path}")
    right = {"policy": {"chunk": 2}} | ({"model": model} if model else {})
    for keyword in (*right, "keep_first", "note_models"):
        assert keyword in refusal(adapter, **right | {keyword: 2.5})
