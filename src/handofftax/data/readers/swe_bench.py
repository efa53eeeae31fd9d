"""The report of SWE-bench's harness, which gives the outcomes that trajectories lack."""

from __future__ import annotations

from collections.abc import Iterable

from handofftax.data.readers.fields import Object, as_list, as_text
from handofftax.data.readers.records import Reading, Score

FORMAT = "SWE-bench report"
_LISTS = {"resolved_ids": True, "unresolved_ids": False, "empty_patch_ids": False}


def matches(value: Object) -> bool:
    return isinstance(value.get("resolved_ids"), list)


def read(values: Iterable[Object], into: Reading) -> None:
    for report in values:
        for key, resolved in _LISTS.items():
            into.scores += [Score(as_text(name), "resolved", resolved) for name in as_list(report.get(key))]
