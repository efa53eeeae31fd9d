"""While measuring, a reply that holds nothing is a note only where the steps need nothing from each other."""

import json

import pytest

import handofftax
from tests.models.server import ChatServer

NEEDS_NOTHING = {
    "copies": [(f"Say {7000 + n}.", 7000 + n) for n in range(6)],
    "sums": [(f"What is {101 * n} + {37 + n}?", 102 * n + 37) for n in range(1, 7)],
}
NEEDS_EARLIER_STEPS = {
    "recall": [*((f"Bin {n} holds Q{n}7. Say OK.", "OK") for n in range(5)), ("What is in bin 0?", "Q07")],
    "total": [(f"Add {10 + n}.", sum(range(10, 11 + n))) for n in range(6)],
    "count": [("One more arrives.", 101 + n) for n in range(6)],
    "ungraded": [(f"Say {7000 + n}.", None) for n in range(6)],
}


@pytest.mark.parametrize("kind", NEEDS_NOTHING | NEEDS_EARLIER_STEPS)
def test_a_task_file_hands_off_on_an_empty_note_only_if_its_steps_need_nothing(kind, tmp_path):
    steps = (NEEDS_NOTHING | NEEDS_EARLIER_STEPS)[kind]
    rows = [{"input": said} | ({} if target is None else {"target": target}) for said, target in steps]
    (task := tmp_path / "task.jsonl").write_text(json.dumps({"system": "Be exact.", "steps": rows}))

    with ChatServer(lambda call: "Carry on." if "handoff note" in call.last else "ANSWER: OK") as server:
        handofftax.run(
            task,
            model="openai/m",
            base_url=server.url,
            policy={"chunk": 2, "note_tokens": 50},
            budget="1M",
            study=tmp_path / "study",
        )
    last_prompt = [message["content"] for message in server.calls[-1].body["messages"]]
    assert ("Handoff note" in str(last_prompt)) == (kind in NEEDS_NOTHING)
    assert any(steps[0][0] in text for text in last_prompt) == (kind in NEEDS_EARLIER_STEPS)
