import pytest

from tests.servers import programs

WINDOW = 512


def require(program, config):
    if programs.find(program) is None:
        asked_for = config.option.markexpr == "servers"
        (pytest.fail if asked_for else pytest.skip)(f"{program} is missing: `make test-servers` installs it.")


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory, pytestconfig):
    require("llama-server", pytestconfig)
    options = ("--ctx-size", WINDOW, "--parallel", 1, "--threads", 1)
    with programs.llama_server(tmp_path_factory.mktemp("llama"), *options) as origin:
        yield origin


@pytest.fixture(scope="module")
def ollama(tmp_path_factory, pytestconfig):
    require("ollama", pytestconfig)
    with programs.ollama(tmp_path_factory.mktemp("ollama")) as origin:
        yield origin
