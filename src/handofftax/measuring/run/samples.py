"""A stored step's samples, and further ones like them for a race that outlasts what was stored."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_CHANCES = np.linspace(0, 1, 21)
_ROUNDS = 200
_UNSEEN = -1


class StoredSample(NamedTuple):
    """One reply to one step."""

    ballot: int | None
    """The same for samples that agree. None for a malformed one."""
    characters: int
    output_tokens: float


class StoredSteps:
    """Stored samples of each step, from which more can be drawn.

    Each step has a favourite answer, which a sample gives with a chance that is the step's own. A race goes
    on where the first samples were unlucky, so drawing those again would make it too long. The distribution
    of that chance is fitted over all steps instead, by maximum likelihood, and gives each a posterior.
    """

    def __init__(self, steps: Sequence[Sequence[StoredSample]]) -> None:
        self.steps = steps
        self._counts = [_count(samples) for samples in steps]
        likelihood = np.array(
            [_likelihood(len(own), _most(c)) for own, c in zip(steps, self._counts, strict=True)]
        )
        law = np.ones(len(_CHANCES))
        for _ in range(_ROUNDS):
            joint = likelihood * law
            self._posterior = joint / joint.sum(axis=1, keepdims=True)
            law = self._posterior.mean(axis=0)
        rivals = [sorted(counts.values())[:-1] for counts in self._counts]
        later = sum(sum(own) - 1 for own in rivals if own)
        self._scatter = (
            sum(len(own) - 1 for own in rivals if own) / later if later else float(max(map(len, steps)) < 3)
        )
        """The chance that another answer than the favourite is a new one."""

    def samples(self, number: int, random: Random) -> Iterator[StoredSample]:
        """Yield the step's stored samples, and then drawn ones without end.

        Numbers past the last wrap around.
        """
        number %= len(self.steps)
        stored, counts = self.steps[number], self._counts[number]
        yield from stored
        chance = 1.0 if len(stored) == 1 else random.choices(_CHANCES, list(self._posterior[number]))[0]
        ranked = [ballot for ballot, _ in counts.most_common()]
        once, never = len(stored) * chance, 1 - chance
        if _most(counts) == 1:
            random.shuffle(ranked)
        if not ranked or (_most(counts) == 1 and random.random() * (once + never) >= once):
            ranked.insert(0, _UNSEEN)
        for new in count(len(stored)):
            like = random.choice(stored)
            if random.random() < chance:
                yield like._replace(ballot=ranked[0])
            elif like.ballot is None:
                yield like
            else:
                is_new = len(ranked) == 1 or random.random() < self._scatter
                yield like._replace(ballot=new if is_new else ranked[1])


def _count(samples: Sequence[StoredSample]) -> Counter[int]:
    return Counter(each.ballot for each in samples if each.ballot is not None)


def _most(counts: Counter[int]) -> int:
    return max(counts.values(), default=0)


def _likelihood(samples: int, most: int) -> NDArray[np.float64]:
    """Return the likelihood of each chance.

    Where no two samples agree, any one of them may be the favourite, or none.
    """
    miss = 1 - _CHANCES
    if most == 1:
        return np.asarray(miss**samples + samples * _CHANCES * miss ** (samples - 1))
    return np.asarray(_CHANCES**most * miss ** (samples - most))
