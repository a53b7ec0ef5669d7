import dataclasses
from pathlib import Path
from typing import NamedTuple

import pytest

from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.pipeline.previous_runs import PreviousRun
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.synthesis.dialogue_generator import DialogueGenerator
from ra2fd_jax.synthesis.embedding_cache import EmbeddingCache
from ra2fd_jax.synthesis.entry_index import EntryIndex
from ra2fd_jax.synthesis.knowledge_diff import diff_knowledge
from ra2fd_jax.synthesis.paraphrase_collector import ParaphraseCollector
from ra2fd_jax.synthesis.question_sets import NO_TOPIC, OTHER_TOPIC, QuestionSet
from ra2fd_jax.synthesis.synthetic_sampler import SyntheticSampler
from ra2fd_jax.synthesis.unanswerable import (
    build_near_miss_question_sets,
    build_removed_question_sets,
    build_unanswerable_question_sets,
)

pytestmark = pytest.mark.download
REFUSAL = "No idea."
FAQ = DOGS, WIFI, OTHER_DOGS, POOL = [
    Snippet("Are dogs allowed at Maple Inn?", "Dogs are allowed.", "Maple Inn"),
    Snippet("Is there wifi?", "There is free wifi.", "Maple Inn"),
    Snippet("Does Reed Hotel allow dogs?", "Dogs are not allowed.", "Reed Hotel"),
    Snippet("Is there a swimming pool?", "There is a pool.", "Reed Hotel"),
]


class UpdateResult(NamedTuple):
    entry_sets: list[QuestionSet]
    removed_sets: list[QuestionSet]
    oversampled_snippets: set[Snippet]


@pytest.fixture(scope="module")
def embedding_cache():
    return EmbeddingCache(RetrieverConfig().bi_encoder, "float32")


def collect_question_sets(faq, embedding_cache):
    collector = ParaphraseCollector(EntryIndex(faq, embedding_cache), 0)
    return collector.build_question_sets(faq, None, {})


def simulate_update(old_faq, new_faq, embedding_cache):
    old_sets = collect_question_sets(old_faq, embedding_cache)
    entry_index, diff = EntryIndex(new_faq, embedding_cache), diff_knowledge(old_faq, new_faq)
    previous_run = PreviousRun(Path(), {}, diff, old_sets, old_sets, [])
    entry_sets = ParaphraseCollector(entry_index, 0).build_question_sets(
        new_faq, None, previous_run.get_reusable_question_sets()
    )
    candidate_sets = previous_run.get_removed_question_sets()
    new_entries = diff.find_entries_needing_questions()
    removed_sets = [
        *build_removed_question_sets(entry_index, candidate_sets, entry_sets, new_entries)
    ]
    all_sets = entry_sets + removed_sets
    oversampled = {
        all_sets[index].snippet for index in previous_run.find_affected_indices(all_sets)
    }
    return UpdateResult(entry_sets, removed_sets, oversampled)


def sample_examples(question_sets, faq):
    """Returns (lower-case history, response) pairs."""
    question_sets = [
        dataclasses.replace(item, replies=(item.snippet.answer,) * len(item.train_questions))
        for item in question_sets
    ]
    generator = DialogueGenerator(faq, [], ["apple"], REFUSAL)
    turns = SyntheticSampler(question_sets, generator, REFUSAL, 0).sample_training_turns(
        1200, (), ""
    )
    return [(" ".join(turn.history).lower(), turn.response) for turn in turns]


def sample_refused_histories(question_sets, faq):
    return [history for history, reply in sample_examples(question_sets, faq) if reply == REFUSAL]


def set_entity(entity, *snippets):
    return [dataclasses.replace(snippet, entity=entity) for snippet in snippets]


def test_paraphrases_are_pooled_generated_and_filtered_by_topic(embedding_cache):
    def paraphrase(entries):
        return [["Do you have wifi access?", "Who won the war?"] for _ in entries]

    entry_index, words = EntryIndex(FAQ, embedding_cache), ["pets", "wireless", "granite", "senate"]
    collector = ParaphraseCollector(entry_index, 0)
    collector.add_user_questions([Turn(("Hi. May my dog come along?",), cited=(OTHER_DOGS,))])
    entry_sets = collector.build_question_sets(FAQ, paraphrase, {})
    dogs, wifi, other_dogs, pool = (set(entry_set.all_questions) for entry_set in entry_sets)
    assert entry_sets[0].train_questions[0] == "Are dogs allowed at {entity}?"
    assert {"Does {entity} allow dogs?", "May my dog come along?"} < dogs
    assert "Do you have wifi access?" in wifi - dogs - pool
    assert not any("war" in question for question in dogs | wifi | other_dogs | pool)

    maple, reed, off_topic = build_unanswerable_question_sets(
        entry_index, entry_sets, collector.generated_questions, words, 0
    )
    assert (maple.kind, maple.snippet.entity, off_topic.kind) == (
        OTHER_TOPIC,
        "Maple Inn",
        NO_TOPIC,
    )
    assert POOL.question in maple.all_questions and WIFI.question in reed.all_questions
    unanswerable_questions = maple.all_questions + reed.all_questions + off_topic.all_questions
    assert not any("dog" in question for question in unanswerable_questions)


def test_removed_entry_is_refused_unless_a_new_entry_replaces_it(embedding_cache):
    reworded = Snippet("Are dogs permitted?", "Dogs are not allowed.", "Maple Inn")
    (removed_set,) = simulate_update(
        FAQ, [reworded, OTHER_DOGS, POOL], embedding_cache
    ).removed_sets
    assert (removed_set.kind, removed_set.snippet) == ("removed", WIFI)
    assert removed_set.train_questions == (WIFI.question,)


@pytest.mark.parametrize(
    ("old_entity", "new_entity", "is_refused"),
    [
        ("", "Maple Inn", False),
        ("Maple Inn", "", False),
        ("Maple Inn", "Maple Inn Downtown", False),
        ("Maple Inn", "Birch Lodge", True),
    ],
)
def test_entry_with_a_new_entity_is_refused_only_under_an_obsolete_name(
    old_entity, new_entity, is_refused, embedding_cache
):
    old_faq, new_faq = set_entity(old_entity, WIFI, POOL), set_entity(new_entity, WIFI, POOL)
    assert len(simulate_update(old_faq, new_faq, embedding_cache).removed_sets) == 2 * is_refused


def test_removed_entity_is_refused_even_if_its_name_contains_another(embedding_cache):
    base_faq, pro_faq = set_entity("Pixel 8", WIFI), set_entity("Pixel 8 Pro", WIFI, POOL)
    entry_sets, removed_sets, _ = simulate_update(base_faq + pro_faq, base_faq, embedding_cache)
    assert [removed_set.snippet for removed_set in removed_sets] == pro_faq
    histories = sample_refused_histories(entry_sets + removed_sets[:1], base_faq)
    assert histories and all("pixel 8 pro" in history for history in histories)


def test_removed_entry_of_the_only_entity_is_also_refused_without_its_name(embedding_cache):
    faq = set_entity("Maple Inn", WIFI, POOL)
    entry_sets, removed_sets, _ = simulate_update(faq, faq[:1], embedding_cache)
    histories = sample_refused_histories(entry_sets + removed_sets, faq[:1])
    assert 0.3 < sum("maple" not in history for history in histories) / len(histories) < 0.7


def test_general_entry_applies_only_to_entities_without_a_specific_entry(embedding_cache):
    general = Snippet("What time is check-out?", "Check-out is at 11 am.")
    specific = Snippet("When is checkout?", "Checkout is at 2 pm.", "Maple Inn")
    faq = [general, specific, POOL]
    question_sets = collect_question_sets(faq, embedding_cache)
    histories = [h for h, reply in sample_examples(question_sets, faq) if reply == general.answer]
    assert any("reed hotel" in history.rpartition("maple inn")[2] for history in histories)
    assert [item.excluded_entities for item in question_sets] == [("Maple Inn",), (), ()]
    examples = sample_examples(collect_question_sets(faq[:2], embedding_cache), faq[:2])
    assert all(("maple" in history) == (reply == specific.answer) for history, reply in examples)
    result = simulate_update(faq, [general, POOL, WIFI], embedding_cache)
    assert (result.removed_sets, result.oversampled_snippets) == ([], {general, WIFI})


def test_entries_with_the_same_question_get_new_questions_if_one_is_edited(embedding_cache):
    street, garage, yard = (
        Snippet("Is there parking?", f"Park in the {location}.")
        for location in ("street", "garage", "yard")
    )
    result = simulate_update([street, garage], [garage], embedding_cache)
    assert [entry_set.train_questions[0] for entry_set in result.entry_sets] == [garage.question]
    assert (result.removed_sets, result.oversampled_snippets) == ([], {garage})
    for new_faq in [street, yard], [yard, street, garage]:
        entry_sets = simulate_update([street, garage], new_faq, embedding_cache).entry_sets
        expected = [yard.question, *(f"{yard.question} {entry.answer}" for entry in new_faq[1:])]
        assert [entry_set.train_questions[0] for entry_set in entry_sets] == expected


def test_template_question_that_an_entry_answers_is_not_refused(embedding_cache):
    faq = [
        Snippet("Where are you located?", "At 12 High Street, Leeds."),
        Snippet("What are your rates?", "From 80 a night."),
    ]
    (off_topic,) = build_unanswerable_question_sets(
        EntryIndex(faq, embedding_cache), collect_question_sets(faq, embedding_cache), [], [], 0
    )
    assert "Can you tell me a joke?" in off_topic.all_questions
    assert not any("address" in text or "cost" in text for text in off_topic.all_questions)


def test_rows_of_one_entry_share_questions_and_one_generation(embedding_cache):
    first = dataclasses.replace(WIFI, paraphrases=("Can I get online at Maple Inn?",))
    faq = [first, dataclasses.replace(WIFI, question="Any internet?"), POOL]
    requests = []

    def paraphrase(entries):
        requests.extend(question for question, _ in entries)
        return [["Do you have wifi access?"] for _ in entries]

    collector = ParaphraseCollector(EntryIndex(faq, embedding_cache), 0)
    *wifi_sets, _ = collector.build_question_sets(faq, paraphrase, {})
    assert requests == [WIFI.question, POOL.question]
    real_questions = {WIFI.question, "Can I get online at {entity}?", "Any internet?"}
    for entry_set in wifi_sets:
        assert entry_set.train_questions[0] == entry_set.snippet.question
        assert real_questions <= set(entry_set.train_questions)
        assert "Do you have wifi access?" in entry_set.all_questions


def test_antonym_is_refused_unless_an_entry_covers_it(embedding_cache):
    faq = [
        Snippet("When does the shop open?", "At 9 am."),
        Snippet("What is the maximum dose?", "Take at most 4 tablets."),
        Snippet("How do I enable alerts?", "Tick the box."),
        Snippet("Can alerts be disabled?", "Untick the box."),
        Snippet("When does the sale start?", "It runs from 3 to 9 June."),
    ]
    entry_index = EntryIndex(faq, embedding_cache)
    entry_sets = ParaphraseCollector(entry_index, 0).build_question_sets(
        faq, lambda entries: [["At what time does the shop close?"] for _ in entries], {}
    )
    assert not any("close" in text for item in entry_sets for text in item.all_questions)
    (near_misses,) = build_near_miss_question_sets(entry_index, entry_sets)
    assert near_misses.all_questions == ("When does the shop close?", "What is the minimum dose?")
