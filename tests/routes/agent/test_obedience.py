import random

import pytest

from handofftax.core.policy import Policy
from handofftax.integrations import Compactor
from handofftax.routes.agent.estimate.runs import ObservedRun
from handofftax.routes.agent.last_line import read_outcome
from handofftax.routes.agent.obedience import disobedience
from tests.integrations.test_compactor import OPENING, chat_step


def run(policy, seed):
    rng, messages = random.Random(seed), list(OPENING)
    compactor = Compactor(policy, lambda messages, max_tokens: "note " * policy.note_tokens)
    for number in range(rng.randint(2, 25)):
        compactor.compact(messages)
        messages += chat_step(number, "x" * int(rng.lognormvariate(7, 1.2) + 30))
    return ObservedRun(seed, policy, read_outcome(compactor.outcome(True)))


@pytest.mark.filterwarnings("ignore::handofftax.integrations.PolicyWarning")
@pytest.mark.parametrize("trigger", [{"chunk": 3}, {"compact_at_tokens": 400}, {"compact_at_tokens": 2500}])
@pytest.mark.parametrize("shape", [{}, {"keep_recent": 20}, {"strategy": "mask"}, {"note_tokens": 0}])
def test_an_honest_agent_with_uneven_steps_is_never_accused(trigger, shape):
    results = [run(Policy(**trigger, **shape), seed) for seed in range(20)]
    assert [disobedience(results[:count]) for count in range(1, 21)] == [None] * 20
