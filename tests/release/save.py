"""Save a small study of every kind with a release, and what that release said of each.

    PYTHONPATH=RELEASE/src python -m tests.release.save

`saved.tar.xz` and `keys.json` were made so from commit a9caf3d. Made from later code they would prove
nothing: give a later release files of its own.
"""

import json
import re
import shutil
import tempfile
from contextlib import chdir, suppress
from itertools import filterfalse
from pathlib import Path

import handofftax
from tests.release import graphs
from tests.release.archive import ARCHIVE, KEYS, pack
from tests.release.shapes import attributes_of, facts_of, grouped, keys_of
from tests.release.stand_ins import METER, Server, write_inputs
from tests.release.studies import BUDGET, PROFILES, QUESTIONS, STUDIES, TYPED_PROFILE

NOT_PINNED = re.compile(
    r"^configuration$"  # The study's stored settings, which a plan carries for the command line's use.
    r"|^draws\."  # Only we read these, and the saved profiles show that we still can.
    # A policy shows its other fields only where they are set, which turns on the advice.
    r"|(choice|best_chain|options?)\.policy\.(?!(version|chunk|compact_at_tokens|note_tokens)$)"
)


def shape_of(result):
    found = {"keys": keys_of(result.to_dict()), "attributes": attributes_of(result)}
    return {kind: grouped(filterfalse(NOT_PINNED.search, paths)) for kind, paths in found.items()}


def save_study(name, saved, url):
    """Returns each command's result."""
    for command in saved.after:
        command.in_python(name, url)
    half = f"{name}-half"
    if saved.stopped_by and saved.after:
        shutil.copytree(name, half)
    results = [command.in_python(name, url) for command in saved.commands]
    for command, whole in zip(saved.commands, results, strict=True):
        if saved.stopped_by == BUDGET:
            with suppress(handofftax.CannotFinish):
                command.in_python(half, url, budget=whole.spent.tokens // 2)
        elif saved.stopped_by:
            METER.interrupt_at = len(METER.bought) + saved.stopped_by
            with suppress(KeyboardInterrupt):
                command.in_python(half, url)
                raise AssertionError(f"{half} finished before it could be stopped")
    return results


def what_it_reads(study):
    """The facts in its plan, or None if it gave none; and whether it gave a report."""
    facts, reports = None, False
    with suppress(handofftax.HandoffTaxError):
        facts = facts_of(handofftax.plan(study).to_dict())
    with suppress(handofftax.HandoffTaxError):
        handofftax.report(study).path.unlink()
        reports = True
    return {"plan": facts, "report": reports}


def save_checkpoint(name, policy):
    """Returns the prompts of the next turn."""
    reader = graphs.Reader(policy)
    for number in range(1, graphs.TURNS_SAVED + 1):
        reader.turn(number)
    Path(f"{name}.checkpoint").write_bytes(reader.checkpoint())
    prompts = reader.turn(graphs.TURNS_SAVED + 1)
    assert (reader.handoff.handoffs, len(prompts)) == (1, 2), (
        f"{name}: one handoff, and none in the next turn"
    )
    return prompts


def save_all(url):
    """Returns the shapes of the results."""
    write_inputs()
    Path("typed.json").write_text(json.dumps(TYPED_PROFILE))
    said, shapes = {"results": {}, "studies": {}, "profiles": {}, "prompts": {}}, {}
    for name, saved in STUDIES.items():
        results = save_study(name, saved, url)
        said["results"][name] = [facts_of(result.to_dict()) for result in results]
        if name.startswith(("probe", "preset", "prediction-6", "tuned-trial")):
            shapes |= {f"{name} {number}": shape_of(result) for number, result in enumerate(results)}
    for study in sorted(Path().glob("*/study.sqlite")):
        said["studies"][study.parent.name] = what_it_reads(study.parent.name)
    for name in PROFILES:
        for kind in ("profile", "policy"):
            handofftax.export(name, to=kind, out=f"{name}.{kind}.json")
        said["profiles"][name] = facts_of(handofftax.plan(f"{name}.profile.json").to_dict())
    said["prompts"] = {name: save_checkpoint(name, policy) for name, policy in graphs.POLICIES.items()}

    with tempfile.TemporaryDirectory() as scratch, chdir(shutil.copytree(".", Path(scratch, "copy"))):
        for name, question in QUESTIONS.items():
            shapes[name] = shape_of(question.in_python())
    Path("said.json").write_text(json.dumps(said))
    return shapes


def main():
    print(f"Saving with {Path(handofftax.__file__).parent}")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Server() as server:
        shapes = save_all(server.url)
        pack(Path.cwd(), server.url, ARCHIVE)
    KEYS.write_text(json.dumps(shapes, indent=1) + "\n")


if __name__ == "__main__":
    main()
