import json
from statistics import mean

import pytest

from handofftax.core.messages import Message, ToolCall
from handofftax.core.policy import Policy
from handofftax.data.recordings import Recording
from handofftax.routes.transcripts.replay.design import ReplayDesign
from handofftax.routes.transcripts.replay.estimate import clear_losers, difference
from handofftax.tasks.builtin.orders import TOOLS
from handofftax.tasks.recorded.scripts import scripts_of
from tests.routes.replay.desk import DROPS, HALF, KEEPS, Desk, recorded_runs, replayed, ships_across

keeps, half, drops = (Policy(note_prompt=prompt) for prompt in (KEEPS, HALF, DROPS))
mask = Policy(strategy="mask", note_tokens=0)


async def test_the_tax_is_the_count_of_lost_facts_and_a_lossless_note_has_none():
    design, cuts, findings, effects = await replayed(Desk(), recorded_runs(12), (drops, keeps, mask))
    assert (findings.noise.value, findings.runs, findings.cuts) == (0, 12, len(cuts))
    assert effects[keeps].changed.value == 0 and effects[keeps].changed.high < 0.15
    assert effects[drops].changed.value == pytest.approx(ships_across(design)) == effects[mask].changed.value
    assert effects[drops].changed.low > 0.5 and effects[drops].reread.value == 0
    assert findings.handoffs[0].policy == keeps
    assert clear_losers(cuts, (drops, keeps)) <= {drops} and difference(cuts, drops, keeps).p_value < 0.001
    assert effects[keeps].behind is None and effects[drops].behind.low > 0.5
    example = next(each for each in findings.examples if each.policy == drops)
    assert example.note.startswith("Orders so far:") and "order_id" not in example.note
    assert example.action == 'CALL: ship_order {"order_id": "X000"}'


async def test_fetching_again_is_counted_apart():
    design, _, _, effects = await replayed(Desk(refetches=True), recorded_runs(8), (drops,))
    assert effects[drops].reread.value == effects[drops].changed.value == pytest.approx(ships_across(design))


async def test_a_fact_that_a_later_recorded_step_gives_away_still_counts_as_lost():
    class Copies(Desk):
        def act(self, texts):
            if texts[-1] == "Ship it again.":
                return "", [("s", "ship_order", {"order_id": texts[-2].removeprefix("Shipped ")})]
            return super().act(texts)

    def run(number):
        order = f"A{100 + number}"
        steps = [
            (
                f"Find {who}'s order.",
                "find_order",
                {"customer": who},
                json.dumps({"customer": who, "order_id": order}),
            )
            for who in (f"Ann{number}", "Ben", "Cy")
        ]
        steps += [
            (ask, "ship_order", {"order_id": order}, f"Shipped {order}")
            for ask in ("Ship Ben's order.", "Ship it again.")
        ]
        messages = [
            Message("system", "Desk."),
            Message("user", f"Shift {number}."),
            Message("assistant", "Ready."),
        ]
        for place, (ask, tool, arguments, result) in enumerate(steps):
            call = ToolCall(str(place), tool, json.dumps(arguments))
            messages += [
                Message("user", ask),
                Message("assistant", "", (call,)),
                Message("tool", result, tool_call_id=call.id),
            ]
        return Recording(run=str(number), messages=tuple(messages), tools=TOOLS)

    design, _, _, effects = await replayed(Copies(), map(run, range(12)), (drops, keeps), lookahead=2)
    # A cut just before the two shipments loses both. One a step earlier sees only the first.
    before_both = mean(cuts == [4] for cuts in design.cuts.values())
    assert 0 < before_both < 1
    assert (effects[drops].changed.value, effects[drops].leaked) == pytest.approx(
        (1 + before_both, before_both)
    )
    assert effects[keeps].changed.value == effects[keeps].leaked == 0


async def test_a_flat_curve_measures_as_flat_and_a_rising_one_as_rising():
    runs = list(recorded_runs(24, step_tokens=200))
    *_, flat, _ = await replayed(Desk(slips=0.1), runs, ())
    assert len(flat.loads) == 2 and flat.loads[0].unpadded_load < flat.loads[0].load < flat.loads[1].load
    assert all(each.changed.low < 0 < each.changed.high for each in flat.loads)
    *_, rising, _ = await replayed(Desk(rots_above=7000), runs, ())
    assert rising.loads[0].changed.value < 0.1
    assert 0 < rising.loads[1].changed.low < 0.3 < rising.loads[1].changed.high


async def test_intervals_cover_when_runs_differ_and_the_model_is_noisy():
    design = ReplayDesign(scripts=scripts_of(recorded_runs(200, seed=999)).each)
    # Half of the ids are dropped, and an action that slips anyway cannot be changed.
    truth = {keeps: 0.0, half: 0.5 * 0.8 * ships_across(design)}
    covered = []
    for seed in range(40):
        desk = Desk(slips=0.2, seed=seed)
        *_, effects = await replayed(desk, recorded_runs(10, seed=seed), (keeps, half), window=3000)
        covered += [
            effects[way].changed.low <= value <= effects[way].changed.high for way, value in truth.items()
        ]
    assert mean(covered) >= 0.92
