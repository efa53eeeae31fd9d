"""lm-evaluation-harness's `samples_*.jsonl`. It counts no tokens, so the load is unknown."""

from __future__ import annotations

from collections.abc import Iterable

from handofftax.data.readers.fields import Object, as_list, as_object, as_text, at
from handofftax.data.readers.records import Reading

FORMAT = "lm-evaluation-harness"
_OUTCOMES = ("exact_match", "acc", "acc_norm", "em", "pass@1", "prompt_level_strict_acc")


def matches(value: Object) -> bool:
    return "doc_id" in value and ("filtered_resps" in value or "resps" in value)


def read(values: Iterable[Object], into: Reading) -> None:
    into.first_of = "filter"
    for number, sample in enumerate(values, 1):
        names = [name for name in map(as_text, as_list(sample.get("metrics"))) if name in sample]
        names = names or [name for name in _OUTCOMES if name in sample]
        answers = as_list(sample.get("filtered_resps"))
        prompt = at(sample, "arguments", "gen_args_0", "arg_0")
        row = {
            "success": sample[names[0]] if names else None,
            "scorer": names[0] if names else None,
            "problem": f"{as_text(sample.get('doc_id'))}/{as_text(sample.get('doc_hash'))[:12]}",
            "filter": sample.get("filter"),
            "answer": as_text(answers[0]) if answers else None,
            "prompt_characters": len(prompt) if isinstance(prompt, str) else None,
            "scores": {name: sample[name] for name in names},
            "metadata": {
                key: value for key, value in as_object(sample.get("doc")).items() if _is_short(value)
            },
        }
        into.outcomes.append((number, row))


def _is_short(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and len(value) < 80)
