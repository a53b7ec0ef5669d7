import pytest

from ra2fd_jax.data.entities import Entities, contains_name
from ra2fd_jax.data.records import Snippet

NAMES = [
    "Acorn Guest House",
    "Rosa's Bed & Breakfast",
    "Grant Hotel",
    "Grant Hotel Plaza",
    "Café Rouge",
    "Thanh Binh",
    "North Beach",
]
SNIPPETS = [Snippet("Is there parking?", "Parking is free.", name) for name in NAMES]
ENTITIES = Entities([*SNIPPETS, Snippet("Cash?", "Yes.", domain="taxi")], include_domains=True)


def find_best_entities(text):
    return [
        max(mention.coverage_by_entity, key=mention.coverage_by_entity.get)
        for mention in ENTITIES.find_mentions(text)
    ]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("I like the ACORN GUEST HOUSE.", ["Acorn Guest House"]),
        ("the acorn guesthouse, please", ["Acorn Guest House"]),
        ("Is the Accorn Guest House full?", ["Acorn Guest House"]),
        ("rosas bed and breakfast", ["Rosa's Bed & Breakfast"]),
        ("A taxi from cafe rouge to the Acorn", ["taxi", "Café Rouge", "Acorn Guest House"]),
        ("the Grant Hotel Plaza", ["Grant Hotel Plaza"]),
        ("the Grant Hotel", ["Grant Hotel"]),
        ("Thanks. Is there parking?", []),
        ("", []),
        ("x" * 50_000, []),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mentions_tolerate_case_typos_and_shortening(text, names):
    assert find_best_entities(text) == names


def test_mention_has_offsets_and_coverage():
    (full_mention,) = ENTITIES.find_mentions("To North Beach!")
    assert full_mention == (3, 14, {"North Beach": 1})
    capitalized, lowercase = (
        ENTITIES.find_mentions(f"in the {word}")[0] for word in ("North", "north")
    )
    assert capitalized.coverage_by_entity["North Beach"] == pytest.approx(1 / 1.7)
    assert lowercase.coverage_by_entity["North Beach"] == pytest.approx(0.5 / 1.7)


def test_contains_name_requires_the_full_name():
    assert contains_name("at ROSA'S bed and breakfast?", "The Rosa's Bed & Breakfast")
    assert not contains_name("at Rosa's", "Rosa's Bed & Breakfast")
    assert not contains_name("my task", "Ask")
    assert not contains_name("anything", "")
