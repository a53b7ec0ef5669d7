import dataclasses

import pytest

from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.answering.policy_config import PolicyReplies
from ra2fd_jax.answering.policy_files import load_policy, save_policy
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.retrieval.retriever_config import REFERENCE_ENCODER
from ra2fd_jax.selection.building import build_selector

REPLIES = PolicyReplies()
INN_WIFI = Snippet("Is there wifi?", "Wifi is free in every room.", "Maple Inn")
INN_PARKING = Snippet("Is there parking?", "Park in the yard. " * 20, "Maple Inn")
LODGE_WIFI = Snippet("Is there wifi?", "There is no wifi.", "Harbor Lodge")
LODGE_CARDS = Snippet("Are cards accepted?", "Only cash is accepted.", "Harbor Lodge")
GENERAL_CARDS = Snippet("Are cards accepted?", "All cards are accepted.")
GREETING = Snippet("Good morning", "Welcome to the visitor desk.")


@pytest.fixture(scope="module")
def policy(tiny_encoder):
    """Its encoder is random, so the threshold admits only the FAQ's exact questions."""
    snippets = [INN_WIFI, INN_PARKING, LODGE_WIFI, LODGE_CARDS, GENERAL_CARDS, GREETING]
    snippets = [dataclasses.replace(snippet, id=str(i)) for i, snippet in enumerate(snippets)]
    return AnswerPolicy(build_selector(snippets, tiny_encoder(), max_steps=0, threshold=0.99999))


def run_dialogue(policy, *utterances):
    """Returns the prediction for the last of the user's `utterances`."""
    history = []
    for utterance in utterances:
        (prediction,) = policy.answer([[*history, utterance]])
        history += [utterance, prediction.reply]
    return prediction


@pytest.mark.parametrize(
    ("utterances", "expected_snippets"),
    [
        (["Hi! Is there wifi at the Maple Inn?"], [INN_WIFI]),
        (["Is there wifi at the Maple Inn?", "What about the Harbor Lodge?"], [LODGE_WIFI]),
        (["Is there wifi and parking at the Maple Inn?"], [INN_WIFI, INN_PARKING]),
        (["Is there wifi at the Maple Inn and the Harbor Lodge?"], [INN_WIFI, LODGE_WIFI]),
        (["Are cards accepted at the Maple Inn?"], [GENERAL_CARDS]),
        (["Are cards accepted at the Harbor Lodge?"], [LODGE_CARDS]),
        (["Is there wifi?", "2"], [INN_WIFI]),
        (["Is there wifi?", "both"], [LODGE_WIFI, INN_WIFI]),
        (["Is there wifi?", "the last", "Is there parking?"], [INN_PARKING]),
        (["Hello!"], [GREETING]),
    ],
)
def test_reply_has_each_whole_answer(policy, utterances, expected_snippets):
    prediction = run_dialogue(policy, *utterances)
    assert (prediction.outcome, prediction.retrieved) == ("stored", tuple(expected_snippets))
    assert all(snippet.answer in prediction.reply for snippet in expected_snippets)


def test_questions_that_differ_in_a_symbol_or_a_vowel_sign_are_distinct(tiny_encoder):
    questions = [
        "Is C# used?",
        "Is C++ used?",
        "Pay in $?",
        "Pay in €?",
        "दिन क्या है?",
        "दान क्या है?",
    ]
    snippets = [Snippet(text, f"Answer {i}.", id=str(i)) for i, text in enumerate(questions)]
    policy = AnswerPolicy(build_selector(snippets, tiny_encoder(), max_steps=0, threshold=0.99999))
    predictions = policy.answer([[text] for text in questions])
    assert [prediction.reply for prediction in predictions] == [s.answer for s in snippets]


def test_missing_entity_is_asked_for(policy):
    prediction = run_dialogue(policy, "Is there wifi?")
    assert prediction.outcome == "clarification"
    assert prediction.reply == f"{REPLIES.clarification}\n1. Harbor Lodge\n2. Maple Inn"


@pytest.mark.parametrize("utterance", ["Is there wifi at the Maple Cafe?", "", "?!", "{entity}"])
def test_unknown_entity_or_empty_question_is_declined(policy, utterance):
    prediction = run_dialogue(policy, utterance)
    assert (prediction.outcome, prediction.reply) == ("declined", REPLIES.refusal)
    assert prediction.snippet is None


def test_small_talk_has_its_own_reply_unless_that_is_empty(policy):
    prediction = run_dialogue(policy, "Is there wifi at the Maple Inn?", "Thanks!")
    assert (prediction.outcome, prediction.reply) == ("small_talk", REPLIES.thanks)
    silent_policy = dataclasses.replace(policy, replies=PolicyReplies(thanks=""))
    assert run_dialogue(silent_policy, "Thanks!").outcome == "declined"


def test_student_is_called_once_for_short_answers_and_is_verified(policy):
    wifi_history = ["Is there wifi at the Harbor Lodge?"]
    histories = [
        ["Thanks"],
        wifi_history,
        ["Is there parking at the Maple Inn?"],
        *[wifi_history] * 2,
    ]
    calls = []

    def generate_replies(indices):
        calls.append(indices)
        return ["Sorry, they have no wifi.", "There is wifi.", ""]

    policy.answer(histories, generate_replies)
    predictions = dataclasses.replace(policy, uses_student=True).answer(histories, generate_replies)
    assert calls == [[1, 3, 4]]
    assert [(prediction.outcome, prediction.reply) for prediction in predictions[1:]] == [
        ("generated", "Sorry, they have no wifi."),
        ("stored", INN_PARKING.answer),
        *[("stored", LODGE_WIFI.answer)] * 2,
    ]


def test_saved_policy_gives_the_same_predictions(policy, tmp_path):
    policy = dataclasses.replace(policy, replies=PolicyReplies(refusal="No idea."))
    save_policy(policy, tmp_path)
    histories = [["Is there wifi at the Maple Inn?"], ["Is there wifi at the Oak Inn?"]]
    assert load_policy(tmp_path).answer(histories) == policy.answer(histories)


@pytest.mark.download
def test_paraphrases_with_the_default_encoder(example_snippets):
    shop_snippets = [
        Snippet("When does the shop open?", "At 9 am.", "Corner Shop"),
        Snippet("When does the shop close?", "At 5 pm.", "Corner Shop"),
        Snippet("How do I return a red shirt?", "Bring it to the till.", "Corner Shop"),
        Snippet("How do I return a blue shirt?", "Send it by post.", "Corner Shop"),
    ]
    selector = build_selector([*example_snippets, *shop_snippets], REFERENCE_ENCODER, max_steps=0)
    policy = AnswerPolicy(selector)
    expected_replies = {
        ("are dgos alowed at the harbour lodge",): "Pets are not allowed because",
        ("I'm bringing my kids. Can I park at the Harbor Lodge?",): "Parking in the underground",
        ("Does the Lemon Cafe take Visa?",): "The cafe takes cash only",
        ("Are credit and debit cards accepted at the Maple Inn?",): "All major credit",
        ("When does the Lemon Cafe close?",): REPLIES.refusal,
        ("I'm bringing my dog. Is there a pool at the Maple Inn?",): REPLIES.refusal,
        ("Does the Maple Inn have a pool and wifi?",): f"{REPLIES.refusal}\n\nFree wifi",
        ("What time does the Corner Shop shut?",): "At 5 pm.",
        ("How do I return a shirt at the Corner Shop?",): REPLIES.clarification,
        ("How do I return a shirt at the Corner Shop?", "the blue one"): "Send it by post.",
    }
    replies = {
        utterances: run_dialogue(policy, *utterances).reply[: len(expected)]
        for utterances, expected in expected_replies.items()
    }
    assert replies == expected_replies
