import json
import os

import pytest

import handofftax
from tests.models.server import ChatServer
from tests.report.pages import HOSTILE, HOSTILE_NAME


@pytest.fixture(scope="session")
def ledger(tmp_path_factory):
    """The report of a simulated study with two note lengths, a window, prices and a trial."""
    study = tmp_path_factory.mktemp("a private folder") / "ledger"
    handofftax.measure(
        "ledger",
        model="sim/ledger",
        study=study,
        budget="2M",
        note_tokens=[150, 600],
        window="16k",
        prices="3,15",
    )
    handofftax.trial(study, episodes=4, depth=20, budget="2M")
    return handofftax.report(study)


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """The report of a study whose task, file name, model name, replies and notes all try to be markup."""
    folder = tmp_path_factory.mktemp("a private folder")
    steps = [{"input": f"{HOSTILE} Step {n}?", "target": "1"} for n in range(8)]
    episodes = [{"system": f"Episode {n}.", "note": HOSTILE, "steps": steps} for n in range(12)]
    task = folder / f"{HOSTILE_NAME}.jsonl"
    task.write_text("\n".join(map(json.dumps, episodes)))
    # Long conversations fail, so that the choice is a chain and its policy holds the note's prompt.
    with ChatServer(
        lambda call: f"{HOSTILE}\nANSWER: {1 if len(call.messages) < 10 else '<b>0</b>'}", latency=0
    ) as server:
        advice = handofftax.advise(
            task,
            model=f"openai/{HOSTILE_NAME}",
            base_url=server.url,
            study=folder / HOSTILE_NAME,
            budget="150k",
            grader="exact",
        )
    return advice.report


@pytest.fixture(scope="module")
def browser():
    from docs.screenshot import chromium, find_chromium

    if find_chromium() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page logs anything, opens a dialog, or asks for anything else."""
    pages, incidents = [], []

    def opened(path, width=1280, height=800, **settings):
        page = browser.new_page(viewport={"width": width, "height": height}, **settings)
        address = path.as_uri()
        page.on("request", lambda request: request.url == address or incidents.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda incident: incidents.append(str(incident)))
        page.goto(address)
        pages.append(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert not incidents
