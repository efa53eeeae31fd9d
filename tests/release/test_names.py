"""Every name that a release made public still exists, and can be called as it was.

`names.json` maps each import path to its parameters, or to null. Add to it; never take from it.
"""

import importlib
import inspect
import json
import pkgutil
from pathlib import Path

import pytest

import handofftax

NAMES = json.loads(Path(__file__).with_name("names.json").read_text())

ADAPTERS = ("langchain", "deepagents", "langgraph", "openai_agents", "pydantic_ai", "inspect_ai")
MODULES = (
    "handofftax",
    "handofftax.theory",
    "handofftax.integrations",
    *(f"handofftax.integrations.{name}" for name in ADAPTERS),
)


def module_of(path):
    return max((module for module in MODULES if path.startswith(f"{module}.")), key=len)


def exists(path):
    home, _, name = path.rpartition(".")
    if home in MODULES:
        module = importlib.import_module(home)
        return name in module.__all__ and hasattr(module, name)
    if not exists(home):
        return False
    owner = pkgutil.resolve_name(home)
    return hasattr(owner, name) or any(name in inspect.get_annotations(base) for base in owner.__mro__)


def breaks(released, today):
    """The ways in which a call that fitted the signature `released` may not fit `today`."""
    old = inspect.signature(eval(f"lambda {released[1:-1]}: None")).parameters
    new = [each for each in inspect.signature(today).parameters.values() if each.name not in ("self", "cls")]
    by_place = [each for each in new if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    by_name = {
        each.name: each for each in new if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }
    always_given = set()
    for place, was in enumerate(old.values()):
        if was.kind == was.VAR_KEYWORD:
            continue  # test_options.py tries each of these keywords.
        if was.kind == was.VAR_POSITIONAL:
            if not any(each.kind == was.kind for each in new):
                yield f"*{was.name} is gone"
            continue
        placed = by_place[place] if place < len(by_place) else None
        now = placed if was.kind == was.POSITIONAL_ONLY else by_name.get(was.name)
        if now is None:
            yield f"{was.name} is gone"
        elif was.kind == was.POSITIONAL_OR_KEYWORD and now is not placed:
            yield f"{was.name} has moved"
        elif was.default is was.empty:
            always_given.add(now.name)
    for each in (*by_place, *by_name.values()):
        if each.default is each.empty and each.name not in always_given:
            yield f"{each.name} is required"


@pytest.mark.parametrize("module", MODULES)
def test_every_released_name_exists_and_takes_its_parameters(module):
    names = {path: signature for path, signature in NAMES.items() if module_of(path) == module}
    assert names
    assert [path for path in names if not exists(path)] == []
    broken = {
        path: reasons
        for path, signature in names.items()
        if signature and (reasons := sorted(set(breaks(signature, pkgutil.resolve_name(path)))))
    }
    assert broken == {}


@pytest.mark.parametrize(
    ("today", "fits"),
    [
        (lambda a, b=1, *, c=2: None, True),
        (lambda a=0, b=1, d=3, *, e=4, c=2: None, True),
        (lambda a, *, c=2: None, False),
        (lambda a, b=1: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, d=3, b=1, *, c=2: None, False),
        (lambda a, /, b=1, *, c=2: None, False),
        (lambda a, b, *, c=2: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
    ],
)
def test_a_signature_may_grow_but_not_shrink(today, fits):
    assert (not list(breaks("(a, b=..., *, c=...)", today))) == fits


def test_theory_needs_no_import_of_its_own():
    assert handofftax.__getattr__("theory") is importlib.import_module("handofftax.theory")


def test_errors_are_caught_as_they_were():
    bad, stopped = handofftax.BadInput("Why."), handofftax.CannotFinish("Why.", "full")
    assert isinstance(bad, ValueError)
    assert all(isinstance(error, handofftax.HandoffTaxError) for error in (bad, stopped))
    assert (bad.message, bad.code, bad.exit_status) == ("Why.", "bad_input", 2)
    assert (stopped.message, stopped.code, stopped.exit_status) == ("Why.", "full", 1)
    assert issubclass(importlib.import_module("handofftax.integrations").PolicyWarning, Warning)
