import json

import pytest

from handofftax.core.messages import Message, Tool, ToolCall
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
        (calls(("pay", {"amount": -50})), calls(("pay", {"amount": 50})), False),
        (calls(("calculate", {"sum": "12 + 30"})), calls(("calculate", {"sum": "12 * 30"})), False),
        (calls(("calculate", {"sum": "12*30"})), calls(("calculate", {"sum": "12 * 30"})), True),
        (calls(("weather", {"in": "上海市浦西新区"})), calls(("weather", {"in": "上海市浦东新区"})), False),
        (words("The stock of bolts is 41."), words("There are now 42 bolts in stock."), False),
        (words("The stock of bolts is 42."), words("There are now 42 bolts in stock."), True),
        (words("Your balance stands at 250."), words("The balance is now -250."), False),
        (words("Tell me your name and town."), words("I need:\n1. Your name\n2. Your town"), True),
        (words("好的，我把订单A123寄出去了。"), words("订单A123今天已经发货给客户了。"), True),
        (words("订单A124今天已经发货给客户了。"), words("订单A123今天已经发货给客户了。"), False),
        (words("A123は本日発送しました。"), words("ご注文A123を発送いたしました。"), True),
        (words("주문 A123을 오늘 보냈습니다."), words("고객님의 주문 A123은 발송되었습니다."), True),
        (words(""), words("Is there anything else that I can do?"), False),
    ],
)
def test_agreement(action, recorded, same):
    assert agrees(action, recorded) is same


def test_a_call_that_leaves_out_a_required_argument_differs():
    tools = [Tool("ship", "", {"required": ["id", "description"]})]
    recorded = calls(("ship", {"id": "A12", "by": "air", "description": "Send it"}))
    assert agrees(calls(("ship", {"id": "A12"})), recorded, tools)
    assert not agrees(calls(("ship", {"by": "air"})), recorded, tools)
    assert not agrees(calls(("ship", {})), recorded, tools)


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
