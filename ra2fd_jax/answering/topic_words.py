"""Uses English topic words and their synonyms where an entry has too few questions to learn from.

A fine-tuned encoder learns an entry's wordings from its questions, but most entries have one.
"""

import functools
import itertools

from ra2fd_jax.answering.near_misses import shares_alternative
from ra2fd_jax.answering.word_lists import WORD_PATTERN, list_words, stem_word
from ra2fd_jax.metrics.english.questions import extract_topic_stems
from ra2fd_jax.selection.entries import FaqEntry
from ra2fd_jax.selection.selector import Selection

_MAX_QUESTIONS = 2  # An entry with more is left to the encoder.
_MAX_CHARACTERS = 500
_UNRELATED_ODDS_RATIO = 0.3


def discount_unrelated_entry(question: str, selection: Selection) -> Selection:
    """Lowers the probabilities if `question` shares no topic word with the best entry.

    Questions about entities share a frame, such as "Do they have any ... there?", which alone can
    make "live music" similar to "TVs".
    """
    if not selection.candidates or not (entry := selection.candidates[0].entry).entity:
        return selection
    if len(entry.search_questions) > _MAX_QUESTIONS or not (stems := _extract_stems(question)):
        return selection
    entry_stems = _extract_stems(" ".join([*entry.search_questions, entry.search_answer]))
    if any(_is_related(*pair) for pair in itertools.product(stems, entry_stems)):
        return selection
    if shares_alternative(question, entry):
        return selection
    confidence, coverage = map(_discount_probability, (selection.confidence, selection.coverage))
    return selection._replace(confidence=confidence, coverage=coverage)


def substitute_synonyms(question: str, selection: Selection) -> str:
    """Rewrites `question` with the candidates' own synonyms, such as "lift" for "elevator"."""
    entries = [candidate.entry for candidate in reversed(selection.candidates)]
    if len(question) > _MAX_CHARACTERS:
        return question
    words_by_topic = {
        topic: word
        for entry in entries
        if len(entry.search_questions) <= _MAX_QUESTIONS
        for word in list_words(" ".join(entry.search_questions)[:_MAX_CHARACTERS])
        if (topic := _extract_stems(word))
    }

    def substitute_word(word: str) -> str:
        synonym = words_by_topic.get(_extract_stems(word), word)
        return word if stem_word(synonym.lower()) == stem_word(word.lower()) else synonym

    return WORD_PATTERN.sub(lambda match: substitute_word(match[0]), question)


def lacks_distinction(question: str, first: FaqEntry, second: FaqEntry) -> bool:
    """Returns whether each entry adds its own topic word to `question`, such as a colour."""
    question_count = max(len(first.search_questions), len(second.search_questions))
    if first.entity != second.entity or question_count > _MAX_QUESTIONS:
        return False
    stems = _extract_stems(question)
    first_stems, second_stems = (_extract_stems(e.search_questions[0]) for e in (first, second))
    is_nested = first_stems <= second_stems or second_stems <= first_stems
    return bool(stems) and stems == first_stems & second_stems and not is_nested


def _is_related(first_stem: str, second_stem: str) -> bool:
    """A stem is related to those that it starts, as "pay" is to "payment"."""
    shorter, longer = sorted((first_stem, second_stem), key=len)
    return longer.startswith(shorter) if len(shorter) > 2 else longer == shorter


def _discount_probability(probability: float) -> float:
    weight = _UNRELATED_ODDS_RATIO * probability
    return weight / (weight + (1 - probability))


@functools.lru_cache(16384)
def _extract_stems(text: str) -> frozenset[str]:
    return extract_topic_stems(text[:_MAX_CHARACTERS])
