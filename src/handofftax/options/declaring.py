"""How an option is declared. One declaration makes its keyword, its flag, its help and its check."""

import difflib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError, create_model
from pydantic_core import core_schema

from handofftax.core.errors import BadArgument

Narrow = TypeVar("Narrow", bound="Options")

GROUPS = COLUMNS, JOB, DESIGNS, MODEL, CONNECTION = (
    "Columns (found by name; `none` switches one off)",
    *("Job", "Designs", "Model", "Connection"),
)


@dataclass(frozen=True)
class Flag:
    """The annotation that makes a field of `Options` a keyword in Python and a flag on the command line."""

    parse: Callable[[str, Any], Any]
    """It takes the option's name and the value as given, and returns the field's value."""
    group: str
    help: str
    metavar: str | None = None
    hint: Any = str
    """The type that the command line hands over. `list[str]` lets a flag be repeated."""
    name: str | None = None
    """The flag, where it is not made from the field's name. An empty one keeps it off the command line."""
    positional: bool = False

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            lambda value, info: self.parse(info.field_name or "", value)
        )


class Options(BaseModel):
    """The parsed arguments of a call. A positional field named `more` takes all further arguments."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, protected_namespaces=())

    main: ClassVar[tuple[str, ...]] = ()
    """The few options that most users need, which help shows first."""
    _given: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def given(self) -> dict[str, Any]:
        """The options that the caller gave, as they were given."""
        return self._given

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        """Return the declaration of each option, with the positional ones first."""
        found = {name: field.metadata[-1] for name, field in cls.model_fields.items()}
        return dict(sorted(found.items(), key=lambda item: not item[1].positional))

    @classmethod
    def parse(cls, /, *arguments: object, **keywords: object) -> Self:
        """Check a call's arguments. None stands for an option that was not given."""
        places = [name for name, flag in cls.flags().items() if flag.positional]
        if "more" in places and arguments[1:]:
            arguments = (arguments[0], arguments[1:])
        if len(arguments) > len(places):
            wanted = f"Only {' and '.join(places)}" if places else "Nothing"
            raise BadArgument(f"{wanted} can be given by position. Give the rest as keywords.")
        placed = dict(zip(places, arguments, strict=False))
        for name in placed.keys() & keywords.keys():
            raise BadArgument(f"{name} was given twice: by position and as a keyword.")
        given = {name: value for name, value in (placed | keywords).items() if value is not None}
        try:
            made = cls.model_validate(given)
        except ValidationError as invalid:
            raise cls._first_error(invalid) from None
        made._given = given
        return made

    @classmethod
    def _first_error(cls, invalid: ValidationError) -> Exception:
        error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
        name = str(error["loc"][0])
        if error["type"] == "missing":
            return BadArgument(f"{name} must be given. {cls.flags()[name].help}")
        if error["type"] == "extra_forbidden":
            near = difflib.get_close_matches(name, cls.model_fields, 1)
            return BadArgument(
                f"There is no option {name!r}." + (f" Did you mean {near[0]}?" if near else "")
            )
        raised: Exception = error["ctx"]["error"]
        return raised

    @classmethod
    def of(cls, other: "Options", names: Iterable[str] | None = None) -> Self:
        """Return those of another's options that this class has too, or else those in `names`."""
        kept = set(cls.model_fields if names is None else names)
        given = {name: value for name, value in other.given.items() if name in kept}
        made = cls.model_construct(**{name: getattr(other, name) for name in given})
        made._given = given
        return made

    def changed(self, **keywords: object) -> Self:
        """Return these options with some replaced. None takes an option away."""
        flags, added = self.flags(), {name: value for name, value in keywords.items() if value is not None}
        kept = self.of(self, self.given.keys() - keywords.keys())
        made = kept.model_copy(update={name: flags[name].parse(name, added[name]) for name in added})
        made._given = kept.given | added
        return made

    def words(self) -> list[str]:
        """Return the flags that say the same on the command line."""
        words, flags = [], self.flags()
        for name, value in self.given.items():
            if flags[name].hint is bool:
                words += [flag_of(name)] if value else []
            elif not flags[name].positional:
                written = flags[name].name or flag_of(name)
                words += [word for text in _typed(flags[name], value) for word in (written, text)]
        return words

    def refuse(self, names: Iterable[str], message: str) -> None:
        """Raise `BadArgument` if one of `names` was given.

        Its flag takes the place of `{}` in the message.
        """
        for name in names:
            if name in self.given:
                raise BadArgument(message.format(flag_of(name)))

    def narrowed(self, kind: "type[Narrow]", subject: str) -> "Narrow":
        """Return these options as a `kind`, and refuse any that does not apply to its `subject`."""
        others = [name for name in self.given if name not in kind.model_fields]
        if "more" in others:
            raise BadArgument(
                "Only task can be given by position, unless all are transcripts. Give the rest as keywords."
            )
        self.refuse(others, f"{{}} does not apply to {subject}.")
        return kind.of(self)


@cache
def union_of(*kinds: type[Options]) -> type[Options]:
    """Return the options that any of these take. The first declaration of a name stands."""
    fields: dict[str, Any] = {}
    for kind in kinds:
        for name, field in kind.model_fields.items():
            fields.setdefault(name, (field.annotation, field))
    union = create_model("AnyOptions", __base__=Options, **fields)
    union.main = tuple(dict.fromkeys(name for kind in kinds for name in kind.main))
    return union


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def listed(value: Any) -> list[Any]:
    """Return one value, or several, as a list."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return list(value) if several and getattr(value, "shape", None) != () else [value]


def _typed(flag: Flag, value: object) -> list[str]:
    repeated = flag.hint == list[str]
    if isinstance(value, Mapping):
        return [f"{k}={json.dumps(v)}" for k, v in value.items()] if repeated else [json.dumps(dict(value))]
    parts = [str(part) for part in listed(value)]
    return parts if repeated else [",".join(parts)]
