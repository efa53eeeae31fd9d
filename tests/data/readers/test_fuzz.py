"""Damaged files, from fixed seeds: each is read, or refused with a message. FUZZ_ROUNDS runs more."""

import copy
import json
import os
import random

import pytest

from handofftax import BadInput, Policy, fit
from handofftax.data import files
from handofftax.data.readers.replayable import read_recordings
from tests.data.readers import samples, sessions, test_tables
from tests.data.readers.samples import write

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "25"))
WIDE = "problem,sample,model,arm,budget,load,answer,correct,cost,output_tokens\n" + "".join(
    f"p{n % 3},{n // 6},m,{'ab'[n % 2]},{n % 2 + 1}k,{1000 * (n % 3 + 1)},{n % 4},{n % 4 == 0},0.{n},{n}\n"
    for n in range(12)
)
SEEDS = {
    **samples.TWO_CALLS,
    **sessions.ONE_JOB,
    "harness.jsonl": samples.lm_eval(),
    "promptfoo.json": samples.promptfoo(),
    "wide.csv": WIDE,
    "counts.csv": "problem,load,n,correct\na,500,6,5\nb,12000,6,4\nc,32000,6,2\n",
    "nested.json": {
        "data": [{"id": n, "load": 9 * n, "results": {"m": {"success": n % 2}}} for n in range(3)]
    },
    "answers.jsonl": [{"gold_answer": "1", "all_answers": [["1", 5], ["2", 9]]}],
    "columns.json": {"load": [1, 2], "success": [1, 0]},
    "table.gz": test_tables.SAVED["gzip"],
    "table.xlsx": test_tables.workbook,
    "table.parquet": test_tables.parquet,
}
ODD = [
    None,
    True,
    0,
    -1,
    0.5,
    1e308,
    10**400,
    10**11,
    float("nan"),
    float("inf"),
    "",
    "x",
    "{",
    "\ud800",
    "1e999",
]
ODD += [[], {}, [[]], [{}], {"a": None}, [1, "a"], "root", "a", "\x1b[31m", "0001-01-01"]
BYTES = [
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"{",
    b"[",
    b"]",
    b"-",
    b".",
    b"k",
    b"9" * 11,
    b"e9",
    b"#",
]


def damaged_value(value, rng):
    value = copy.deepcopy(value)
    for _ in range(rng.randint(1, 3)):
        places, waiting = [], [value]
        for holder in waiting:
            for key in holder if isinstance(holder, dict) else range(len(holder)):
                places.append((holder, key))
                waiting += [holder[key]] if isinstance(holder[key], dict | list) else []
        if places:
            holder, key = rng.choice(places)
            if rng.random() < 0.2:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(rng.choice(ODD))
    return value


def damaged_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data = (
            data[:at]
            + rng.choice([*BYTES, b"", rng.randbytes(1)])
            + data[at + rng.choice([0, 1, 1, 9, 10**6]) :]
        )
    return data


def damaged(folder, name, content, rng):
    if isinstance(content, dict | list) and rng.random() < 0.8:
        return write(folder, name, damaged_value(content, rng))
    return write(folder, name, damaged_bytes(write(folder, name, content).read_bytes(), rng))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_file_is_read_or_refused_clearly(tmp_path, name):
    content = SEEDS[name]() if callable(SEEDS[name]) else SEEDS[name]
    # Each Parquet file costs a process. Seed 215 gives one on which polars aborts.
    for seed in [*range(ROUNDS // 12), 215] if name.endswith("parquet") else range(ROUNDS):
        path = damaged(tmp_path, name, content, random.Random(f"{name}{seed}"))
        if name in sessions.ONE_JOB:
            assert all(recording.messages for recording in read_recordings([path])), seed
        try:
            found = fit(path, prices="1,2")
        except BadInput as error:
            assert name in error.message, seed
        else:
            assert found.observations or found.workload, seed
            json.dumps(found.to_dict(), allow_nan=False)
            str(found)


def test_damaged_policies_and_records(tmp_path):
    policy = {"chunk": 5, "compact_at_tokens": "3k", "strategy": "note", "note_prompt": "Sum up."}
    readers = [
        ("p.json", policy, lambda path: files.read_struct(path, Policy)),
        ("r.json", [{"input": "a", "target": 1}] * 2, files.read_records),
        ("r.csv", 'input,target\n"a,b",1\nc,2\n', files.read_records),
    ]
    for seed in range(ROUNDS * 4):
        for name, content, read in readers:
            try:
                read(damaged(tmp_path, name, content, random.Random(seed)))
            except BadInput as error:
                assert name in error.message, seed
