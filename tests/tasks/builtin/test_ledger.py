import re
from collections import Counter
from itertools import islice
from random import Random

import pytest

from handofftax.core.messages import estimate_tokens
from handofftax.tasks.builtin.ledger import balance_in_note, ledger, transactions


def play(episode, depth, answer):
    """Each step with the reply that `answer(number, step)` gives, and its checks."""
    steps, reply = episode.steps, None
    for number in range(1, depth + 1):
        step = steps.send(reply)
        reply = answer(number, step)
        yield step, step.grade(reply)


class Bookkeeper:
    """Keeps the balance from the words of the steps alone."""

    def __init__(self):
        self.balance, self.changes = 50_000, {}

    def __call__(self, number, step):
        kind, value = re.match(r"Transaction T\d+: (\w+) of T?(\d+)", step.input).groups()
        value = int(value)
        if kind in ("RELEASE", "REVERSAL"):
            change = -self.changes.pop(value)
        else:
            change = {"DEPOSIT": value, "FEE": -(self.balance * value // 100)}.get(kind, -value)
            self.changes[number] = change
        self.balance += change
        return f"ANSWER: {self.balance}"


@pytest.mark.parametrize("index", range(5))
def test_an_independent_reading_of_the_text_passes_every_check(index):
    graded = [checks for _, checks in play(ledger().episode(index, 200), 200, Bookkeeper())]
    assert all(passed is not False for checks in graded for passed in checks.values())
    assert [checks["final"] for checks in graded] == [None] * 199 + [True]


def test_six_kinds_with_one_fee_in_ten_and_references_three_to_twelve_back():
    made = list(islice(transactions(Random(1)), 20_000))
    kinds = Counter(each.kind for each in made)
    assert set(kinds) == {"deposit", "withdrawal", "fee", "hold", "release", "reversal"}
    assert kinds["fee"] / len(made) == pytest.approx(0.1, abs=0.015)
    assert kinds["hold"] - kinds["release"] <= 12
    for kind, undoes in (("release", {"hold"}), ("reversal", {"deposit", "withdrawal"})):
        undoing = [each for each in made if each.kind == kind]
        assert {each.number - each.refers_to for each in undoing} == set(range(3, 13))
        assert {made[each.refers_to - 1].kind for each in undoing} == undoes
        assert len({each.refers_to for each in undoing}) == len(undoing)
    assert min(each.balance for each in made) > 0


def test_an_inherited_error_fails_only_its_own_step_the_fees_and_the_balance():
    keeper = Bookkeeper()

    def slips_once(number, step):
        keeper.balance += 5_000 * (number == 2)
        return keeper(number, step)

    graded = list(play(ledger().episode(0, 60), 60, slips_once))
    fees = [checks for step, checks in graded[2:] if "FEE" in step.input]
    assert [n for n, (_, checks) in enumerate(graded, 1) if checks["stationary"] is False] == [2]
    assert fees
    assert all(checks["stationary"] is None and not checks["increment"] for checks in fees)
    assert graded[-1][1]["final"] is False


def test_a_note_must_carry_the_reported_balance_and_its_error_is_not_charged_twice():
    episode, keeper = ledger().episode(0, 10), Bookkeeper()
    step = episode.steps.send(keeper(1, next(episode.steps)))
    form = episode.note_form(1)
    assert form.grade(f"**Balance:** {keeper.balance:,}")["stationary"] is True
    assert form.grade("All is well.")["stationary"] is False
    keeper.balance += 1
    assert form.grade(f"BALANCE: {keeper.balance}")["stationary"] is False
    assert step.grade(keeper(2, step))["increment"] is True


@pytest.mark.parametrize(
    ("note", "balance"), [("BALANCE: -12", -12), ("The balance is $1,200.", 1200), ("Holds: 300", None)]
)
def test_the_balance_in_a_note(note, balance):
    assert balance_in_note(note) == balance


@pytest.mark.parametrize("size", [100, 400, 2000])
def test_blocks_have_the_size_asked_for_and_digit_free_memos(size):
    steps = [step for step, _ in play(ledger(step_tokens=size).episode(0, 30), 30, Bookkeeper())]
    assert sum(estimate_tokens(step.input) + 4 for step in steps) / 30 == pytest.approx(size, rel=0.05)
    assert not any(re.search(r"\d", step.input.partition("Memo:")[2]) for step in steps)


def test_an_episode_depends_on_seed_and_index_but_not_on_depth():
    def inputs(seed, index, depth):
        return [step.input for step, _ in play(ledger(seed=seed).episode(index, depth), 10, Bookkeeper())]

    assert inputs(0, 1, 10) == inputs(0, 1, 100)
    assert inputs(0, 1, 10) != inputs(0, 2, 10) != inputs(1, 2, 10)
