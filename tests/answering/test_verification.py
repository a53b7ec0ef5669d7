import random
import re

import pytest

from benchmarks import corruptions
from ra2fd_jax.answering.verification import can_reproduce, verify_reply
from ra2fd_jax.data.records import Snippet

NO_DELIVERY = "The Maple Inn does not offer delivery."
TERRACE = "Dogs are welcome on the terrace, but not in the bar."
LINK = "Book at https://example.com/a?b=1 today."
CLOSINGS = ["", " Anything else?", " Is there anything else I can help you with?"]


def verify(reply, answer, question="Do they offer delivery?"):
    return verify_reply(
        reply, Snippet("Is there delivery?", answer, "Maple Inn", "hotel"), question
    )


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        (NO_DELIVERY, "No, they don't offer delivery. Anything else?"),
        (NO_DELIVERY, "Sorry, delivery is not available at this hotel."),
        (NO_DELIVERY, "Unfortunately, there's no delivery. Let me know if you need more help."),
        ("Yes, we offer delivery.", "Delivery is available at the Maple Inn."),
        ("Check-in starts at 3 pm.", "At the Maple Inn, check-in begins at 3 pm."),
        ("There is no wifi because walls block it.", "Walls block it, so there is no wifi."),
        ("Parking costs 4 dollars per day.", "Parking costs 4 dollars a day."),
        (LINK, f"{LINK} Does that help?"),
    ],
)
def test_conversational_wording_passes(answer, reply):
    assert verify(reply, answer)


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        (NO_DELIVERY, ""),
        (NO_DELIVERY, "No."),
        (NO_DELIVERY, "Yes, they do not offer delivery."),
        (NO_DELIVERY, "No they do offer delivery."),
        (NO_DELIVERY, "The Maple Cafe does not offer delivery."),
        (NO_DELIVERY, f"{NO_DELIVERY} Would you like me to book a table?"),
        (NO_DELIVERY, f"{NO_DELIVERY} Is there anything"),
        (TERRACE, "Dogs are welcome on the terrace."),
        (TERRACE, "Dogs are welcome in the bar, but not on the terrace."),
        (TERRACE, "Dogs are not welcome on the terrace, but in the bar."),
        ("Not all rooms have a bath.", "All rooms do not have a bath."),
        ("Free wifi is available.", "Free wifi is"),
        ("Free wifi is available.", "Sorry, free wifi is available."),
        ("No. Use the app.", "Use the app."),
        ("It costs $1.50.", "It costs $1,50."),
        ("It costs $5.", "It costs £5."),
        ("Store it at -5 degrees.", "Store it at 5 degrees."),
        ("Use the code BlueSky.", "Use the code bluesky."),
        ("Take vitamin A daily.", "Take vitamin daily."),
        ("1. Log in.\n2. Pay.", "1. Log in. 2. Pay."),
        (LINK, LINK.replace("/a?", "/A?")),
    ],
)
def test_changed_meaning_is_rejected(answer, reply):
    assert not verify(reply, answer)


@pytest.mark.parametrize(
    ("question", "is_expected_to_pass"),
    [("Are dogs allowed?", True), ("Are cats allowed?", False), ("Are dogs banned?", False)],
)
def test_added_yes_must_answer_the_question_that_was_asked(question, is_expected_to_pass):
    assert verify("Yes, dogs are welcome.", "Dogs are welcome.", question) == is_expected_to_pass


def test_long_or_multiline_answer_is_not_reproducible():
    assert can_reproduce(TERRACE)
    assert not can_reproduce(TERRACE * 10)
    assert not can_reproduce("1. Log in.\n2. Pay.")


def generate_corruptions(answer, other_answer, rng):
    words = answer.split()
    prefix = " ".join(words[: rng.randrange(1, len(words))])
    yield from (prefix, f"{prefix.rstrip(',')}.", f"{answer} {other_answer}")
    yield corruptions.flip_not(answer)
    yield corruptions.change_number(answer, rng)
    yield f"At the Willow Hotel, {answer}"
    yield f"{'Yes' if re.search(r'\b(no|not|cannot)\b', answer) else 'No'}, {answer}"
    first, second = rng.sample(range(len(words) - 1), 2)
    if all(len(words[index]) > 3 and words[index] != "available" for index in (first, second)):
        words[first], words[second] = words[second], words[first]
        yield " ".join(words)


def test_at_least_99_percent_of_corruptions_are_rejected(example_snippets):
    rng, verdicts = random.Random(0), []
    for snippet in example_snippets * 10:
        closing = rng.choice(CLOSINGS)
        assert verify_reply(snippet.answer + closing, snippet, snippet.question)
        replies = generate_corruptions(snippet.answer, rng.choice(example_snippets).answer, rng)
        verdicts += [
            verify_reply(reply + closing, snippet, snippet.question)
            for reply in replies
            if reply and reply != snippet.answer
        ]
    assert len(verdicts) > 2000
    assert sum(verdicts) <= 0.01 * len(verdicts)
