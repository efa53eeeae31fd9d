"""Measures how much of the text in a folder of transcripts is changed by hiding its secrets.

python -m benchmarks.secrets FOLDER [--show]

With --show it also prints each line that changed, WITH ITS SECRET, so that false hits can be counted.
"""

import re
import sys
import time

from handofftax.core.messages import tools_text
from handofftax.core.secrets import Secrets
from handofftax.data.readers.replayable import read_recordings

PLACEHOLDER = re.compile(r"\[hidden-\d+\]")


def texts(recordings):
    for recording in recordings:
        yield tools_text(recording.tools)
        for message in recording.messages:
            yield message.content
            yield from (call.arguments for call in message.tool_calls)


def measure(folder):
    recordings, secrets = list(read_recordings([folder])), Secrets()
    started = time.process_time()
    for recording in recordings:
        recording.teach(secrets)
    hidden = [recording.without(secrets) for recording in recordings]
    seconds = time.process_time() - started
    pairs = [pair for pair in zip(texts(recordings), texts(hidden), strict=True) if pair[0]]
    changed = [(before, after) for before, after in pairs if before != after]
    figures = {
        "recordings": len(recordings),
        "recordings changed": sum(before != after for before, after in zip(recordings, hidden, strict=True)),
        "texts": len(pairs),
        "texts changed": len(changed),
        "characters": sum(len(before) for before, _ in pairs),
        "characters hidden": sum(len(before) - len(PLACEHOLDER.sub("", after)) for before, after in changed),
        "different secrets": secrets.count,
        "CPU seconds": round(seconds, 2),
    }
    return figures, changed


def main(folder, *flags):
    figures, changed = measure(folder)
    for name, value in figures.items():
        print(f"{name}: {value:,}")
    print(f"share of characters hidden: {figures['characters hidden'] / max(figures['characters'], 1):.4%}")
    if "--show" in flags:
        lines = (
            pair
            for before, after in changed
            for pair in zip(re.split(r"\n|\\n", before), re.split(r"\n|\\n", after), strict=False)
        )
        for before, after in dict.fromkeys(pair for pair in lines if pair[0] != pair[1]):
            start = max(0, after.find("[hidden-") - 60)
            print(f"\n- {before[start : start + 160]}\n+ {after[start : start + 160]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
