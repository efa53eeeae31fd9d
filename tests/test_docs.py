"""Every example in the docs runs, a page at a time, in an empty folder."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs.reference import reference
from handofftax.cli import execute, make_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def needs_a_real_model(words):
    # Where `run` names no model, it takes that of its study, which an earlier example simulated.
    simulated = any(word.startswith("sim/") for word in words) or (
        words[0] == "run" and "--model" not in words
    )
    return words[0] in ("advise", "measure", "run") and not simulated and "--dry-run" not in words


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```(sh|python)", page.read_text())],
    ids=name_of,
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(ROOT / "examples", "examples")
    namespace = {"__name__": "__main__"}
    for language, title, body in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(body)
        elif language == "python":
            exec(compile(body, page.name, "exec"), namespace)
        elif language == "sh":
            for line in body.replace("\\\n", " ").splitlines():
                if line.startswith("python "):
                    subprocess.run(line, shell=True, check=True)
                if not line.startswith("handofftax "):
                    continue
                words = shlex.split(line, comments=True)[1:]
                if needs_a_real_model(words):
                    make_app().parse_args([word for word in words if word != "--json"], exit_on_error=False)
                else:
                    assert execute(words) == 0, f"{line}\n{capsys.readouterr().err}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], file


def test_the_reference_is_what_the_commands_accept():
    assert (ROOT / "docs/reference.md").read_text() == reference(), "Run: python -m docs.reference"
