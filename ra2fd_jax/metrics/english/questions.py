"""Classifies English questions, and matches them to knowledge by their common word stems."""

import re
from typing import Literal, NamedTuple

from ra2fd_jax.metrics.english.sentences import (
    AUXILIARY_REGEX,
    WH_WORD_REGEX,
    is_question,
    split_sentences,
)

_STOP_WORDS = (
    "a an the this that these those i me my we us our you your he she it its they them their "
    "there here am is are was were be been being do does did has have having had can could may "
    "might will would shall should to of in on at for from with by about as and or but so if "
    "not no yes any some all also too just very really still please ok okay what which when where "
    "who why how much many like want know tell get go going able possible one thing kind type sort "
    "available offer offered provide provided serve served allow allowed permit permitted accept "
    "accepted take option service facility hotel restaurant place property location establishment "
    "guesthouse guest attraction site onsite currently unfortunately sorry free fee need now "
    "afraid guy good friendly welcome"
)
_SYNONYM_GROUPS = (
    "child children kid baby infant toddler family son daughter",
    "pet dog cat animal puppy",
    "wifi internet wireless online",
    "gym fitness workout exercise",
    "elevator lift",
    "luggage baggage bag suitcase",
    "card mastercard visa amex credit debit",
    "alcohol alcoholic byob beer wine liquor cocktail drink",
    "outdoor outside patio",
    "takeout takeaway carryout",
    "wheelchair accessible accessibility handicap handicapped disabled disability",
    "reservation reserve book",
    "confirm confirmation",
    "cancel cancellation",
    "bike bicycle",
    "park car garage",
    "chair highchair seat",
    "tv television",
    "pool swim swimming",
    "smoke smoker cigarette",
    "vegetarian vegan",
    "deliver delivery",
    "housekeeping clean maid",
)
_SUFFIX_PATTERN = re.compile(r"(?<=\w\w)(?:ing|ed|e|(?<=\w\w\w)es|(?<!s)s)$")
_COMPOUND_PATTERN = re.compile(r"\b(wi|check|take|carry|work|on)[ -](fi|in|out|away|site)\b")

_INDIRECT_YES_NO_PATTERN = re.compile(
    r"\b(?:whether|(?:know|tell me|check|see|ask|wonder|wondering|curious|confirm|find out|verify)"
    r"(?: \w+){0,3} if|(?:make (?:sure|certain)|verify|confirm that))\b(?: or not)?"
)
_REQUEST_REGEX = (
    r"(?:can|could|would|will) you\b(?! (?:accom|accept|park|smoke|pay|bring|eat|take|deliver))"
    r"|do you (?:happen to )?(?:know|think|mind|like|want)|(?:can|could|may) i (?:ask|know)"
    r"|have you|any idea"
)
_CLAUSE_START_REGEX = (
    r"(?:^|[,;:-] ?|\b(?:and|but|also|so|ok|okay|yes|no|thanks|great|first|hi|hello|hey) )"
)
_DIRECT_YES_NO_PATTERN = re.compile(
    rf"(?:{_CLAUSE_START_REGEX}| (?={AUXILIARY_REGEX} (?:i|they|there)\b|does th))"
    rf"(?!{_REQUEST_REGEX})(?:{AUXILIARY_REGEX}|any) (?!(?:be|not|to|have)\b)"
)
_WH_QUESTION_PATTERN = re.compile(
    rf"(?:{_CLAUSE_START_REGEX}|\b(?:know|me|out|ask|at|in|by|until) ){WH_WORD_REGEX}\b"
    r"|\b(?:what|how)\b"
)
_ALTERNATIVE_QUESTION_PATTERN = re.compile(rf"\bor {AUXILIARY_REGEX}\b")
_QUANTITY_QUESTION_PATTERN = re.compile(
    r"\b(?:how (?:much|many|long|old|late|early|far|big)|what (?:time|year|age)"
    rf"|when(?:'s| {AUXILIARY_REGEX})|(?:what|tell me)\b.{{0,40}}"
    r"\b(?:price|cost|fee|charge|rate|hour|time|limit)s?)\b"
)
# Knowledge with more stems than this per stem in common with a question is on a broader topic.
_MAX_STEMS_PER_MATCH = 4


class Question(NamedTuple):
    kind: Literal["yes_no", "quantity", "other"]
    text: str  # In lower case. For a yes/no question, only the part after the verb or "whether".


def extract_questions(utterance: str) -> list[Question]:
    """Returns the questions in `utterance`, in order."""
    parsed = (_parse_question(sentence.lower()) for sentence in split_sentences(utterance))
    return [question for question in parsed if question]


def find_answered_question(utterance: str, knowledge: str, faq_question: str) -> Question | None:
    """Returns the question in `utterance` that `knowledge` answers, if any. Ties go to the last.

    `faq_question` is the question of the FAQ entry whose answer is `knowledge`, or "".
    """
    knowledge_stems = extract_topic_stems(f"{faq_question} {knowledge}")
    best_question = max(
        reversed(extract_questions(utterance)),
        key=lambda question: len(extract_topic_stems(question.text) & knowledge_stems),
        default=None,
    )
    # An FAQ entry is cited because it answers the user, so it needs no minimum overlap.
    if best_question is None or extract_questions(faq_question):
        return best_question
    question_stems = extract_topic_stems(best_question.text)
    match_count = len(question_stems & knowledge_stems)
    is_relevant = (
        0 < len(question_stems) <= 2 * match_count
        and len(knowledge_stems) <= _MAX_STEMS_PER_MATCH * match_count
    )
    is_fragment = knowledge.rstrip().endswith((",", ":", ";"))
    return best_question if is_relevant and not is_fragment else None


def find_closest_texts(texts: list[str], query: str) -> list[str]:
    """Returns all of `texts` that have the highest number of topic stems in common with `query`."""
    query_stems = extract_topic_stems(query)
    match_counts = [len(extract_topic_stems(text) & query_stems) for text in texts]
    max_count = max(match_counts, default=0)
    return [text for text, count in zip(texts, match_counts, strict=True) if count == max_count]


def extract_topic_stems(text: str) -> frozenset[str]:
    """Returns the stems of the content words of `text`, with synonyms mapped to one stem."""
    words = re.findall(r"([^\W_]+)(?:'\w+)?", _COMPOUND_PATTERN.sub(r"\1\2", text.lower()))
    stems = frozenset(_CANONICAL_STEMS.get(stem, stem) for stem in map(_stem_word, words))
    return stems - _STOP_STEMS


def _parse_question(sentence: str) -> Question | None:
    wh_match = _WH_QUESTION_PATTERN.search(sentence)
    yes_no_match = _INDIRECT_YES_NO_PATTERN.search(sentence) or _DIRECT_YES_NO_PATTERN.search(
        sentence
    )
    if (
        yes_no_match
        and not (wh_match and wh_match.start() <= yes_no_match.start())
        and not _ALTERNATIVE_QUESTION_PATTERN.search(sentence)
    ):
        return Question("yes_no", sentence[yes_no_match.end() :])
    if _QUANTITY_QUESTION_PATTERN.search(sentence):
        return Question("quantity", sentence)
    return Question("other", sentence) if wh_match or is_question(sentence) else None


def _stem_word(word: str) -> str:
    return _SUFFIX_PATTERN.sub("", word)


_STOP_STEMS = frozenset(map(_stem_word, _STOP_WORDS.split()))
_CANONICAL_STEMS = {
    _stem_word(word): group.split()[0] for group in _SYNONYM_GROUPS for word in group.split()
}
