"""Each kind of page, in a browser: it fits, its charts can be read by keyboard, and its commands run."""

import re
import shlex
import sys
from contextlib import chdir
from pathlib import Path

import pytest

import handofftax
from benchmarks.transcripts import worlds
from handofftax import cli

pytestmark = pytest.mark.browser

EXAMPLES = Path(__file__).parents[2] / "examples"
KINDS = ("task", "real model", "branches", "two studies", "transcripts", "designs", "records", "table")

# Every piece of visible text: its size, its contrast with the page behind it, and where it lies.
TEXTS = """() => {
  const light = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((c) => c / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const holdsText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  return [...document.body.querySelectorAll(":not(.unseen, title)")]
    .filter((node) => holdsText(node) && node.checkVisibility({ visibilityProperty: true }))
    .map((node) => {
      const style = getComputedStyle(node), { left, right, top, bottom } = node.getBoundingClientRect();
      const pair = [light(node instanceof SVGElement ? style.fill : style.color), light(behind(node))];
      return {
        text: node.textContent.slice(0, 40), left, right, top, bottom,
        size: parseFloat(style.fontSize) * (node.getScreenCTM?.().a ?? 1),
        contrast: Math.max(...pair) / Math.min(...pair),
        figure: node.closest(".plot")?.parentElement.id,
      };
    });
}"""
# The tables and settings that would need scrolling, and the ordinary words that are split over two lines.
CLIPPED = """() => {
  const scrolls = (box) => box.scrollWidth > box.clientWidth + 1 || box.scrollHeight > box.clientHeight + 1;
  const boxes = [...document.querySelectorAll(".table, .code pre")];
  const found = boxes.filter(scrolls).map((box) => box.innerText);
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const range = new Range();
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/(?<=^|\\s)[A-Za-z]{2,20}(?=\\s|$)/g)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) found.push(word[0]);
    }
  }
  return found;
}"""


def write_studies():
    """Make a study of each kind in the current folder, and return what to report on."""
    ledger = {"model": "sim/ledger", "study": "task", "depth": 12}
    handofftax.measure("ledger", **ledger, budget="300k")
    handofftax.measure("ledger", **ledger, probe="samples", problems=100)
    handofftax.trial("task", episodes=4)
    handofftax.measure("branches", model="sim/cliff", study="branches", budget="300k", set={"length": 3})
    handofftax.advise(worlds.write(worlds.World(runs=10), 0, Path("sessions")), study="transcripts")
    handofftax.tune(
        [sys.executable, EXAMPLES / "ledger_designs.py"],
        EXAMPLES / "cases.jsonl",
        policies=EXAMPLES / "designs.jsonl",
        episodes=6,
        study="designs",
    )
    Path("sums.csv").write_text(
        "input,target\n" + "".join(f"What is {n} plus 7?,{n + 7}\n" for n in range(90))
    )
    handofftax.advise("sums.csv", model="sim/low-correlation", target=0.9, study="records", budget="150k")
    Path("results.csv").write_text("prompt_tokens,n,failures\n2k,2000,8\n8k,2000,10\n32k,2000,130\n")
    handofftax.fit("results.csv", study="table")
    return {kind: [kind] for kind in KINDS} | {
        "real model": [EXAMPLES / "rooms-135m"],
        "two studies": ["Model A=task", "Model B=branches"],
    }


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("pages")):
        for kind, studies in write_studies().items():
            handofftax.report(*studies, out=f"{kind}.html")
    return {kind: folder / f"{kind}.html" for kind in KINDS}


def overlap(one, other):
    across = min(one["right"], other["right"]) - max(one["left"], other["left"])
    return across > 0 and min(one["bottom"], other["bottom"]) - max(one["top"], other["top"]) > 2


@pytest.mark.parametrize(
    ("width", "scheme"), [(1280, "light"), (360, "light"), (1280, "dark"), (360, "dark")]
)
@pytest.mark.parametrize("kind", KINDS)
def test_every_word_is_readable_and_nothing_overflows(pages, visit, kind, width, scheme):
    page = visit(pages[kind], width, color_scheme=scheme)
    texts = page.evaluate(TEXTS)
    assert len(texts) > 30
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert [each for each in texts if each["size"] < 12 or each["contrast"] < 4.5] == []
    assert [each for each in texts if each["left"] < 0 or each["right"] > width] == []
    assert page.evaluate(CLIPPED) == []
    plotted = [each for each in texts if each["figure"]]
    clashes = [(a["text"], b["text"]) for n, a in enumerate(plotted) for b in plotted[:n] if overlap(a, b)]
    assert clashes == []
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (paper == "rgb(255, 255, 255)") == (scheme == "light")
    sizes = page.locator(".area use").evaluate_all("dots => dots.map(dot => dot.getBBox().width)")
    assert min(sizes) > 4


@pytest.mark.parametrize("kind", KINDS)
def test_the_keyboard_reaches_every_value_of_every_chart(pages, visit, kind):
    page = visit(pages[kind])
    for _ in range(page.locator("a, button, input, summary, [tabindex]").count()):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('.values:not([open]) summary')"):
            page.keyboard.press("Enter")
    figures = page.locator("figure").all()
    assert figures
    for figure in figures:
        listed = figure.locator(".values li:visible").all_text_contents()
        assert listed and set(figure.locator("svg title").all_text_contents()) <= set(listed)


@pytest.mark.parametrize("kind", KINDS)
def test_every_command_runs(pages, visit, kind, monkeypatch, capsys):
    shown = visit(pages[kind]).locator(".code pre").all_inner_texts()
    commands = [text for text in shown if text.startswith("handofftax ")]
    to_go_on = {"table": "fit", "records": "run"}.get(kind, "export")
    assert to_go_on in [text.split()[1] for text in commands]
    monkeypatch.chdir(pages[kind].parent)
    for command in commands:
        filled = command.replace("PATH/TO", str(EXAMPLES)).replace(" FILE ", " sums.csv ")
        words = shlex.split(filled)[1:]
        # Other tests read these studies, so a command that would add to one is only priced.
        adds = words[0] in ("advise", "measure", "trial", "run") and "--dry-run" not in words
        elsewhere = ["--out", "again.html"] if words[0] == "report" else []
        if words[0] == "fit":
            words[words.index("--study") + 1] = str(pages[kind].parent / "another table")
            handofftax.fit("results.csv", study="another table")
        status = cli.execute([*words, *elsewhere, *(["--dry-run"] if adds else [])])
        assert status == 0, f"{command}\n{capsys.readouterr().err}"


def test_the_first_screen_of_a_task_mentions_its_trial_and_the_choice_is_on_the_first_chart(pages, visit):
    page = visit(pages["task"])
    assert "In a trial of 4 runs" in page.inner_text("#answer")
    assert page.inner_text(".rival .design") in page.locator("figure").first.locator(".legend").inner_text()


def test_a_failed_step_shows_the_expected_answer(pages, visit):
    for kind, expected in (("task", r"ANSWER: -?\d+"), ("real model", r"\w+ is in room \d+\.?")):
        example = visit(pages[kind]).locator("#on-failures details[open]")
        texts = dict(
            zip(*(example.locator(part).all_inner_texts() for part in (".label", "pre")), strict=True)
        )
        assert re.fullmatch(expected, texts["Expected"].strip())


def test_two_studies_have_their_own_names_rates_and_patterns(pages, visit):
    page = visit(pages["two studies"])
    assert page.locator(".who b").all_inner_texts() == ["Model A", "Model B"]
    curves = page.locator("#figure-curves")
    dashes = curves.locator(".area polyline").evaluate_all(
        "all => all.map(one => one.getAttribute('stroke-dasharray'))"
    )
    shapes = curves.locator(".area use").evaluate_all("all => all.map(one => one.getAttribute('href'))")
    assert len(set(dashes)) == len(set(shapes)) == 2


def test_records_show_their_target_and_a_table_its_finding(pages, visit):
    assert "Target: 90%" in visit(pages["records"]).locator("#figure-designs").text_content()
    assert visit(pages["table"]).inner_text("h1") == (
        "0.4% of trials fail at about 2,000 tokens, and 6.5% at about 32,000."
    )


def test_the_notice_of_a_moved_slider_is_beside_it(pages, visit):
    page = visit(pages["real model"], 360)
    assert not page.is_visible("#notice")
    page.press("#depth", "End")
    assert page.locator("#controls #notice").is_visible()
