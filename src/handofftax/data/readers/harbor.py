"""The folder of a Harbor job. Each trial in it has a `result.json`, and its transcripts under `agent/`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from handofftax.core.wire.content import Json
from handofftax.data.readers.fields import as_object, as_text, at
from handofftax.data.readers.records import Call, Reading, Score
from handofftax.data.readers.transcripts import atif

FORMAT = "Harbor result"


def matches(value: Json) -> bool:
    return {"trial_name", "task_name", "agent_info", "verifier_result"} <= value.keys()


def read(values: Iterable[Json], into: Reading) -> None:
    for result in values:
        rewards = as_object(at(result, "verifier_result", "rewards"))
        into.scores += [Score(as_text(result.get("trial_name")), *reward) for reward in rewards.items()]


def usual_score(readings: Iterable[Reading], calls: Iterable[Call]) -> str | None:
    """Return `reward`, Harbor's own name for the outcome, if it grades these calls as 0 or 1."""
    scores = (score for each in readings if each.format == FORMAT for score in each.scores)
    trials = {id for call in calls for id in call.scored_as}
    rewards = [score.value for score in scores if score.name == "reward" and score.of in trials]
    return "reward" if rewards and all(value in (0, 1) for value in rewards) else None


def converted(transcripts: Mapping[str, str]) -> set[str]:
    """Return those of the files that Harbor converted from an agent's own transcript, which says more."""
    made = {
        Path(name).parent: name
        for name, format in transcripts.items()
        if format == atif.FORMAT and Path(name).parts[-2:] == ("agent", "trajectory.json")
    }
    own = (Path(name) for name, format in transcripts.items() if made and format != atif.FORMAT)
    return {made[folder] for path in own for folder in path.parents if folder in made}


def join_trials(readings: list[Reading]) -> set[str]:
    """Link each trial's rewards to its run, and return the settings and test reports to pass over."""
    trials = {Path(each.name).parent: each.scores for each in readings if each.format == FORMAT}
    jobs, others = {trial.parent for trial in trials}, set()
    for reading in readings if trials else ():
        path = Path(reading.name)
        trial = next((folder for folder in path.parents if folder in trials), None)
        if reading.format == "table" and path.suffix == ".json" and (trial or path.parent in jobs):
            others.add(reading.name)
        elif trial and path.is_relative_to(trial / "agent"):
            for call in reading.calls:
                call.scored_as += tuple(score.of for score in trials[trial][:1] if not call.side)
    return others
