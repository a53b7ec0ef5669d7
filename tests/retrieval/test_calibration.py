import shutil
import typing

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from ra2fd_jax import Retriever
from ra2fd_jax.configs import own_data
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.retrieval import calibration, linking
from ra2fd_jax.retrieval.bi_encoder import BiEncoder, get_effective_options, needs_calibration
from ra2fd_jax.retrieval.calibration import Calibration, Comparison
from ra2fd_jax.retrieval.retriever_config import REFERENCE_ENCODER, RetrieverConfig
from ra2fd_jax.synthesis import unanswerable
from ra2fd_jax.synthesis.embedding_cache import EmbeddingCache
from ra2fd_jax.synthesis.entry_index import EntryIndex
from ra2fd_jax.synthesis.paraphrase_collector import ParaphraseCollector
from ra2fd_jax.synthesis.question_sets import OTHER_TOPIC

COMPARISONS = typing.get_args(Comparison)
E5 = "intfloat/e5-small-v2"
E5_OPTIONS = [{}, {"query_prompt": "query: ", "document_prompt": "passage: "}]
DEMO = load_corpus("demo")
UNRELATED_REPLIES = [
    "Please hold on.",
    "Let me check that for you.",
    "Your taxi is a blue Skoda.",
    "The weather is sunny today.",
    "I have forwarded this to my manager.",
    "Our football team won the final.",
    "The invoice was sent last week.",
    "Try restarting your laptop.",
]


@pytest.mark.parametrize("seed", range(5))
def test_fit_is_invariant_to_affine_maps_and_matches_the_reference_moments(seed):
    generator = np.random.default_rng(seed)
    similarities = generator.normal(0.1, 0.1, (9, 9)) + 0.5 * np.eye(9)
    compressed = similarities * generator.uniform(0.05, 1) + generator.uniform(-0.2, 0.8)
    first, second = (
        calibration.fit_calibration("topic_topic", matrix).apply(matrix)
        for matrix in (similarities, compressed)
    )
    np.testing.assert_allclose(first, second, atol=1e-9)
    balanced = np.concatenate([first[~np.eye(9, dtype=bool)], np.repeat(first.diagonal(), 8)])
    expected = calibration.REFERENCE_MOMENTS["topic_topic"]
    assert (balanced.mean(), balanced.std()) == pytest.approx(expected)
    assert calibration.separates_probes(compressed)
    assert not calibration.separates_probes(-compressed)


def test_encoder_without_signal_is_not_calibrated(tiny_encoder, caplog):
    assert not calibration.separates_probes(np.ones((9, 9), np.float32))
    encoder = BiEncoder(RetrieverConfig(bi_encoder=tiny_encoder()), "float32")
    assert encoder.get_calibration("topic_topic") == Calibration()
    assert "does not separate related from unrelated" in caplog.text


def test_only_options_with_an_effect_are_recorded(tiny_encoder, tmp_path):
    for name in REFERENCE_ENCODER, f"{REFERENCE_ENCODER}@{'0' * 40}":
        assert get_effective_options(RetrieverConfig(bi_encoder=name)) == {}
    for name in E5, tiny_encoder(), str(tmp_path):
        assert get_effective_options(RetrieverConfig(bi_encoder=name)) == {
            "retrieval.calibrate": True
        }
        assert get_effective_options(RetrieverConfig(bi_encoder=name, calibrate=False)) == {}
    assert get_effective_options(RetrieverConfig(query_prompt="q: ")) == {
        "retrieval.calibrate": True,
        "retrieval.query_prompt": "q: ",
    }


@pytest.mark.download
def test_reference_moments_match_sentence_transformers():
    embed = SentenceTransformer(REFERENCE_ENCODER, device="cpu").encode
    encoder = BiEncoder(RetrieverConfig(), "float32")
    for comparison in COMPARISONS:
        similarities = calibration.compute_probe_similarities(comparison, embed, embed)
        expected = calibration.REFERENCE_MOMENTS[comparison]
        assert calibration.compute_moments(similarities) == pytest.approx(expected, abs=1e-4)
        assert encoder.get_calibration(comparison) == (1, 0)


@pytest.mark.download
def test_local_copy_of_the_reference_is_recognized_by_its_parameters(tmp_path):
    model = SentenceTransformer(REFERENCE_ENCODER, device="cpu")
    model.save(str(tmp_path / "copy"), create_model_card=False)
    assert not needs_calibration(RetrieverConfig(bi_encoder=str(tmp_path / "copy")))
    shutil.rmtree(tmp_path / "copy")
    next(model.parameters()).data[0, 0] += 0.1
    model.save(str(tmp_path / "modified"), create_model_card=False)
    assert needs_calibration(RetrieverConfig(bi_encoder=str(tmp_path / "modified")))


@pytest.mark.download
@pytest.mark.parametrize("options", E5_OPTIONS)
def test_e5_links_answers_and_not_unrelated_replies(options):
    threshold = own_data.get_config().data.link_threshold
    unrelated = [
        Turn(turn.history, response=reply)
        for turn, reply in zip(DEMO.validation, UNRELATED_REPLIES, strict=False)
    ]
    links = linking.link_replies(
        unrelated + DEMO.validation, DEMO.knowledge_base, E5, threshold, **options
    )
    assert [link for link in links[:8] if isinstance(link, Snippet)] == []
    pairs = [
        (link.answer, turn.knowledge)
        for link, turn in zip(links[8:], DEMO.validation, strict=True)
        if isinstance(link, Snippet)
    ]
    assert len(pairs) >= 18  # As for the reference encoder.
    assert all(actual == expected for actual, expected in pairs)


@pytest.mark.download
@pytest.mark.parametrize("calibrate", [True, False])
def test_e5_rejects_off_topic_questions_only_if_calibrated(calibrate):
    snippets = [Snippet(entry.question, entry.answer) for entry in DEMO.knowledge_base[:12]]
    config = RetrieverConfig(bi_encoder=E5, rerank=0, calibrate=calibrate)
    retriever = Retriever(snippets, config, "float32")
    questions = ["May I bring my dog?", "Who won the world cup?", "Explain quantum physics."]
    matches = retriever.find_matches([Turn((question,)) for question in questions], 1, None)
    is_relevant = [retriever.is_relevant(match, 0.3) for (match,) in matches]
    assert is_relevant == [True, not calibrate, not calibrate]


@pytest.mark.download
def test_e5_synthesis_works_with_the_reference_thresholds():
    snippets = [
        Snippet("Are dogs allowed at Maple Inn?", "Dogs are allowed.", "Maple Inn"),
        Snippet("Is there wifi?", "There is free wifi.", "Maple Inn"),
        Snippet("Does Reed Hotel allow dogs?", "Dogs are not allowed.", "Reed Hotel"),
        Snippet("Is there a swimming pool?", "There is a pool.", "Reed Hotel"),
    ]
    embeddings = EmbeddingCache(E5, "float32", query_prompt="query: ")
    words = ["puppies", "granite", "senate"]
    index = EntryIndex(snippets, embeddings)
    question_sets = ParaphraseCollector(index, 0).build_question_sets(
        snippets, lambda pairs: [["Who won the war?"] for _ in pairs], {}
    )
    assert "Does {entity} allow dogs?" in question_sets[0].all_questions
    assert not any(
        "war" in question
        for question_set in question_sets
        for question in question_set.all_questions
    )
    unanswerable_by_entity = {
        question_set.snippet.entity: question_set.all_questions
        for question_set in unanswerable.build_unanswerable_question_sets(
            index, question_sets, [], words, 0
        )
        if question_set.kind == OTHER_TOPIC
    }
    assert snippets[3].question in unanswerable_by_entity["Maple Inn"]
    assert not any("dog" in question for question in unanswerable_by_entity["Maple Inn"])
