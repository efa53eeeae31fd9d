import re

from handofftax.tasks import grading
from handofftax.tasks.builtin.branches import branches


def test_the_targets_follow_from_the_words_and_one_slip_is_one_failure():
    task = branches(width=3, length=5, seed=2)
    steps, stock, reply, failed = task.episode(0, task.depth).steps, {}, None, []
    for number in range(1, task.depth + 1):
        step = steps.send(reply)
        if event := re.search(r"At (store \d), (\d+) crates (arrive|leave)", step.input):
            store, crates, how = event.groups()
            stock[store] = stock.get(store, 0) + int(crates) * (1 if how == "arrive" else -1) + (number == 7)
            assert step.branch == store and stock[store] > 0
        reply = f"ANSWER: {stock[store] if event else sum(stock.values())}"
        if not grading.grade(step, reply)["answer"]:
            failed.append(number)
    assert failed == [7] and step.branch is None and len(stock) == 3
