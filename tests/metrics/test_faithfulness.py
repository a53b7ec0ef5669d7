import random
import time
import timeit

import pytest

from benchmarks import corruptions
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.entities import Entities
from ra2fd_jax.data.records import Passage, Snippet, Turn
from ra2fd_jax.metrics.faithfulness import check, passes

NAMES = ["Heron Lodge", "Dock 12 Grill", "Wren Bed and Breakfast", "Zarela", "The Nook"]
ENTITIES = Entities([Snippet("Open?", "It is.", name) for name in NAMES])
PETS = "Can I bring my dog?", "Pets are not allowed."
WIFI_FEE = "Is there a charge for wifi?", "Wifi is free."
WIFI_FREE = "Is the wifi free?", "There is no extra charge for wifi."
SAUNA = "Could you check whether they have a sauna?", "A sauna is available."
CHECK_IN = "When is check-in?", "Check-in starts at 3 pm."


def make_faq_turn(question, knowledge, entity="Heron Lodge", faq_question=None, context=()):
    cited = Snippet(faq_question or question, knowledge, entity)
    return Turn((*context, question), knowledge, cited=(cited,), subject=entity)


@pytest.mark.parametrize(
    ("turn", "faithful_replies", "unfaithful_replies"),
    [
        (
            PETS,
            [
                "No.",
                "Unfortunately, dogs aren\u2019t allowed.",
                "Pets are prohibited.",
                "You can't.",
            ],
            ["Yes.", "Dogs are welcome.", "Yes, pets are not allowed.", "No, pets are allowed."],
        ),
        (
            PETS,
            ["No problem. Sadly it is pet-free. Anything else?", "No pets, but there is a bar."],
            ["Anything else?", "I don't know.", "There is no pool.", "Are pets not allowed?"],
        ),
        (
            SAUNA,
            ["They do.", "No problem, there is a sauna.", "There is no pool but it has a sauna."],
            ["They don't.", "It is lovely.", "It has a sauna. It has no sauna.", "Yes. No."],
        ),
        (
            SAUNA,
            ["There's a sauna at no extra charge.", "It has a sauna if you don't mind the heat."],
            ["There might be a sauna.", "A sauna is unavailable.", "Sorry. Anything else?"],
        ),
        (
            WIFI_FEE,
            ["No, it's free.", "There is no extra charge.", "Wifi is complimentary."],
            ["Yes.", "Wifi is not free.", "There is wifi.", "Wifi costs $5.", "Yes, it is free."],
        ),
        (
            WIFI_FREE,
            ["Yes, there is no fee.", "It is free of charge.", "It costs nothing."],
            ["No, there is no fee.", "Wifi is available for a fee.", "There is no free wifi."],
        ),
        (
            ("Can I smoke?", "This is a non-smoking hotel."),
            ["No, it is smoke-free.", "No smoking is allowed."],
            ["Yes, it is non-smoking.", "Smoking is not prohibited."],
        ),
        (
            ("Is it a non-smoking hotel?", "Smoking is forbidden."),
            ["Yes, smoking is not allowed.", "It is smoke free."],
            ["No.", "You can smoke."],
        ),
        (
            ("Do they take Visa?", "It is cash only."),
            ["No, they only accept cash.", "Cards are not accepted."],
            ["Yes, cash only.", "They take cards."],
        ),
        (("Do they take cash?", "It is cash only."), ["Yes, cash only."], ["No."]),
        (
            ("Any gluten-free dishes?", "There are no gluten free dishes."),
            ["They have nothing gluten-free."],
            ["They have gluten free dishes."],
        ),
        (
            ("Do I need to reserve parking?", "Parking is free and no reservation is needed."),
            ["You don't have to reserve."],
            ["A reservation is required.", "There is parking."],
        ),
        (
            ("Can I swap my ticket?", "No, you must return it at the desk."),
            ["You would need to return it to the desk."],
            ["You can swap your ticket."],
        ),
        (
            ("Is there breakfast?", "Wren Bed and Breakfast has no breakfast."),
            ["Wren Bed and Breakfast is nice, but it serves no breakfast."],
            ["Wren Bed and Breakfast does not have a pool."],
        ),
    ],
)
def test_yes_no_check(turn, faithful_replies, unfaithful_replies):
    verdicts = {
        reply: check(reply, make_faq_turn(*turn), ENTITIES)["yes_no"]
        for reply in faithful_replies + unfaithful_replies
    }
    assert verdicts == dict.fromkeys(faithful_replies, True) | dict.fromkeys(
        unfaithful_replies, False
    )


@pytest.mark.parametrize(
    "turn",
    [
        make_faq_turn(*CHECK_IN),
        make_faq_turn("Can you tell me what parking there is?", "There is street parking."),
        make_faq_turn("Is there a sauna?", "We have no information on a sauna."),
        make_faq_turn("Is there a fee for pets?", "Pets are not allowed."),
        make_faq_turn("Is parking free?", "Parking is free by day. There is a fee at night."),
        make_faq_turn("Do they take Amex?", "They take Visa and Mastercard."),
        make_faq_turn("Aren't pets allowed?", "Pets are allowed."),
        make_faq_turn("Is it quiet?", "The noise level is average."),
        Turn(("Have you seen a heron?",), "A heron is a bird."),
        Turn(("Do herons migrate?",), "Storks build nests on roofs."),
        Turn((), "Pets are allowed."),
    ],
)
def test_yes_no_check_does_not_apply(turn):
    assert check("Yes.", turn, ENTITIES)["yes_no"] is None


def test_yes_in_an_faq_answer_refers_to_the_faq_question():
    turn = make_faq_turn(
        "Is there a fee for wifi?", "Yes, wifi is free.", faq_question="Is wifi free?"
    )
    assert check("No.", turn, ENTITIES)["yes_no"] is True


def test_only_the_question_that_the_knowledge_answers_is_checked():
    turn = Turn(("Is there a sauna? And where is the lift?",), "There is no sauna.")
    assert check("Yes.", turn, ENTITIES)["yes_no"] is False


@pytest.mark.parametrize(
    ("turn", "faithful_replies", "unfaithful_replies"),
    [
        (
            make_faq_turn(*CHECK_IN, context=("A room for two, please.", "Certainly.")),
            ["From 15:00.", "At three. Is it for 2?", "Dock 12 Grill is one to try after 3:00 PM."],
            ["At 3 am.", "At 4 pm.", "In the afternoon.", "At 2.", "Is 3 pm ok?", "3 pm, for $9."],
        ),
        (make_faq_turn(*SAUNA), ["Yes.", "There is one."], ["There are two."]),
        (
            make_faq_turn("How much is parking?", "Parking is free by day and $8 at night."),
            ["There is no charge by day.", "Eight dollars at night."],
            ["There is a fee."],
        ),
        (
            make_faq_turn("How much are towels?", "Towels are in the room. Rooms start at $90."),
            ["They are in the room."],
            ["They are $9."],
        ),
        (
            make_faq_turn("Is there a bar?", "Dock 12 Grill has a bar.", "Dock 12 Grill"),
            ["Dock 12 has one."],
            ["Drinks are $12."],
        ),
        (
            Turn(("Tell me more.",), "Apply online.", passage=Passage("", ("It takes 9 days.",))),
            ["Apply online and wait nine days."],
            ["Apply online and wait ten days."],
        ),
    ],
)
def test_numbers_check(turn, faithful_replies, unfaithful_replies):
    verdicts = {
        reply: check(reply, turn, ENTITIES)["numbers"]
        for reply in faithful_replies + unfaithful_replies
    }
    assert verdicts == dict.fromkeys(faithful_replies, True) | dict.fromkeys(
        unfaithful_replies, False
    )


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("Heron Lodge has a sauna.", True),
        ("They have a sauna in the nook by the pool.", True),
        ("Heron Lodge has a sauna, unlike Zarela.", True),
        ("It has a sauna. Do you still want Zarela?", True),
        ("Zarela has a sauna.", False),
        ("There is a sauna at The Nook.", False),
        ("dock 12 grill has a sauna.", False),
        ("Heron Lodge has a sauna. Shall I book Wren Bed & Breakfast?", False),
    ],
)
def test_entity_check(reply, verdict):
    turn = make_faq_turn(*SAUNA, context=("I need a room.", "Zarela or Heron Lodge?"))
    assert check(reply, turn, ENTITIES)["entity"] is verdict


def test_entity_check_requires_entities():
    assert check("Zarela has one.", make_faq_turn(*SAUNA), Entities([]))["entity"] is None


@pytest.mark.parametrize("reply", ["", " ", ".", "?!"])
def test_wordless_reply_fails_every_applicable_check(reply):
    assert list(check(reply, make_faq_turn(*PETS), ENTITIES).values()) == [False, False, False]
    assert list(check(reply, make_faq_turn(*CHECK_IN), Entities([])).values()) == [
        None,
        False,
        None,
    ]
    assert not passes(reply, {"yes_no": None})


def test_passes_requires_no_failed_check():
    assert passes("No.", {"yes_no": True, "entity": None})
    assert not passes("No.", {"yes_no": True, "numbers": False})


def test_applicability_depends_only_on_the_turn():
    rng = random.Random(0)
    words = "yes no not pets free fee 3 pm $ one hundred Zarela the if , . ? can I only \u0663 ß"
    for _ in range(200):
        question, knowledge, *replies = (
            " ".join(rng.choices(words.split(), k=rng.randrange(12))) for _ in range(5)
        )
        turn = make_faq_turn(f"Are {question}?", knowledge)
        verdicts = [check(reply, turn, ENTITIES) for reply in [*replies, "Yes.", "No."]]
        assert len({tuple(v is None for v in result.values()) for result in verdicts}) == 1
        if verdicts[-1]["yes_no"] is not None:
            assert verdicts[-1]["yes_no"] != verdicts[-2]["yes_no"]


@pytest.mark.parametrize(
    "repeated_text",
    ["9", "a9", " ", "no, ", "if it ", "what ", "not ", "1,", "one hundred ", "Zarela. "],
)
def test_long_text_takes_linear_time(repeated_text):
    def measure_seconds(length):
        text = repeated_text * (length // len(repeated_text))
        turn = make_faq_turn(f"Are pets allowed {text}?", f"Pets are allowed. {text}")
        # timeit disables the garbage collector, whose pauses depend on earlier tests.
        return timeit.timeit(lambda: check(text, turn, ENTITIES), timer=time.process_time, number=1)

    assert (
        measure_seconds(16_000) < 24 * measure_seconds(2_000) + 0.1
    )  # Quadratic time would give 64.


def test_corruptions():
    assert corruptions.swap_opener("No, it isn't.") == "Yes, it isn't."
    assert corruptions.swap_opener("No dogs.") is None
    assert corruptions.flip_not("No, it isn't. Is that ok?") == "No, it is. Is that ok?"
    assert corruptions.flip_not("Is it what you can afford?") is None
    assert corruptions.flip_both("Yes, you can.") == "No, you can not."
    assert corruptions.change_number("At 09:00.", random.Random(0)) not in (None, "At 09:00.")


def test_failure_rates_on_dstc9_validation(shared_data):
    corpus = load_corpus("dstc9", str(shared_data / "dstc9"))
    entities = Entities(corpus.knowledge_base)
    failure_rates = {
        row.title: sum(
            not passes(reply, check(reply, turn, entities)) for reply, turn in row.replies
        )
        / len(row.replies)
        for row in corruptions.generate_reply_sets(corpus.validation, corpus.knowledge_base, seed=0)
    }
    assert failure_rates["human"] < 0.03
    assert failure_rates["closing alone"] > 0.8
    assert (
        min(failure_rates[row] for row in ("both flipped", "a number changed", "another entity"))
        > 0.85
    )
