"""Writes reference.md from the commands' own help: python -m docs.reference"""

from pathlib import Path

from handofftax.app.cli import COMMANDS, make_app

INTRODUCTION = """\
# Reference

Each command is also a function of `handofftax`, with its flags as keywords: `--note-tokens` is
`note_tokens`. `handofftax COMMAND --help` shows the same text.

With `--json`, a command prints one JSON object on standard output and nothing else there; on failure it is
`{"error": {"code", "message"}}`. Progress goes to standard error. The keys of a plan are in
[studies](studies.md).

| Exit status | Meaning |
|---|---|
| 0 | Done |
| 1 | Could not finish. The study is intact, and the same command resumes |
| 2 | Bad input |
| 130 | Interrupted |
"""


def flags(command):
    app = make_app()[command]
    for argument in app.assemble_argument_collection(parse_docstring=True):
        if argument.show and not argument.children:
            parameter = argument.parameter
            choices = argument.get_choices()
            value = "" if argument.is_flag() else ", ".join(choices) if choices else parameter.metavar or ""
            yield f"{argument.name} {value}".strip(), " ".join((parameter.help or "").split())


def table(rows):
    cells = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    return "".join(f"| `{name}` | {' | '.join(rest)} |\n" for name, *rest in cells)


def reference():
    takers = {}
    for command in COMMANDS:
        for flag in flags(command):
            takers.setdefault(flag, []).append(command)
    shared = {flag: names for flag, names in takers.items() if len(names) > 1 and flag[0].startswith("--")}
    parts = [INTRODUCTION]
    for command, summary in COMMANDS.items():
        own = table(flag for flag, names in takers.items() if command in names and flag not in shared)
        parts.append(
            f"## {command}\n\n{summary}\n" + (f"\n| Argument | Meaning |\n|---|---|\n{own}" if own else "")
        )
    rows = table((*flag, ", ".join(names)) for flag, names in sorted(shared.items()))
    return "\n".join([*parts, f"## Shared options\n\n| Option | Meaning | Commands |\n|---|---|---|\n{rows}"])


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), encoding="utf-8")
