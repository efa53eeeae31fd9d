"""The options of `tune`, apart from the function so that its help loads nothing heavy."""

from pathlib import Path
from typing import Annotated, Literal

from handofftax.app.api.options import Counts, SpendOptions, Texts, flag


class TuneOptions(SpendOptions, total=False):
    study: Annotated[str | Path, flag("Job", "Where the study lives. By default, under ./studies.", "DIR")]
    seed: Annotated[int, flag("Job", "Seeds the assignment of policies to cases.", "N")]
    objective: Annotated[Literal["success", "cost-per-success"], flag("Job", "By default, success.")]
    concurrency: Annotated[int, flag("Job", "Runs at once. By default, 4.", "N")]
    timeout: Annotated[
        float, flag("Job", "Seconds before a run is ended, as a fault. By default, 1800.", "N")
    ]
    threshold: Annotated[
        Counts, flag("Designs", "Thresholds to try. By default, from a pilot.", "TOKENS[,TOKENS]")
    ]
    chunk: Annotated[
        Counts, flag("Designs", "Steps per agent to try, for an agent that counts them.", "M[,M]")
    ]
    note_tokens: Annotated[Counts, flag("Designs", "Note lengths to try. By default, 300,900.", "N[,N]")]
    strategy: Annotated[
        Texts,
        flag(
            "Designs", "Of note, mask and reset. By default note, and mask too with --margin.", "NAME[,NAME]"
        ),
    ]
    note_model: Annotated[Texts, flag("Designs", "Also try this note-writer.", "MODEL", repeated=True)]
    note_prompt: Annotated[str, flag("Designs", "Your own request for a note; may use {tokens}.", "TEXT")]
    keep_recent: Annotated[int, flag("Designs", "Messages kept verbatim across a handoff.", "N")]
    model: Annotated[str, flag("Model", "The agent's model, to price the usage that it reports.", "MODEL")]
    window: Annotated[int | str, flag("Model", "The context window, which thresholds stay under.", "TOKENS")]
