"""The one `Workload`: recorded runs, with what the user said of them. A study stores it whole."""

import io
import json
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from handofftax.core.caveats import Caveat
from handofftax.core.prices import Prices
from handofftax.data.files.table import Column
from handofftax.data.readers.runs import ExtraPrompts, Results, Runs


class StatedFacts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The facts that the user stated in place of what the runs show, and how the runs were read."""

    agent: str | None = None
    window: int | None = None
    restart_tokens: int | None = None
    reread_tokens: int | None = None
    note_tokens: int | None = None
    thresholds: tuple[int, ...] = ()
    prices: Prices | None = None
    seed: int = 0
    paths: tuple[str, ...] = ()
    has_traces: bool = False
    """Some runs come from tables or spans, which the study does not keep file by file."""
    warnings: tuple[Caveat, ...] = ()


@dataclass(frozen=True)
class Workload:
    """Recorded runs as a study keeps them: numbers and the names of models and agents, but no text."""

    runs: Runs
    stated: StatedFacts


def encode_runs(runs: Runs) -> bytes:
    arrays: dict[str, Any] = {}

    def add(name: str, value: Any) -> None:
        if isinstance(value, Column):
            add(f"{name}.codes", value.codes)
            arrays[f"{name}.values"] = np.frombuffer(json.dumps(value.values).encode(), np.uint8)
        elif is_dataclass(value):
            for part in fields(value):
                add(f"{name}.{part.name}", getattr(value, part.name))
        else:
            arrays.update(_shortened(name, value))

    add("runs", runs)
    np.savez(held := io.BytesIO(), **arrays)
    return held.getvalue()


def _shortened(name: str, column: NDArray[Any]) -> dict[str, Any]:
    """Return a column in few bytes. zlib would save more, but takes as long as a later read of the files."""
    changes = np.flatnonzero(np.diff(column.view(f"u{column.itemsize}"))) + 1
    if len(changes) < len(column) // 8:
        firsts = np.append(0, changes)
        return {name: column[firsts], f"{name}.repeats": np.diff(firsts, append=len(column))}
    # Counts of tokens fit in half the bytes.
    narrow = column.astype(np.float32) if column.dtype == np.float64 else column
    return {name: narrow if np.array_equal(narrow, column, equal_nan=True) else column}


def decode_runs(stored: bytes) -> Runs:
    arrays = np.load(io.BytesIO(stored), allow_pickle=False)
    tables: dict[str, Any] = {"runs": Runs, "runs.results": Results, "runs.extra": ExtraPrompts}

    def read(name: str) -> Any:
        if name in tables:
            return tables[name](**{part.name: read(f"{name}.{part.name}") for part in fields(tables[name])})
        if name not in arrays:
            return Column(json.loads(arrays[f"{name}.values"].tobytes()), read(f"{name}.codes"))
        array = (
            np.repeat(arrays[name], arrays[f"{name}.repeats"])
            if f"{name}.repeats" in arrays
            else arrays[name]
        )
        return array.astype(np.float64) if array.dtype == np.float32 else array

    runs: Runs = read("runs")
    return runs
