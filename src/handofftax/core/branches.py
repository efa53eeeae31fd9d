"""What the agent that merges independent branches is shown. Measuring and the adapters share it."""

from collections.abc import Mapping

from handofftax.core.handoff import note_turns
from handofftax.core.messages import Message


def results_turns(last_replies: Mapping[str, str]) -> tuple[Message, ...]:
    """Return the messages that quote the last reply on each branch, by its name."""
    results = "\n\n".join(f"The last reply on {name}:\n{reply}" for name, reply in last_replies.items())
    return note_turns(results, user_speaks_next=True)
