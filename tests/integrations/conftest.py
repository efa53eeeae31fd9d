import pytest

from tests.integrations.server import ToolLoopServer


@pytest.fixture(autouse=True)
def _nothing_leaves_this_machine(monkeypatch, tmp_path):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("HANDOFFTAX_POLICY", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(monkeypatch):
    with ToolLoopServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        yield running
        running.shutdown()
    assert not running.refused
