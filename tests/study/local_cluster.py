"""A Ray cluster of two nodes that keeps to this machine. Run as a module, it lives until its input closes."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.models.server import ChatServer

# The first, despite its name, keeps Ray on 127.0.0.1 on any system.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextmanager
def local_cluster():
    """Yields its address, and the environment that a process needs in order to join it."""
    # Ray's sockets need a short path.
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home,
        ChatServer() as dead_end,
    ):
        # Without this file Ray asks the clouds' metadata addresses where it is, even with usage stats off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        proxies = {"http_proxy": dead_end.origin, "https_proxy": dead_end.origin, "no_proxy": "127.0.0.1"}
        cache = {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")}
        process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=Path(__file__).parents[2],
            env=os.environ | _LOOPBACK_ONLY | proxies | cache | {"HOME": home, "RAY_TMPDIR": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            address = next(line for line in process.stdout if line.startswith("127.0.0.1:")).strip()
            # Newer Ray makes a token for each cluster.
            token = Path(home, ".ray", "auth_token")
            yield address, _LOOPBACK_ONLY | ({"RAY_AUTH_TOKEN_PATH": str(token)} if token.exists() else {})
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=30)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert dead_end.other_requests == []


def _serve():
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    cluster.add_node(**node)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()


if __name__ == "__main__":
    _serve()
