"""JSON that holds a table without being one: rows inside a wrapper, or several trials inside a row."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from handofftax.core.wire.content import Json, objects
from handofftax.data.files import field_name
from handofftax.data.files.rows import Record
from handofftax.data.readers import names
from handofftax.data.readers.fields import as_list, as_object, as_text

_ANSWERS = ("all_answers", "answers", "predictions", "samples")


def unwrapped(document: Json) -> list[Json]:
    """Return the rows of a file that is one object: its columns, its longest list of objects, or itself."""
    values = list(document.values())
    if "columns" in document and all(isinstance(row, list) for row in as_list(document.get("data"))):
        header = [as_text(name) for name in as_list(document["columns"])]
        return [dict(zip(header, row, strict=False)) for row in as_list(document.get("data"))]
    if _has_outcome(document):
        if all(isinstance(value, list) for value in values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=False)]
        if all(isinstance(value, dict) for value in values):
            return [{name: cells.get(row) for name, cells in document.items()} for row in values[0]]
    elif values and all(isinstance(value, dict) and _has_outcome(value) for value in values):
        return [{"id": key} | value for key, value in document.items()]
    return max(_lists(document), key=len, default=None) or _by_problem(document) or [document]


def _by_problem(document: Json) -> list[Json]:
    """Read `{"scored": {"p1": [true, false]}, "answer": {"p1": ["4", "5"]}}`, or its first part alone."""
    parts = {"correct": document} | {name: part for name, part in document.items() if isinstance(part, dict)}
    parts = {
        name: part for name, part in parts.items() if part and all(isinstance(v, list) for v in part.values())
    }
    graded = [name for name, part in parts.items() if {type(x) for v in part.values() for x in v} == {bool}]
    graded = [name for name in graded if field_name(name) in names.OUTCOMES] or graded
    if len(graded) != 1:
        return []
    if field_name(graded[0]) not in names.OUTCOMES:
        parts["correct"] = parts[graded[0]]
    return [{"problem": id} | {name: part.get(id) for name, part in parts.items()} for id in parts[graded[0]]]


def one_row_a_trial(records: Iterator[Record]) -> Iterable[Record]:
    """Return one row for each trial. The first record shows how the trials are held."""
    head = list(islice(records, 1))
    records = chain(head, records)
    row = head[0][1] if head else {}
    if outcomes := [key for key in row if field_name(key) in names.OUTCOMES]:
        key = min(outcomes, key=lambda key: field_name(key) not in names.SUCCESS + names.FAILURE)
        return _from_lists(records, key) if isinstance(row[key], list) else records
    gold = next((key for key in row if field_name(key) in names.GOLD), None)
    for key, value in row.items():
        if any(map(_has_outcome, objects(value))):
            return _from_objects(records, key)
        if gold and field_name(key) in _ANSWERS and isinstance(value, list):
            return _from_answers(records, key, gold)
        parts = as_object(value).values()
        if parts and all(isinstance(part, dict) and _has_outcome(part) for part in parts):
            return _from_models(records, key)
    return records


def _has_outcome(row: Json) -> bool:
    return any(field_name(key) in names.OUTCOMES for key in row)


def _lists(value: Json) -> Iterator[list[Json]]:
    for item in value.values():
        if isinstance(item, dict):
            yield from _lists(item)
        else:
            yield objects(item)


def _shared(row: Json, number: int) -> Json:
    shared = {key: value for key, value in row.items() if not isinstance(value, list | dict)}
    return shared if any(field_name(key) in names.PROBLEM for key in shared) else shared | {"problem": number}


def _from_lists(records: Iterable[Record], key: str) -> Iterator[Record]:
    """Yield the trials of records such as `{"correct": [1, 0, 1], "answer": ["4", "5", "4"]}`."""
    for number, (line, row) in enumerate(records, 1):
        size, shared = len(as_list(row.get(key))), _shared(row, number)
        lists = {name: value for name, value in row.items() if isinstance(value, list) and len(value) == size}
        for sample in range(size):
            yield line, shared | {"sample": sample} | {name: value[sample] for name, value in lists.items()}


def _from_objects(records: Iterable[Record], key: str) -> Iterator[Record]:
    """Yield the trials of records such as `{"samples": [{"correct": true}, ...]}`."""
    for number, (line, row) in enumerate(records, 1):
        shared = _shared(row, number)
        yield from ((line, shared | trial) for trial in objects(row.get(key)))


def _from_answers(records: Iterable[Record], key: str, gold: str) -> Iterator[Record]:
    """Yield the trials of records such as `{"gold_answer": "4", "all_answers": ["4", "5"]}`.

    An answer may also be `[answer, tokens spent]`.
    """
    for number, (line, row) in enumerate(records, 1):
        shared, right = _shared(row, number), as_text(row.get(gold)).strip()
        for sample, given in enumerate(as_list(row.get(key))):
            parts: list[Any] = [*given, None, None] if isinstance(given, list) else [given, None]
            answer = as_text(parts[0]).strip()
            trial = {"sample": sample, "answer": answer, "output_tokens": parts[1]}
            yield line, shared | trial | {"correct": answer == right if right else None}


def _from_models(records: Iterable[Record], key: str) -> Iterator[Record]:
    """Yield the trials of records such as `{"results": {"some-model": {"success": true}, ...}}`."""
    for number, (line, row) in enumerate(records, 1):
        shared = _shared(row, number)
        for model, trial in as_object(row.get(key)).items():
            yield line, shared | {"model": model} | as_object(trial)
