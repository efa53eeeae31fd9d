import re

import pytest

from benchmarks.redundancy.replay import solves
from handofftax.core.errors import BadInput
from handofftax.tasks import grading
from handofftax.tasks.builtin.hanoi import hanoi, move_in


def recursive(disks, start, spare, end):
    if disks:
        yield from recursive(disks - 1, start, end, spare)
        yield f"{disks} {start} {end}"
        yield from recursive(disks - 1, spare, start, end)


def pegs_of(episode):
    start, end, spare = re.findall(r"peg (?:is )?([A-Z])\b", episode.system)
    return start, spare, end


@pytest.mark.parametrize("disks", range(1, 9))
def test_the_moves_and_the_states_are_those_of_the_recursive_solution(disks):
    task = hanoi(disks=disks, seed=3)
    episode = task.episode(disks, task.depth)
    start, spare, end = pegs_of(episode)
    moves = list(recursive(disks, start, spare, end))
    assert len(moves) == task.depth and solves(moves, disks, start, end)
    cycle = re.search(r"cycle (.) -> (.) -> (.)", episode.system).groups()
    stacks = {start: [str(disk) for disk in range(disks, 0, -1)], spare: [], end: []}
    for number, move in enumerate(moves, 1):
        step, (disk, source, target) = episode.step_at(number), move.split()
        shown = dict(line.split(": ") for line in step.state.splitlines()[1:])
        assert shown == {peg: " ".join(stack) or "empty" for peg, stack in stacks.items()}
        assert [grading.grade(step, reply)["answer"] for reply in (f"ANSWER: {move}", *step.samples)] == [
            True,
            True,
            False,
        ]
        assert ("not disk 1" in step.input) is (disk != "1")
        assert disk != "1" or target == cycle[(cycle.index(source) + 1) % 3]
        stacks[target].append(stacks[source].pop())


@pytest.mark.parametrize("moves", [["2 A C"], ["1 A C", "2 A C"], ["1 A B", "2 A C"], ["1 A B", "2 A C", ""]])
def test_the_referee_refuses_what_is_illegal_or_unfinished(moves):
    assert not solves(moves, 2, "A", "C")


@pytest.mark.parametrize("reply", ["ANSWER: 3 A C", "So:\nanswer: disk 3 from a to c.", "3, A -> C"])
def test_a_move_is_read_as_models_write_it(reply):
    assert move_in(reply) == "3 A C"


def test_after_a_wrong_move_the_model_is_told_the_right_one():
    steps = hanoi(disks=2).episode(0, 3).steps
    right, wrong = next(steps).samples
    assert move_in(right) in steps.send(wrong).input


def test_too_many_disks_are_refused():
    with pytest.raises(BadInput, match="between 1 and 20"):
        hanoi(disks=21)
