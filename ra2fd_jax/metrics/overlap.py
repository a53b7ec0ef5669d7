"""Word overlap of a reply with its knowledge or its reference. Every score is from 0 to 100."""

import collections
import functools
import re
import string
import types
from collections.abc import Sequence
from typing import Any

_COPY_NGRAM_ORDER = 3
_PUNCTUATION_PATTERN = re.compile(f"[{re.escape(string.punctuation)}]")
_ARTICLE_PATTERN = re.compile(r"\b(?:a|an|the)\b")


def compute_knowledge_f1(reply: str, knowledge: str) -> float:
    """Returns KF1: unigram F1 after `tokenize_for_overlap`."""
    return _compute_f1(tokenize_for_overlap(reply), tokenize_for_overlap(knowledge))


def compute_dialdoc_f1(text: str, reference: str) -> float:
    """Returns the DialDoc shared task's unigram F1, in which "Wi-Fi" is one word."""
    return _compute_f1(_tokenize_for_dialdoc(text), _tokenize_for_dialdoc(reference))


def compute_dialdoc_exact_match(text: str, reference: str) -> float:
    """Returns 100 if both texts have the same non-empty list of normalized words, else 0."""
    tokens = _tokenize_for_dialdoc(text)
    return 100.0 if tokens and tokens == _tokenize_for_dialdoc(reference) else 0.0


def compute_copy_rate(reply: str, knowledge: str) -> float:
    """Returns the percentage of the words of `reply` that are in a trigram of `knowledge`."""
    tokens = tokenize_for_overlap(reply)
    knowledge_ngrams = set(_list_ngrams(tokenize_for_overlap(knowledge)))
    copied_indices = {
        index
        for start, ngram in enumerate(_list_ngrams(tokens))
        if ngram in knowledge_ngrams
        for index in range(start, start + _COPY_NGRAM_ORDER)
    }
    return 100 * len(copied_indices) / len(tokens) if copied_indices else 0.0


def compute_sentence_bleu(reply: str, reference: str) -> float:
    """Returns SacreBLEU's default sentence-level score."""
    return _clip_bleu(_run_sacrebleu(reply, reference).score)


def compute_bleu_statistics(reply: str, reference: str) -> list[int]:
    """Returns additive statistics: both lengths, then the matched and total 1- to 4-gram counts."""
    bleu = _run_sacrebleu(reply, reference)
    return [bleu.sys_len, bleu.ref_len, *bleu.counts, *bleu.totals]


def compute_corpus_bleu(summed_statistics: Sequence[float]) -> float:
    """Returns SacreBLEU's default corpus score for the sum of `compute_bleu_statistics` rows."""
    scorer = _get_bleu_scorer()
    reply_length, reference_length, *counts = map(int, summed_statistics)
    matches, totals = counts[: scorer.max_ngram_order], counts[scorer.max_ngram_order :]
    bleu = scorer.compute_bleu(
        matches, totals, reply_length, reference_length, scorer.smooth_method
    )
    return _clip_bleu(bleu.score)


def compute_rouge_l(reply: str, reference: str, *, stemmed: bool = True) -> float:
    """Returns the ROUGE-L F-measure of the rouge-score library."""
    return 100.0 * _get_rouge_scorer(stemmed).score(reference, reply)["rougeL"].fmeasure


def drop_wordless_text(text: str) -> str:
    """Returns `text`, or "" if it has no letter or digit."""
    # BLEU and METEOR would reward a lone full stop, which is the output of a collapsed model.
    return text if any(map(str.isalnum, text)) else ""


def tokenize_for_overlap(text: str, punctuation_replacement: str = " ") -> list[str]:
    """Returns the lower-case words of `text`, without ASCII punctuation or articles."""
    text = _PUNCTUATION_PATTERN.sub(punctuation_replacement, drop_wordless_text(text).lower())
    return _ARTICLE_PATTERN.sub(" ", text).split()


def _tokenize_for_dialdoc(text: str) -> list[str]:
    return tokenize_for_overlap(text, punctuation_replacement="")


def _compute_f1(hypothesis: list[str], reference: list[str]) -> float:
    match_count = (collections.Counter(hypothesis) & collections.Counter(reference)).total()
    return 200 * match_count / (len(hypothesis) + len(reference)) if match_count else 0.0


def _list_ngrams(tokens: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*(tokens[offset:] for offset in range(_COPY_NGRAM_ORDER)), strict=False))


def _clip_bleu(score: float) -> float:
    return min(score, 100.0)  # Floating-point error puts a perfect match slightly above 100.


def _run_sacrebleu(reply: str, reference: str) -> Any:
    return _get_bleu_scorer().sentence_score(drop_wordless_text(reply), [reference])


@functools.cache
def _get_bleu_scorer() -> Any:
    from sacrebleu.metrics import BLEU

    # `force` only suppresses a warning about replies that end in " .".
    return BLEU(effective_order=True, force=True)


@functools.cache
def _get_rouge_scorer(stemmed: bool) -> Any:
    from nltk.stem.porter import PorterStemmer
    from rouge_score import rouge_scorer, tokenize

    if not stemmed:
        return rouge_scorer.RougeScorer(["rougeL"])
    # The default tokenizer with memoized stemming, which dominates ROUGE's time.
    stemmer = types.SimpleNamespace(stem=functools.lru_cache(2**16)(PorterStemmer().stem))
    tokenizer = types.SimpleNamespace(tokenize=lambda text: tokenize.tokenize(text, stemmer))
    return rouge_scorer.RougeScorer(["rougeL"], tokenizer=tokenizer)
