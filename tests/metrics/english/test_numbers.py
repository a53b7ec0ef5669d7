import random

import pytest

from ra2fd_jax.metrics.english.numbers import extract_numbers, match_numbers


def match_texts(text, other):
    return match_numbers(extract_numbers(text), extract_numbers(other))


@pytest.mark.parametrize(
    "forms",
    [
        ["3 pm", "3:00 PM", "15:00", "3p.m.", "three in the afternoon", "3.00pm", "3:00"],
        ["10:30 A.M.", "10.30am", "10:30"],
        ["noon", "12 pm", "12:00", "12 noon"],
        ["midnight", "12 am", "00:00", "24:00"],
        ["14:00", "1400"],
        ["$25", "25 dollars", "twenty-five", "Twenty five", "25.00 USD", "£ 25"],
        ["1,000", "1000", "a thousand", "one thousand"],
        ["2,500,000", "2.5 million", "two million five hundred thousand"],
        ["120", "one hundred and twenty"],
        ["50%", "50 percent", "half price", "fifty"],
        ["24/7", "24 hours", "around the clock"],
        ["one night", "1 night"],
    ],
)
def test_equivalent_forms_match(forms):
    for text in forms:
        for other in forms:
            assert match_texts(text, other) == [True], (text, other)


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("3 am", "3 pm"),
        ("03:00", "3 pm"),
        ("3:30", "3:00"),
        ("3", "15"),
        ("$25", "25%"),
        ("$3", "3 pm"),
        ("1,000", "1"),
        ("2.5", "25"),
        ("sixty", "sixteen"),
        ("twenty-five", "20 or 5"),
        ("1234567890123456789", "1234567890123456788"),
    ],
)
def test_different_numbers_do_not_match(text, other):
    assert match_texts(text, other) == [False]


@pytest.mark.parametrize(
    "text", ["That one is good.", "No one smokes.", "someone often", "the first", "See [12]."]
)
def test_text_without_numbers(text):
    assert extract_numbers(text) == []


def test_ranges_and_sizes():
    assert match_texts("3-8 pm", "15:00 to 20:00") == [True, True]
    assert match_texts("40x30x25cm", "40 by 30 by 20") == [True, True, False]


def test_12_hour_time_matches_only_its_24_hour_equivalent():
    rng = random.Random(0)
    for _ in range(300):
        (hour, minute), other = (divmod(rng.randrange(48) * 30, 60) for _ in range(2))
        twelve_hour_time = f"{hour % 12 or 12}:{minute:02} {'pm' if hour >= 12 else 'am'}"
        assert match_texts(twelve_hour_time, f"{hour:02}:{minute:02}") == [True]
        if other[0] not in (10, 11, 12):  # "10:00" may be in the evening.
            assert match_texts(twelve_hour_time, "{:02}:{:02}".format(*other)) == [
                other == (hour, minute)
            ]
