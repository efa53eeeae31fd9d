"""Small typed files, such as profiles and policies. A message names the field at fault."""

import difflib
import math
import re
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as shapes

from handofftax.core.errors import BadInput
from handofftax.core.numbers import parse_flag, plain, try_number
from handofftax.data.files.documents import parse_json
from handofftax.data.files.source import PathLike, load

T = TypeVar("T")


@lru_cache(maxsize=4096)
def field_name(text: str) -> str:
    """Return one spelling for `Note Tokens`, `note-tokens` and `noteTokens`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|I[Dd]\b)", " ", text)
    return re.sub(r"[\s_-]+", "_", plain(words)).strip("_")


def read_struct(path: PathLike, kind: type[T]) -> T:
    source = load(path)
    return parse_struct(source.utf8, kind, source.name)


def parse_struct(text: str | bytes, kind: type[T], name: str) -> T:
    return to_struct(parse_json(text, name, unique_keys=True), kind, name)


def to_struct(value: object, kind: type[T], name: str) -> T:
    """Convert decoded JSON to a struct.

    Keys and keywords may be in any letter case, and numbers may be text (`"32k"`). Free text is kept.
    """
    try:
        return msgspec.convert(_respell(value, shapes.type_info(kind), ""), kind)
    except (msgspec.ValidationError, BadInput, UnicodeError, OverflowError) as error:
        problem, _, place = str(error).partition(" - at `$")
        place = place.strip(".`")
        end = "" if problem.endswith((".", "?")) else "."
        raise BadInput(f"{name}: {place + ': ' if place else ''}{problem}{end}") from None


def _respell(value: Any, shape: shapes.Type, place: str) -> Any:
    options = shape.types if isinstance(shape, shapes.UnionType) else (shape,)
    options = tuple(option.type if isinstance(option, shapes.Metadata) else option for option in options)
    if isinstance(value, dict):
        structs = [option for option in options if isinstance(option, shapes.StructType)]
        return _respell_fields(value, structs, place) if structs else value
    if isinstance(value, list):
        for option in options:
            if isinstance(option, shapes.CollectionType):
                return [_respell(item, option.item_type, f"{place}[{n}]") for n, item in enumerate(value)]
        return value
    return _respell_scalar(value, options, place)


def _respell_fields(given: dict[str, Any], structs: list[shapes.StructType], place: str) -> dict[str, Any]:
    value: dict[str, Any] = {}
    spelled = {field_name(f.encode_name): f.encode_name for struct in structs for f in struct.fields}
    for key, item in given.items():
        known = spelled.get(field_name(key), field_name(key))
        if known in value:
            raise _at(place, f"{known} is given twice")
        value[known] = item
    struct = structs[0]
    if (tag_field := struct.tag_field) is not None and (tag_field in value or len(structs) > 1):
        tagged = {field_name(str(option.tag)): option for option in structs}
        if (tag := field_name(str(value.get(tag_field))).removesuffix(".")) not in tagged:
            raise _at(place, f"{tag_field} must be one of {', '.join(tagged)}")
        struct = tagged[tag]
        value[tag_field] = struct.tag
    fields = {field.encode_name: field.type for field in struct.fields}
    for key, item in value.items():
        if key in fields:
            value[key] = _respell(item, fields[key], f"{place}.{key}")
        elif struct.forbid_unknown_fields and key != struct.tag_field:
            close = difflib.get_close_matches(key, fields, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The fields are {', '.join(fields)}"
            raise _at(place, f"there is no field {key[:60]!r}. {hint}")
    return value


def _respell_scalar(value: Any, options: tuple[shapes.Type, ...], place: str) -> Any:
    kinds = {type(option) for option in options}
    if isinstance(value, str) and not kinds & {shapes.StrType, shapes.AnyType}:
        words = [word for o in options if isinstance(o, shapes.LiteralType) for word in o.values]
        for word in words:
            if field_name(str(word)) == field_name(value).removesuffix("."):
                return word
        if shapes.NoneType in kinds and plain(value) in ("", "null", "none"):
            return None
        if shapes.BoolType in kinds and (flag := parse_flag(value)) is not None:
            return flag
        if kinds & {shapes.IntType, shapes.FloatType}:
            if (number := try_number(value)) is None:
                raise _at(place, f"{value[:60]!r} is not a number")
            value = number
        elif words:
            raise _at(place, f"{value[:60]!r} is not one of {', '.join(map(str, words))}")
    if isinstance(value, float) and shapes.AnyType not in kinds:
        if not math.isfinite(value):
            raise _at(place, f"{value} is not a finite number")
        if value.is_integer() and shapes.IntType in kinds:
            return int(value)
    return value


def _at(place: str, problem: str) -> BadInput:
    return BadInput(f"{place.lstrip('.')}: {problem}" if place else problem)
