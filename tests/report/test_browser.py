import json
import shlex

import pytest
from playwright.sync_api import expect

from handofftax import cli
from tests.report.pages import HOSTILE, HOSTILE_NAME

pytestmark = pytest.mark.browser


def test_the_first_screen_holds_the_answer(visit, ledger):
    page = visit(ledger.path)
    roles = page.locator(".who b").all_inner_texts()
    assert roles[1:] == ["One agent", "Usual default"]
    for part in ("h1", ".comparison", "#warnings"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] <= 800
    phone = visit(ledger.path, 390, 844)
    for part in ("h1", ".caution", ".rival >> nth=1"):
        box = phone.locator(part).bounding_box()
        assert box["y"] + box["height"] <= 844


@pytest.mark.parametrize(
    ("depth_key", "step_key", "job"),
    [
        (None, None, (50, 400)),
        ("Home", None, (5, 400)),
        ("End", "Home", (500, 100)),
        ("ArrowLeft", "End", (20, 1000)),
    ],
)
def test_the_controls_agree_with_plan(visit, ledger, capsys, monkeypatch, depth_key, step_key, job):
    page = visit(ledger.path)
    for control, key in (("#depth", depth_key), ("#step-tokens", step_key)):
        if key:
            page.press(control, key)
    assert page.locator("output").all_inner_texts() == [f"{number:,}" for number in job]

    monkeypatch.chdir(ledger.path.parent.parent)
    command = shlex.split(page.inner_text("#answer .command pre").replace("PATH/TO/", ""))[1:]
    assert cli.execute([*command, "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert (plan["depth"], round(plan["step_tokens"])) == job
    assert json.loads(page.inner_text(".policy pre")) == plan["choice"]["policy"]
    assert page.locator("#warnings li").all_inner_texts() == [each["message"] for each in plan["warnings"]]
    bars = page.locator(".rate i").evaluate_all("bars => bars.map(bar => parseFloat(bar.style.width))")
    rival = plan["single"] if plan["choice"]["handoffs"] else plan["best_chain"]
    rates = [100 * option["success"]["value"] for option in (plan["choice"], rival)]
    assert bars[:2] == pytest.approx(rates, abs=0.005)

    assert cli.execute(command) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for part in ("h1", ".lead"):
        assert page.inner_text(part) in printed


def test_reset_restores_the_first_answer(visit, ledger):
    page = visit(ledger.path)
    first = page.inner_text("#answer")
    page.press("#depth", "End")
    assert page.inner_text("#answer") != first
    page.get_by_role("button", name="Reset").click()
    assert page.inner_text("#answer") == first


def test_copy_selects_the_whole_policy(visit, ledger):
    page = visit(ledger.path)
    page.click(".policy button")
    assert page.inner_text(".policy button") == "Copied"
    assert "note_prompt" in json.loads(page.evaluate("getSelection().toString()"))


def test_without_scripts_only_the_controls_are_missing(visit, ledger):
    page = visit(ledger.path, java_script_enabled=False)
    assert page.is_visible("h1") and page.is_visible("#figure-depth .area polyline")
    assert not page.is_visible("#controls")


def test_text_stays_text(visit, hostile):
    page = visit(hostile, 390)
    page.press("#depth", "End")
    assert page.title() == f"openai/{HOSTILE_NAME} on {HOSTILE_NAME} · handofftax"
    assert page.locator("script").count() == 1
    assert page.locator("img, pre b").count() == 0
    spelled = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
    asked, replied, read, expected = page.locator("#on-failures details[open] pre").all_text_contents()
    assert asked.startswith(spelled)
    assert (replied, read, expected) == (f"{spelled}\nANSWER: <b>0</b>", "<b>0</b>", "1")
    assert page.locator("#on-notes pre").first.text_content().startswith(spelled)
    assert "</script></pre>" in json.loads(page.inner_text(".policy pre"))["note_prompt"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_it_works_inside_a_notebook_cell(visit, ledger, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f"<meta charset=utf-8><h1>Mine</h1>{ledger._repr_html_()}", encoding="utf-8")
    page = visit(notebook, 900)
    cell = page.frame_locator("iframe")
    before = cell.locator(".lead").inner_text()
    cell.locator("#controls").wait_for()
    cell.locator("#depth").press("Home")
    expect(cell.locator(".lead")).not_to_have_text(before, timeout=30_000)
    cell.get_by_role("link", name="Settings").click()
    expect(cell.locator("#on-settings")).to_be_in_viewport(timeout=30_000)
    assert page.evaluate("getComputedStyle(document.body).maxWidth") == "none"
