import random

import pytest

from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.data.subsampling import filter_corpus_by_entities, limit_corpus
from ra2fd_jax.errors import InputError


def test_turns_are_evenly_spaced():
    turns = [Turn((str(n),)) for n in range(10)]
    corpus = limit_corpus(Corpus(turns, turns[:2], turns[:6], notes=("A note.",)), 3)
    assert corpus.train == [turns[0], turns[3], turns[6]]
    assert corpus.validation == turns[:2]
    assert corpus.test == [turns[0], turns[2], turns[4]]
    assert corpus.notes == ("A note.",)


def test_duplicate_answer_keeps_the_mentioned_entity():
    snippets = [Snippet("Dogs?", "No.", entity) for entity in ("Ash", "Birch", "Cedar")]
    turns = [Turn(("Dogs at the birch?",), "No.")]
    assert limit_corpus(Corpus(turns, turns, turns, snippets), 1).snippets == [snippets[1]]


def test_snippets_fill_the_limit_in_order_and_prefer_used_answers():
    rng = random.Random(0)
    for _ in range(200):
        snippets = [Snippet(f"{n:02}", str(rng.randrange(12))) for n in range(rng.randrange(1, 30))]
        splits = [[Turn(("Hi",), s.answer) for s in rng.choices(snippets, k=3)] for _ in range(3)]
        limit = rng.randrange(1, 15)
        corpus = limit_corpus(Corpus(*splits, snippets), limit)
        used_answers = {turn.knowledge for turn in corpus.train + corpus.validation + corpus.test}
        questions = [snippet.question for snippet in corpus.snippets]
        assert questions == sorted(set(questions))
        assert len(questions) == min(limit, len(snippets))
        assert len(used_answers & {snippet.answer for snippet in corpus.snippets}) == min(
            limit, len(used_answers)
        )


def test_entity_filter_keeps_matching_entries_and_turns_and_the_full_knowledge_base():
    ash, birch, cedar = faq = [Snippet("Dogs?", "No.", name) for name in ("Ash", "Birch", "Cedar")]
    turns = [Turn(("Dogs?",), "No.", cited=(snippet,)) for snippet in faq]
    corpus = Corpus(turns, turns[:2], turns[::-1], faq, knowledge_base=faq)
    filtered = filter_corpus_by_entities(corpus, ["cedar", "ASH"])
    assert (filtered.snippets, filtered.knowledge_base) == ([ash, cedar], [ash, birch, cedar])
    assert (filtered.train, filtered.validation, filtered.test) == (
        turns[::2],
        turns[:1],
        turns[::-2],
    )
    with pytest.raises(InputError, match="no entity 'Oak'"):
        filter_corpus_by_entities(corpus, ["Ash", "Oak"])
    with pytest.raises(InputError, match="no validation turn"):
        filter_corpus_by_entities(corpus, ["Cedar"])
