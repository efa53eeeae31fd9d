import pytest

from tests.cli.commands import forgetful, write_episodes
from tests.models.server import ChatServer


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def task(tmp_path):
    return write_episodes(tmp_path / "echo.jsonl")


@pytest.fixture
def server():
    with ChatServer(forgetful) as running:
        yield running
