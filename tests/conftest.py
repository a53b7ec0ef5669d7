import functools
import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.pipeline.fixtures"]

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Test processes share a GPU.
# These compare kernels with references or run real models, so they keep the compiler's defaults.
OPTIMIZED_TEST_DIRECTORIES = {"models", "decoding", "objectives", "training", "retrieval"}
TESTS_DIRECTORY = Path(__file__).resolve().parent


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Pipeline tests spend most of their time compiling tiny models, which this shortens."""
    import jax

    package_name = item.path.resolve().relative_to(TESTS_DIRECTORY).parts[0]
    is_unoptimized = package_name not in OPTIMIZED_TEST_DIRECTORIES
    jax.config.update("jax_disable_most_optimizations", is_unoptimized)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(is_unoptimized)  # For subprocesses.


@pytest.fixture(scope="session", autouse=True)
def _isolate_compilation_cache(tmp_path_factory):
    """Set JAX_COMPILATION_CACHE_DIR to reuse compiled programs between test runs."""
    import jax

    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base_directory = base_directory.parent
    directory = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(base_directory / "compiled"))
    min_seconds = os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", float(min_seconds))


@pytest.fixture(autouse=True)
def _isolate_user_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("ra2fd_jax.storage.files.get_cache_directory", lambda: tmp_path / "cache")


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """Local copies of the public data sets, which are kept outside the repository."""
    directory = TESTS_DIRECTORY.parents[1] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs local copies of the data sets in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Returns a factory of tiny random checkpoints. Tests must not modify their directories."""
    from tests import tiny_models

    @functools.cache
    def get_directory(kind, **settings):
        return tiny_models.save_checkpoint(kind, tmp_path_factory.mktemp(kind), **settings)

    return get_directory


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """Like `tiny_model`, for a BERT or a RoBERTa."""
    from tests import tiny_encoders

    @functools.cache
    def get_directory(kind="bert", **settings):
        return tiny_encoders.save_checkpoint(kind, tmp_path_factory.mktemp(kind), **settings)

    return get_directory
