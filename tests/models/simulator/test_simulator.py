from dataclasses import replace

import numpy as np
import pytest

from benchmarks.advice.bulk import BulkStudy
from benchmarks.advice.cases import Case
from handofftax.core.calls import CallKey, ModelSettings, Request, Tag, WindowReached
from handofftax.core.errors import BadInput
from handofftax.core.messages import Message
from handofftax.core.policy import Assignment, Policy
from handofftax.models.simulator import Simulator, open_simulator
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.world import Sizes, difficulty


def request(episode=0, tokens=1000, kind="step", **tag):
    return Request(
        key=CallKey("design", episode, 7, kind),
        messages=(Message("user", "word" * tokens),),
        max_output_tokens=600,
        tag=Tag(right="right", wrong="wrong", **tag),
    )


async def failure_rate(model, count=3000, **options):
    return np.mean([(await model(request(n, **options))).text != "right" for n in range(count)])


async def test_the_ledger_fails_as_often_as_the_paper_saw():
    model, _ = open_simulator(ModelSettings(name="sim/ledger"))
    assert await failure_rate(model, tokens=9000) == pytest.approx(0.066, abs=0.014)
    assert await failure_rate(model, tokens=33000) == pytest.approx(0.548, abs=0.027)


async def test_luck_depends_on_the_seed_and_the_key_alone():
    async def replies(seed, episodes):
        model = Simulator(WORLDS["ledger"], seed)
        return {n: (await model(request(n, 33000))).text for n in episodes}

    assert await replies(1, range(60)) == await replies(1, reversed(range(60)))
    assert await replies(1, range(60)) != await replies(2, range(60))


@pytest.mark.parametrize(
    ("allowance", "tokens", "tax"), [(100, 137, 0.077), (300, 183, 0.036), (900, 255, 0.015)]
)
async def test_the_ledger_has_the_notes_of_the_paper(allowance, tokens, tax):
    reply = await Simulator(WORLDS["ledger"])(request(kind="note", note_tokens=allowance))
    assert reply.usage.output_tokens == tokens
    assert reply.text.startswith("right\n")
    assert WORLDS["ledger"].tax(50, 5, allowance) == pytest.approx(tax)


async def test_a_reset_is_costly_unless_the_steps_are_independent():
    after_reset = {"count": 400, "generation": 1, "chunk": 5, "note_tokens": 0}
    assert await failure_rate(Simulator(WORLDS["flat"]), **after_reset) > 0.6
    assert await failure_rate(Simulator(WORLDS["independent"]), **after_reset) < 0.04


async def test_a_prompt_past_the_window_is_refused():
    with pytest.raises(WindowReached):
        await Simulator(WORLDS["flat"], window=999)(request())


def test_an_unknown_world_is_refused_with_the_known_ones():
    with pytest.raises(BadInput, match="ledger"):
        open_simulator(ModelSettings(name="sim/mars"))


def test_difficulty_has_the_stated_mean_and_variance():
    scales = [difficulty(3, episode, 0.3) for episode in range(6000)]
    assert (np.mean(scales), np.var(scales)) == pytest.approx((1, 0.3), abs=0.03)


@pytest.mark.parametrize("placement", ["first", "early", "even", "last"])
@pytest.mark.parametrize("chunk", [1, 3, 10])
def test_a_full_chunk_pays_the_whole_tax_wherever_it_lands(placement, chunk):
    losses = replace(WORLDS["flat"], placement=placement).losses(2 * chunk, chunk, 300, Sizes())
    assert losses.sum() == pytest.approx(2 * chunk * 0.01 + 0.05)


@pytest.mark.parametrize("name", WORLDS)
def test_a_world_knows_its_own_success_and_accuracy(name):
    world, episodes = WORLDS[name], 3000
    study = BulkStudy(Case(name, world), seed=1)
    study.run([Assignment(episode=n, depth=30, policy=Policy(chunk=8)) for n in range(episodes)])
    seen = study.observations()
    lost = np.union1d(*(calls.run[calls.failed == 1] for calls in (seen.steps, seen.notes)))
    assert 1 - len(lost) / episodes == pytest.approx(world.success(30, 8, 300, Sizes()), abs=0.03)
    assert seen.steps.failed.mean() == pytest.approx(1 - world.step_accuracy(30, 8, 300, Sizes()), rel=0.12)
