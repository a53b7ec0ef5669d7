import random

import numpy as np
import pytest

from ra2fd_jax.data.records import Snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.retrieval.retriever_config import REFERENCE_ENCODER
from ra2fd_jax.selection.building import MULTILINGUAL_ENCODER, build_selector, choose_encoder
from ra2fd_jax.selection.entries import group_entries
from ra2fd_jax.selection.finetuning import count_training_steps
from ra2fd_jax.selection.lexical import NgramVectorizer, compute_sparse_cosine
from ra2fd_jax.selection.selector_files import load_selector, save_selector

ROWS = [
    ("Is there parking at the Maple Inn?", "Parking is free in the yard.", "Maple Inn"),
    ("Where can I leave my car?", "Parking is free in the yard.", "Maple Inn"),
    ("Are pets allowed?", "Dogs and cats are welcome.", "Maple Inn"),
    ("Is there parking?", "The garage costs 15 dollars.", "Harbor Lodge"),
    ("Is there wifi?", "Yes.", "Harbor Lodge"),
    ("Is there a gym?", "Yes.", "Harbor Lodge"),
    ("How do I cancel a booking?", "Call the booking line.", ""),
]
FAQ = [Snippet(*row, id=str(number)) for number, row in enumerate(ROWS, 1)]


def select(selector, question, entities=None):
    return selector.select(selector.encode([question])[0], entities)


@pytest.fixture(scope="module")
def selector(tiny_encoder):
    examples = ["Is there a pool at the Maple Inn?"]
    return build_selector(FAQ, str(tiny_encoder()), out_of_scope_questions=examples, max_steps=0)


def test_rows_with_one_answer_and_entity_form_an_entry_unless_the_answer_is_a_bare_word():
    entries = group_entries(FAQ, {"3": ["Can my dog stay at the Maple Inn?"]})

    assert [[s.id for s in entry.snippets] for entry in entries] == [
        ["1", "2"], ["3"], ["4"], ["5"], ["6"], ["7"],
    ]  # fmt: skip
    assert entries[0].search_questions == ("Is there parking?", "Where can I leave my car?")
    assert entries[1].search_questions == ("Are pets allowed?", "Can my dog stay?")


def test_an_exact_question_selects_its_entry_within_the_scope(selector):
    selection = select(selector, "IS THERE PARKING", ["Harbor Lodge", ""])

    assert (selection.candidates[0].entry.answer, selection.confidence) == (ROWS[3][1], 1)
    assert {candidate.entry.entity for candidate in selection.candidates} == {"Harbor Lodge", ""}
    assert select(selector, "Is there parking?").confidence == 0.5  # Two entities answer it.
    assert select(selector, "Is there parking?", ["Unknown"]).candidates == ()


def test_an_out_of_scope_example_applies_only_to_the_entity_that_it_names(selector):
    assert select(selector, "Is there a pool?", ["Maple Inn"]).confidence == 0
    assert select(selector, "Is there a pool?", ["Harbor Lodge"]).confidence > 0


def test_selections_of_random_texts_are_ordered_probabilities_and_survive_saving(
    selector, tmp_path
):
    rng = random.Random(0)
    words = [*" ".join(question for question, *_ in ROWS).split(), "", "?", "é", "日本", "x" * 900]
    texts = [" ".join(rng.choices(words, k=rng.randrange(6))) for _ in range(40)]
    save_selector(selector, tmp_path)
    loaded = load_selector(tmp_path)

    for question, loaded_question in zip(selector.encode(texts), loaded.encode(texts), strict=True):
        selection = selector.select(question)
        assert 0 <= selection.confidence <= selection.coverage <= 1
        assert loaded.select(loaded_question) == selection


@pytest.mark.parametrize("name", ["index.safetensors", "entries.jsonl", "knowledge.jsonl"])
def test_a_truncated_or_missing_file_is_named(selector, tmp_path, name):
    save_selector(selector, tmp_path)
    path = tmp_path / name
    path.write_bytes(path.read_bytes().split(b"\n")[0][:2000])
    with pytest.raises(InputError, match=name):
        load_selector(tmp_path)
    path.unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        load_selector(tmp_path)


def test_finetuning_brings_an_entrys_questions_together(tiny_encoder, monkeypatch):
    monkeypatch.setattr("ra2fd_jax.selection.finetuning._LEARNING_RATE", 3e-3)
    monkeypatch.setattr("ra2fd_jax.selection.finetuning._MAX_EPOCHS", 200)
    gaps = []
    for max_steps in 0, 40:
        vectors = build_selector(
            FAQ, str(tiny_encoder()), max_steps=max_steps
        ).index.question_vectors
        gaps.append(vectors[0] @ vectors[1] - vectors[0] @ vectors[2])

    assert gaps[1] > gaps[0] + 0.2


def test_an_faq_with_one_question_per_entry_is_not_trained_on():
    assert count_training_steps(group_entries(FAQ[1:]), 100) == 0
    assert count_training_steps(group_entries(FAQ), 100) == 3


def test_ngram_cosine_matches_a_hand_worked_case():
    vectorizer = NgramVectorizer(["ab", "cd"])  # Each word has the n-grams " ab", "ab " and " ab ".
    cosine = compute_sparse_cosine(vectorizer.vectorize("AB xy"), vectorizer.vectorize("ab"))
    known_weight, unknown_weight = 1 + np.log(3 / 2), 1 + np.log(3)

    assert cosine == pytest.approx(known_weight / np.hypot(known_weight, unknown_weight))


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("Is there parking?", "Parking is free in the yard.", REFERENCE_ENCODER),
        ("Was kostet das Parken?", "Das Parken in der Garage ist kostenlos.", MULTILINGUAL_ENCODER),
        ("Is er wifi in de kamer?", "Ja, wifi is gratis.", MULTILINGUAL_ENCODER),
        ("可以停车吗", "停车免费", MULTILINGUAL_ENCODER),
    ],
)
def test_a_non_english_faq_gets_the_multilingual_encoder(question, answer, expected):
    assert choose_encoder([Snippet(question, answer)]) == expected


@pytest.mark.download
def test_vectors_match_sentence_transformers_and_paraphrases_are_answered():
    from sentence_transformers import SentenceTransformer

    selector = build_selector(FAQ, REFERENCE_ENCODER, max_steps=0, dtype="float32")
    questions = ["Can I bring my dog?", "Is there a sauna?"]
    expected = SentenceTransformer(REFERENCE_ENCODER, device="cpu").encode(questions)
    np.testing.assert_allclose(selector.encoder.embed(questions), expected, atol=1e-5)

    paraphrase, out_of_scope = (select(selector, text, ["Maple Inn", ""]) for text in questions)
    assert paraphrase.candidates[0].entry.answer == "Dogs and cats are welcome."
    assert out_of_scope.confidence < selector.threshold < paraphrase.confidence


def test_name_before_a_noun_is_removed_without_a_pronoun():
    snippet = Snippet("How do I reset my NoteVault password?", "Open Settings.", "NoteVault")
    assert group_entries([snippet])[0].search_questions == ("How do I reset my password?",)
