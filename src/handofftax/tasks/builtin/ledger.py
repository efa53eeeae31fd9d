"""The paper's ledger: a running balance, with holds and reversals that reach 3 to 12 steps back.

Its failure definitions:

- `stationary`: the balance moved by the true amount, fee steps aside, and each note kept the balance.
- `increment` (or `answer`): the same on every step. A fee is wrong whenever the balance before it is.
- `balance`: the running balance is exactly right. `final`: that, on the last step alone.
- `format`: there is an answer line. `strict`: that, and the increment.
"""

import re
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from random import Random

from handofftax.core.calls import Checks
from handofftax.core.messages import estimate_tokens
from handofftax.tasks.base import Episode, NoteForm, Step, Task
from handofftax.tasks.builtin.filler import check_step_tokens, filler
from handofftax.tasks.grading import answer_in, as_integer, integer_answer, standard_checks

OPENING_BALANCE = 50_000
NEAREST, FARTHEST = 3, 12
_REPLY_TOKENS = 4

SYSTEM = f"""\
You keep the running balance of an account. The opening balance is {OPENING_BALANCE}. \
Transactions arrive one at a time, each with an id. Apply each to the current balance:
- DEPOSIT adds its amount.
- WITHDRAWAL subtracts its amount.
- FEE subtracts the stated percentage of the current balance, rounded down to a whole number.
- HOLD subtracts its amount now. A later RELEASE names the hold by its id, and adds that amount back.
- REVERSAL names an earlier deposit or withdrawal by its id, and undoes it.
Memo lines are office remarks, and never change the balance. All amounts are whole numbers.
End every reply with a line that gives the new balance, in exactly this form:
ANSWER: <integer>"""

CARRY = (
    "Begin with a line 'BALANCE: <integer>' that gives the current balance. Then list every open hold with "
    f"its id and amount, and the id, kind and amount of each of the last {FARTHEST} transactions."
)

# Each hold brings a release, so these weights make one step in ten a fee, as in the paper.
_WEIGHTS = {"deposit": 27, "withdrawal": 22, "fee": 10, "hold": 14, "reversal": 13}
_NOTE_BALANCE = re.compile(r"balance[^\w\n-]*(?:is[^\w\n-]*)?(-?\d+(?:,\d{3})*)", re.IGNORECASE)


@dataclass(frozen=True)
class Transaction:
    number: int
    kind: str
    words: str
    change: int
    balance: int
    """The true one, afterwards."""
    percent: int = 0
    refers_to: int | None = None


def transactions(rng: Random) -> Iterator[Transaction]:
    """Yield an endless ledger, so that a shallow run is the start of a deep one."""
    balance = OPENING_BALANCE
    reversible: deque[Transaction] = deque(maxlen=FARTHEST)
    releases: dict[int, Transaction] = {}
    for number in count(1):
        in_reach = [earlier for earlier in reversible if NEAREST <= number - earlier.number <= FARTHEST]
        free_steps = [step for step in range(number + NEAREST, number + FARTHEST + 1) if step not in releases]
        amount = rng.randint(100, 4_999)
        # The floor keeps the balance positive whatever is later reversed.
        solvent = balance - amount - sum(max(0, earlier.change) for earlier in reversible) > 1_000
        possible = {"withdrawal": solvent, "hold": solvent and free_steps, "reversal": in_reach}
        kinds = [kind for kind in _WEIGHTS if possible.get(kind, True)]
        kind = "release" if number in releases else rng.choices(kinds, [_WEIGHTS[k] for k in kinds])[0]

        percent, undone = 0, None
        if kind in ("release", "reversal"):
            undone = releases.pop(number) if kind == "release" else rng.choice(in_reach)
            change, words = -undone.change, f"{kind.upper()} of T{undone.number}"
        elif kind == "fee":
            percent = rng.randint(1, 3)
            change, words = -(balance * percent // 100), f"FEE of {percent}%"
        else:
            change, words = amount if kind == "deposit" else -amount, f"{kind.upper()} of {amount}"
        balance += change
        made = Transaction(number, kind, words, change, balance, percent, undone.number if undone else None)

        if kind == "hold":
            releases[rng.choice(free_steps)] = made
        elif kind in ("deposit", "withdrawal"):
            reversible.append(made)
        elif kind == "reversal" and undone:
            reversible.remove(undone)
        yield made


def reported_balance(reply: str) -> int | None:
    return as_integer(answer_in(reply).removeprefix("$"))


def balance_in_note(note: str) -> int | None:
    found = _NOTE_BALANCE.search(note)
    return reported_balance(found[1]) if found else None


class _Book:
    """One run of one ledger. It follows what the model reports, since a step is graded on its increment."""

    def __init__(self, seed: str, depth: int, step_tokens: int) -> None:
        self._seed, self._depth, self._step_tokens = seed, depth, step_tokens
        self._reported = OPENING_BALANCE
        # Other balances that the model may fairly carry on from: its note's, or one it never stated.
        self._inherited: list[int] = []

    def steps(self) -> Generator[Step, str, None]:
        prose = Random(f"{self._seed}/memo")
        for transaction in transactions(Random(self._seed)):
            head = f"Transaction T{transaction.number}: {transaction.words}."
            question = "What is the balance now?"
            room = self._step_tokens - estimate_tokens(f"{head} Memo: {question}") - _REPLY_TOKENS
            memo = filler(prose, room)
            fee = self._reported * transaction.percent // 100
            expected = self._reported + (-fee if transaction.percent else transaction.change)
            reply = yield Step(
                f"{head}\nMemo: {memo}\n{question}" if memo else f"{head}\n{question}",
                grade=partial(self._grade, transaction),
                answer=partial(integer_answer, reported_balance),
                samples=(f"ANSWER: {expected}", f"ANSWER: {expected + prose.randint(100, 999)}"),
            )
            stated = reported_balance(reply)
            self._inherited = [self._reported, *self._inherited] if stated is None else []
            self._reported = expected if stated is None else stated

    def _grade(self, transaction: Transaction, reply: str) -> Checks:
        stated = reported_balance(reply)
        moved = stated is not None and stated - transaction.change in (self._reported, *self._inherited)
        exact = stated == transaction.balance
        return standard_checks(moved, reply) | {
            "stationary": None if transaction.kind == "fee" else moved,
            "increment": moved,
            "balance": exact,
            "final": exact if transaction.number == self._depth else None,
        }

    def note_form(self, steps_done: int) -> NoteForm:
        return NoteForm(
            grade=self._grade_note, samples=(f"BALANCE: {self._reported}", f"BALANCE: {self._reported + 1}")
        )

    def _grade_note(self, note: str) -> Checks:
        carried = balance_in_note(note)
        kept = carried in (self._reported, *self._inherited)
        if carried is not None:
            self._inherited.append(carried)
        return dict.fromkeys(("stationary", "increment", "answer", "strict"), kept)


def ledger(*, seed: int = 0, step_tokens: int = 400) -> Task:
    check_step_tokens(step_tokens, least=20)

    def episode(index: int, depth: int) -> Episode:
        book = _Book(f"ledger/{seed}/{index}", depth, step_tokens)
        return Episode(SYSTEM, book.steps(), note=CARRY, note_form=book.note_form)

    return Task(
        name="ledger",
        episode=episode,
        depth=50,
        settings={"seed": seed, "step_tokens": step_tokens},
        checks=("stationary", "increment", "answer", "balance", "final", "format", "strict"),
        episode_checks=("final",),
    )
