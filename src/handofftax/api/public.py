"""How a function of parsed options becomes one of the library's functions."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from handofftax.api.options import options_for
from handofftax.options.declaring import Options

Result = TypeVar("Result")


def public(command: str, function: Callable[[Any], Result]) -> Callable[..., Result]:
    """Return a function that takes the command's options as arguments. Notebooks and `help` show each."""

    def call(*arguments: object, **keywords: object) -> Result:
        return function(options_for(command).parse(*arguments, **keywords))

    kind = options_for(command)
    call.__name__ = call.__qualname__ = command
    call.__module__, call.__doc__ = function.__module__, function.__doc__
    parameters = [parameter(kind, name, by_place=flag.positional) for name, flag in kind.flags().items()]
    vars(call)["__signature__"] = inspect.Signature(parameters)
    return call


def parameter(kind: type[Options], name: str, *, by_place: bool) -> inspect.Parameter:
    make, field = inspect.Parameter, kind.model_fields[name]
    if name == "more":
        return make(name, make.VAR_POSITIONAL)
    default = make.empty if field.is_required() else field.default
    return make(name, make.POSITIONAL_OR_KEYWORD if by_place else make.KEYWORD_ONLY, default=default)
