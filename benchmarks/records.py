"""A large file, run and joined: `python -m benchmarks.records [RECORDS] [FORMAT] [scaling | dry_runs]`.

A made-up clerk on loopback extracts an amount from each invoice. `scaling` runs 50,000 in plain batches, and
then ten times as many. `dry_runs` measures the clerk on 300 labelled invoices, forecasts two races on 50,000
others, and runs them. `writing` buys 50,000 answers, and then writes them with a second command.
FORMAT is csv, parquet or xlsx. It takes minutes, and half a gigabyte of disk.
"""

import asyncio
import csv
import json
import re
import subprocess
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path
from random import Random

from benchmarks import loopback

MAIN = "from handofftax.cli import main; raise SystemExit(main())"
RACES = [{"chunk": 1, "ahead_by": 2}, {"chunk": 10, "batch": 10, "ahead_by": 2}]
BATCHES = {"chunk": 20, "batch": 20}
LABELLED = 300


def amount(number):
    return 10 + number * 7919 % 990


def write_invoices(name, numbers, labelled=False):
    with Path(name).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "input", *["target"] * labelled])
        for n in numbers:
            text = f"Invoice INV-{n} for {amount(n)} dollars.{' Payable in thirty days.' * (n % 7)}"
            writer.writerow([f"{n:07}", text, *[json.dumps({"amount": amount(n)})] * labelled])


class Clerk(loopback.Chat):
    """One answer in ten is wrong, and all on one invoice in seventy. It counts tokens in its own way."""

    luck = Random(0)

    def begin(self, body):
        messages = json.loads(body)["messages"]
        answers = [self.extract(int(n)) for n in re.findall(r"INV-(\d+)", messages[-1]["content"])]
        listed = "\n".join(f"RECORD {place}:\n{each}" for place, each in enumerate(answers, 1))
        prompt = sum(len(message["content"]) // 3 + 5 for message in messages)
        self.answer(listed if "RECORD" in messages[-1]["content"] else answers[0], prompt)

    def extract(self, number):
        is_wrong = Random(number).random() < 1 / 70 or self.luck.random() < 0.1
        found = {"amount": amount(number) + is_wrong * self.luck.randint(1, 50)}
        return f"ANSWER: {json.dumps(found | {'reason': 'As stated.' * self.luck.randint(1, 6)})}"


@contextmanager
def clerk():
    command = [sys.executable, "-m", "benchmarks.records", "serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        system = "Extract the amount as JSON. End with ANSWER: <json>."
        yield [
            "--model",
            "openai/clerk",
            "--base-url",
            url,
            "--system",
            system,
            "--prices",
            "0.1,0.4",
            "--budget",
            "1000usd",
            "--json",
        ]


def command(*words):
    done = subprocess.run([sys.executable, "-c", MAIN, *words], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return json.loads(done.stdout)


def run_words(file, policy, study, model):
    return ["run", file, "--policy", json.dumps(policy | {"note_tokens": 0}), "--study", study, *model]


def joined(out):
    """The rows that come back, and the share whose amount is that of the invoice beside it."""
    if out.endswith(".csv"):
        with Path(out).open(newline="") as file:
            right = [row["answer.amount"] == str(amount(int(row["id"]))) for row in csv.DictReader(file)]
    else:
        import polars

        frame = (
            polars.read_parquet(out)
            if out.endswith(".parquet")
            else polars.read_excel(out, engine="openpyxl")
        )
        right = [
            found == amount(int(name)) for name, found in frame.select("id", "answer.amount").iter_rows()
        ]
    return f"{len(right):,} rows joined, {sum(right) / len(right):.1%} right"


def dry_runs(records, out, model):
    write_invoices("labelled.csv", range(LABELLED), labelled=True)
    write_invoices("all.csv", range(LABELLED, LABELLED + records))
    command("measure", "labelled.csv", "--probe", "samples", "--samples", "5", "--study", "s", *model)
    words = [run_words("all.csv", policy, "s", model) for policy in RACES]
    # Both before either run, which would be a better guide than the labelled records.
    forecasts = [command(*own, "--dry-run") for own in words]
    for policy, own, forecast in zip(RACES, words, forecasts, strict=True):
        spent = command(*own, "--out", out)["spent"]
        print(
            f"{policy}: forecast {forecast['calls']:,} calls and ${forecast['usd']:.3f}; "
            f"spent {spent['calls']:,} and ${spent['usd']:.3f}; "
            f"error {forecast['usd'] / spent['usd'] - 1:+.1%}; {joined(out)}",
            flush=True,
        )


def scaling(records, out, model):
    used = []
    for size in (records, 10 * records):
        write_invoices(f"{size}.csv", range(size))
        words = run_words(f"{size}.csv", BATCHES, f"s{size}", model)
        used.append(loopback.measured("-c", MAIN, *words, "--out", f"{size}-{out}"))
    # Read only now: a child's peak memory starts from that of this process.
    for size, usage in zip((records, 10 * records), used, strict=True):
        print(
            f"{size:,} records: {usage.wall_seconds:.1f} s ({usage.cpu_seconds:.1f} s of CPU), "
            f"{usage.megabytes:.0f} MB of memory; {joined(f'{size}-{out}')}"
        )
    _, cpu, memory = (larger / smaller for smaller, larger in zip(*used, strict=True))
    print(f"Ten times the records: {cpu:.1f} times the CPU, {memory:.2f} times the memory", flush=True)


def writing(records, out, model):
    write_invoices("stored.csv", range(records))
    words = run_words("stored.csv", BATCHES, "stored", model)
    buying = loopback.measured("-c", MAIN, *words).cpu_seconds
    written = loopback.measured("-c", MAIN, *words, "--out", out).cpu_seconds
    print(
        f"Buying takes {buying:.1f} s of CPU, and writing the stored answers {written / buying:.0%} of that"
    )


def main(records="50000", suffix="csv", only=None):
    with clerk() as model, tempfile.TemporaryDirectory() as folder, chdir(folder):
        for part in (scaling, dry_runs, writing):
            if only in (None, part.__name__):
                part(int(records), f"out.{suffix}", model)


if __name__ == "__main__":
    asyncio.run(loopback.serve(Clerk)) if sys.argv[1:] == ["serve"] else main(*sys.argv[1:])
