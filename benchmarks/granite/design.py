"""The policies, the task and the size of the trial, all fixed before the first run was recorded."""

from pathlib import Path

from handofftax.core.handoff import NOTE_PROMPTS
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.tasks.builtin.orders import orders

RESULTS = Path(__file__).parent / "results"
MODEL = "local/ibm-granite/granite-4.0-350m"
TASK = orders(distance=2)
DEPTH, CHUNK, EPISODES = 8, 3, 40

_SUMMARY = "Summarize the conversation so far, including every name and id."
# A step is three messages: the request, the call and its result.
POLICIES = {
    "one agent": ONE_AGENT,
    "facts note": Policy(chunk=CHUNK, note_tokens=40, note_prompt=NOTE_PROMPTS["facts"]),
    "summary note, one step kept": Policy(chunk=CHUNK, note_tokens=40, note_prompt=_SUMMARY, keep_recent=3),
    "masking": Policy(chunk=CHUNK, strategy="mask", note_tokens=0),
    "two steps kept": Policy(chunk=CHUNK, strategy="reset", note_tokens=0, keep_recent=6),
}
