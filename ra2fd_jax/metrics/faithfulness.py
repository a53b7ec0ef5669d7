"""Checks that a reply's polarity, numbers and entity agree with its knowledge. English only.

Whether a check applies depends only on the turn, so that all systems are scored on the same turns.
"""

import re

from ra2fd_jax.data.entities import Entities, Mention, contains_name, replace_mentions
from ra2fd_jax.data.records import Turn
from ra2fd_jax.metrics.english import polarity
from ra2fd_jax.metrics.english.numbers import (
    extract_implied_numbers,
    extract_numbers,
    match_numbers,
)
from ra2fd_jax.metrics.english.questions import (
    Question,
    extract_questions,
    find_answered_question,
    find_closest_texts,
)
from ra2fd_jax.metrics.english.sentences import extract_claims, split_sentences
from ra2fd_jax.metrics.overlap import drop_wordless_text

VERSION = 1  # Increment whenever a verdict could change, so that stored scores are recomputed.
CHECKS = ("yes_no", "numbers", "entity")

# Thresholds for treating a `Mention` as a name.
_MIN_LOWERCASE_COVERAGE = 0.8  # "the new inn" covers less of any name.
_MIN_CAPITALIZED_COVERAGE = 0.55  # A town's name covers less of the hotel named after it.
_MIN_LOWERCASE_WORD_LENGTH = 6  # One-word names such as "ramp" and "bite" are also common words.
_MAX_CANDIDATE_ENTITIES = 5  # Words in more names than this, such as a city's, identify none.
_MID_SENTENCE_PATTERN = re.compile(r"[\w,] ")


def check(reply: str, turn: Turn, entities: Entities) -> dict[str, bool | None]:
    """Maps each of `CHECKS` to True (passed), False (failed) or None (not applicable to `turn`).

    `entities` indexes the knowledge base. If it is empty, the entity check does not apply.
    """
    faq_questions = " ".join(snippet.question for snippet in turn.cited if not snippet.passage)
    masked_reply, knowledge, faq_question, utterance = (
        mask_entity_names(text, entities)
        for text in (reply, turn.knowledge, faq_questions, "".join(turn.history[-1:]))
    )
    question = find_answered_question(utterance, knowledge, faq_question)
    has_words = bool(drop_wordless_text(reply))
    return {
        "yes_no": _check_polarity(masked_reply, question, knowledge, faq_question),
        "numbers": has_words and _check_numbers(masked_reply, question, knowledge, turn),
        "entity": (has_words and _check_entity(reply, turn, entities)) if entities else None,
    }


def passes(reply: str, verdicts: dict[str, bool | None]) -> bool:
    """Returns whether `reply` has words, and none of the `verdicts` from `check` is False."""
    return bool(drop_wordless_text(reply)) and False not in verdicts.values()


def mask_entity_names(text: str, entities: Entities) -> str:
    """Replaces each name with "it", so that its words and numbers ("Pier 39") are not claims."""
    mentions = (mention for mention in entities.find_mentions(text) if _is_name(mention, text))
    return replace_mentions(text, mentions, "it")


def _check_polarity(
    reply: str, question: Question | None, knowledge: str, faq_question: str
) -> bool | None:
    if question is None or question.kind != "yes_no":
        return None
    yes_no_texts = (q.text for q in extract_questions(faq_question) if q.kind == "yes_no")
    expected = polarity.infer_expected_answer(question.text, knowledge, next(yes_no_texts, ""))
    return polarity.matches_expected_answer(reply, expected) if expected else None


def _check_numbers(reply: str, question: Question | None, knowledge: str, turn: Turn) -> bool:
    """Every number must be in the context, and a reply to a quantity question must give one."""
    context = " ; ".join([knowledge, *turn.history, *(turn.passage.spans if turn.passage else ())])
    context_numbers = extract_numbers(context) + extract_implied_numbers(context)
    if not all(match_numbers(extract_numbers(reply), context_numbers)):
        return False
    if question is None or question.kind != "quantity":
        return True
    answer = " ".join(find_closest_texts(split_sentences(knowledge), question.text))
    if not extract_numbers(answer):
        return True
    if polarity.states_no_cost(answer) and polarity.states_no_cost(reply):
        return True
    return any(match_numbers(extract_numbers(extract_claims(reply)), extract_numbers(knowledge)))


def _check_entity(reply: str, turn: Turn, entities: Entities) -> bool:
    turn_entities = {turn.subject, *(snippet.entity for snippet in turn.cited)}
    allowed_entities = turn_entities | _find_entities(turn.knowledge, entities)
    # A reply may mention an entity from the history, but not claim something about it instead.
    if (
        any(snippet.entity for snippet in turn.cited)
        and turn_entities.isdisjoint(_find_entities(reply, entities))
        and _mentions_other_entity(extract_claims(reply), entities, allowed_entities)
    ):
        return False
    history_entities = _find_entities(" ; ".join(turn.history), entities)
    return not _mentions_other_entity(reply, entities, allowed_entities | history_entities)


def _mentions_other_entity(text: str, entities: Entities, allowed_entities: set[str]) -> bool:
    return any(
        allowed_entities.isdisjoint(mention.coverage_by_entity)
        and _is_name(mention, text)
        and not any(
            contains_name(name, text[mention.start : mention.end]) for name in allowed_entities
        )
        for mention in entities.find_mentions(text)
    )


def _is_name(mention: Mention, text: str) -> bool:
    """Returns False for words that match part of a name only by coincidence."""
    words = [word for word in text[mention.start : mention.end].split() if word.lower() != "the"]
    if not words:
        return False
    coverage = max(mention.coverage_by_entity.values())
    is_ambiguous = len(mention.coverage_by_entity) > _MAX_CANDIDATE_ENTITIES
    if coverage < 1 and (is_ambiguous or "," in words[0]):
        return False
    if len(words) > 1:
        is_lowercase = words[0].islower() or words[-1].islower()
        return coverage >= (_MIN_LOWERCASE_COVERAGE if is_lowercase else _MIN_CAPITALIZED_COVERAGE)
    start, is_capitalized = mention.end - len(words[0]), words[0][0].isupper()
    if is_capitalized and _MID_SENTENCE_PATTERN.fullmatch(text, max(start - 2, 0), start):
        return coverage >= _MIN_CAPITALIZED_COVERAGE
    return coverage == 1 and (is_capitalized or len(words[0]) >= _MIN_LOWERCASE_WORD_LENGTH)


def _find_entities(text: str, entities: Entities) -> set[str]:
    return {name for mention in entities.find_mentions(text) for name in mention.coverage_by_entity}
