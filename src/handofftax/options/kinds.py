"""The kinds of option: for each, the `Flag` that checks and parses its value.

What is heavy is imported by the parser that needs it, so that `--help` loads no numpy.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from handofftax.core.budget import Budget, parse_budget
from handofftax.core.errors import BadArgument, BadInput, require
from handofftax.core.numbers import try_number
from handofftax.core.policy import Policy
from handofftax.options.declaring import DESIGNS, JOB, Flag, listed

if TYPE_CHECKING:
    from handofftax.core.prices import Prices as Prices
else:
    Prices = Any

Parser = Callable[[str, Any], Any]
FILE: Any = str | os.PathLike


def split(value: object) -> list[Any]:
    """Return the parts of `5`, `"5,10"` or `[5, 10]`."""
    return [*value.split(",")] if isinstance(value, str) else listed(value)


def instance_of(kind: Any, wanted: str) -> Parser:
    """Return the parser of a value that is used as it comes."""

    def parse(name: str, value: Any) -> Any:
        require(isinstance(value, kind) and not isinstance(value, bytes | bool), name, wanted, value)
        return value

    return parse


def each(parse: Parser) -> Parser:
    """Return the parser of one value or several."""
    return lambda name, value: tuple(parse(name, part) for part in listed(value))


as_policy = instance_of(Policy | Mapping | FILE, "a Policy, a dict, JSON text or a file")
as_file_or_list = instance_of(FILE | Iterable, "a file or a list")


def as_texts(name: str, value: object) -> tuple[str, ...]:
    parts = listed(value)
    require(all(isinstance(part, str) for part in parts), name, "text, or a list of texts", value)
    return tuple(parts)


def as_path(name: str, value: Any) -> Path:
    spelled = os.fspath(value) if isinstance(value, os.PathLike) else value
    require(isinstance(spelled, str) and "\0" not in spelled, name, "a path", value)
    return Path(os.path.expanduser(spelled))  # noqa: PTH111 - Path.expanduser raises on an unknown ~name


def as_paths(name: str, value: object) -> tuple[str, ...]:
    """Return paths as they were typed."""
    return tuple(map(os.fspath, each(instance_of(FILE, "a path, or several"))(name, value)))


def as_size(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """Return a whole number, which may be typed as `32k`."""
    found = try_number(str(value)) if isinstance(value, str | Real) else None
    whole = found is not None and found.is_integer() and found >= least
    require(whole, name, f"a whole number of at least {least}", value)
    require(int(found or 0) <= most, name, f"at most {most:,}", value)
    return int(found or 0)


def as_thinking(name: str, value: object) -> int | str:
    is_effort = isinstance(value, str) and value.strip().isalpha()
    return str(value).strip().lower() if is_effort else as_size(name, value)


def as_agent(name: str, value: Any) -> Any:
    words = isinstance(value, list | tuple) and all(isinstance(word, FILE) for word in value)
    wanted = "a command line, a list of its words, or a function"
    require(words or isinstance(value, str) or callable(value), name, wanted, value)
    return value


def as_task(name: str, value: Any) -> Any:
    from handofftax.data.files import is_rows
    from handofftax.tasks.base import Episode
    from handofftax.tasks.from_inspect import is_inspects

    episodes = isinstance(value, list | tuple) and value and all(isinstance(part, Episode) for part in value)
    wanted = "a built-in name, a file, a list of dicts, a data frame, or Episodes (a list, or a function)"
    is_records = is_rows(value) or is_inspects(value)
    require(bool(episodes) or is_records or callable(value) or isinstance(value, FILE), name, wanted, value)
    return as_path(name, value) if isinstance(value, os.PathLike) else value


def as_budget(name: str, value: object) -> Budget:
    try:
        return parse_budget(value if isinstance(value, int) else str(value))
    except BadInput as error:
        raise BadArgument(f"{name}: {error.message}") from None


def as_prices(name: str, value: object) -> Prices:
    """Return the rates that were typed, or the list price of the model that was named."""
    from handofftax.core import prices

    if isinstance(value, prices.Prices):
        return value
    require(isinstance(value, str | list | tuple), name, "dollars per million tokens, as '3,15'", value)
    typed = ",".join(map(str, listed(value)))
    if "/" not in typed or not typed[0].isalpha():
        return prices.parse(typed)
    if found := prices.lookup(typed):
        return found
    raise BadInput(
        f"No list price is known for {typed!r}. Give dollars per million tokens, as --prices 3,15."
    )


def text(group: str, help: str, metavar: str) -> Flag:
    return Flag(instance_of(str, "text"), group, help, metavar)


def texts(group: str, help: str, metavar: str) -> Flag:
    return Flag(as_texts, group, help, metavar, hint=list[str])


def place(group: str, help: str, metavar: str) -> Flag:
    return Flag(as_path, group, help, metavar)


def switch(group: str, help: str, name: str | None = None) -> Flag:
    def parse(name: str, value: object) -> bool:
        require(not isinstance(value, Iterable) and value in (0, 1), name, "True or False", value)
        return bool(value)

    return Flag(parse, group, help, hint=bool, name=name)


def whole(group: str, help: str, least: int = 1) -> Flag:
    def parse(name: str, value: Any) -> int:
        fits = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
        require(fits, name, f"a whole number of at least {least}", value)
        return int(value)

    return Flag(parse, group, help, "N", hint=int)


def size(group: str, help: str, metavar: str = "TOKENS", least: int = 1, most: float = math.inf) -> Flag:
    return Flag(lambda name, value: as_size(name, value, least, most), group, help, metavar)


def sizes(group: str, help: str, metavar: str, least: int = 1) -> Flag:
    def parse(name: str, value: object) -> tuple[int, ...] | None:
        if isinstance(value, str) and any(len(part) == 3 and part[0] == "0" for part in value.split(",")):
            raise BadArgument(
                f"Commas separate the values, so write {value!r} without grouping, as in 8000,16k."
            )
        return tuple(sorted({as_size(name, part, least) for part in split(value)})) or None

    return Flag(parse, group, help, metavar)


def number(
    group: str, help: str, wanted: str = "above 0", fits: Callable[[float], bool] = (0.0).__lt__
) -> Flag:
    def parse(name: str, value: Any) -> float:
        is_real = (
            isinstance(value, Real) and not isinstance(value, bool) and abs(cast("float", value)) < 1e300
        )
        require(is_real and fits(float(value)), name, f"a number {wanted}", value)
        # A request's hash tells 0 from 0.0, so a whole number stays one.
        return int(value) if isinstance(value, Integral) else float(value)

    return Flag(parse, group, help, "X", hint=float)


def rate(help: str) -> Flag:
    """Return the flag of a share, which may be typed as 0.95 or as 95%."""
    share = number(JOB, help, "in (0, 1], as 0.95 or 95%", lambda value: 0 < value <= 1)

    def parse(name: str, value: Any) -> float:
        if isinstance(value, str) and (typed := try_number(value.removesuffix("%"))) is not None:
            value = round(typed / 100, 12) if value.endswith("%") else typed
        return float(share.parse(name, value))

    return replace(share, parse=parse, hint=str)


def limit(group: str, help: str) -> Flag:
    """Return the flag of a number above 0, or infinity for no limit."""
    finite = number(group, help)

    def parse(name: str, value: Any) -> Any:
        return math.inf if isinstance(value, float) and value == math.inf else finite.parse(name, value)

    return replace(finite, parse=parse)


def choice(group: str, help: str, *choices: str) -> Flag:
    def parse(name: str, value: object) -> object:
        require(isinstance(value, str) and value in choices, name, f"one of {', '.join(choices)}", value)
        return value

    return Flag(parse, group, help, hint=Literal[choices])


def strategies(help: str) -> Flag:
    def parse(name: str, value: object) -> tuple[str, ...]:
        found = tuple(part.strip().lower() for typed in as_texts(name, value) for part in typed.split(","))
        for strategy in found:
            require(strategy in ("note", "mask", "reset"), name, "note, mask or reset", strategy)
        return found

    return Flag(parse, DESIGNS, help, "S[,S]")


def coding_agent(help: str) -> Flag:
    def parse(name: str, value: object) -> str:
        from handofftax.integrations.settings import AGENTS

        agent = str(value).lower().replace("_", "-")
        require(agent in AGENTS, name, f"one of {', '.join(AGENTS)}", value)
        return agent

    return Flag(parse, DESIGNS, help, "NAME")
