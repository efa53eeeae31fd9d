import json
from functools import cache

import pytest

from tests.release.archive import files_in, places, rewrite
from tests.release.stand_ins import METER, Server

saved_files = cache(files_in)


@pytest.fixture(scope="package")
def url():
    with Server() as server:
        yield server.url


@pytest.fixture
def unpack(url, tmp_path, monkeypatch):
    """Put an archive's files and the named studies in the current folder, and return its `said.json`."""
    monkeypatch.chdir(tmp_path)
    METER.bought.clear()

    def unpack(archive, *studies):
        for name, content in saved_files(archive).items():
            folder, _, file = name.rpartition("/")
            if file != "study.sqlite" or folder in studies:
                (tmp_path / folder).mkdir(exist_ok=True)
                (tmp_path / name).write_bytes(content)
        for study in studies:
            for mark, place in places(tmp_path, url).items():
                rewrite(study, mark, place)
        return json.loads(saved_files(archive)["said.json"])

    return unpack
