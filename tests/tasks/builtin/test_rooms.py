import re
from itertools import islice

import pytest

from handofftax.core.errors import BadInput
from handofftax.tasks.builtin.rooms import rooms


def placed(text):
    return re.search(r"(\w+) is in room (\d+)\. Where", text).groups()


@pytest.mark.parametrize("people", [4, 20])
def test_each_step_asks_for_the_person_of_two_steps_before(people):
    episode = rooms(people=people).episode(3, 300)
    steps = list(islice(episode.steps, 300))
    facts = [placed(text) for text in [m.content for m in episode.examples[-4::2]] + [s.input for s in steps]]
    names = [name for name, _ in facts]
    assert len(set(names)) == people
    assert all(len(set(names[start : start + 4])) == 4 for start in range(len(names) - 3))
    for step, (name, room) in zip(steps, facts, strict=False):
        assert step.input.endswith(f"Where is {name}?")
        assert step.grade(f"{name} is in room {room}.")["answer"]
        assert not step.grade(step.samples[1])["answer"]


def test_a_notes_facts_ride_on_the_last_two_worked_steps():
    episode = rooms().episode(0, 24)
    steps = list(islice(episode.steps, 7))
    form = episode.note_form(5)
    assert [question.prefix for question in form.questions] == [step.prefix for step in steps[5:]]
    first, second = (question.prefix for question in form.questions)
    opening = form.place(f"{first} 11\nI do not know")
    assert opening[-4].content.startswith(f"{first} 11.")
    assert opening[-2].content.startswith(f"{second} unknown.")
    assert opening[1:7] == episode.examples[:6]


def test_too_few_people_are_refused():
    with pytest.raises(BadInput, match="people must be between 4 and 40"):
        rooms(people=3)
