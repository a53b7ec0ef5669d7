import time
from types import SimpleNamespace

import pytest

from ra2fd_jax.answering.resolution.resolver import (
    MAX_UTTERANCE_CHARACTERS,
    MAX_UTTERANCES,
    Resolver,
)
from ra2fd_jax.answering.resolution.small_talk import classify_small_talk
from ra2fd_jax.answering.resolution.vocabulary import Vocabulary
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.selection.entries import group_entries

PROMPT = "Which one?"
INN, LODGE, CAFE, MUSEUM = "Maple Inn", "Harbor Lodge", "Lemon Cafe", "Clock Museum"
UNKNOWN = "unknown"
DICTIONARY = {"parting", "bark", "cart", "marble", "click", "breakfast", "oak"}


def tokenize_word(word):
    return [word] if word in DICTIONARY else list(word)


def build_resolver(snippets):
    encoder = SimpleNamespace(tokenizer=SimpleNamespace(tokenize_phrase=tokenize_word))
    return Resolver(SimpleNamespace(entries=group_entries(snippets), encoder=encoder), PROMPT)


def get_entity(query):
    return UNKNOWN if query.scope.is_unknown else " or ".join(query.scope.entities)


@pytest.fixture(scope="module")
def resolver(example_snippets):
    return build_resolver(example_snippets)


@pytest.mark.parametrize(
    ("history", "expected_entity"),
    [
        (["CAN I PARK AT THE MAPLE INN?"], INN),
        (["can i park at the mapel inn"], INN),
        (["is there wifi at the maple?"], INN),
        (["Does the museum have wifi?"], MUSEUM),
        (["Doesn't the Maple Inn have wifi?"], INN),
        (["Can I pay with American Express at the Lemon Cafe on Monday?"], CAFE),
        (["I recommend the Maple Inn.", "Do they take Visa?"], INN),
        (["Try the Maple Inn at 4 Kings Parade City Centre.", "Is there wifi?"], INN),
        (["The Maple Inn or the Harbor Lodge.", "Is there wifi?"], f"{INN} or {LODGE}"),
        (["Not the Maple Inn, the Harbor Lodge: are dogs allowed?"], LODGE),
        (["We chose the Harbor Lodge instead of the Maple Inn. Is there wifi?"], LODGE),
        (["I stayed at the Maple Inn. Is there wifi at the Lemon Cafe?"], CAFE),
        (["Is there wifi at the Maple Cafe?"], UNKNOWN),
        (["is there wifi at the maple cafe?"], UNKNOWN),
        (["Is there wifi at the Apple Inn?"], UNKNOWN),
        (["Is there wifi at the Click Museum?"], MUSEUM),
        (["Is there wifi at the Maple Inn Annex?"], UNKNOWN),
        (["Does the Hilton have wifi?"], UNKNOWN),
        (["Wifi at the Oak Cafe?", "Sorry.", "Does the cafe have parking?"], UNKNOWN),
        (["Wifi at the Maple Inn?", "It is full. I suggest the Grand Plaza.", "Pets?"], UNKNOWN),
        (["Wifi at the Maple Inn?", "Yes.", "Does the zoo have parking?"], UNKNOWN),
        (["Is there wifi?"], ""),
    ],
)
def test_entity_is_named_or_carried_over(resolver, history, expected_entity):
    assert get_entity(resolver.resolve(history).whole) == expected_entity


@pytest.mark.parametrize(
    "utterance",
    [
        "What about the Harbor Lodge?",
        "and the lodge?",
        "Too bad. How about the Harbor Lodge?",
        "No, not the Maple Inn, the Harbor Lodge",
        "Sorry, I meant the Harbor Lodge.",
        "Does the Harbor Lodge have it too?",
    ],
)
def test_new_entity_keeps_the_earlier_question(resolver, utterance):
    history = ["Can I park at the Maple Inn?", "Yes.", "Thanks!", "You're welcome.", utterance]
    query = resolver.resolve(history).whole
    assert (query.text, get_entity(query)) == ("Can I park?", LODGE)


def test_price_follow_up_keeps_the_earlier_topic(resolver):
    query = resolver.resolve(["Can I park at the Maple Inn?", "Yes.", "How much is it?"]).whole
    assert (query.text, get_entity(query)) == ("Can I park? How much is it?", INN)


def test_name_in_a_stored_answer_is_not_carried_over():
    answer = "No, but you can park at the Harbor Lodge."
    resolver = build_resolver([Snippet("Parking?", answer, INN), Snippet("Wifi?", "Yes.", LODGE)])
    assert get_entity(resolver.resolve(["Parking at the Maple Inn?", answer, "Pets?"]).whole) == INN


def test_single_entity_needs_no_name_and_faq_without_entities_has_no_names():
    resolver = build_resolver([Snippet("Is there wifi?", "Yes, it is free.", INN)])
    assert get_entity(resolver.resolve(["Can I park?"]).whole) == INN
    assert get_entity(resolver.resolve(["Can I park at the Oak Hotel?"]).whole) == UNKNOWN
    query = build_resolver([Snippet("Is there wifi?", "Yes.")]).resolve(["At the Oak Hotel?"]).whole
    assert (query.text, get_entity(query)) == ("At the Oak Hotel?", "")


def test_model_number_or_suffix_makes_another_product():
    names = ["Zephyr 12", "Zephyr 13", "Nimbus"]
    resolver = build_resolver([Snippet("Is it waterproof?", "Yes, it is.", name) for name in names])
    questions = [f"Is the {name} safe?" for name in ("Zephyr 13", "Zephyr 14", "Nimbus Pro")]
    entities = [get_entity(resolver.resolve([question]).whole) for question in questions]
    assert entities == ["Zephyr 13", UNKNOWN, UNKNOWN]


@pytest.mark.parametrize(
    ("utterance", "expected_questions"),
    [
        ("Is there wifi and parking at the Maple Inn?", ["Is there wifi?", "Is there parking?"]),
        ("Are pets or children allowed?", ["Are pets allowed?", "Are children allowed?"]),
        ("Is there wifi, and can I park?", ["Is there wifi", "can I park?"]),
        ("Hi! I have a car. Also, can I park, please? Thanks.", ["can I park?"]),
        ("Can I park at the Maple Inn? And the Lemon Cafe?", ["Can I park?"] * 2),
        ("Is there wifi at the Maple Inn and the Lemon Cafe?", ["Is there wifi?"] * 2),
    ],
)
def test_questions_are_separated_without_filler(resolver, utterance, expected_questions):
    assert [query.text for query in resolver.resolve([utterance]).questions] == expected_questions


@pytest.mark.parametrize(
    ("text", "expected_kind"),
    [
        ("Good morning, how are you?", "greeting"),
        ("Great, thank you so much for your help!", "thanks"),
        ("ok", "thanks"),
        ("No thanks, that's all. Bye!", "farewell"),
        ("Can I talk to a real person?", "handoff"),
        ("Thanks! Is there wifi?", None),
        ("Is breakfast good?", None),
        ("What is the price per person?", None),
        ("no", None),
    ],
)
def test_small_talk_is_classified(text, expected_kind):
    assert classify_small_talk(text) == expected_kind


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("is ther parkng", "is there parking"),
        ("IS THERE PARKNG", "IS THERE PARKING"),
        ("parting, bark, cart", "parting, bark, cart"),
        ("reactivate", "reactivate"),
        ("see parkng.com or the Parkng app", "see parkng.com or the Parkng app"),
    ],
)
def test_spelling_correction_keeps_real_words_links_and_names(text, expected_text):
    vocabulary = Vocabulary(["Is there parking? Can I deactivate the card?"], [], tokenize_word)
    assert vocabulary.correct_spelling(text) == expected_text


def test_spelling_is_not_corrected_in_other_languages():
    vocabulary = Vocabulary(["Wo kann ich parken?"], [], tokenize_word)
    assert vocabulary.correct_spelling("Darf ich parkten?") == "Darf ich parkten?"


@pytest.mark.parametrize(
    "unit", ["a", "Aa ", "at the Oak ", "hi, ", "? ", "1.", "not the inn and "]
)
def test_longest_history_is_resolved_quickly(resolver, unit):
    history = [unit * MAX_UTTERANCE_CHARACTERS] * (MAX_UTTERANCES + 1)
    start_time = time.process_time()
    resolver.resolve(history)
    assert time.process_time() - start_time < 2
