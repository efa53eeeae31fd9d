"""What is pinned of a result: its JSON keys, its attributes, and the facts that it measured."""

import re

MAY_BE_EMPTY = re.compile(r"\b(warnings|cheaper|usual|crossover|rivals|floors|guidance\.rules)$")
"""These are null or empty under some advice, and advice may change."""

MEASURED = re.compile(
    r"spent\.(calls|prompt_tokens|output_tokens)|episodes|succeeded|steps|step_accuracy|observations|failures"
    r"|(early\.)?arms\.(episodes|observed\.value|forecast\.\w+|policy\.(chunk|compact_at_tokens|keep_recent))"
    r"|(early\.)?comparisons\.only_\w+|analysis\.(samples|thinking|batches)\.failure\.value"
    r"|workload\.(runs|calls|compactions|max_load|prompt_tokens)"
)
"""A trial's forecast is among them because it is stored before the trial runs."""


def walk(content, path=""):
    """Every value in some JSON, under its dotted path. The items of a list share the list's path."""
    yield path, content
    if isinstance(content, dict):
        for key, value in content.items():
            yield from walk(value, f"{path}.{key}" if path else str(key))
    elif isinstance(content, list | tuple):
        for item in content:
            yield from walk(item, path)


def keys_of(content):
    return {path for path, _ in walk(content) if path}


def attributes_of(result):
    """Its own public ones, and below those the ones that its JSON mirrors."""

    def mirrored(thing, content, path):
        if isinstance(content, dict):
            for key, value in content.items():
                if not isinstance(thing, dict) and hasattr(thing, str(key)):
                    yield f"{path}{key}"
                    yield from mirrored(getattr(thing, key), value, f"{path}{key}.")
        elif isinstance(content, list | tuple) and isinstance(thing, list | tuple):
            for item, shown in zip(thing, content, strict=False):
                yield from mirrored(item, shown, path)

    own = {name for name in dir(result) if not name.startswith("_") or name == "__fspath__"}
    return own | set(mirrored(result, result.to_dict(), ""))


def facts_of(content):
    facts = {}
    for path, value in walk(content):
        if MEASURED.fullmatch(path) and not isinstance(value, dict | list | tuple):
            facts.setdefault(path, []).append(round(value, 9) if isinstance(value, float) else value)
    return facts


def grouped(paths):
    """Paths as `keys.json` lists them: under each parent, its children's names."""
    children = {}
    for path in sorted(paths):
        parent, _, name = path.rpartition(".")
        children.setdefault(parent, []).append(name)
    return {parent: ", ".join(names) for parent, names in children.items()}


def lost(pinned, found, content):
    """The pinned paths that are not among those found."""
    empty = {path for path, value in walk(content) if not value and MAY_BE_EMPTY.search(path)}
    return [
        path
        for parent, names in pinned.items()
        if not any(f"{parent}.".startswith(f"{each}.") for each in empty)
        for name in names.split(", ")
        if (path := f"{parent}.{name}".lstrip(".")) not in found
    ]
