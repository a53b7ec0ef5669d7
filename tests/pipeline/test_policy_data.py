"""Which questions an answer policy is built from, in a new run and in an update."""

import dataclasses

import pytest

from ra2fd_jax import Corpus, Snippet, Turn
from ra2fd_jax.config.sections import DataSection
from ra2fd_jax.pipeline.inputs.chat_questions import collect_chat_questions
from ra2fd_jax.pipeline.inputs.policy_data import PolicyData

PARKING = Snippet("Is there parking?", "Parking is free.", "Maple Inn", id="1")
WIFI = Snippet("Is there wifi?", "Wifi costs 5 dollars.", "Maple Inn", id="2")
PETS = Snippet("Are pets allowed?", "Pets are not allowed.", "Harbor Lodge", id="3")
SNIPPETS = [PARKING, WIFI, PETS]
CONTEXT = ("Tell me about the Maple Inn.", "What would you like to know?")


def make_turn(snippet, *history):
    return Turn(history, snippet.answer, snippet.answer, cited=(snippet,))


@pytest.mark.parametrize(
    "history",
    [
        ["Where do I leave my van at the Maple Inn?"],
        ["where can i leave my van"],
        ["I am driving up. Where can I leave my van?"],
        [*CONTEXT, "Does it have a garage?"],
        [*CONTEXT, "Where can I leave my van?"],
        ["有停车场吗\uff1f"],
    ],
)
def test_a_self_contained_last_utterance_is_collected(history):
    assert collect_chat_questions([make_turn(PARKING, *history)], SNIPPETS) == {"1": history[-1:]}


@pytest.mark.parametrize(
    "history",
    [
        [*CONTEXT, "Yes please."],
        [*CONTEXT, "How much is it?"],
        [*CONTEXT, "Is it open at night?"],
        [*CONTEXT, "And on weekends?"],
        [*CONTEXT, "What about the Maple Inn?"],
        ["Is there parking? Is there wifi?"],
        ["Not at the Harbor Lodge, but can I park at the Maple Inn?"],
        ["My trip has been a long one. " * 8 + "Can I park?"],
        ["Is there wifi at the Maple Inn?"],  # Another entry's question.
    ],
)
def test_any_other_utterance_is_not_collected(history):
    assert collect_chat_questions([make_turn(PARKING, *history)], SNIPPETS) == {}


def test_a_question_is_dropped_if_its_entity_has_it_for_two_answers():
    turns = [make_turn(snippet, "What is the daily charge?") for snippet in SNIPPETS]
    assert collect_chat_questions(turns * 2, SNIPPETS) == {"3": ["What is the daily charge?"]}


def test_only_masked_training_turns_supply_questions():
    train, held_out = ([make_turn(PARKING, text)] for text in ("Can I park?", "Any garage?"))
    corpus = Corpus(train, held_out, held_out, SNIPPETS, knowledge_base=SNIPPETS)
    assert PolicyData.from_corpus(corpus, DataSection()).chat_questions == {"1": ["Can I park?"]}
    assert not PolicyData.from_corpus(
        corpus, DataSection(mask_personal_details=False)
    ).chat_questions


@pytest.mark.parametrize(
    ("utterance", "expected_questions"),
    [
        ("Hi! Where can I leave my van?", ["Hi! Where can I leave my van?"]),
        ("Can I park at the Maple Inn at 9pm?", ["Can I park at the Maple Inn at 9pm?"]),
        ("I live at 12 Wombat Street. Can I park?", ["Can I park?"]),
        ("Can I park? I come for chemotherapy.", ["Can I park?"]),
        ("My password is swordfish, can I park?", ["can I park?"]),
        ("I drive a van. Is there a charge?", []),
        ("Can my colleague Priya Ramanathan park?", []),
        ("Can I park with the plate KX42?", []),
        ("Can I park my oxygen tank?", []),
    ],
)
def test_private_details_of_a_users_chats_are_not_kept(utterance, expected_questions):
    # These make their words common enough to be kept.
    others = [
        make_turn(WIFI, f"Is there wifi if {who} leave the van at 9pm?") for who in ("I", "we")
    ]
    turns = [make_turn(PARKING, utterance), *others]
    corpus = Corpus(turns, [], [], SNIPPETS, knowledge_base=SNIPPETS)
    data = PolicyData.from_corpus(corpus, DataSection(name="own_data"))
    assert data.chat_questions.get("1", []) == expected_questions


def test_chat_questions_follow_their_entries_through_an_update():
    chat_questions = {"1": ["Can I park?"], "2": ["Can I get online?"], "3": ["Is my dog welcome?"]}
    new_snippets = [
        dataclasses.replace(WIFI, answer="Wifi is free.", id="1"),
        dataclasses.replace(PARKING, question="Where is the garage?", id="2"),
    ]
    examples = ("Who won?", "Is there a pool at the Harbor Lodge?")
    data = PolicyData(SNIPPETS, chat_questions, examples).carry_over(new_snippets, ["Why?"])
    assert data.chat_questions == {"1": ["Can I get online?"], "2": ["Can I park?"]}
    assert data.added_ids == {"2"}
    # The Harbor Lodge is gone.
    assert (data.out_of_scope_questions, data.removed_questions) == (("Who won?", "Why?"), ())


def test_a_removed_entrys_questions_name_its_entity():
    data = PolicyData(SNIPPETS, {"1": ["Does the Maple Inn have a garage?"]}).carry_over(
        SNIPPETS[1:]
    )
    assert data.chat_questions == {}
    assert data.removed_questions == (
        "Is there parking at Maple Inn?",
        "Does it have a garage at Maple Inn?",
    )


def test_a_new_url_changes_the_faq_and_a_new_order_does_not():
    data = PolicyData(SNIPPETS)
    assert data.has_same_faq([dataclasses.replace(row, id="x") for row in reversed(SNIPPETS)])
    assert not data.has_same_faq([dataclasses.replace(PARKING, url="/parking"), WIFI, PETS])
