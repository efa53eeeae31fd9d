"""The studies that commit d1ffe95 saved in `second.tar.xz`, with the advice that it gave on each.

The archive was made once, by `PYTHONPATH=RELEASE/src python -m tests.release.second_release`. Made from later
code it would prove nothing.
"""

import json
import random
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import handofftax
from tests.release.archive import ARCHIVE, pack
from tests.release.stand_ins import Server, agent, write_inputs
from tests.release.studies import CALIBRATION, EDGES, HANOI, SERVED_CALIBRATION, STOCK, TUNING, Saved, ask

SECOND = ARCHIVE.with_name("second.tar.xz")
SESSIONS = ask("advise", "sessions")
CURVE = ask("fit", "long-curve.csv", tax=0.005, same_task=True)
DESIGNS = [{"name": "one agent"}, {"name": "compact", "compact_at_tokens": 5000}]
STUDIES = {
    "transcripts": Saved([SESSIONS]),
    "transcripts-curve": Saved([CURVE], [SESSIONS]),
    "transcripts-tuned": Saved([ask("tune", agent, "cases.jsonl", episodes=24, concurrency=1)], [SESSIONS]),
    "replay": Saved([ask("advise", "sessions", model="sim/flat", budget="3M")]),
    "records": Saved([ask("advise", "records.jsonl", model="sim/batches", target=0.9, prices="3,15")]),
    "records-run": Saved(
        [ask("run", "records.jsonl", model="sim/flat", policy={"chunk": 3, "note_tokens": 0, "batch": 3})]
    ),
    "calibrated": Saved([CALIBRATION]),
    "probed": Saved([ask("measure", "hanoi", **HANOI, probe="samples")]),
    "served": Saved([SERVED_CALIBRATION]),
    "run-edges": Saved([ask("run", "stock.jsonl", policy=policy, episodes=2, **STOCK) for policy in EDGES]),
    "trial": Saved([ask("trial", chunk=3, note_tokens=300, episodes=6, early="4")], [CALIBRATION]),
    "tuned": Saved([TUNING]),
    "tuned-score": Saved(
        [ask("tune", agent, "cases.jsonl", episodes=40, concurrency=1, objective="score", margin=30)]
    ),
    "tuned-designs": Saved([ask("tune", agent, "cases.jsonl", episodes=24, concurrency=1, policies=DESIGNS)]),
    "tuned-trial": Saved(
        [ask("trial", task=agent, policies=[{"compact_at_tokens": 4000}], episodes=6)], [TUNING]
    ),
    "prediction-1": Saved(
        [ask("trial", prediction=1, episodes=1)],
        [ask("measure", "ledger", model="sim/cliff", depth=12, budget="400k")],
    ),
    "tables": Saved(
        [ask("fit", tax=0.02, same_task=True)], [ask("fit", "curve.csv"), ask("fit", "calls.csv")]
    ),
}
PROFILES = ("calibrated", "records", "tuned", "transcripts-curve")


def write_sessions(folder, count=8, compact_at=160_000):
    """Claude Code transcripts with a warm cache, some of which compact."""
    rng = random.Random(1)
    Path(folder).mkdir()
    for number in range(count):
        own, load, cached = {"sessionId": f"s{number}"}, 20_000, 0
        rows = [{**own, "type": "user", "message": {"role": "user", "content": f"Mend build {number}."}}]
        for step in range(rng.randint(30, 90)):
            if load > compact_at:
                rows.append({**own, "type": "system", "subtype": "compact_boundary"})
                summary = {"role": "user", "content": "Summary. " * 400}
                rows.append({**own, "type": "user", "isCompactSummary": True, "message": summary})
                load, cached = 30_000, 18_000
            usage = {"input_tokens": 0, "cache_read_input_tokens": cached, "output_tokens": 200}
            usage["cache_creation_input_tokens"] = load - cached
            call = {"type": "tool_use", "id": f"t{number}-{step}", "name": "Bash"}
            call["input"] = {"command": f"make part{step}"}
            said = {"id": f"m{number}-{step}", "role": "assistant", "model": "claude-sonnet-4-5"}
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": f"Built {step}. " * 30}
            rows.append({**own, "type": "assistant", "message": said | {"content": [call], "usage": usage}})
            rows.append({**own, "type": "user", "message": {"role": "user", "content": [result]}})
            cached, load = load, load + rng.choice([500, 2000, 7000])
        Path(folder, f"s{number}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_more_inputs():
    write_sessions("sessions")
    Path("long-curve.csv").write_text(
        "prompt_tokens,n,failures\n20k,20000,20\n50k,20000,30\n100k,20000,60\n200k,20000,140\n400k,20000,300\n"
    )


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Server() as server:
        write_inputs()
        write_more_inputs()
        said = {"results": {}, "plans": {}, "profiles": {}}
        for name, saved in STUDIES.items():
            results = [each.in_python(name, server.url) for each in (*saved.after, *saved.commands)]
            said["results"][name] = [each.to_dict() for each in results[len(saved.after) :]]
            with suppress(handofftax.BadInput):
                said["plans"][name] = handofftax.plan(name).to_dict()
        for name in PROFILES:
            for kind in ("profile", "policy"):
                handofftax.export(name, to=kind, out=f"{name}.{kind}.json")
            said["profiles"][name] = handofftax.plan(f"{name}.profile.json").to_dict()
        Path("said.json").write_text(json.dumps(said).replace(folder, "@FOLDER@"))
        pack(Path.cwd(), server.url, SECOND)


if __name__ == "__main__":
    main()
