"""No command destroys a file of the user's."""

import json
import os
import resource
import shutil
from pathlib import Path

import pytest

import handofftax
from tests.cli.commands import start
from tests.release.second_release import write_sessions

POLICY = {"compact_at_tokens": 112_000}
SETTINGS = json.dumps({"permissions": {"deny": ["Read(.env)"]}, "hooks": {"Stop": []}, "model": "opus"})


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files") / "study"
    handofftax.measure("ledger", model="sim/rising", depth=8, step_tokens=60, budget="60k", study=folder)
    return folder


def mode(path):
    return Path(path).stat().st_mode & 0o777


@pytest.mark.parametrize(
    ("to", "name", "content"),
    [
        ("claude-code", "settings.json", SETTINGS),
        ("claude-code", "settings.json", '{"autoCompactWindow": 200000, "model": "opus"}'),
        ("codex", "config.toml", 'model = "gpt-5"\nmodel_auto_compact_token_limit = 9\n'),
        ("langchain", "agent.py", "# 400 lines of my agent\n"),
        ("policy", "settings.json", SETTINGS),
        ("policy", "package.json", '{"name": "mine", "version": 1}'),
        ("policy", "photo.jpg", "\xff\xd8\xff"),
    ],
)
def test_an_export_leaves_a_file_of_another_kind_as_it_is(to, name, content):
    Path(name).write_text(content)
    with pytest.raises(handofftax.BadInput, match="left as it is"):
        handofftax.export(POLICY, to=to, out=name)
    assert Path(name).read_text() == content


@pytest.mark.parametrize("to", ["policy", "claude-code", "codex", "langchain"])
def test_an_export_replaces_an_earlier_one_through_a_link_and_keeps_its_mode(to):
    handofftax.export({"compact_at_tokens": 90_000}, to=to, out="real")
    Path("real").chmod(0o640)
    Path("link").symlink_to("real")
    exported = handofftax.export(POLICY, to=to, out="link")
    assert (Path("real").read_text(), mode("real"), Path("link").is_symlink()) == (exported.text, 0o640, True)


def test_exported_code_that_the_user_has_added_to_is_kept():
    text = handofftax.export(POLICY, to="langchain", out="agent.py").text + "agent.invoke(question)\n"
    Path("agent.py").write_text(text)
    with pytest.raises(handofftax.BadInput, match="left as it is"):
        handofftax.export(POLICY, to="langchain", out="agent.py")


@pytest.mark.parametrize(
    ("to", "name"), [("calls", "calls.csv"), ("calls", "calls.jsonl"), ("profile", "profile.json")]
)
def test_calls_and_profiles_replace_only_their_own_kind(study, to, name):
    for _ in range(2):
        handofftax.export(study, to=to, out=name)
    Path(name).write_text(labels := "input,target\ncode 1,1\n")
    with pytest.raises(handofftax.BadInput, match="left as it is"):
        handofftax.export(study, to=to, out=name)
    assert Path(name).read_text() == labels


def test_an_input_is_not_replaced_under_another_name():
    handofftax.export(POLICY, out="policy.json")
    os.link("policy.json", "same.json")
    with pytest.raises(handofftax.BadInput, match="own input"):
        handofftax.export("policy.json", out="same.json")


def test_a_page_of_the_users_stops_advise_before_anything_is_spent():
    Path("report.html").write_text("<h1>My quarterly report</h1>")
    with pytest.raises(handofftax.BadInput, match="left as it is"):
        handofftax.advise("ledger", model="sim/flat", budget="50k", study=".")
    assert [path.name for path in Path().iterdir()] == ["report.html"]


def test_a_report_is_private_and_replaces_only_our_own_page_and_figures(study):
    for _ in range(2):
        report = handofftax.report(study, out="page.html", figures="figures")
    assert mode("page.html") == 0o600
    report.figures[-1].write_text("<svg>Mine</svg>")
    with pytest.raises(handofftax.BadInput, match="left as it is"):
        handofftax.report(study, out="page.html", figures="figures")
    assert report.figures[-1].read_text() == "<svg>Mine</svg>"


def test_a_write_that_fails_leaves_the_earlier_file_whole(study):
    shutil.copytree(study, "study")
    handofftax.export("study", to="calls", out="real.jsonl")
    Path("link.jsonl").symlink_to("real.jsonl")
    before = Path("real.jsonl").read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    export = start("export", "study", "--to", "calls", "--out", "link.jsonl", preexec_fn=limit)
    assert "Cannot write link.jsonl" in export.communicate()[1]
    assert Path("real.jsonl").read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["link.jsonl", "real.jsonl", "study"]


def test_two_folders_of_one_name_get_a_study_each():
    for owner, compact_at in (("a", 160_000), ("b", 90_000)):
        Path(owner).mkdir()
        write_sessions(f"{owner}/sessions", compact_at=compact_at)
    first, second = (handofftax.advise(f"{owner}/sessions") for owner in "ab")
    assert first.study != second.study
    assert handofftax.plan(first.study).today == first.today != second.today
    again = [handofftax.advise(Path(owner, "sessions").resolve()).study for owner in "ab"]
    assert again == [first.study, second.study]
