import json

import pytest

from tests.release.archive import ARCHIVE, KEYS, files_in, places, rewrite
from tests.release.stand_ins import METER, Server


@pytest.fixture(scope="session")
def files():
    return files_in(ARCHIVE)


@pytest.fixture(scope="session")
def said(files):
    """The facts that the release gave."""
    return json.loads(files["said.json"])


@pytest.fixture(scope="session")
def shapes():
    return json.loads(KEYS.read_text())


@pytest.fixture(scope="package")
def url():
    with Server() as server:
        yield server.url


@pytest.fixture
def unpack(files, url, tmp_path, monkeypatch):
    """The current folder gets the saved files, and the studies that are named, as if they were made there."""
    monkeypatch.chdir(tmp_path)
    METER.bought.clear()

    def unpack(*studies):
        for name, content in files.items():
            study, _, _ = name.rpartition("/")
            if not study or study in studies:
                (tmp_path / study).mkdir(exist_ok=True)
                (tmp_path / name).write_bytes(content)
            if study in studies:
                for mark, place in places(tmp_path, url).items():
                    rewrite(study, mark, place)

    return unpack
