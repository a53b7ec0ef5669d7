import random

from ra2fd_jax.data import citations
from ra2fd_jax.data.citations import CitationIndex
from ra2fd_jax.data.entities import contains_name
from ra2fd_jax.data.records import Snippet, Turn


def test_index_matches_a_linear_search():
    rng = random.Random(0)
    words = ["The", "Ash", "ash's", "Café", "cafe", "&", "and", "Inns", "inn", "9"]
    disambiguated_count = 0
    for _ in range(500):
        names = [" ".join(rng.sample(words, rng.randrange(4))) for _ in range(8)]
        snippets = [Snippet(str(n), rng.choice("ab"), name) for n, name in enumerate(names)]
        text = " ".join(rng.choices(words, k=6))
        same_answer = [snippet for snippet in snippets if snippet.answer == "a"]
        mentioned = [snippet for snippet in same_answer if contains_name(text, snippet.entity)]
        assert list(CitationIndex(snippets).add_citations(Turn((text,)), "a").cited) == (
            mentioned or same_answer
        )
        disambiguated_count += bool(mentioned)
    assert disambiguated_count > 100


def test_lookup_does_not_scan_all_entities_with_the_same_answer(monkeypatch):
    checked_names = []
    monkeypatch.setattr(
        citations, "contains_name", lambda _, name: checked_names.append(name) or True
    )
    index = CitationIndex(Snippet("Dogs?", "No.", f"Grand Hotel {n}") for n in range(5000))
    assert (
        index.add_citations(Turn(("Dogs at Grand Hotel 71?",)), "No.").subject == "Grand Hotel 71"
    )
    first, second = (index.add_citations(Turn((text,)), "No.") for text in ("Hotel dogs?", "Dogs?"))
    assert (checked_names, len(first.cited), first.subject) == (["Grand Hotel 71"], 5000, "")
    assert first.cited is second.cited
