import dataclasses
import math

import numpy as np
import pytest

from ra2fd_jax import Retriever
from ra2fd_jax.data.corpus import DEMO_DIRECTORY, load_corpus
from ra2fd_jax.data.entities import contains_name
from ra2fd_jax.data.knowledge_files import write_knowledge
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.retrieval.indexes import Bm25Index, DenseIndex
from ra2fd_jax.retrieval.negative_sampler import NegativeSampler
from ra2fd_jax.retrieval.query_builder import QueryBuilder
from ra2fd_jax.retrieval.retriever_config import RETRIEVAL_METHODS, RetrieverConfig
from tests.tiny_encoders import compute_reference_embeddings, compute_reference_outputs

DEMO = load_corpus("demo")
FAQ = DEMO.knowledge_base
FAQ_TEXTS = [f"{entry.domain}, {entry.entity}: {entry.question} {entry.answer}" for entry in FAQ]
HISTORY = ["I like the Maple Inn.", "Good choice.", "Can I park there?"]
DIALOGUE_TEXT = " ".join(HISTORY[::-1])


@pytest.fixture
def make_config(tiny_encoder):
    names = {"bi_encoder": tiny_encoder(), "cross_encoder": tiny_encoder(labels=("score",))}
    return lambda **overrides: RetrieverConfig(**names | overrides)


def sort_faq_by_score(scores):
    return [FAQ[index] for index in np.argsort(-np.ravel(scores), kind="stable")]


def compute_recall_at_1(retriever, turns):
    pairs = zip(retriever.rank_snippets(turns), turns, strict=True)
    return np.mean([ranking[0].id == turn.cited[0].id for ranking, turn in pairs])


def test_bm25_matches_its_formula():
    index = Bm25Index.build(["Dogs, dogs and cats", "A dog", "Parking", "the"])

    def compute_term_weight(term_count, text_length):
        return term_count / (term_count + 1.5 * (0.25 + 0.75 * text_length / 1.5))

    weight_ratio = compute_term_weight(2, 3) / compute_term_weight(1, 1)
    assert index.compute_scores("DOG") == pytest.approx([weight_ratio, 1, 0, 0])
    idf_ratio = math.log(1 + 2.5 / 2.5) / math.log(1 + 3.5 / 1.5)
    assert index.compute_scores("dog parks")[1:3] == pytest.approx([idf_ratio, 1])
    for query in "the ?", "zebra":
        assert index.compute_scores(query).tolist() == [0] * 4


def test_methods_of_the_papers_match_a_ranking_by_transformers(make_config):
    config = make_config(history_weight=0.3, rerank=6)
    last_vector, dialogue_vector, *faq_vectors = compute_reference_embeddings(
        config.bi_encoder, [HISTORY[-1], DIALOGUE_TEXT, *FAQ_TEXTS]
    )
    query_vector = 0.7 * last_vector + 0.3 * dialogue_vector
    dense_ranking = sort_faq_by_score(np.stack(faq_vectors) @ query_vector)
    pairs = [(DIALOGUE_TEXT, text) for text in FAQ_TEXTS]
    cross_ranking = sort_faq_by_score(compute_reference_outputs(config.cross_encoder, pairs))
    expected_by_method = {
        "bi_encoder": dense_ranking,
        "cross_encoder": cross_ranking,
        "rerank": sorted(dense_ranking[:6], key=cross_ranking.index) + dense_ranking[6:],
    }
    for method, expected in expected_by_method.items():
        retriever = Retriever(FAQ, dataclasses.replace(config, method=method), "float32")
        assert retriever.search(HISTORY, 10) == expected[:10]


def test_default_method_follows_the_last_mentioned_entity_with_random_encoders(make_config):
    retriever = Retriever(FAQ, make_config(), "float32")
    for history in HISTORY, ["Harbor Lodge?", "No.", "The maple inn, then.", "Yes?", "Parking?"]:
        assert {snippet.entity for snippet in retriever.search(history)} == {"Maple Inn"}


@pytest.mark.parametrize("method", RETRIEVAL_METHODS)
def test_ranking_does_not_depend_on_the_batch(method, make_config):
    retriever = Retriever(FAQ, make_config(method=method), "float32")
    turns = [
        dataclasses.replace(turn, choices=tuple(FAQ[index : index + 4]) if index % 2 else ())
        for index, turn in enumerate(DEMO.test[:4])
    ]
    rankings = retriever.rank_snippets(turns)
    assert rankings == [retriever.rank_snippets([turn])[0] for turn in turns]
    assert [len(ranking) for ranking in rankings] == [10, 4, 10, 4]
    assert set(rankings[1]) == set(turns[1].choices)


def test_general_snippets_rank_between_mentioned_and_other_entities():
    general = [Snippet("How do I pay?", "By card."), Snippet("Who are you?", "A shop.")]
    specific = [
        Snippet("Can I export notes?", f"Yes, {name} can.", name) for name in ("Slate", "Inko")
    ]
    builder = QueryBuilder([*general, *specific], RetrieverConfig())

    def compute_bonuses(*history):
        return builder.compute_entity_bonuses(builder.build_query(history)).round(2).tolist()

    assert compute_bonuses("Can I export notes?") == [0.05, 0.05, 0, 0]
    history = "I use Inko.", "Good.", "Can I export this state?"
    assert compute_bonuses(*history) == [0.44, 0.44, 0, 0.74]


def test_degenerate_knowledge_and_histories(make_config):
    retriever = Retriever([Snippet("", "?", id="only")], make_config(), "float32")
    assert [snippet.id for snippet in retriever.search(["the " * 50_000] * 99)] == ["only"]
    assert Retriever([], make_config(method="bm25")).rank_snippets([Turn(("Hello?",))]) == [()]
    with pytest.raises(InputError, match='"history" must be a list'):
        retriever.search("Any parking?")


def test_indexes_are_cached_until_an_input_changes(
    make_config, tiny_encoder, tmp_path, monkeypatch
):
    saved_types = []
    for index_type in Bm25Index, DenseIndex:

        def record_and_save(index, directory, save=index_type.save):
            saved_types.append(type(index))
            save(index, directory)

        monkeypatch.setattr(index_type, "save", record_and_save)

    def build_and_search(snippets=FAQ, **overrides):
        """Returns the types of the indexes that were built, and the search results."""
        saved_types.clear()
        results = Retriever(snippets, make_config(**overrides), "float32").search(HISTORY)
        return list(saved_types), results

    all_types, expected = build_and_search()
    assert all_types == [Bm25Index, DenseIndex]
    assert build_and_search() == ([], expected)
    for path in tmp_path.rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:150])
    assert build_and_search() == (all_types, expected)
    assert build_and_search(bi_encoder=tiny_encoder(weight_std=0.2))[0] == [DenseIndex]
    assert build_and_search([dataclasses.replace(FAQ[0], answer="Ask."), *FAQ[1:]])[0] == all_types


def test_load_reads_a_knowledge_file_and_rejects_invalid_settings(tmp_path):
    write_knowledge(path := tmp_path / "faq.jsonl", FAQ)
    (snippet,) = Retriever.load(path, method="bm25").search(["Maple Inn parking"], 1)
    assert snippet.entity == "Maple Inn" and "parking" in snippet.answer
    with pytest.raises(InputError, match="Choose from"):
        Retriever.load(path, method="dense")
    with pytest.raises(InputError, match="no setting 'top_k'"):
        Retriever.load(path, top_k=1)


def test_negatives_have_the_same_entity_and_another_answer(make_config):
    sampler = NegativeSampler(DEMO.train[:40], FAQ, make_config(rerank=0), "float32")
    for index, turn in enumerate(sampler.turns):
        positive, *negatives = sampler.sample_snippets(index, 5, np.random.default_rng(index))
        assert (positive.answer, len(set(negatives))) == (turn.knowledge, 5)
        for negative in negatives:
            assert negative.entity == positive.entity and negative.answer != positive.answer


@pytest.mark.download
def test_default_retriever_recall_on_the_demo():
    retriever = Retriever.load(DEMO_DIRECTORY / "knowledge.jsonl")
    assert compute_recall_at_1(retriever, DEMO.validation) >= 0.8


@pytest.mark.download
def test_default_retriever_recall_on_dstc9_turns_that_name_their_entity(shared_data):
    corpus = load_corpus("dstc9", str(shared_data / "dstc9"))
    turns = [
        turn
        for turn in corpus.validation
        if contains_name(" ".join(turn.history), turn.cited[0].entity)
    ]
    assert compute_recall_at_1(Retriever(corpus.knowledge_base, RetrieverConfig()), turns) >= 0.8
