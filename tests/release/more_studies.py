"""More kinds of study, which `more.tar.xz` holds as commit a9caf3d saved them. It was made once, by

PYTHONPATH=RELEASE/src python -m tests.release.more_studies
"""

import json
import tempfile
from contextlib import chdir
from datetime import date
from pathlib import Path

from tests.release.archive import ARCHIVE
from tests.release.save import pack
from tests.release.studies import Saved, ask

MORE = ARCHIVE.with_name("more.tar.xz")

CLIFF = {"model": "sim/cliff", "depth": 12, "budget": "400k"}
RESETS = {"model": "sim/flat", "policy": {"chunk": 2, "note_tokens": 0}}

STUDIES = {
    "prediction-1": Saved([ask("trial", prediction=1, episodes=1)], [ask("measure", "ledger", **CLIFF)]),
    "prediction-2": Saved(
        [ask("trial", prediction=2, episodes=1)],
        [
            ask("measure", "ledger", **CLIFF),
            ask("measure", "ledger", **CLIFF | {"model": "sim/rising-slowly"}, config="other"),
        ],
    ),
    "prediction-4": Saved(
        [ask("trial", prediction=4, episodes=1)], [ask("measure", "ledger", **CLIFF, note_tokens="100,300")]
    ),
    "workbook": Saved([ask("run", "days.xlsx", **RESETS)]),
    "choices": Saved([ask("run", "choices.jsonl", **RESETS)]),
    "remarks": Saved([ask("run", "remarks.jsonl", **RESETS)]),
    "empty-state": Saved(
        [ask("run", "stack.py:stack", model="sim/flat", policy={"chunk": 1, "strategy": "state"}, episodes=1)]
    ),
}

STACK = """from handofftax import Episode, Step


def stack(seed):
    states = ["", "a", "", "b"]
    return Episode("Keep a stack.", [Step(f"Move {n}.", n, state=state) for n, state in enumerate(states)])
"""


def write_inputs():
    import openpyxl

    book = openpyxl.Workbook()
    for row in (["input", "target"], [date(2020, 1, 2), "Thursday"], [1 / 3, "a third"], [0.25, "a quarter"]):
        book.active.append(row)
    book.active["A4"].number_format = "0%"
    book.save("days.xlsx")
    choices = [
        {"question": f"Pick {n}.", "choices": ["x", "y", "z"], "answer": "ABC"[n % 3]} for n in range(4)
    ]
    steps = [{"input": f"Say {n}.", "target": n, "call": {"name": "Ann"}} for n in range(3)]
    for name, rows in (("choices", choices), ("remarks", [{"tools": [{"id": 7}], "steps": steps}])):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("stack.py").write_text(STACK)


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        said = {}
        for name, saved in STUDIES.items():
            said[name] = [command.in_python(name) for command in (*saved.after, *saved.commands)][
                -1
            ].to_dict()
        Path("said.json").write_text(json.dumps(said))
        pack(Path.cwd(), "http://no.server", MORE)


if __name__ == "__main__":
    main()
