"""A dry run needs no key, but refuses a model's name as the real run does."""

import json

import pytest

import handofftax
from handofftax.core.errors import BadInput
from tests.integrations.test_compactor import history

KNOWN, UNKNOWN = "openai/gpt-4o", "google/x"


def transcripts(folder):
    (path := folder / "chat.jsonl").write_text(json.dumps({"messages": history(8)}))
    return path


@pytest.mark.parametrize(
    "job",
    [
        lambda name, **more: handofftax.advise("ledger", model=name, **more),
        lambda name, **more: handofftax.measure("ledger", model=KNOWN, note_model=name, **more),
        lambda name, **more: handofftax.measure("ledger", model=name, probe="verifier", **more),
        lambda name, **more: handofftax.run("ledger", model=name, policy={}, **more),
        lambda name, **more: handofftax.run(
            "ledger", model=KNOWN, policy={"chunk": 2, "note_model": name}, **more
        ),
        lambda name, study, **more: handofftax.advise(
            transcripts(study.parent), model=name, study=study, **more
        ),
    ],
)
def test_an_unknown_provider_is_refused(job, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    asked = {"study": tmp_path / "study", "dry_run": True, "progress": False}
    with pytest.raises(BadInput, match=f"Unknown model '{UNKNOWN}'"):
        job(UNKNOWN, **asked)
    assert job(KNOWN, **asked).calls > 0
