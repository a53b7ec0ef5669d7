import collections
import dataclasses
import random
import re

from ra2fd_jax.data.records import Snippet
from ra2fd_jax.synthesis.dialogue_generator import DialogueGenerator
from ra2fd_jax.synthesis.question_sets import ENTRY, NEAR_MISS, QuestionSet
from ra2fd_jax.synthesis.synthetic_sampler import SyntheticSampler
from ra2fd_jax.synthesis.typing_noise import add_typing_noise
from tests.synthesis.hotel_faq import FAQ, REFUSAL

NEAR_MISS_SET = QuestionSet(NEAR_MISS, Snippet("", "", "Maple Inn"), ("Any fox?",))


def make_sampler(faq, is_augmented=True):
    question_sets = [
        QuestionSet(
            ENTRY, row, (row.question.replace(row.entity, "{entity}"),), replies=(row.answer,)
        )
        for row in faq
    ]
    generator = DialogueGenerator(faq, [], ["apple", "stone"], REFUSAL)
    return SyntheticSampler([*question_sets, NEAR_MISS_SET], generator, REFUSAL, 0.25, is_augmented)


def test_switched_or_negated_entity_gets_the_answer_of_the_intended_one():
    counts = collections.Counter()
    for turn in make_sampler(FAQ).sample_training_turns(2000, (), ""):
        utterance = turn.history[-1].lower()
        if match := re.fullmatch(r"what about (?:the )?(maple|harbor|juniper).*", utterance):
            question, reply, _ = turn.history
            counts["switch", bool(turn.cited)] += 1
            if turn.cited:
                amenity = turn.response.partition(" has ")[2].rstrip(".")
                assert turn.subject.lower().startswith(match[1]) and amenity in question
                assert amenity in reply and turn.subject not in question + reply
        if turn.cited and (match := re.search(r"\bnot (?:the )?(maple|harbor|juniper)", utterance)):
            counts["negation"] += 1
            assert not turn.subject.lower().startswith(match[1])
    assert min(counts["switch", True], counts["switch", False], counts["negation"]) > 0


def test_near_misses_and_recombined_names_are_refused_only_in_augmented_training():
    def list_responses(turns, pattern):
        return [turn.response for turn in turns if re.search(pattern, turn.history[-1], re.I)]

    sampler = make_sampler(FAQ)
    turns = sampler.sample_training_turns(800, (), "")
    plain_turns = make_sampler(FAQ, is_augmented=False).sample_training_turns(800, (), "")
    plain_turns += sampler.sample_evaluation_turns("test", "", sampler.question_sets * 20)
    for pattern in "fox", "maple (lodge|house)":
        assert set(list_responses(turns, pattern)) == {REFUSAL}
        assert not list_responses(plain_turns, pattern)
    assert any(turn.history[-1].isupper() for turn in turns if turn.cited)


def test_recombined_name_never_refers_to_a_known_entity():
    names = "Pixel 8", "Pixel 8 Pro", "Galaxy Pro", "Galaxy 9", "Nokia", "Smart Phone"
    faq = [Snippet("Price?", "It is free.", name, "phone") for name in names]
    generator, rng = DialogueGenerator(faq, [], ["apple"], REFUSAL), random.Random(0)
    samples = {generator.sample_recombined_name(row, rng) for row in faq * 50}
    assert {"Pixel 9", "Galaxy 8"} <= samples
    assert samples.isdisjoint([*names, "Pixel 8 9", "Pixel Phone"])


def test_entry_with_many_rows_is_sampled_as_often_as_any_other():
    rows = [dataclasses.replace(FAQ[0], question=f"Car {number}?") for number in range(30)]
    turns = make_sampler(FAQ + rows).sample_training_turns(480, (), "")
    assert set(collections.Counter(t.response for t in turns if t.cited).values()) == {30}


def test_typing_noise_changes_only_the_case_and_one_long_word():
    text = "Is parking at Gate 12345 free?"
    samples = {add_typing_noise(text, random.Random(seed)) for seed in range(500)}
    assert {text, text.upper()} < samples and any("praking" in sample for sample in samples)
    assert all(re.fullmatch(r"is p\w{5,7} at gate 12345 free\?", s.lower()) for s in samples)
