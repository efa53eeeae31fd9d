"""The one `Workload`: recorded runs, with what the user said of them. A study stores it whole."""

import io
import json
import zlib
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
from msgspec import Struct

from handofftax.core.caveats import Caveat
from handofftax.core.prices import Prices
from handofftax.data.files.table import Column
from handofftax.data.readers.runs import Extra, Results, Runs


class Stated(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the user said of the runs, in place of what they show, and how they were read."""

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
    """It holds each call's numbers, with the names of models and agents, and no text of a conversation."""

    runs: Runs
    stated: Stated


def encode_runs(runs: Runs) -> bytes:
    arrays: dict[str, Any] = {}

    def add(name: str, value: Any) -> None:
        if isinstance(value, Column):
            arrays[f"{name}.codes"] = value.codes
            arrays[f"{name}.values"] = np.frombuffer(json.dumps(value.values).encode(), np.uint8)
        elif is_dataclass(value):
            for part in fields(value):
                add(f"{name}.{part.name}", getattr(value, part.name))
        else:
            # Counts of tokens fit in half the bytes, which are then quicker to compress.
            narrow = value.astype(np.float32) if value.dtype == np.float64 else value
            arrays[name] = narrow if np.array_equal(narrow, value, equal_nan=True) else value

    add("runs", runs)
    np.savez(held := io.BytesIO(), **arrays)
    return zlib.compress(held.getbuffer(), 1)


def decode_runs(stored: bytes) -> Runs:
    arrays = np.load(io.BytesIO(zlib.decompress(stored)), allow_pickle=False)
    tables: dict[str, Any] = {"runs": Runs, "runs.results": Results, "runs.extra": Extra}

    def read(name: str) -> Any:
        if name in tables:
            return tables[name](**{part.name: read(f"{name}.{part.name}") for part in fields(tables[name])})
        if name not in arrays:
            return Column(json.loads(arrays[f"{name}.values"].tobytes()), arrays[f"{name}.codes"])
        array = arrays[name]
        return array.astype(np.float64) if array.dtype == np.float32 else array

    runs: Runs = read("runs")
    return runs
