"""Files that hold all that is needed, in a layout close to a known one."""

import json

import pytest

import handofftax


def fitted(tmp_path, rows, **options):
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return handofftax.fit(path, **options).to_dict()


def counts(fit):
    return [fit["workload"][key] for key in ("calls", "prompt_tokens", "output_tokens")]


def test_qwen_code_is_counted(tmp_path):
    lines = []
    for load in range(9000, 16000, 700):
        usage = {"promptTokenCount": load, "candidatesTokenCount": 90, "totalTokenCount": load + 90}
        for kind, more in (("user", {}), ("assistant", {"model": "qwen3-coder", "usageMetadata": usage})):
            ids = {"uuid": str(len(lines)), "parentUuid": None, "sessionId": "s"}
            lines.append(ids | more | {"type": kind, "message": {"parts": [{"text": "Go on."}]}})
    assert counts(fitted(tmp_path, lines)) == [10, 121_500, 900]


@pytest.mark.parametrize(
    "attributes",
    [
        {"openinference.span.kind": "LLM", "llm.token_count.prompt": 900, "llm.token_count.completion": 70},
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.usage.input_tokens": 900,
            "gen_ai.usage.output_tokens": 70,
            "gen_ai.usage.reasoning.output_tokens": 30,
        },
    ],
)
def test_spans_with_their_ids_at_the_top_are_counted(tmp_path, attributes):
    spans = [{"trace_id": "a", "span_id": str(n), "name": "chat", "attributes": attributes} for n in range(4)]
    assert counts(fitted(tmp_path, spans)) == [4, 3600, 280]


def test_labels_in_words_are_outcomes(tmp_path):
    def fit(labels):
        return fitted(tmp_path, [{"id": n, "label": labels[n % 3]} for n in range(30)], success="label")

    assert fit(("Correct Answer", "Incorrect Answer", "Refusal")) == fit((True, False, False))
