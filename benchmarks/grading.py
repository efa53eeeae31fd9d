"""Compare the default grader with other people's grades of real replies.

Run `python -m benchmarks.grading FOLDER`. The folder holds `context-rot/`, with the CSV files of results from
github.com/chroma-core/context-rot (MIT), and `mmlu-pro/`, with replies from github.com/TIGER-AI-Lab/MMLU-Pro
(Apache-2.0) as gzipped JSON Lines. The first has the verdicts of Chroma's model judge. In the second, a reply
is right if the letter that the authors' script took from it is the answer.
"""

import csv
import gzip
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from handofftax.core.policy import Policy
from handofftax.measuring.probe.estimate import PLAIN, Outcome, Problem, combination_rule
from handofftax.measuring.probe.undecided import rule_with_undecided
from handofftax.tasks.grading import grade
from handofftax.tasks.loading import TaskRecipe, load_task

Labelled = tuple[dict[str, Any], str, bool]
"""A record, the reply to it, and whether the data's authors found that reply right."""


def judged_by_chroma(path: Path) -> Iterator[Labelled]:
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            record = {"question": row["question"], "answer": row["answer"]}
            yield record, row["output"], row["llm_judge_output"].lower() == "true"


def graded_by_mmlu_pro(path: Path) -> Iterator[Labelled]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        for row in map(json.loads, file):
            record = {name: row[name] for name in ("question", "options", "answer")}
            yield record, row["generated_text"], row["pred"] == row["answer"]


def our_grades(replies: list[Labelled]) -> list[bool | None]:
    task = load_task(TaskRecipe(source="", depth=len(replies)), [record for record, _, _ in replies])
    steps = task.episode(0, task.depth).steps
    return [grade(step, reply)["answer"] for step, (_, reply, _) in zip(steps, replies, strict=True)]


def coverage(
    accuracy: float, hidden: tuple[float, float], studies: int = 500, records: int = 200, target: float = 0.95
) -> str:
    """Simulate the estimate of a search. `hidden` are the shares of wrong and of right replies undecided."""
    rng, covered, claimed = Random(0), 0, 0
    for _ in range(studies):
        answers = []
        for number in range(records):
            is_right = rng.random() < accuracy
            passed = None if rng.random() < hidden[is_right] else is_right
            answers.append(Problem(number, 1, {PLAIN: Outcome(0, 1, 1, 1).graded([passed])}))
        rates = 1 - np.array(rule_with_undecided(partial(combination_rule, Policy(chunk=1)), answers).draws)
        low, high = np.quantile(rates, [0.025, 0.975])
        covered += bool(low <= accuracy <= high)
        claimed += bool(np.mean(rates >= target) >= 0.95)
    return (
        f"accuracy {accuracy:.0%}: covered in {covered} of {studies}, and {target:.0%} claimed in {claimed}"
    )


def main(folder: Path) -> None:
    sets = {path: list(judged_by_chroma(path)) for path in sorted(folder.glob("context-rot/*.csv"))}
    sets |= {path: list(graded_by_mmlu_pro(path)) for path in sorted(folder.glob("mmlu-pro/*.jsonl.gz"))}
    if not sets:
        sys.exit(f"{folder} holds neither context-rot/ nor mmlu-pro/.")
    for path, replies in sets.items():
        pairs = zip(our_grades(replies), replies, strict=True)
        agreed = [ours == theirs for ours, (_, _, theirs) in pairs if ours is not None]
        print(f"{path.name}: graded {len(agreed)} of {len(replies)}, and agreed on {sum(agreed)}")
    for hidden in ((0.6, 0.02), (0.0, 0.08)):
        print("{:.0%} of wrong replies and {:.0%} of right ones are undecided".format(*hidden))
        for accuracy in (0.85, 0.9, 0.94):
            print(coverage(accuracy, hidden))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
