import os

import pytest

from handofftax.models import retry
from handofftax.models.address import OWN_KEY_VARIABLE, PROVIDERS


@pytest.fixture(autouse=True)
def no_keys_or_proxies(monkeypatch):
    proxies = [name for name in os.environ if name.lower().endswith("_proxy")]
    theirs = [
        name for known in PROVIDERS.values() for name in (known.url_variable, *known.key_variables) if name
    ]
    for name in (OWN_KEY_VARIABLE, *theirs, *proxies):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.0002)
