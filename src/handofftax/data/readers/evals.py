"""The results of evaluation harnesses."""

import json
from collections.abc import Iterable

from handofftax.core.caveats import Caveat
from handofftax.core.wire import decode_usage
from handofftax.core.wire.content import Json, objects
from handofftax.data.readers.fields import as_list, as_object, as_text, at
from handofftax.data.readers.records import Call, Reading, Score

_LM_EVAL_OUTCOMES = ("exact_match", "acc", "acc_norm", "em", "pass@1", "prompt_level_strict_acc")
_PROMPTFOO_PROVIDER_ERROR = 2
_SWE_BENCH_LISTS = {"resolved_ids": True, "unresolved_ids": False, "empty_patch_ids": False}


def is_lm_eval(value: Json) -> bool:
    return "doc_id" in value and ("filtered_resps" in value or "resps" in value)


def read_lm_eval(values: Iterable[Json], into: Reading) -> None:
    """Read lm-evaluation-harness's `samples_*.jsonl`. It counts no tokens, so the load is unknown."""
    into.first_of = "filter"
    for number, sample in enumerate(values, 1):
        names = [name for name in map(as_text, as_list(sample.get("metrics"))) if name in sample]
        names = names or [name for name in _LM_EVAL_OUTCOMES if name in sample]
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


def is_promptfoo(value: Json) -> bool:
    return any(
        "success" in r and "provider" in r and ("vars" in r or "testIdx" in r) for r in _results(value)[:1]
    )


def read_promptfoo(values: Iterable[Json], into: Reading) -> None:
    """Read promptfoo's JSON and JSON Lines output."""
    results, unchecked = [result for value in values for result in _results(value)], 0
    graded = [result for result in results if result.get("gradingResult")]
    some_checked = any(at(result, "gradingResult", "reason") != "No assertions" for result in graded)
    for number, result in enumerate(results, 1):
        if some_checked and at(result, "gradingResult", "reason") == "No assertions":
            into.left_out["results with no assertions"] += 1
            continue
        if result.get("failureReason") == _PROMPTFOO_PROVIDER_ERROR or at(result, "response", "error"):
            into.left_out["calls that ended in an error"] += 1
            continue
        unchecked += at(result, "gradingResult", "reason") == "No assertions"
        usage = decode_usage(as_object(at(result, "response", "tokenUsage")))
        model = as_text(at(result, "provider", "label") or at(result, "provider", "id"))
        variables = as_object(result.get("vars"))
        row = {
            "success": result.get("success"),
            # With --repeat, each repeat of a test has an index of its own.
            "problem": json.dumps(variables, sort_keys=True, default=str)
            if variables
            else result.get("testIdx"),
            "model": model,
            "arm": at(result, "prompt", "label"),
            "load": usage.prompt_tokens or None,
            "answer": as_text(at(result, "response", "output")),
            "cost": result.get("cost"),
            "scores": {"score": result.get("score")} | as_object(result.get("namedScores")),
            "metadata": variables,
        }
        into.outcomes.append((number, row))
        if usage.prompt_tokens:
            into.calls.append(Call(conversation=f"{into.name}#{number}", model=model, usage=usage))
    if unchecked:
        message = (
            f"{unchecked} of promptfoo's results had no assertions, so they passed whatever the model said."
        )
        into.warnings.append(Caveat("vacuous", message))


def _results(value: Json) -> list[Json]:
    return objects(at(value, "results", "results")) or objects(value.get("results")) or [value]


def is_swe_bench(value: Json) -> bool:
    return isinstance(value.get("resolved_ids"), list)


def read_swe_bench(values: Iterable[Json], into: Reading) -> None:
    """Read the report of SWE-bench's harness, which gives the outcomes that trajectories lack."""
    for report in values:
        for key, resolved in _SWE_BENCH_LISTS.items():
            into.scores += [Score(as_text(name), "resolved", resolved) for name in as_list(report.get(key))]
