"""Every result that a public function returns says the same in a terminal, a notebook and the page."""

import inspect
import pickle
import re
import subprocess
import sys
from dataclasses import fields, is_dataclass
from html import unescape

import pytest

import handofftax
from benchmarks.transcripts import worlds
from handofftax.cli import execute
from handofftax.core.blocks import (
    Aside,
    Caution,
    Heading,
    Headline,
    Paragraph,
    Prose,
    ResultTable,
    Verbatim,
)
from handofftax.core.display import Displayable
from handofftax.reporting.console import to_text
from handofftax.reporting.display import blocks_of, to_html
from tests.report.pages import HOSTILE, sections, words

# Each kind of result, and something that it must say.
KINDS = {
    "dry run": "A dry run: nothing was sent or stored.",
    "measurement": "and is stored in",
    "plan": "All steps right",
    "ranking": "Each is planned for",
    "trial": "The same runs, to step 3:",
    "prediction": "Prediction 3: ",
    "probe": "No majority vote gets below",
    "probe's analysis": "A step decided by",
    "ledger preset": "Predicted and observed success (Table 6)",
    "pilot preset": "Failure against load (Table 4)",
    "run": "Ran 2 episodes",
    "transcripts": "Quality was not measured",
    "fit": "40 of 160 trials failed",
    "tuning's dry run": "A dry run: nothing was run or stored.",
    "tuned plan": "This rests on 24 runs on",
    "export": "HandoffMiddleware(",
    "paper": "numbers agree",
    "report": "The report: ",
}
EXPORTED = [getattr(handofftax, name) for name in handofftax.__all__]
RESULT_TYPES = [each for each in EXPORTED if inspect.isclass(each) and issubclass(each, Displayable)]


def agent(case, policy):
    limit = policy.compact_at_tokens or 10**6
    loads = [500 + 500 * step % limit for step in range(20)]
    return {"success": limit < 6000 or case["n"] % 4 == 0, "loads": loads, "handoffs": 10_000 // limit}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shown")
    study, table = folder / "study", folder / "table.csv"
    rows = [f"{problem},{int((problem + n) % 4 > 0)}" for problem in range(20) for n in range(8)]
    table.write_text("\n".join(["problem,success", *rows]))
    ledger, paper = {"model": "sim/cliff", "depth": 20, "study": study, "budget": "1M"}, {"preset": "paper"}
    tuning = {"cases": [{"n": n} for n in range(12)], "episodes": 24, "study": folder / "tuned"}
    probe = handofftax.measure("hanoi", model="sim/flat", study=folder / "p", probe="samples", problems=20)
    return {
        "dry run": handofftax.measure("ledger", **ledger, dry_run=True),
        "measurement": handofftax.measure("ledger", **ledger),
        "plan": (plan := handofftax.plan(study)),
        "ranking": handofftax.plan(study, plan.profile),
        "trial": handofftax.trial(study, episodes=3, early=3),
        "prediction": handofftax.trial(study, prediction=3, episodes=10),
        "probe": probe,
        "probe's analysis": probe.analysis,
        "ledger preset": handofftax.measure(**paper, model="sim/ledger", episodes=2, study=folder / "l"),
        "pilot preset": handofftax.measure(
            "arithmetic", **paper, model="sim/flat", episodes=2, study=folder / "a"
        ),
        "run": handofftax.run("ledger", policy={"chunk": 5}, episodes=2, **ledger | {"study": folder / "r"}),
        "transcripts": handofftax.advise(
            worlds.write(worlds.World(runs=5), 0, folder / "sessions"), study=folder / "t"
        ),
        "fit": handofftax.fit(table),
        "tuning's dry run": handofftax.tune(agent, **tuning, dry_run=True),
        "tuned plan": handofftax.tune(agent, **tuning),
        "export": handofftax.export(study, to="langchain"),
        "paper": handofftax.paper(),
        "report": handofftax.report(study),
    }


def in_html(html):
    return unescape(re.sub(r"<[^>]+>", " ", html)).split()


def in_terminal(text):
    """Less a table's rule and its pointer, for which HTML has styles."""
    return re.sub(r"(?m)^(─+|> )", "", text).split()


def test_every_exported_kind_of_result_is_tried_and_every_result_is_exported(results):
    returned = {type(result) for kind, result in results.items() if kind != "probe's analysis"}
    assert returned == set(RESULT_TYPES)
    assert results.keys() == KINDS.keys()


@pytest.mark.parametrize("kind", RESULT_TYPES)
def test_each_attribute_is_documented(kind):
    names = [field.name for field in fields(kind)] if is_dataclass(kind) else kind.__struct_fields__
    documented = "\n".join(base.__doc__ or "" for base in kind.__mro__)
    assert [name for name in names if not re.search(rf"(?m)^ +{name}: \S", documented)] == []


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "report"])
def test_a_notebook_has_the_terminals_words(results, kind):
    result = results[kind]
    assert KINDS[kind] in " ".join(str(result).split())
    # A cell that the terminal folds comes out in another order.
    assert sorted(in_html(result._repr_html_())) == sorted(in_terminal(str(result)))


@pytest.mark.parametrize("kind", KINDS)
def test_ipython_shows_them(results, kind):
    formatters = pytest.importorskip("IPython.core.formatters")
    shown, _ = formatters.DisplayFormatter().format(result := results[kind])
    assert shown == {"text/plain": str(result), "text/html": result._repr_html_()}
    assert KINDS[kind] in " ".join(shown["text/plain"].split())


def test_a_plans_repr_is_one_short_line(results):
    for plan in (results["plan"], results["tuned plan"]):
        assert repr(plan) == f"Advice(verdict={plan.verdict!r}, policy={plan.policy.to_dict()})"


def test_the_command_prints_what_python_does(results, capsys):
    results = results | {"plan": handofftax.plan(results["plan"].study)}  # A trial has added runs since.
    for kind, command in (
        ("plan", ["plan", str(results["plan"].study)]),
        ("paper", ["paper", "--no-figures"]),
    ):
        assert execute(command) == 0
        printed = "\n".join(line.rstrip() for line in capsys.readouterr().out.splitlines())
        assert printed.strip().startswith(str(results[kind]))


def test_a_long_path_is_printed_whole(results, tmp_path, capsys):
    out = tmp_path / ("long " * 30).strip() / "page.html"
    assert execute(["report", str(results["tuned plan"].study), "--out", str(out)]) == 0
    assert capsys.readouterr().out == f"The report: {out}\n"


def test_a_result_shows_itself_in_a_process_that_never_made_one(results):
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    printed = subprocess.check_output(
        [sys.executable, "-Xutf8", "-c", code], input=pickle.dumps(results["trial"])
    )
    assert printed.decode().split() == str(results["trial"]).split()


@pytest.mark.parametrize("kind", ["trial", "prediction"])
def test_the_page_has_every_block(results, kind):
    html = results["report"].html
    assert {"trial", "prediction-3"} <= set(sections(html))
    assert results["prediction"].claims
    section = html.partition(f'<section id="on-{kind}')[2].partition("</section>")[0]
    shown = words(f"<body>{section}")
    for block in blocks_of(results[kind]):
        if isinstance(block, Prose):
            assert block.words in shown
        elif isinstance(block, ResultTable):
            assert all("".join(row) in shown for row in (block.headers, *block.rows))


def test_every_block_keeps_text_as_text():
    hostile = f"[bold]{HOSTILE}"
    spelled = hostile.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
    prose = [kind(hostile) for kind in (Paragraph, Heading, Aside, Caution, Verbatim)]
    blocks = [*prose, Headline(hostile, hostile), ResultTable([hostile], [[hostile]], marked=0)]
    html = to_html(blocks)
    assert not re.search("<(img|script)", html)
    assert unescape(html).count(spelled) == 9
    assert "".join(to_text(blocks).split()).count("".join(spelled.split())) == 9
