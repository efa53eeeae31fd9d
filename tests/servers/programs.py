"""Starts llama-server and Ollama on loopback, each serving the small model, and stops them."""

import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from handofftax.models.weights import resolve_gguf
from tests.models.server import ChatServer

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TOOLS = Path(__file__).parents[2] / ".tools"
_CHATML = """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


def find(program):
    # Ollama has a prefix of its own: beside llama.cpp it loads that one's ggml, and crashes.
    folders = [_TOOLS / "ollama" / "bin", _TOOLS / "bin", os.environ.get("PATH", "")]
    return shutil.which(program, path=os.pathsep.join(map(str, folders)))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def llama_server(folder, *options):
    """Yields its origin."""
    port = free_port()
    command = [find("llama-server"), "-m", resolve_gguf(SMALL_MODEL), "--offline", "--no-webui", *options]
    command += ["--host", "127.0.0.1", "--port", port]
    environment = {"OMP_WAIT_POLICY": "passive", **os.environ}
    with _running(command, environment, f"http://127.0.0.1:{port}/health", folder / f"llama-{port}.log"):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def ollama(folder):
    """Yields its origin. The model is named `small`."""
    origin = f"http://127.0.0.1:{free_port()}"
    # Whatever it might try to fetch goes to a proxy of ours that passes nothing on.
    with ChatServer() as dead_end:
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "OLLAMA_HOST": origin,
            "OLLAMA_NO_CLOUD": "1",
            "HTTP_PROXY": dead_end.origin,
            "HTTPS_PROXY": dead_end.origin,
        }
        with _running([find("ollama"), "serve"], environment, origin, folder / "ollama.log"):
            recipe = folder / "Modelfile"
            recipe.write_text(f'FROM {resolve_gguf(SMALL_MODEL)}\nTEMPLATE """{_CHATML}"""\n')
            create = [find("ollama"), "create", "small", "-f", recipe]
            subprocess.run(create, env=environment, check=True, capture_output=True)
            yield origin


@contextmanager
def _running(command, environment, health_url, log):
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 120
        while page(health_url) is None:
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
            time.sleep(0.1)
        yield
    finally:
        # Ollama's runner is a child in the same group.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def page(url):
    """Its text, or None while the server is not answering."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5) as response:
            return response.read().decode()
    except OSError:
        return None
