"""Inspect AI logs: `.json`, and `.eval`, which is a ZIP archive with one file a sample."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

from handofftax.core.wire import decode_usage
from handofftax.core.wire.content import Json, objects
from handofftax.data import files
from handofftax.data.files.archives import Archive
from handofftax.data.readers.fields import as_object, as_text, at
from handofftax.data.readers.records import Call, LoggedCompaction, Reading

FORMAT = "Inspect AI"
_HEADERS = ("header.json", "_journal/start.json")
_GRADES = {"C": 1.0, "I": 0.0, "N": 0.0, "P": 0.5}
_GRADING = ("scorer", "scorers")
_OWN_CONTEXT = ("agent", "handoff", "subtask", "tool")


def matches(value: Json) -> bool:
    return isinstance(value.get("eval"), dict) and "status" in value


def read(values: Iterable[Json], into: Reading) -> None:
    for log in values:
        _read_samples(as_object(log.get("eval")), objects(log.get("samples")), into)


def matches_archive(archive: Archive) -> bool:
    return any(name in archive.names for name in _HEADERS)


def read_archive(archive: Archive, into: Reading) -> None:
    def member(name: str) -> Json:
        return as_object(files.parse_json(archive.read(name), f"{archive.name} ({name})"))

    header = member(next(name for name in _HEADERS if name in archive.names))
    names = [name for name in archive.names if name.startswith("samples/") and name.endswith(".json")]
    # Samples are written as they finish. Shorter names first puts sample 2 before sample 10.
    names.sort(key=lambda name: (len(name), name))
    _read_samples(as_object(header.get("eval")), map(member, names), into)


def _read_samples(spec: Json, samples: Iterable[Json], into: Reading) -> None:
    log = as_text(spec.get("eval_id")) or blake2b(repr(spec).encode(), digest_size=4).hexdigest()
    settings = as_object(spec.get("model_generate_config"))
    for number, sample in enumerate(samples, 1):
        name = as_text(sample.get("id"))
        conversation = f"{log}/{name}/{as_text(sample.get('epoch'))}"
        calls = list(_calls(objects(sample.get("events")), conversation, "", into))
        # A log may be there twice, as `.eval` and as `.json`.
        run = conversation if spec.get("eval_id") else ""
        for place, call in enumerate(calls):
            call.scored_as, call.key = (name,), run and f"{run}/{place}"
        into.calls += calls
        grades = dict(_grades(as_object(sample.get("scores"))))
        if not grades:
            into.left_out["samples with an error or no score"] += 1
            continue
        scorer, score = next(iter(as_object(sample["scores"]).items()))
        row = {
            "success": next(iter(grades.values())),
            "problem": f"{as_text(spec.get('task'))}/{name}",
            "sample": sample.get("epoch"),
            "model": spec.get("model"),
            "task": spec.get("task"),
            "scorer": scorer,
            "answer": at(score, "answer"),
            "load": max((call.usage.prompt_tokens for call in calls), default=0) or None,
            "turns": len(calls),
            "thinking": settings.get("reasoning_tokens") or settings.get("reasoning_effort"),
        }
        into.graded.append(run)
        into.outcomes.append(
            (number, row | {"scores": grades, "metadata": as_object(sample.get("metadata"))})
        )


def _grades(scores: Json) -> Iterator[tuple[str, object]]:
    for scorer, score in scores.items():
        value = at(score, "value")
        for name, part in value.items() if isinstance(value, dict) else [(scorer, value)]:
            yield name, _GRADES.get(part, part) if isinstance(part, str) else part


def _calls(events: list[Json], conversation: str, outer_agent: str, into: Reading) -> Iterator[Call]:
    # A span's agent, that agent's own span, and whether it lies within a scorer.
    spans: dict[str, tuple[str, str, bool]] = {}
    outside = (outer_agent, "", False)
    in_scorer_step = False
    compacted = set()
    for event in events:
        kind, span_type = event.get("event"), event.get("type")
        agent, invocation, grading = spans.get(as_text(event.get("span_id")), outside)
        if kind == "span_begin":
            agent, invocation, grading = spans.get(as_text(event.get("parent_id")), outside)
            if span_type in _OWN_CONTEXT:
                agent, invocation = as_text(event.get("name")), as_text(event.get("id"))
            spans[as_text(event.get("id"))] = (agent, invocation, grading or span_type in _GRADING)
        elif kind == "step" and span_type in _GRADING:
            in_scorer_step = event.get("action") == "begin"
        elif kind == "compaction" and at(event, "metadata", "error") is None:
            compacted.add(agent)
        elif kind in ("tool", "subtask") and not (grading or in_scorer_step):
            name = as_text(event.get("function") or event.get("name"))
            yield from _calls(objects(event.get("events")), conversation, name, into)
        elif kind == "model":
            role = as_text(event.get("role"))
            if grading or in_scorer_step or role == "grader":
                into.left_out["calls by a grader"] += 1
            elif event.get("error") or event.get("pending"):
                into.left_out["calls that ended in an error"] += 1
            else:
                yield Call(
                    conversation=conversation,
                    agent=agent or role,
                    invocation=invocation,
                    model=as_text(event.get("model")),
                    usage=decode_usage(as_object(at(event, "output", "usage")), cache_apart=True),
                    compaction=LoggedCompaction() if agent in compacted else None,
                )
                compacted.discard(agent)
