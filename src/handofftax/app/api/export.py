"""`export`: a study's policy, profile or calls, or the lines to paste into a framework."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handofftax.app.api.arguments import as_path, public
from handofftax.app.api.options import ExportOptions, PlanOptions
from handofftax.app.api.plan import advice_for
from handofftax.app.api.writing import require_writable, write_lines
from handofftax.app.report.blocks import Block, Verbatim, cautions
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.inference.profile_file import profile_to_dict
from handofftax.integrations.snippets import snippet
from handofftax.jobs import tune as tuning
from handofftax.jobs.configuration import load_configuration
from handofftax.jobs.study import Study

_WORTH_REPEATING = ("simulated", "borrowed", "too_weak", "extrapolated")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠")


@dataclass(frozen=True, kw_only=True)
class Export(Displayable):
    """A policy, a profile, calls or code, from `export`.

    Attributes:
        to: What was asked for.
        text: What was exported. Empty for calls that went to a file, since they may be many.
        out: The file that was written, if any.
        warnings: Those of the plan's that still matter where the policy is used.
    """

    to: str
    text: str
    out: Path | None = None
    warnings: tuple[Caveat, ...] = ()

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
    """`study` may also be a profile file. Calls are JSON Lines, or CSV where `out` ends in `.csv`."""
    study, to, out = options.study, options.to, options.out
    target = None if out is None else require_writable(out, unless=[study])
    if to == "calls":
        return _calls(as_path("study", study), options.config, target)

    advice = advice_for(study, PlanOptions.of(options))
    if to == "policy":
        text = json.dumps(advice.policy.to_dict(), indent=2)
    elif to == "profile":
        text = json.dumps(profile_to_dict(advice.profile, advice.goal, advice.spent, advice.label), indent=1)
    else:
        text = snippet(to, advice.policy, advice.window)
    text = text.rstrip("\n") + "\n"
    if target is not None:
        write_lines(target, [text])
    warnings = tuple(caveat for caveat in advice.warnings if caveat.code in _WORTH_REPEATING)
    return Export(to=to, text=text, out=target, warnings=warnings)


export = public(ExportOptions, export_with)


def _calls(folder: str | Path, config: str | None, target: Path | None) -> Export:
    with Study.open(folder) as study:
        calls = _records(study, config)
        if target is None:
            return Export(to="calls", text="".join(_json_lines(calls)))
        as_table = target.suffix.lower() == ".csv"
        lines = _csv_lines(calls) if as_table else _json_lines(calls)
        return Export(to="calls", text="", out=write_lines(target, lines))


def _records(study: Study, config: str | None) -> Iterable[dict[str, Any]]:
    """A tuned study never sees an agent's calls, so it gives its runs."""
    if tuning.is_tuned(study):
        return tuning.every_run(study)
    configuration = load_configuration(study, config)
    model = configuration.settings.model.name
    return ({"model": model, **call} for call in study.every_call(configuration.name))


def _json_lines(calls: Iterable[Mapping[str, object]]) -> Iterator[str]:
    return (json.dumps(call) + "\n" for call in calls)


def _csv_lines(calls: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    for number, call in enumerate(calls):
        if number == 0:
            yield "\ufeff"  # Without it, Excel reads UTF-8 as something else.
            writer.writerow(call)
        writer.writerow(map(_inert, call.values()))
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def _inert(value: object) -> object:
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(value)
    risky = isinstance(value, str) and (
        value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
    )
    return f"'{value}" if risky else value
