import functools
import math
import random

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from ra2fd_jax.metrics.overlap import (
    compute_bleu_statistics,
    compute_copy_rate,
    compute_corpus_bleu,
    compute_dialdoc_exact_match,
    compute_dialdoc_f1,
    compute_knowledge_f1,
    compute_rouge_l,
    compute_sentence_bleu,
)

compute_unstemmed_rouge_l = functools.partial(compute_rouge_l, stemmed=False)
METRICS = [
    compute_knowledge_f1,
    compute_dialdoc_f1,
    compute_dialdoc_exact_match,
    compute_sentence_bleu,
    compute_rouge_l,
    compute_unstemmed_rouge_l,
    compute_copy_rate,
]


def make_random_pairs(words, count=200):
    rng = random.Random(0)
    texts = [" ".join(rng.choices(words, k=rng.randint(1, 12))) for _ in range(2 * count)]
    return list(zip(texts[:count], texts[count:], strict=True))


@pytest.mark.parametrize(
    ("metric", "reply", "reference", "expected"),
    [
        # [yes, wi, fi, is, free] and [wi, fi, free] have three words in common.
        (compute_knowledge_f1, "Yes, the Wi-Fi is free!", "A wi fi: FREE.", 75),
        (compute_knowledge_f1, "no no no", "no dogs", 40),
        (compute_knowledge_f1, "another theme", "other me", 0),
        # [yes, wifi, is, free] and [wi, fi, free] have one in common.
        (compute_dialdoc_f1, "Yes, the Wi-Fi is free!", "A wi fi: FREE.", 200 / 7),
        # Punctuation is removed before articles, so "a.m." keeps its "a".
        (compute_dialdoc_f1, "9 a.m.", "9 am", 100),
        (compute_dialdoc_exact_match, "The Wi-Fi , is  free", "wifi is free.", 100),
        (compute_dialdoc_exact_match, "is wifi free", "wifi is free", 0),
        # Precisions 4/5, 3/4, 2/3 and 1/2, at equal lengths.
        (compute_sentence_bleu, "we open at nine today", "we open at nine daily", 100 * 0.2**0.25),
        (compute_sentence_bleu, "we open", "we open at nine", 100 / math.e),
        # Stemmed, the longest common subsequence is [dog, allow], of 3 and 4 words.
        (compute_rouge_l, "Dogs are allowed.", "One dog, we allow", 400 / 7),
        (compute_unstemmed_rouge_l, "Dogs we allowed.", "One dog, we allow", 200 / 7),
        (
            compute_copy_rate,
            "Yes, we open at nine, so come on Monday",
            "We open at nine on Monday",
            400 / 9,
        ),
        (compute_copy_rate, "we open", "we open", 0),
    ],
)
def test_worked_examples(metric, reply, reference, expected):
    assert metric(reply, reference) == pytest.approx(expected)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("reply", ["", " \n", ".", "?! ...", "… … …"])
def test_wordless_replies_score_zero(metric, reply):
    assert metric(reply, f"Well {reply} yes.") == metric(reply, reply) == 0
    assert isinstance(metric(reply, ""), float)


def test_bleu_and_rouge_equal_the_library_defaults():
    pairs = make_random_pairs(
        ["Dogs", "dog", "running,", "runs", "the", "café", "9.50", "isn't", "was"]
    )
    rouge = RougeScorer(["rougeL"], use_stemmer=True)
    for reply, reference in pairs:
        bleu = sacrebleu.sentence_bleu(reply, [reference]).score
        assert compute_sentence_bleu(reply, reference) == pytest.approx(bleu)
        assert (
            compute_rouge_l(reply, reference)
            == 100 * rouge.score(reference, reply)["rougeL"].fmeasure
        )
    replies, references = zip(*pairs, strict=True)
    counts = np.sum([compute_bleu_statistics(*pair) for pair in pairs], axis=0)
    assert compute_corpus_bleu(counts) == sacrebleu.corpus_bleu(replies, [references]).score


@pytest.mark.parametrize("reply", ["we open", "we open on Monday", "no such words here"])
def test_corpus_bleu_with_missing_ngrams_equals_sacrebleu(reply):
    expected = sacrebleu.corpus_bleu([reply], [["we open at nine"]]).score
    assert compute_corpus_bleu(compute_bleu_statistics(reply, "we open at nine")) == expected


def test_copy_rate_matches_a_brute_force_search():
    for reply, knowledge in make_random_pairs(["x", "y", "z"]):
        words, copied = reply.split(), set()
        for start in range(len(words)):
            for end in range(start + 3, len(words) + 1):
                if " ".join(words[start:end]) in knowledge:
                    copied.update(range(start, end))
        assert compute_copy_rate(reply, knowledge) == pytest.approx(100 * len(copied) / len(words))


@pytest.mark.parametrize("metric", METRICS)
def test_scores_are_from_0_to_100_and_a_copy_scores_100(metric):
    for reply, reference in make_random_pairs(["we", "open", "at", "nine."], count=50):
        assert 0 <= metric(reply, reference) <= 100
        assert 100 - 1e-9 < metric(f"so it is {reply}", f"so it is {reply}") <= 100
