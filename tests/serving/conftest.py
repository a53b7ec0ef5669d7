"""The models of the shared tiny run, which has memorized its FAQ."""

import pytest

from ra2fd_jax.inference.responder_loader import ResponderLoader
from ra2fd_jax.pipeline.exporting import export_stage
from ra2fd_jax.serving.engine import InferenceEngine
from tests.serving.servers import SMALL_ENGINE_OPTIONS


@pytest.fixture(scope="session")
def student(finished_run):
    return ResponderLoader(str(finished_run.directory / "export"), "float32").load_chat_responder()


@pytest.fixture(scope="session")
def teacher_directory(finished_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("served") / "teacher"
    export_stage(finished_run.directory, "teacher", directory)
    return str(directory)


@pytest.fixture(scope="session")
def engine(student):
    return InferenceEngine(student, **SMALL_ENGINE_OPTIONS)
