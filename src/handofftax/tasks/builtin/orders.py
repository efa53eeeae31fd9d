"""An order desk with two tools. One returns an order's id, and the other needs that id some steps later."""

import json
from collections.abc import Iterator
from itertools import count
from random import Random

from handofftax.core.errors import BadInput
from handofftax.core.messages import Message, Tool
from handofftax.tasks.base import Episode, Step, Task
from handofftax.tasks.builtin.filler import check_step_tokens, filler
from handofftax.tasks.builtin.rooms import PEOPLE
from handofftax.tasks.tools import call_of

BARE_STEP_TOKENS = 60
SYSTEM = "You run an order desk. Answer every request with one tool call."


def _tool(name: str, description: str, argument: str) -> Tool:
    schema = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return Tool(name, description, schema)


TOOLS = (
    _tool("find_order", "Look up a customer's order id.", "customer"),
    _tool("ship_order", "Ship an order.", "order_id"),
)


def _find(customer: str, order: str, remark: str = "") -> Step:
    found = {"customer": customer, "order_id": order} | ({"remark": remark} if remark else {})
    call = {"name": "find_order", "arguments": {"customer": customer}}
    return Step(f"Find {customer}'s order.", call=call, result=json.dumps(found))


def _ship(customer: str, order: str, remark: str = "") -> Step:
    shipped = {"shipped": True, **({"remark": remark} if remark else {})}
    call = {"name": "ship_order", "arguments": {"order_id": order}}
    return Step(f"Ship {customer}'s order.", call=call, result=json.dumps(shipped))


def _worked(step: Step, call_id: str) -> tuple[Message, ...]:
    assert step.call is not None
    call = call_of(step.call, call_id)
    result = Message("tool", str(step.result), tool_call_id=call_id)
    return Message("user", step.input), Message("assistant", "", (call,)), result


# A small model keeps to the tools far better once it has seen each of them used.
_EXAMPLES = _worked(_find("Zoe", "K417"), "example_1") + _worked(_ship("Zoe", "K417"), "example_2")


def _steps(seed: str, distance: int, padding: int) -> Iterator[Step]:
    rng, prose = Random(seed), Random(f"{seed}/filler")
    names = rng.sample(PEOPLE, len(PEOPLE))
    customers = (name + (f" {lap + 1}" if lap else "") for lap in count() for name in names)
    waiting: list[tuple[int, str, str]] = []
    for number in count():
        if waiting and min(waiting)[0] <= number:
            waiting.remove(due := min(waiting))
            yield _ship(*due[1:], filler(prose, padding))
        else:
            customer, order = next(customers), f"{rng.choice('ABCDEFGHMNPRSTUVW')}{rng.randint(100, 999)}"
            waiting.append((number + rng.randint(1, 2 * distance - 1), customer, order))
            yield _find(customer, order, filler(prose, padding))


def orders(*, seed: int = 0, step_tokens: int = BARE_STEP_TOKENS, distance: int = 4) -> Task:
    """Build the orders task. An id falls due `distance` steps after it was found, on average."""
    check_step_tokens(step_tokens, least=BARE_STEP_TOKENS)
    if distance < 1:
        raise BadInput(f"distance must be at least 1, not {distance}.")

    def episode(index: int, depth: int) -> Episode:
        steps = _steps(f"orders/{seed}/{index}", distance, step_tokens - BARE_STEP_TOKENS)
        note = "List each customer whose order is not yet shipped, with its id."
        return Episode(SYSTEM, steps, tools=TOOLS, examples=_EXAMPLES, note=note)

    return Task(
        name="orders",
        episode=episode,
        depth=24,
        settings={"seed": seed, "step_tokens": step_tokens, "distance": distance},
        objective="step-accuracy",
        note_tokens=(100,),
        temperature=0.0,
    )
