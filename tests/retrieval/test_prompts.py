"""Prompts and saved bi-encoders, against sentence-transformers."""

import shutil

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from ra2fd_jax import Retriever
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.sentence_transformer_files import read_prompts
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.retrieval.bi_encoder import BiEncoder
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.synthesis.embedding_cache import EmbeddingCache
from tests.tiny_encoders import compute_reference_embeddings

PROMPTS_FILE = "config_sentence_transformers.json"
QUERY_PROMPT, DOCUMENT_PROMPT = "is parking free? ", "the answer is: "
TEXTS = ["Are pets allowed?", "no", "Free wifi is available in every room. " * 9]


@pytest.fixture
def prompted_encoder(tiny_encoder, tmp_path):
    directory = shutil.copytree(tiny_encoder(), tmp_path / "prompted")
    write_json(
        directory / PROMPTS_FILE, {"prompts": {"query": QUERY_PROMPT, "document": DOCUMENT_PROMPT}}
    )
    return str(directory)


@pytest.mark.parametrize(
    ("kind", "pooling_mode", "include_prompt", "prompts"),
    [
        ("bert", "cls", True, {}),
        ("roberta", "mean", False, {}),
        ("bert", "cls", True, {"query": QUERY_PROMPT}),
        ("bert", "cls", False, {"query": QUERY_PROMPT, "document": DOCUMENT_PROMPT}),
        ("bert", "mean", True, {"query": QUERY_PROMPT, "document": DOCUMENT_PROMPT}),
        ("bert", "mean", False, {"query": QUERY_PROMPT}),
        ("roberta", "mean", False, {"query": QUERY_PROMPT, "document": DOCUMENT_PROMPT}),
    ],
)
def test_saved_encoder_gives_the_same_vectors_in_sentence_transformers(
    kind, pooling_mode, include_prompt, prompts, tiny_encoder, tmp_path
):
    source, saved = shutil.copytree(tiny_encoder(kind), tmp_path / "source"), tmp_path / "saved"
    pooling = {"pooling_mode": pooling_mode, "include_prompt": include_prompt}
    write_json(source / "1_Pooling/config.json", pooling)
    write_json(source / PROMPTS_FILE, {"prompts": prompts})
    original = BiEncoder(RetrieverConfig(bi_encoder=str(source), tokens=32), "float32")
    original.encoder.checkpoint.save(original.encoder.checkpoint.open_params(), saved, 32)
    Tokenizer(str(source)).save(saved)

    reference = SentenceTransformer(str(saved), device="cpu")
    assert reference.prompts == {"query": "", "document": ""} | prompts
    assert (reference[1].pooling_mode, reference[1].include_prompt) == tuple(pooling.values())
    reloaded = BiEncoder(RetrieverConfig(bi_encoder=str(saved), tokens=32), "float32")
    expected = np.concatenate([reference.encode_query(TEXTS), reference.encode_document(TEXTS)])
    for encoder in original, reloaded:
        actual = np.concatenate([encoder.embed_queries(TEXTS), encoder.embed_documents(TEXTS)])
        np.testing.assert_allclose(actual, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"__version__": {}}, ("", "")),
        ({"prompts": {"query": "q", "document": "", "passage": "p"}}, ("q", "p")),
        ({"prompts": {"corpus": "c", "query": None}}, ("", "c")),
        ({"prompts": {"sts": "s"}, "default_prompt_name": None}, ("", "")),
        ({"prompts": {"sts": "s"}, "default_prompt_name": "sts"}, ("s", "s")),
        ({"prompts": {"query": "q"}, "default_prompt_name": "query"}, ("q", "")),
    ],
)
def test_declared_prompts_are_resolved(config, expected, tmp_path):
    write_json(tmp_path / PROMPTS_FILE, config)
    assert read_prompts(str(tmp_path)) == expected


@pytest.mark.parametrize(
    "config", [[], {"prompts": ["q"]}, {"prompts": {"query": 1}}, {"default_prompt_name": "sts"}]
)
def test_invalid_prompt_config_names_the_file(config, tmp_path):
    write_json(tmp_path / PROMPTS_FILE, config)
    with pytest.raises(InputError, match=PROMPTS_FILE):
        read_prompts(str(tmp_path))


def test_prompt_that_fills_the_input_is_rejected(tiny_encoder):
    with pytest.raises(InputError, match="leaves no token for the text at max_length=16"):
        BiEncoder(RetrieverConfig(bi_encoder=tiny_encoder(), tokens=16, query_prompt="no " * 14))


def test_retrieval_and_synthesis_apply_the_prompts_in_effect(prompted_encoder):
    """The cases share one index cache, so each also checks the cache key."""
    snippets, question = load_corpus("demo").knowledge_base[:4], TEXTS[0]
    documents = [
        f"{entry.domain}, {entry.entity}: {entry.question} {entry.answer}" for entry in snippets
    ]
    for options, query_prompt, document_prompt in [
        ({}, QUERY_PROMPT, DOCUMENT_PROMPT),
        ({"calibrate": False}, "", ""),
        ({"document_prompt": "yes "}, QUERY_PROMPT, "yes "),
        ({"calibrate": False, "query_prompt": "no "}, "no ", ""),
    ]:
        prefixed = [query_prompt + question, *(document_prompt + text for text in documents)]
        query_vector, *document_vectors = compute_reference_embeddings(prompted_encoder, prefixed)
        expected = dict(zip(snippets, np.stack(document_vectors) @ query_vector, strict=True))
        config = RetrieverConfig(method="bi_encoder", bi_encoder=prompted_encoder, **options)
        turns = [Turn((question,)), Turn((question,), choices=tuple(snippets))]
        for matches in Retriever(snippets, config, "float32").find_matches(turns, 4, None):
            actual = {match.snippet: match.similarity for match in matches}
            assert actual == pytest.approx(expected, abs=2e-5)
        (vector,) = EmbeddingCache(prompted_encoder, "float32", **options).embed_texts([question])
        np.testing.assert_allclose(vector, query_vector, atol=2e-5)
