"""A report is sent to others, so a path in it keeps only its last part."""

import re
import shlex

_ROOT = r"(?:~?/|[A-Za-z]:[\\/]|\\\\)"
# A model is `provider/PATH`, and an option may be `name=PATH`. A URL's second slash is not a root.
_VALUE = re.compile(rf"(?P<before>(?:[\w-]+=)?(?:[\w-]+/)??){_ROOT}(?:[^\n]*[\\/])?(?P<last>[^\\/\n]+)[\\/]?")
_IN_PROSE = re.compile(
    rf"(?<![^\s'\"(=`])(?P<before>(?:[\w-]+/)??){_ROOT}(?:[^\s'\"\\/]+[\\/]+)+(?P<last>[^\s'\"\\/]*)"
)
_UPWARDS = re.compile(r"\.\.[\\/].*[\\/]")


def last_part(value: object) -> str:
    """For a whole value, which may hold spaces. What is not a path outside the project is left as it is."""
    found = _VALUE.fullmatch(text := str(value))
    if found:
        return found["before"] + found["last"]
    return _UPWARDS.sub("", text) if text.startswith("..") else text


def without_paths(text: str) -> str:
    """For a sentence, where a path is taken to end at a space."""
    return _IN_PROSE.sub(r"\g<before>\g<last>", text)


def short_command(command: str) -> str:
    try:
        return shlex.join(map(last_part, shlex.split(command)))
    except ValueError:
        return without_paths(command)
