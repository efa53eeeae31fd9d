import os
import platform

import pytest

# Tests run side by side, one to a core.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "HANDOFFTAX_THREADS"):
    os.environ.setdefault(name, "1")

# Rounding steers the sampler, so a seed is fixed only where the arithmetic is.
if platform.machine() == "x86_64":
    os.environ["OPENBLAS_CORETYPE"] = "Haswell"
    os.environ["NPY_DISABLE_CPU_FEATURES"] = "X86_V4 AVX512_ICL AVX512_SPR"


@pytest.fixture(autouse=True)
def no_real_accounts(monkeypatch):
    """No test may reach a paid service through the developer's own keys."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL", "_AUTH_TOKEN")) or name == "HANDOFFTAX_POLICY":
            monkeypatch.delenv(name)


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes hold the time, and every worker must give a test the same name."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True, scope="session")
def own_state_folder(tmp_path_factory):
    """The record of trusted studies stays out of the developer's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
