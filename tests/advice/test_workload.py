import numpy as np
import pytest
from pytest import approx

from handofftax.advice.bill import NO_CACHE, USUAL_CACHE, Tariff, bill
from handofftax.advice.replay import Carryover, EqualReplay, EqualSteps, Layout, RunSizes
from handofftax.core import prices
from handofftax.core.policy import Policy

PRICES = prices.parse("3,15,0.3,3.75;above=5000,input=6,output=20;above=9000,input=9")
NOTE = Carryover(note=60, written=50, asking=40, mask=5)


def handoffs(policy, depth=12, **options):
    """Inputs of 90 and replies of 10, after an opening of 1,000."""
    workload = RunSizes.of_conversation(1000, [90] * depth, [10] * depth)
    return np.flatnonzero(workload.replay(policy, NOTE, **options).handoffs).tolist()


def test_a_note_stands_in_for_all_but_the_opening_and_what_awaits_a_reply():
    sizes, policy = (1000, [0, 200, 300, 400], [10, 20, 30, 40]), Policy(chunk=3, note_tokens=50)
    chat = RunSizes.of_conversation(*sizes).replay(policy, NOTE)
    assert (chat.loads.tolist(), chat.note_loads[3]) == ([1000, 1210, 1530, 1460], 1560 + 40)
    tools = RunSizes.of_conversation(*sizes, tools=True).replay(policy, NOTE)
    assert (tools.loads.tolist(), tools.note_loads[3]) == ([1000, 1210, 1530, 1490], 1530 + 40)


def test_masking_blanks_inputs_and_leaves_replies_and_recent_steps():
    workload = RunSizes.of_conversation(1000, [100, 200, 300, 400], [10, 20, 30, 40])
    replay = workload.replay(Policy(chunk=3, strategy="mask", keep_recent=1), NOTE)
    assert replay.loads[3] == 1000 + (5 + 10) + (5 + 20) + (300 + 30) + 400
    assert not replay.note_loads.any()


def test_a_tight_threshold_rests_and_one_with_no_room_waits_until_it_sheds_as_much():
    assert handoffs(Policy(compact_at_tokens=1100, note_tokens=50)) == [1, 3, 5, 7, 9, 11]
    assert handoffs(Policy(compact_at_tokens=500, note_tokens=50)) == [6, 11]


def test_failed_notes_are_asked_for_ever_less_often():
    policy = Policy(chunk=2, note_tokens=50)
    assert handoffs(policy, fails=lambda run, earlier: earlier < 4) == [2 + 1 + 1 + 2 + 4]


def test_each_run_is_replayed_by_itself():
    runs = [np.cumsum(np.random.default_rng(seed).integers(1, 900, 5 + 9 * seed)) for seed in range(5)]
    for policy in (Policy(compact_at_tokens=2000), Policy(chunk=3, strategy="mask", keep_recent=2)):
        apart = [RunSizes.of_runs([run]).replay(policy).loads for run in runs]
        assert RunSizes.of_runs(runs).replay(policy).loads.tolist() == np.concatenate(apart).tolist()


@pytest.mark.parametrize("seed", range(25))
def test_the_fast_path_bills_what_the_replay_does(seed):
    rng = np.random.default_rng(seed)
    steps = EqualSteps(rng.choice([0.0, 200, 624, 1024, 4800]), rng.choice([37.5, 400, 6000]), 50)
    depth, note = int(rng.integers(1, 60)), int(rng.choice([0, 100, 900]))
    carryover, chunks = Carryover.of(Policy(note_tokens=note), note=note + 20), range(1, depth + 1)
    fast = EqualReplay(steps, Layout.of(depth, chunks), carryover)
    slow = [steps.run(depth).replay(Policy(chunk=chunk, note_tokens=note), carryover) for chunk in chunks]
    assert fast.layout.handoffs.tolist() == [each.handoffs.sum() for each in slow]
    assert fast.longest_prompt == approx([max(*each.loads, *each.note_loads) for each in slow])
    for tariff in (Tariff.of(PRICES, USUAL_CACHE), Tariff.of(PRICES, NO_CACHE)):
        found = bill(fast.calls(tariff.breaks), tariff)
        wanted = [bill(each.calls(), tariff).total() for each in slow]
        for part in ("calls", "prompt_tokens", "output_tokens", "usd"):
            assert getattr(found, part) == approx([float(getattr(each, part)) for each in wanted])


def test_a_bill_prices_each_call_with_its_cache_reads_writes_and_tier():
    replay = RunSizes.of_runs([[900, 3000, 6000, 7000]], outputs=10).replay(Policy(chunk=3), NOTE)
    expected = (
        PRICES.cost(900, 10)
        + PRICES.cost(3000, 10, 0, 3000)
        + PRICES.cost(6000, 10, 3000, 3000)
        + PRICES.cost(6040, 50, 6000, 40)
        + PRICES.cost(1960, 10, 0, 1960)
    )
    assert bill(replay.calls(), Tariff.of(PRICES, USUAL_CACHE)).total().usd == approx(expected)
