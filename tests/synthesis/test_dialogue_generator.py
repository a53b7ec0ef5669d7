import collections
import random

import pytest

from ra2fd_jax.data.entities import Entities
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.selection import entity_slots
from ra2fd_jax.synthesis.dialogue_generator import DialogueGenerator
from ra2fd_jax.synthesis.question_sets import ENTRY, NO_TOPIC, REMOVED, QuestionSet
from ra2fd_jax.synthesis.synthetic_sampler import SyntheticSampler
from tests.synthesis.hotel_faq import FAQ, REFUSAL

GENERATOR = DialogueGenerator(FAQ, [], ["apple", "stone", "river"], REFUSAL)


def make_sampler(refusal_fraction=0.0, extra_sets=()):
    questions = ("train {entity}?",), ("validation?",), ("test?",)
    entry_sets = [
        QuestionSet(ENTRY, entry, *questions, replies=(f"Well, {entry.answer}",)) for entry in FAQ
    ]
    return SyntheticSampler([*entry_sets, *extra_sets], GENERATOR, REFUSAL, refusal_fraction)


def test_entity_name_is_replaced_with_slot_and_neutralized():
    entities = Entities(FAQ)

    def insert_slot(text):
        return entity_slots.replace_entity_with_slot(text, "Maple Inn", entities)

    assert insert_slot("Can I park at the maple inn?") == "Can I park at {entity}?"
    assert insert_slot("Near Harbor Lodge?") == "Near Harbor Lodge?"
    assert entity_slots.neutralize_slot("Can I park at {entity}?") == "Can I park?"
    assert entity_slots.neutralize_slot("Is {entity}'s pool open?") == "Is the pool open?"
    assert entity_slots.list_name_variants("Juniper House", entities) == [
        "Juniper House",
        "Juniper",
    ]


@pytest.mark.parametrize("question", ["Is there a zebra at {entity}?", "Any zebra?"])
def test_history_mentions_its_entity_last_and_ends_with_the_question(question):
    counts = collections.Counter()
    for seed in range(300):
        rng = random.Random(seed)
        name = GENERATOR.sample_entity_name(FAQ[0], rng)
        history = [text.lower() for text in GENERATOR.generate_history(FAQ[0], question, rng, name)]
        entity_indices = [index for index, text in enumerate(history) if "maple" in text]
        distractor_indices = [
            index for index, text in enumerate(history) if "harbor" in text or "juniper" in text
        ]
        assert "zebra" in history[-1] and "{" not in "".join(history)
        assert entity_indices[-1] > max(distractor_indices, default=-1)
        counts["entity_in_context"] += entity_indices[-1] < len(history) - 1
        counts["has_distractor"] += bool(distractor_indices)
    assert 100 < counts["entity_in_context"] < 250 and counts["has_distractor"] > 20


def test_braces_in_user_text_are_not_placeholders():
    entry = Snippet("What is {word} in {0}?", "Write {number} or {other}.", "A\\1 {word}", "\\d")
    generator = DialogueGenerator([entry], [], ["apple"], REFUSAL)
    for seed in range(100):
        history = generator.generate_history(
            entry, entry.question, random.Random(seed), entry.entity
        )
        text = " ".join(history).lower()
        assert "{word} in {0}" in text
        assert text.count("write") == text.count("write {number} or {other}")


def test_training_turns_cover_every_entry_and_oversample_the_given_ones():
    turns = make_sampler().sample_training_turns(120, [{2}], "seed")
    counts = collections.Counter(turn.cited[0] for turn in turns)
    assert len(turns) == 120 and turns == make_sampler().sample_training_turns(120, [{2}], "seed")
    assert counts.pop(FAQ[2]) >= 37 and set(counts.values()) == {7, 8} and len(counts) == 11
    assert all(turn.response == f"Well, {turn.knowledge}" for turn in turns)


def test_each_split_samples_only_its_questions():
    questions = ("train?",), ("validation?",), ("test?",)
    removed_set = QuestionSet(REMOVED, Snippet("Gym?", "Yes.", "Maple Inn"), *questions)
    off_topic_set = QuestionSet(NO_TOPIC, Snippet("", ""), *questions)
    sampler = make_sampler(0.25, [removed_set, off_topic_set])
    turns_by_split = {"train": sampler.sample_training_turns(400, (), "")}
    for split in ("validation", "test"):
        turns_by_split[split] = sampler.sample_evaluation_turns(split, "", sampler.question_sets)
    for split, turns in turns_by_split.items():
        assert all(split in turn.history[-1].lower() for turn in turns)
        assert all((turn.response == REFUSAL) != bool(turn.cited) for turn in turns)
    assert sum(turn.response == REFUSAL for turn in turns_by_split["train"]) in (100 + 23, 100 + 24)
