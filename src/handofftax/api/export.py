"""`export`: a study's policy, profile or calls, or the lines to paste into a framework or an agent."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handofftax.advice.profile_file import profile_to_dict
from handofftax.advice.recorded.tariffs import spellings
from handofftax.advice.results import Advice, AgentPolicy
from handofftax.api.options import ExportOptions
from handofftax.api.plan import advice_for, require_a_goal
from handofftax.api.public import public
from handofftax.api.writing import FileKind, opening_of, require_writable, write_lines
from handofftax.core.blocks import Block, Verbatim, cautions
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.core.prices import listed_window
from handofftax.data import files
from handofftax.data.files.writers import inert
from handofftax.integrations.policies import is_for_records, load_policy
from handofftax.integrations.settings import AGENTS, setting, with_keys
from handofftax.integrations.snippets import snippet
from handofftax.options.kinds import as_path
from handofftax.options.shared import PlanOptions
from handofftax.reporting.words.advice import purpose
from handofftax.routes import routes_in
from handofftax.study.configuration import load_configuration
from handofftax.study.store import Study

_WORTH_REPEATING = ("simulated", "borrowed", "too_weak", "extrapolated", "cost_only", "proxy")


@dataclass(frozen=True, kw_only=True)
class Export(Displayable):
    """A policy, a profile, calls or code, from `export`.

    Attributes:
        to: What was asked for.
        text: What was exported. Empty for calls that went to a file, since they may be many.
        out: The file that was written, if any.
        warnings: Those of the plan's that still matter where the policy is used.
        purpose: The goal and the job that the policy was chosen for. Empty if it was given as it is.
    """

    to: str
    text: str
    out: Path | None = None
    warnings: tuple[Caveat, ...] = ()
    purpose: str = ""

    def to_dict(self) -> dict[str, Any]:
        if self.to in ("policy", "profile"):
            return dict(json.loads(self.text))
        written = {"to": self.to, "out": self.out and str(self.out)}
        if self.to == "calls":
            return written if self.out else {"calls": [json.loads(line) for line in self.text.splitlines()]}
        return written | {"code": self.text}

    def blocks(self) -> list[Block]:
        return [*cautions(self.warnings), Verbatim(f"Wrote {self.out}" if self.out else self.text.rstrip())]


def export_with(options: ExportOptions) -> Export:
    """Export a setting, code, a profile or the calls.

    `study` may also be a profile or a policy. Calls are JSON Lines, or CSV where `out` ends in `.csv`.
    """
    study, to, out = options.study, options.to, options.out
    if to == "calls":
        target = out and require_writable(out, _is_calls, unless=[study])
        return _calls(as_path("study", study), options.config, target)

    shaping, chosen_for = PlanOptions.of(options).changed(window=None), ""
    if policy := _as_policy(study):
        shaping.refuse(shaping.given, "A policy is exported as it is, so it takes no {}.")
        text, warnings = _text(options, policy, None)
    else:
        assert not isinstance(study, Policy)
        advice = advice_for(study, PlanOptions.of(options))
        text, warnings = _from_advice(options, advice)
        chosen_for = "" if to == "profile" else purpose(advice)
    text = text.rstrip("\n") + "\n"
    if target := out and require_writable(out, _kind_of(to, text), unless=[study]):
        write_lines(target, [text])
    return Export(to=to, text=text, out=target, warnings=warnings, purpose=chosen_for)


def _kind_of(to: str, text: str) -> FileKind:
    """Return the test of whether a file may be replaced by this export.

    Code and settings may hold the user's own lines, so they are replaced only if just numbers differ.
    """

    def is_same_kind(path: Path) -> bool:
        if to not in ("policy", "profile"):
            shapes = (re.sub(rb"[\d\s,.]+", b"", each) for each in (path.read_bytes(), text.encode()))
            return len(set(shapes)) == 1
        try:
            keys = files.read_struct(path, dict[str, Any]).keys()
        except BadInput:
            return False
        if to == "profile":
            return {"version", "curve", "job"} <= keys
        return {"version", "note_tokens"} <= keys <= set(Policy.__struct_fields__)

    return is_same_kind


def _is_calls(path: Path) -> bool:
    """Return whether a file holds exported calls or a tuned agent's runs, going by its first columns."""
    row = opening_of(path).partition(b"\n")[0]
    names = re.findall(rb'"(\w+)":' if row.startswith(b"{") else rb"\w+", row)
    return names[:4] == [b"model", b"id", b"job", b"design"] or names[:2] == [b"round", b"case"]


def _as_policy(source: object) -> Policy | None:
    """Return the source as a policy, or None if it is a profile, which is known by its curve."""
    if isinstance(source, Policy):
        return source
    content = source
    if isinstance(source, str | os.PathLike):
        typed = isinstance(source, str) and source.lstrip().startswith("{")
        try:
            content = (
                files.parse_json(str(source), "")
                if typed
                else files.read_struct(Path(source), dict[str, Any])
            )
        except (BadInput, OSError, ValueError, RuntimeError):
            return None  # It is a study, or else reading it as a profile says what is wrong.
    if not isinstance(content, Mapping):
        return None
    names = {files.field_name(str(name)) for name in content}
    is_policy = not names & {"curve", "draws"} and (
        not names or names & (set(Policy.__struct_fields__) - {"version"})
    )
    return load_policy(content) if is_policy else None


def _from_advice(options: ExportOptions, advice: Advice) -> tuple[str, tuple[Caveat, ...]]:
    kept = tuple(caveat for caveat in advice.warnings if caveat.code in _WORTH_REPEATING)
    if options.to == "profile":
        # The bill of recorded runs stays in their study, so their profile is of a typical job of equal steps.
        profile = advice.profile.changed(recorded=None) if advice.by_the_bill else advice.profile
        content = profile_to_dict(profile, advice.goal, advice.spent, advice.label)
        if advice.warns("default_depth"):
            del content["job"]["depth"]
        return json.dumps(content, indent=1), kept
    require_a_goal(advice, PlanOptions.of(options))
    own = advice.details.for_agent(options.to) if options.to in AGENTS else None
    if own is None and options.to in AGENTS and advice.terms.agent:
        message = (
            f"The saving was forecast for another agent. For this one, advise with --agent {options.to}."
        )
        kept += (Caveat("borrowed", message),)
    text, warnings = _text(options, *(own or AgentPolicy(advice.policy, advice.window)))
    return text, (*kept, *warnings)


def _text(
    options: ExportOptions,
    policy: Policy,
    window: int | None,
    model: str | None = None,
    keys: Mapping[str, object] | None = None,
) -> tuple[str, tuple[Caveat, ...]]:
    if options.to == "profile":
        raise BadInput("A profile holds a curve, and this source has none. Export it --to policy.")
    if options.to == "policy":
        return json.dumps(policy.to_dict(), indent=2), ()
    if is_for_records(policy):
        raise BadInput(
            "This policy is for independent records, and no setting applies it. Export it --to policy, "
            "and give that file to `handofftax run`."
        )
    listed = next(filter(None, map(listed_window, spellings(options.model or ""))), None)
    if options.model and options.to in AGENTS:
        window = options.window or AGENTS[options.to].window_for(options.model, listed, window, model)
    else:
        window = options.window or listed or window
    if options.to not in AGENTS:
        return snippet(options.to, policy, window), ()
    made = setting(options.to, policy, window, options.model or model)
    return with_keys(made.text, keys) if keys else made.text, made.warnings


export = public("export", export_with)


def _calls(folder: str | Path, config: str | None, target: Path | None) -> Export:
    with Study.open(folder) as study:
        calls = _records(study, config)
        if target is None:
            return Export(to="calls", text="".join(_json_lines(calls)))
        as_table = target.suffix.lower() == ".csv"
        lines = _csv_lines(calls) if as_table else _json_lines(calls)
        return Export(to="calls", text="", out=write_lines(target, lines, private=True))


def _records(study: Study, config: str | None) -> Iterable[dict[str, Any]]:
    for route in routes_in(study):
        if (rows := route.rows(study, config)) is not None:
            return rows
    configuration = load_configuration(study, config)
    model = configuration.settings.model.name
    return ({"model": model, **call} for call in study.every_call(configuration.name))


def _json_lines(calls: Iterable[Mapping[str, object]]) -> Iterator[str]:
    return (json.dumps(call) + "\n" for call in calls)


def _csv_lines(calls: Iterable[Mapping[str, object]]) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    for number, call in enumerate(calls):
        if number == 0:
            yield "\ufeff"  # Without it, Excel reads UTF-8 as something else.
            writer.writerow(call)
        writer.writerow(map(inert, call.values()))
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()
