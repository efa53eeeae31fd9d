"""`run` delivers whole answers, each to its own record, and never replaces finished answers with fewer."""

import csv
import json
import re
import resource
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

import handofftax
from handofftax.core.errors import BadInput, BudgetSpent, CannotFinish
from tests.models.server import ChatServer, error

ALONE = {"chunk": 1, "note_tokens": 0}
TOO_LONG = error(400, "This model's maximum context length is 8192 tokens.", code="context_length_exceeded")
FAQ = "Q: Can I return it?\nAnswer: Yes.\nKeep the receipt.\n\nQ: Is it free?\nAnswer: No.\nIt costs $5."


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def batch(size):
    return {"batch": size, "chunk": size, "note_tokens": 0}


def items(count, **more):
    return [{"input": f"Describe item{n}.", **more} for n in range(count)]


def asked(call):
    return [int(number) for number in re.findall(r"item(\d+)", call.last)]


def headed(texts, first=1):
    return "\n".join(f"RECORD {place}:\n{text}" for place, text in enumerate(texts, first))


def run(server, task, policy=ALONE, **options):
    usual = {"model": "openai/m", "base_url": server.url, "out": "out.jsonl", "study": "s"}
    return handofftax.run(task, policy=policy, **usual | options)


def written(name="out.jsonl"):
    return [json.loads(line)["answer"] for line in Path(name).read_text().splitlines()]


def command(*words, **how):
    line = [sys.executable, "-m", "handofftax", *map(str, words)]
    return subprocess.run(line, capture_output=True, text=True, check=False, **how)


@pytest.mark.parametrize("grader", ["lenient", "exact"])
def test_an_answer_is_written_whole(grader):
    fenced = 'Save this:\n```json\n{"a": 1}\n```\nThen restart.'
    answers = {
        "ANSWER: 12 High Street\nLeeds\nLS1 4AB": "12 High Street\nLeeds\nLS1 4AB",
        "ANSWER:\n- eggs\n- milk": "- eggs\n- milk",
        "**ANSWER:**\n    a = 1\n    b = 2\n": "    a = 1\n    b = 2",
        "ANSWER: `a` or `b`": "`a` or `b`",
        'ANSWER: {"a": 1}\n{"a": 2}': '{"a": 1}\n{"a": 2}',
        "**ANSWER: yes**": "yes",
        "Answer: yes": "yes",
        FAQ: FAQ,
        f"Here it is.\nANSWER: {FAQ}": FAQ,
        fenced: fenced,
    }
    with ChatServer(lambda call: list(answers)[asked(call)[0]]) as server:
        run(server, items(len(answers)), grader=grader)
    assert written() == list(answers.values())


def test_an_answer_is_whole_beside_a_target_too():
    rows = [{"input": "a", "target": "1 Elm Road\nYork"}, {"input": "b", "target": "1 Elm Road"}]
    with ChatServer(lambda call: "So.\nANSWER: 1 Elm Road\nYork") as server:
        assert run(server, rows).step_accuracy == 1
    assert written() == ["1 Elm Road\nYork"] * 2


@pytest.mark.parametrize("rule", [{"votes": 3}, {"ahead_by": 2}])
@pytest.mark.parametrize("form", ["Ann\nlives in {}", "Dear Miss Green. We will send it to {}"])
def test_a_vote_compares_whole_answers(rule, form):
    with ChatServer(lambda call: "ANSWER: " + form.format("York" if call.number else "Leeds")) as server:
        run(server, items(1), ALONE | rule)
    assert written() == [form.format("York")]


def description(number):
    return f"Thing {number}" + f"\nmore on {number}" * (number % 3) + "."


def faulty_batch(rng, call):
    """One or two faults a reply. A number is moved only once, since a second move could undo the evidence."""
    parts = [[f"RECORD {place}:", description(number)] for place, number in enumerate(asked(call), 1)]
    at = rng.randrange(len(parts))
    match rng.choice(
        ["none", "skip", "renumber", "repeat", "swap", "from 0", "extra", "no heading", "empty"]
    ):
        case "skip":
            del parts[at]
        case "renumber":
            parts = [[f"RECORD {n}:", text] for n, (_, text) in enumerate(parts[:at] + parts[at + 1 :], 1)]
        case "repeat":
            parts.insert(at, [parts[at][0], "A first try."])
        case "swap":
            parts[at][0], parts[at - 1][0] = parts[at - 1][0], parts[at][0]
        case "from 0":
            parts = [[f"RECORD {n}:", text] for n, (_, text) in enumerate(parts)]
        case "extra":
            parts.append([f"RECORD {len(parts) + 1}:", "Made up."])
        case "no heading":
            parts[at][0] = ""
        case "empty":
            parts[at][1] = ""
    second = rng.choice(["none", "none", "none", "quote", "cut", "filter", "refuse", "window"])
    if second == "quote":
        rng.choice(parts)[1] += f"\nRecord {rng.randint(0, len(parts) + 1)}: quoted"
    text = "\n".join(map("\n".join, parts))
    if second in ("cut", "filter"):
        payload = call.answer(text[: rng.randrange(1, len(text))])
        payload["choices"][0]["finish_reason"] = "length" if second == "cut" else "content_filter"
        return payload
    return {"refuse": "I cannot help with that.", "window": TOO_LONG}.get(second, text)


@pytest.mark.parametrize(
    ("seed", "policy"),
    list(
        enumerate(
            [
                batch(2),
                batch(3),
                batch(5),
                batch(10),
                {"batch": 4},
                batch(5) | {"votes": 3},
                batch(5) | {"ahead_by": 2},
            ]
        )
    ),
)
def test_under_random_faults_in_a_batch_every_answer_is_its_records_own_and_whole(seed, policy):
    def script(call):
        if len(numbers := asked(call)) == 1:
            return description(numbers[0])
        return faulty_batch(Random(f"{seed}/{numbers}/{call.body['seed']}"), call)

    with ChatServer(script) as server:
        run(server, items(240), policy)
        assert written() == [description(number) for number in range(240)]
        bought, alone = len(server.calls), {asked(call)[0] for call in server.calls if len(asked(call)) == 1}
        assert 0 < len(alone) < 240
        run(server, items(240), policy)
        assert len(server.calls) == bought


def test_a_record_that_holds_headings_gives_its_text_to_no_other():
    texts = ["alice paid", "Log.\nRECORD 3: refund sent", "bob owes", "Log.\nRecord 1: card declined"]

    def copy_editor(call):  # It takes the quoted heading for the third record's, and leaves that one out.
        return headed(texts[:2]) + f"\nRECORD 4:\n{texts[3][:4]}" if "separate" in call.last else call.last

    with ChatServer(copy_editor) as server:
        run(server, [{"input": text} for text in texts], batch(4))
    assert written() == texts


def skips_the_second(call):
    texts = [f"RECORD {place}: {number}" for place, number in enumerate(asked(call), 1) if place != 2]
    return "\n".join(texts) if texts[1:] else str(asked(call)[0])


def test_only_the_skipped_record_is_asked_again_and_measuring_counts_that_call():
    rows = [row | {"target": number} for number, row in enumerate(items(100))]
    with ChatServer(skips_the_second) as server:
        model = {"model": "openai/m", "base_url": server.url}
        found = handofftax.measure(rows, probe="batch", levels="10", depth=10, study="p", **model).to_dict()[
            "analysis"
        ]
        forecast = run(server, rows, batch(10), dry_run=True, depth=10)
        done = run(server, rows, batch(10), depth=10)
    assert (done.step_accuracy, done.spent.calls) == (1, 20)
    assert found["rules"][-1]["calls"] == pytest.approx(0.2) and found["rules"][-1]["failure"]["value"] < 0.02
    assert found["batches"][-1]["left_out"] == pytest.approx(0.1)
    assert forecast.calls == 20


@pytest.mark.parametrize("policy", [ALONE, batch(10), {}, batch(5) | {"verify": "self"}], ids=str)
def test_an_oversize_record_blanks_only_itself(policy):
    rows = [{"input": f"item{n} " + "word " * (9000 if n % 20 == 2 else 900)} for n in range(100)]

    def script(call):
        texts = [str(number) for number in asked(call)]
        return (
            TOO_LONG if call.prompt_tokens > 8000 else headed(texts) if texts[1:] else "".join(texts) or "Ok."
        )

    with ChatServer(script) as server, pytest.raises(CannotFinish, match=r"5 of 100 records.*window: 5"):
        run(server, rows, policy)
    assert written() == ["" if n % 20 == 2 else str(n) for n in range(100)]


def test_a_cut_off_answer_is_left_blank_and_the_command_exits_with_1():
    Path("in.csv").write_text("input\nitem1\nitem50\n")
    with ChatServer(lambda call: "word " * asked(call)[0]) as server:
        model = ("--model", "openai/m", "--base-url", server.url, "--max-output-tokens", 10)
        done = command("run", "in.csv", *model, "--policy", json.dumps(ALONE), "--out", "out.csv")
    assert (done.returncode, len(server.calls)) == (1, 2)
    assert "no answer for 1 of 2 records. Cut off at 10 output tokens: 1." in " ".join(done.stderr.split())
    assert [row["answer"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())] == ["word", ""]


def test_a_long_reply_is_asked_for_again_once_in_each_group_of_records():
    leaflet = "Take one tablet. " * 200 + "No more."
    with ChatServer(lambda call: leaflet) as server:
        for _ in range(2):
            assert run(server, items(20), depth=10).spent.calls == 22
        assert run(server, items(40), depth=10, config="more", dry_run=True).calls == 44
    assert written() == [leaflet] * 20
    assert sorted(call.cap for call in server.calls) == [512] * 2 + [2048] * 20


@pytest.mark.parametrize("refusal", [TOO_LONG, error(400, "max_tokens is too large for this model.")])
def test_the_cap_rises_only_as_far_as_the_server_allows(refusal):
    with ChatServer(lambda call: refusal if call.cap > 4096 else "word " * 2500) as server:
        run(server, items(2))
    assert written() == [("word " * 2500).strip()] * 2


def test_a_reply_that_never_ends_is_given_up_at_the_limit():
    with ChatServer(lambda call: "word " * 30_000) as server, pytest.raises(CannotFinish, match="32,768"):
        run(server, items(1))
    assert ([call.cap for call in server.calls], written()) == ([512, 2048, 8192, 32_768], [""])


def thinks(call, text, tokens):
    if tokens < call.cap:
        return call.answer(text, output_tokens=tokens)
    payload = call.answer("", output_tokens=call.cap)
    payload["choices"][0]["finish_reason"] = "length"
    return payload


def test_a_model_that_is_never_wrong_but_thinks_long_shows_no_gain_for_a_chain():
    steps = [
        [{"input": f"item{e * 20 + t} " + "pad " * 100, "target": e * 20 + t} for t in range(20)]
        for e in range(20)
    ]

    def script(call):
        if not call.last.startswith("item"):
            return "No code is open, and each step stands alone."
        return thinks(call, f"ANSWER: {asked(call)[0]}", 150 + call.prompt_tokens // 4)

    with ChatServer(script) as server:
        model = {"model": "openai/m", "base_url": server.url}
        advice = handofftax.advise(
            [{"steps": own} for own in steps], budget="500k", study="s", **model
        ).to_dict()
    assert any(call.cap > 512 for call in server.calls)
    assert advice["verdict"] != "chain" and advice["gain"]["value"] < 0.02


def test_a_judge_and_a_verifier_get_room_to_think():
    def script(call):
        if call.body["model"] == "judge":
            return thinks(call, "VERDICT: RIGHT", 5000)
        if "VERDICT" in call.last:
            return thinks(call, "VERDICT: WRONG", 1000)
        return "ANSWER: second" if "A check found" in call.last else "ANSWER: first"

    with ChatServer(script) as server:
        done = run(server, items(1, target="2nd"), ALONE | {"verify": "self"}, grader="judge:openai/judge")
    assert (written(), done.step_accuracy) == (["second"], 1)
    assert "no_verdict" not in [warning.code for warning in done.warnings]


def test_a_whole_reply_from_a_server_that_ignores_the_cap_is_graded_as_it_is():
    with ChatServer(lambda call: call.answer("Working. " * 300 + "\nANSWER: 7", output_tokens=700)) as server:
        done = run(server, items(5, target="7"))
    assert (done.step_accuracy, done.spent.calls) == (1, 5)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".jsonl"])
def test_finished_answers_are_never_replaced_by_fewer(suffix):
    out, beside = Path(f"out{suffix}"), Path(f"out.partial{suffix}")
    with ChatServer(lambda call: "ANSWER: yes") as server:
        run(server, items(30), out=out)
        finished = out.read_bytes()
        with pytest.raises(BudgetSpent, match=f"they are in {beside}"):
            run(server, items(30), out=out, study="stopped", budget=100)
        with pytest.raises(CannotFinish, match=f"this run's 10, so it is kept, and they are in {beside}"):
            run(server, items(10), out=out, study="fewer")
        assert out.read_bytes() == finished and beside.exists()
        assert run(server, items(40), out=out, study="more").out == str(out)
    assert out.read_bytes() != finished


@pytest.mark.parametrize("out", ["labelled.csv", "grader.py", "policy.json", "quiz.csv", "notes.jsonl"])
def test_an_input_or_a_file_of_the_users_is_refused_before_anything_is_sent(out):
    files = {
        "labelled.csv": "input,answer\na,1\nb,1\n",
        "grader.py": "def ok(answer):\n    return True\n",
        "policy.json": json.dumps(ALONE),
        "quiz.csv": "question,answer\na,1\n",
        "notes.jsonl": '{"answer": 1}\n',
        "all.csv": "input\nc\nd\ne\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    with ChatServer() as server:
        run(server, "labelled.csv")
        with pytest.raises(BadInput, match="Name another file"):
            run(server, "all.csv", "policy.json", grader="grader.py:ok", out=out)
    assert (Path(out).read_text(), len(server.calls)) == (files[out], 2)


def test_an_answer_that_a_cell_cannot_hold_is_not_cut():
    with ChatServer(lambda call: "word " * 7000) as server, pytest.raises(BadInput, match="row 2 needs more"):
        run(server, items(1), out="out.xlsx")
    assert not Path("out.xlsx").exists()


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
@pytest.mark.parametrize("full", ["the file's disk", "the temporary disk"])
def test_a_full_disk_gives_one_message(suffix, full):
    rng, out = Random(0), Path(f"out{suffix}")
    Path("in.csv").write_text("input,pad\n" + "".join(f"q,{rng.randbytes(8000).hex()}\n" for _ in range(100)))
    limit = None
    if full == "the temporary disk":

        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
    elif Path("/dev/full").exists():
        out.symlink_to("/dev/full")
    else:
        pytest.skip("This system has no /dev/full.")
    words = ("run", "in.csv", "--model", "sim/flat", "--policy", json.dumps(ALONE), "--out", out)
    done = command(*words, preexec_fn=limit)
    assert done.returncode == 1 and f"Cannot write {out}" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("opening", ["```json\n", "#### ", "ANSWER: ", "RECORD 1", "So the answer:"])
def test_a_reply_that_loops_on_whitespace_is_read(opening):
    """In quadratic time, these replies would take hours."""
    rows = [{"input": "a", "target": {"a": 2}}, {"input": "b", "target": "2"}]
    reply = opening + " " * 200_000 + " \n" * 100_000 + "x\ny"
    with ChatServer(lambda call: reply) as server, pytest.raises(CannotFinish, match="malformed"):
        run(server, rows, batch(2), max_output_tokens=200_000)
    assert written()[1].endswith("x\ny")
