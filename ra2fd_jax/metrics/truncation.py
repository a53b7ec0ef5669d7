"""Detects a reply that gives only a part of its FAQ answer."""

import collections
import re

from ra2fd_jax.metrics.english.questions import extract_topic_stems
from ra2fd_jax.metrics.english.sentences import parse_statements

_SENTENCE_END_PATTERN = re.compile(r"""[.!?\u3002\uff01\uff1f]["')\u201d]*\s*$""")
_TAIL_WORD_COUNT = 3
# A sentence with at least `_MIN_DISTINCT_STEMS` stems that occur nowhere else in its answer is
# omitted if the reply has less than `_MIN_SENTENCE_RECALL` of those.
_MIN_DISTINCT_STEMS = 2
_MIN_SENTENCE_RECALL = 1 / 3


def is_truncated(reply: str, answer: str, context: str = "") -> bool:
    """Returns whether `reply` stops before `answer` does, or omits one of its statements.

    `context` holds what a reply need not repeat: the question and the entity's name.
    """
    if _extract_alphanumerics(answer) in _extract_alphanumerics(reply):
        return False
    reply_stems = extract_topic_stems(f"{reply} {context}")
    return (
        _is_incomplete_prefix(reply, answer, reply_stems)
        or _stops_mid_sentence(reply, answer)
        or _omits_statement(answer, reply_stems)
    )


def _is_incomplete_prefix(reply: str, answer: str, reply_stems: frozenset[str]) -> bool:
    """Compares characters, so that it also applies to scripts without spaces."""
    prefix = _extract_alphanumerics(reply)
    if not prefix or not _extract_alphanumerics(answer).startswith(prefix):
        return False
    if not _SENTENCE_END_PATTERN.search(reply):
        return True
    claims = " ".join(parse_statements(answer).sentences)
    return not extract_topic_stems(claims) <= reply_stems


def _stops_mid_sentence(reply: str, answer: str) -> bool:
    """Whether `reply` ends in words that `answer` always continues with another word."""
    tail_words = reply.casefold().split()[-_TAIL_WORD_COUNT:]
    if len(tail_words) < _TAIL_WORD_COUNT or _SENTENCE_END_PATTERN.search(reply):
        return False
    pattern = r"\s+".join(map(re.escape, tail_words)) + r"([ ,]*\w)?"
    continuations = re.findall(pattern, answer.casefold())
    return bool(continuations) and all(continuations)


def _omits_statement(answer: str, reply_stems: frozenset[str]) -> bool:
    sentences = [s for line in answer.splitlines() for s in parse_statements(line).sentences]
    if len(sentences) < 2:
        return False
    stem_sets = [*map(extract_topic_stems, sentences)]
    sentence_counts = collections.Counter(stem for stems in stem_sets for stem in stems)
    distinct_sets = ({s for s in stems if sentence_counts[s] == 1} for stems in stem_sets)
    return any(
        len(stems & reply_stems) < _MIN_SENTENCE_RECALL * len(stems)
        for stems in distinct_sets
        if len(stems) >= _MIN_DISTINCT_STEMS
    )


def _extract_alphanumerics(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
