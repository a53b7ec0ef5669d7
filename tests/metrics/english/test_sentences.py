import pytest

from ra2fd_jax.metrics.english.sentences import extract_claims, parse_statements


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Yes, we have a sauna. Shall I book it?", "We have a sauna."),
        ("I\u2019m sorry, but it\u2019s shut. Let me know if that matters.", "It's shut."),
        ("No. Sadly, the pool is closed. It opens in May.", "The pool is closed. It opens in May."),
        ("No dogs are allowed.", "No dogs are allowed."),
        ("No the bar is closed.", "The bar is closed."),
        ("No problem! Towels are provided.", "Towels are provided."),
        ("There is a sauna Would you like a room?", "There is a sauna"),
        ("there is a sauna can i help with more?", "There is a sauna"),
        ("There is a sauna, is that ok?", "There is a sauna"),
        ("There is a sauna anything else?", "There is a sauna"),
        ("It opens at 9 A.M. Do you need more?", "It opens at 9 A.M."),
        ("It costs $2.50 at St. Anne.Is that all?", "It costs $2.50 at St. Anne."),
        ("It has a bar. For how many nights would you like it?", "It has a bar."),
        ("Thanks for asking, there is a sauna.", "There is a sauna."),
        ("I can help with that: it has a bar.", "It has a bar."),
        ("Yes. Anything else?", ""),
        ("Thanks, have a great day!", ""),
        ("...", ""),
        ("", ""),
    ],
)
def test_extract_claims(reply, expected):
    assert extract_claims(reply) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Of course!", {True}),
        ("Of course not.", {False}),
        ("Oh, no - sorry.", {False}),
        ("I'm afraid not.", {False}),
        ("Not at the moment.", {False}),
        ("Yes. No.", {True, False}),
        ("No problem.", set()),
        ("No smoking.", set()),
        ("Yesterday it rained.", set()),
        ("Yes? What is it?", set()),
    ],
)
def test_explicit_polarities(text, expected):
    assert parse_statements(text).explicit_polarities == expected
