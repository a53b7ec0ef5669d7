import pytest

from ra2fd_jax.answering.clarification import format_clarification, parse_choice, parse_options

OPTIONS = ["How do I freeze my card?", "How do I replace my card?", "Is version 2.5 free?"]


@pytest.mark.parametrize("prompt", ["Which one?", ""])
def test_options_are_recovered_with_or_without_line_breaks(prompt):
    reply = format_clarification(prompt, OPTIONS)
    assert parse_options(prompt, reply) == OPTIONS
    assert parse_options(prompt, reply.replace("\n", " ")) == OPTIONS
    assert parse_options(prompt, "Do this: 1. Log in. 2. Pay.") == []


@pytest.mark.parametrize(
    ("utterance", "expected_indices"),
    [
        ("2", [1]),
        ("one", [0]),
        ("The first one, please.", [0]),
        ("no. 3", [2]),
        ("the last", [2]),
        ("1 and 3", [0, 2]),
        ("all of them", [0, 1, 2]),
        ("replacing it", [1]),
        ("how do i freeze my card", [0]),
        ("neither", []),
        ("5", []),
        ("my card", None),
        ("not freeze", None),
        ("What is the first step?", None),
    ],
)
def test_choice_is_a_position_or_distinctive_words(utterance, expected_indices):
    expected = expected_indices and [OPTIONS[index] for index in expected_indices]
    assert parse_choice(utterance, OPTIONS) == expected
