"""How an option is declared, and the door at which a call's arguments are checked and parsed."""

from __future__ import annotations

import difflib
import inspect
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, ParamSpec, Self, TypeVar, cast, dataclass_transform

from handofftax.core.errors import BadArgument, require
from handofftax.core.numbers import try_number

In = TypeVar("In")
Out = TypeVar("Out")
Parsed = TypeVar("Parsed", bound="Options")
P = ParamSpec("P")


@dataclass
class Arg(Generic[In, Out]):
    """A keyword in Python and a flag on the command line. It is given as an `In`, and read as an `Out`."""

    parse: Callable[[str, Any], Out]
    """Takes the option's name and its value."""
    group: str
    help: str
    metavar: str | None = None
    default: Any = None
    hint: Any = str
    """The type that the command line hands over. `list[str]` lets a flag be repeated."""
    flag: str | None = None
    """Where it is not made from the name. An empty one keeps the option off the command line."""
    required: bool = False
    positional: bool = False

    def __get__(self, options: object, owner: type | None = None) -> Out:
        return vars(options).get("_values", {}).get(self.name, self.default)  # type: ignore[no-any-return]

    def __set__(self, options: object, value: In | None) -> None:
        raise AttributeError("Options do not change: use `changed`.")

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


@dataclass_transform(kw_only_default=True)
class Options:
    """A call's arguments, parsed. None stands for an option that was not given.

    The options of a class declared with `kw_only=False` are positional, and one named `more` takes the rest.
    """

    declared: ClassVar[dict[str, Arg[Any, Any]]] = {}
    main: ClassVar[tuple[str, ...]] = ()
    """The few that most users need, which help shows first."""

    def __init_subclass__(cls, kw_only: bool = True) -> None:
        for each in vars(cls).values():
            if isinstance(each, Arg):
                each.positional = not kw_only
        found = {name: each for base in reversed(cls.__mro__) for name, each in vars(base).items()}
        options = {name: each for name, each in found.items() if isinstance(each, Arg)}
        cls.declared = dict(sorted(options.items(), key=lambda item: not item[1].positional))

    def __init__(self, /, *arguments: object, **keywords: object) -> None:
        self.given: dict[str, object] = {}
        """The options as they were given."""
        self._values: dict[str, object] = {}
        places = [name for name, option in self.declared.items() if option.positional]
        if "more" in places and arguments[1:]:
            arguments = (arguments[0], arguments[1:])
        if len(arguments) > len(places):
            wanted = f"Only {' and '.join(places)}" if places else "Nothing"
            raise BadArgument(f"{wanted} can be given by position. Give the rest as keywords.")
        placed = dict(zip(places, arguments, strict=False))
        for name in placed.keys() & keywords.keys():
            raise BadArgument(f"{name} was given twice: by position and as a keyword.")
        self._take(placed | keywords)
        for name, option in self.declared.items():
            if option.required and name not in self.given:
                raise BadArgument(f"{name} must be given. {option.help}")

    def _take(self, keywords: Mapping[str, object]) -> None:
        for name, value in keywords.items():
            option = self.declared.get(name)
            if value is None and not (option and option.required):
                self.given.pop(name, None)
                self._values.pop(name, None)
            elif option is None:
                near = difflib.get_close_matches(name, self.declared, 1)
                hint = f" Did you mean {near[0]}?" if near else ""
                raise BadArgument(f"There is no option {name!r}.{hint}")
            else:
                self.given[name], self._values[name] = value, option.parse(name, value)

    @classmethod
    def of(cls, other: Options, names: Iterable[str] | None = None) -> Self:
        """Those of another's options that this class has too, or else those in `names`."""
        made, kept = object.__new__(cls), set(cls.declared if names is None else names)
        made.given = {name: value for name, value in other.given.items() if name in kept}
        made._values = {name: other._values[name] for name in made.given}
        return made

    def changed(self, **keywords: object) -> Self:
        made = self.of(self)
        made._take(keywords)
        return made

    def words(self) -> list[str]:
        """The flags that say the same on the command line."""
        words = []
        for name, value in self.given.items():
            option = self.declared[name]
            if option.hint is bool:
                words += [flag_of(name)] * bool(value)
            elif not option.positional:
                words += [word for text in _typed(option, value) for word in (flag_of(name), text)]
        return words

    def refuse(self, names: Iterable[str], message: str) -> None:
        """If one of `names` was given. Its flag takes the place of `{}` in the message."""
        for name in names:
            if name in self.given:
                raise BadArgument(message.format(flag_of(name)))


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _typed(option: Arg[Any, Any], value: object) -> list[str]:
    repeated = option.hint == list[str]
    if isinstance(value, Mapping):
        return [f"{k}={json.dumps(v)}" for k, v in value.items()] if repeated else [json.dumps(dict(value))]
    parts = [str(part) for part in listed(value)]
    return parts if repeated else [",".join(parts)]


def public(kind: Callable[P, Parsed], function: Callable[[Parsed], Out]) -> Callable[P, Out]:
    """`measure` from `measure_with(options)`. Editors, type checkers and `help` see each option."""

    def door(*arguments: P.args, **keywords: P.kwargs) -> Out:
        return function(kind(*arguments, **keywords))

    parameters = [parameter(option, option.positional) for option in vars(kind)["declared"].values()]
    door.__name__ = door.__qualname__ = function.__name__.removesuffix("_with")
    door.__module__, door.__doc__ = function.__module__, function.__doc__
    vars(door)["__signature__"] = inspect.Signature(parameters)
    return door


def parameter(option: Arg[Any, Any], positional: bool) -> inspect.Parameter:
    make = inspect.Parameter
    if option.name == "more":
        return make(option.name, make.VAR_POSITIONAL)
    default = make.empty if option.required else option.default
    return make(option.name, make.POSITIONAL_OR_KEYWORD if positional else make.KEYWORD_ONLY, default=default)


Text = Arg[str, str | None]
Texts = Arg[str | Sequence[str], tuple[str, ...]]
Switch = Arg[bool, bool]
Whole = Arg[int, int | None]
Size = Arg[int | str, int | None]
Sizes = Arg[int | str | Iterable[int | str], tuple[int, ...] | None]
Number = Arg[float, float | None]
Place = Arg[str | os.PathLike[str], Path | None]


def listed(value: Any) -> list[Any]:
    """One value or several, as a list."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return list(value) if several and getattr(value, "shape", None) != () else [value]


def split(value: object) -> list[Any]:
    """`5`, `"5,10"` or `[5, 10]`."""
    return [*value.split(",")] if isinstance(value, str) else listed(value)


def a(kind: Any, wanted: str) -> Callable[[str, Any], Any]:
    """The parser of a value that is used as it comes."""

    def parse(name: str, value: Any) -> Any:
        require(isinstance(value, kind) and not isinstance(value, bytes | bool), name, wanted, value)
        return value

    return parse


def as_texts(name: str, value: object) -> tuple[str, ...]:
    parts = listed(value)
    require(all(isinstance(part, str) for part in parts), name, "text, or a list of texts", value)
    return tuple(parts)


def as_path(name: str, value: Any) -> Path:
    spelled = os.fspath(value) if isinstance(value, os.PathLike) else value
    require(isinstance(spelled, str) and "\0" not in spelled, name, "a path", value)
    return Path(os.path.expanduser(spelled))  # noqa: PTH111 - Path.expanduser raises on an unknown ~name


def as_size(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """A whole number, which may be typed as `32k`."""
    found = try_number(str(value)) if isinstance(value, str | Real) else None
    whole = found is not None and found.is_integer() and found >= least
    require(whole, name, f"a whole number of at least {least}", value)
    require(int(found or 0) <= most, name, f"at most {most:,}", value)
    return int(found or 0)


def text(group: str, help: str, metavar: str) -> Text:
    return Arg(a(str, "text"), group, help, metavar)


def texts(group: str, help: str, metavar: str) -> Texts:
    return Arg(as_texts, group, help, metavar, default=(), hint=list[str])


def place(group: str, help: str, metavar: str) -> Place:
    return Arg(as_path, group, help, metavar)


def switch(group: str, help: str, flag: str | None = None) -> Switch:
    def parse(name: str, value: object) -> bool:
        require(not isinstance(value, Iterable) and value in (0, 1), name, "True or False", value)
        return bool(value)

    return Arg(parse, group, help, default=False, hint=bool, flag=flag)


def whole(group: str, help: str, least: int = 1) -> Whole:
    def parse(name: str, value: Any) -> int:
        fits = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
        require(fits, name, f"a whole number of at least {least}", value)
        return int(value)

    return Arg(parse, group, help, "N", hint=int)


def size(group: str, help: str, metavar: str = "TOKENS", least: int = 1, most: float = math.inf) -> Size:
    return Arg(lambda name, value: as_size(name, value, least, most), group, help, metavar)


def sizes(group: str, help: str, metavar: str, least: int = 1) -> Sizes:
    def parse(name: str, value: object) -> tuple[int, ...] | None:
        return tuple(sorted({as_size(name, part, least) for part in split(value)})) or None

    return Arg(parse, group, help, metavar)


def number(
    group: str, help: str, wanted: str = "above 0", fits: Callable[[float], bool] = (0.0).__lt__
) -> Number:
    def parse(name: str, value: Any) -> float:
        is_real = (
            isinstance(value, Real) and not isinstance(value, bool) and abs(cast("float", value)) < 1e300
        )
        require(is_real and fits(float(value)), name, f"a number {wanted}", value)
        # A request's hash tells 0 from 0.0, so a whole number stays one.
        return int(value) if isinstance(value, Integral) else float(value)

    return Arg(parse, group, help, "X", hint=float)


def limit(group: str, help: str) -> Number:
    """A number above 0, or infinity for no limit."""
    finite = number(group, help)

    def parse(name: str, value: Any) -> float | None:
        return math.inf if isinstance(value, float) and value == math.inf else finite.parse(name, value)

    return replace(finite, parse=parse)


def choice(group: str, help: str, *choices: str) -> Arg[Any, Any]:
    def parse(name: str, value: object) -> object:
        require(isinstance(value, str) and value in choices, name, f"one of {', '.join(choices)}", value)
        return value

    return Arg(parse, group, help, hint=Literal[choices])
