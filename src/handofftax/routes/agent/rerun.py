"""What a trial needs in order to run a tuned agent again: its command, its folder and its cases.

Anyone can send a study, so its command runs only if this user has named it for this very study.
"""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from handofftax.core.errors import BadInput
from handofftax.core.secrets import hide_json
from handofftax.routes.agent.agents import PLACEHOLDER, Agent, AgentSource, CommandAgent, make_agent
from handofftax.routes.agent.fingerprint import fingerprint_of_command
from handofftax.routes.agent.inputs import FilePath, read_cases, require_passable
from handofftax.routes.agent.store import TuningSetup, load_setup, save_setup
from handofftax.study.store import Study
from handofftax.study.trust import is_trusted, trust

_cases_with_keys: dict[Path, list[Any]] = {}
"""The cases of this program's tunings that could not be stored whole, by study."""


def remember(study: Study, setup: TuningSetup, cases_file: FilePath | None) -> TuningSetup:
    """Store a tuning that the user has just asked for in the current folder, and trust its command."""
    where = None if cases_file is None else _from_study(study, Path(cases_file).expanduser())
    setup = replace(setup, folder=_from_study(study, Path.cwd()), cases_file=where)
    hidden = hide_json(setup.cases)
    save_setup(study, replace(setup, cases=hidden, cases_hidden=hidden != setup.cases))
    if setup.command:
        trust(study.folder, _what_runs(load_setup(study)))
    if hidden != setup.cases:
        _cases_with_keys[study.folder.resolve()] = setup.cases
    return setup


def agent_to_run(study: Study, setup: TuningSetup, named: AgentSource | None, command_line: str) -> Agent:
    """Return the agent that the user named, which runs in the current folder, or else the trusted one.

    `command_line` is the trial as it was asked for, so that a refusal can say exactly what to type.
    """
    stored = load_setup(study)
    if named is not None:
        agent = make_agent(named)
        if isinstance(agent, CommandAgent) and stored.command and agent.is_named(stored.agent):
            stored = replace(stored, agent=agent.name, folder=_from_study(study, Path.cwd()))
            save_setup(study, stored)
            trust(study.folder, _what_runs(load_setup(study)))
        return agent
    if not setup.command:
        raise BadInput(
            "This study's agent is a Python function. Pass it again: handofftax.trial(study, command=agent)."
        )
    folder = (study.folder.resolve() / setup.folder).resolve() if "\0" not in setup.folder else Path()
    if key := PLACEHOLDER.search(setup.agent):
        why = f"This study's command holds a key, which was not stored. Run this, with the key for {key[0]}:"
    elif not is_trusted(study.folder, _what_runs(stored)):
        why = (
            "This study was made or kept elsewhere, so its command does not run until you name it. "
            "The command will be given the study's cases and policies. If you trust all of these, run this "
            "in the agent's folder:"
        )
    elif not folder.is_dir() or _is_another_checkout(setup, folder):
        why = f"This study's agent was tuned in {folder}. To test the one in the current folder, run:"
    else:
        return CommandAgent(setup.agent, str(folder))
    to_type = f"{command_line} --command {shlex.quote(setup.agent)}"
    raise BadInput(f"{_printable(why)}\n  {_printable(to_type)}", "untrusted")


def cases_to_run(study: Study, setup: TuningSetup, agent: Agent) -> list[Any]:
    """Return the study's cases, with any keys that were left out of them taken from where they came from."""
    cases = setup.cases
    if setup.cases_hidden:
        sources = [_cases_with_keys.get(study.folder.resolve(), [])]
        if setup.cases_file:
            with suppress(BadInput, ValueError):
                if (file := study.folder.resolve() / setup.cases_file).is_file():
                    sources.append(read_cases(file))
        cases = next((each for each in sources if hide_json(each) == setup.cases), [])
    if not cases:
        raise BadInput(
            "This study's cases hold keys, which were not stored, and their file is changed or gone. "
            "Run the same `tune` again, which reuses its stored runs, and then the trial. If the cases are a "
            "Python list, call both in one program."
        )
    if isinstance(agent, CommandAgent):
        require_passable(cases)
    return cases


def _from_study(study: Study, path: Path) -> str:
    try:
        return os.path.relpath(path.resolve(), study.folder.resolve())
    except ValueError:  # On Windows there is no path from one drive to another.
        return str(path.resolve())


def _what_runs(stored: TuningSetup) -> str:
    """Return all that the agent's process gets from a study, so that a swapped study is not trusted."""
    return json.dumps(msgspec.to_builtins([stored.agent, stored.folder, stored.cases, stored.search]))


def _is_another_checkout(setup: TuningSetup, folder: Path) -> bool:
    """Return whether the current folder has its own copy of the agent that was tuned in `folder`."""
    words = shlex.split(setup.agent)
    here, there = (fingerprint_of_command(words, each).script for each in (Path.cwd(), folder))
    if there is None:
        # A command such as `make agent` names no script, so only its own folder is sure to be right.
        return not Path.cwd().is_relative_to(folder)
    return here is not None and not here.samefile(there)


def _printable(text: str) -> str:
    """Show line breaks, escape codes and direction overrides, so that they cannot disguise a command."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
