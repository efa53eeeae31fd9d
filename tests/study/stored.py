"""What a study holds, in a form that owes nothing to the order in which calls arrived."""

import sqlite3
from contextlib import closing

_QUERIES = {
    "calls": """SELECT design, episode, step, kind, sample, request, finish,
        prompt_tokens, output_tokens, text FROM calls""",
    "runs": "SELECT id, design, episode, ending FROM runs",
    "grades": """SELECT run, kind, step, position, generation, load, capped, answer, verdicts.checks
        FROM grades JOIN verdicts ON grades.checks = verdicts.id""",
}


def contents(folder):
    with closing(sqlite3.connect(folder / "study.sqlite")) as db:
        return {name: sorted(db.execute(query)) for name, query in _QUERIES.items()}
