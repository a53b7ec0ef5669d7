"""Calibration and prompts in a run's recorded settings, caches and fine-tuned encoders."""

import shutil
from unittest import mock

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from ra2fd_jax import Retriever
from ra2fd_jax.config.loading import resolve_config
from ra2fd_jax.configs import base
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.pipeline.inputs.custom_corpus import compute_links
from ra2fd_jax.pipeline.stages import encoders
from ra2fd_jax.pipeline.task_graph import build_task_graph
from ra2fd_jax.retrieval import linking
from ra2fd_jax.retrieval.bi_encoder import BiEncoder, needs_calibration
from ra2fd_jax.retrieval.calibration import Calibration
from ra2fd_jax.retrieval.retriever_config import REFERENCE_ENCODER
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.training import loop

DEMO_CORPUS = load_corpus("demo", limit=8)
E5 = {"bi_encoder.name": "intfloat/e5-small-v2"}
UNCALIBRATED = {"retrieval.calibrate": False}
QUERY_PROMPT = {"retrieval.query_prompt": "q: "}
OPTION_KEYS = {"retrieval.calibrate", "retrieval.query_prompt", "retrieval.document_prompt"}


@pytest.fixture
def make_config(tiny_model):
    settings = {
        "model.name": str(tiny_model("bart")),
        "model.dtype": "float32",
        "bi_encoder.epochs": 1,
        "retrieval.rerank": 0,
    }
    return lambda overrides: resolve_config(base.build("demo", settings | overrides, {}, ""))


def select_tasks(graph, *names):
    tasks_by_name = {task.name: task for task in graph.tasks}
    return [tasks_by_name[name] for name in names]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, set()),
        ({"bi_encoder.name": f"{REFERENCE_ENCODER}@{'a' * 40}"}, set()),
        (E5 | UNCALIBRATED, set()),
        (E5, {"retrieval.calibrate"}),
        (QUERY_PROMPT, {"retrieval.calibrate", "retrieval.query_prompt"}),
    ],
)
def test_tasks_record_only_options_with_an_effect(make_config, overrides, expected, tmp_path):
    config = make_config(overrides | {"retrieval.methods": "default,bm25", "compose.dialogues": 1})
    graph = build_task_graph(config, DEMO_CORPUS, tmp_path)
    for task in select_tasks(graph, "bi_encoder", "retriever", "questions"):
        assert task.settings.keys() & OPTION_KEYS == expected
    default_spec, bm25_spec = graph.retriever_specs
    assert not bm25_spec.get_settings().keys() & OPTION_KEYS
    assert needs_calibration(default_spec.config) == bool(expected)  # After fine-tuning.


def test_links_are_cached_by_the_options_with_an_effect(make_config, monkeypatch):
    link_replies = mock.Mock(return_value=[linking.NO_SIMILAR_SNIPPET])
    monkeypatch.setattr(linking, "link_replies", link_replies)
    for overrides in {}, UNCALIBRATED, E5, E5 | UNCALIBRATED, E5 | QUERY_PROMPT, E5:
        retriever_config = make_config(overrides).make_retriever_config("bi_encoder")
        compute_links(DEMO_CORPUS.train[:1], DEMO_CORPUS.knowledge_base, retriever_config, 0.6)
    calls = link_replies.call_args_list
    actual = [(call.kwargs["calibrate"], call.kwargs["query_prompt"]) for call in calls]
    assert actual == [(True, ""), (True, ""), (False, ""), (True, "q: ")]


def test_fine_tuning_applies_prompts_and_scale_and_saves_the_prompts(
    make_config, tiny_encoder, tmp_path, monkeypatch
):
    encoder_directory = shutil.copytree(tiny_encoder(), tmp_path / "encoder")
    prompts = {"prompts": {"query": "yes "}}
    write_json(encoder_directory / "config_sentence_transformers.json", prompts)
    overrides = {"bi_encoder.name": str(encoder_directory), "retrieval.document_prompt": "no "}
    config = make_config(overrides | {"retrieval.tokens": 32})
    training_loop = mock.Mock(wraps=loop.run_training_loop)
    loss_class = mock.Mock(wraps=encoders.RetrievalLoss)
    monkeypatch.setattr(loop, "run_training_loop", training_loop)
    monkeypatch.setattr(encoders, "RetrievalLoss", loss_class)
    monkeypatch.setattr(BiEncoder, "get_calibration", lambda *_: Calibration(2, -1))
    graph = build_task_graph(config, DEMO_CORPUS, tmp_path / "run")
    for task in select_tasks(graph, "bi_encoder", "retriever"):
        task.run()

    retriever_directory = tmp_path / "run/retriever"
    reference = SentenceTransformer(str(retriever_directory / "bi_encoder"), device="cpu")
    assert reference.prompts == {"query": "yes ", "document": "no "}
    assert loss_class.call_args.args[2] == pytest.approx((2 * 0.9, 2 * 0.1))
    batch = training_loop.call_args.args[3][0]
    tokens, text_indices = batch.texts.tokens, batch.text_indices[..., 1]
    yes_id, no_id = reference.tokenizer.convert_tokens_to_ids(["yes", "no"])
    expected_ids = np.where(text_indices[text_indices >= 0] < 2, yes_id, no_id)
    assert yes_id != no_id
    assert tokens.ids[tokens.positions == 1].tolist() == expected_ids.tolist()

    encoder = BiEncoder(Retriever.load(retriever_directory, "float32").config, "float32")
    texts = [snippet.answer for snippet in DEMO_CORPUS.knowledge_base[:3]]
    np.testing.assert_allclose(encoder.embed_queries(texts), reference.encode_query(texts), 0, 2e-5)
