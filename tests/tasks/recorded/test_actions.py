import json

import pytest

from handofftax.core.messages import Message, ToolCall
from handofftax.tasks.recorded.actions import agrees, fetches_again


def calls(*made):
    return Message("assistant", "", tuple(ToolCall("c", name, json.dumps(given)) for name, given in made))


def bash(command):
    return calls(("bash", {"command": command}))


def words(text):
    return Message("assistant", text)


BOOKING = {"user": "mia_li_3668", "flights": [{"number": "HAT136", "date": "2024-05-20"}], "bags": 3}


@pytest.mark.parametrize(
    ("action", "recorded", "same"),
    [
        (calls(("ship", {"id": "A12"})), calls(("ship", {"id": "a12"})), True),
        (calls(("ship", {"id": "A12"})), calls(("ship", {"id": "A13"})), False),
        (calls(("ship", {"id": "A12"})), calls(("cancel", {"id": "A12"})), False),
        (calls(("book", BOOKING | {"bags": 3.0})), calls(("book", BOOKING)), True),
        (
            calls(("book", BOOKING | {"flights": [{"number": "HAT137", "date": "2024-05-20"}]})),
            calls(("book", BOOKING)),
            False,
        ),
        (calls(("pay", {"cents": 1234567.0})), calls(("pay", {"cents": 1234568.0})), False),
        (calls(("read", {"path": "a.py", "limit": 50})), calls(("read", {"path": "a.py"})), True),
        (
            calls(("read", {"path": "a"}), ("read", {"path": "b"})),
            calls(("read", {"path": "b"}), ("read", {"path": "a"})),
            True,
        ),
        (calls(("read", {"path": "a"})), calls(("read", {"path": "b"}), ("read", {"path": "a"})), False),
        (
            calls(("bash", {"command": "ls", "description": "Look"})),
            calls(("bash", {"command": "ls", "description": "List"})),
            True,
        ),
        (bash("python -m pytest tests/test_a.py -q"), bash("python -m pytest -x tests/test_a.py"), True),
        (bash("python -m pytest -q tests/test_b.py"), bash("python -m pytest -q tests/test_a.py"), False),
        (words("THOUGHT: look.\n```bash\nls src\n```"), words("First see.\n```bash\nls src\n```"), True),
        (words("```bash\nls docs\n```"), words("```bash\nls src\n```"), False),
        (words("HAT136 is booked, for $250."), words("I have booked HAT136. It comes to $250."), True),
        (words("Which flight was that?"), words("I have booked HAT136. It comes to $250."), False),
        (words("ANSWER: 4"), words("ANSWER: 3"), False),
        (words("Shall I ship it?"), calls(("ship", {"id": "A12"})), False),
        (words(""), words("Is there anything else that I can do?"), False),
    ],
)
def test_agreement(action, recorded, same):
    assert agrees(action, recorded) is same


@pytest.mark.parametrize(
    ("action", "again"),
    [
        (calls(("Read", {"file_path": "src/a.py"})), True),
        (bash("cd /repo && sed -n 1,80p src/a.py"), True),
        (calls(("getUser", {"name": "Ann"})), True),
        (calls(("Read", {"file_path": "src/b.py"})), False),
        (calls(("Edit", {"file_path": "src/a.py"})), False),
        (bash("cat > src/a.py <<EOF"), False),
        (words("src/a.py is done."), False),
    ],
)
def test_fetching_again(action, again):
    history = [calls(("Read", {"file_path": "src/a.py"})), calls(("getUser", {"name": "Ann"}))]
    assert fetches_again(action, history) is again
