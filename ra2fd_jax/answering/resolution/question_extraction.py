"""Splits a user's utterance into statements and questions, and removes the filler around them."""

import re
from typing import NamedTuple

from ra2fd_jax.answering.resolution.small_talk import is_pleasantry
from ra2fd_jax.answering.word_lists import (
    FUNCTION_WORDS,
    LIGHT_WORDS,
    WORD_PATTERN,
    is_content_word,
    list_words,
    make_word_set,
)
from ra2fd_jax.metrics.english.sentences import AUXILIARY_REGEX, WH_WORD_REGEX

NAME_MASK = "\ue000"  # A private-use character. It replaces each character of a name.
MAX_QUESTIONS = 4

_SUBJECT_REGEX = rf"(?:(?:i|you|we|they|it|there|th[ei]\w*|that|my|our|any)\b|{NAME_MASK})"
_QUESTION_START_REGEX = (
    rf"(?:(?!(?:have|do|has|had) (?:it|th|my|our|any)){AUXILIARY_REGEX} {_SUBJECT_REGEX}"
    rf"|(?:is|are|does|can) \w+(?: \w+)? (?:allowed|available|welcome|accepted|included|free)\b"
    rf"|(?:what|how|when|where|why)(?:'s| about| much| many| long| time| {AUXILIARY_REGEX})\b)"
)
_BOUNDARY_PATTERN = re.compile(
    r"(?<=[.!?;])(?<!\b[a-z]\.)(?<!\b(?:st|mr|dr|vs)\.)(?<!\betc\.) |(?<=[\u3002\uff1f\uff01])"
    r"|(?<=\?)(?=[a-z])|(?<=[a-z]{2}\.)(?=(?-i:[A-Z][a-z]+ ))"
    rf"|(?:(?:[,:\u2013\u2014]| -) ?(?:and |but |so |or )?| (?:and|but|so|plus) )(?:also,? )?"
    rf"(?={_QUESTION_START_REGEX})",
    re.IGNORECASE,
)
_QUESTION_PATTERN = re.compile(
    rf"^(?:{_QUESTION_START_REGEX}|(?:what|which|who|how|is|are|does|can)\b)|[?\uff1f]\W{{0,3}}$",
    re.IGNORECASE,
)
_LEADING_FILLER_PATTERN = re.compile(
    r"[ ,:;!\u2013\u2014]+|[.-]+(?!\w)|(?:(?:hi|hello|hey)(?: there)?"
    r"|good (?:morning|afternoon|evening)"
    r"|ok(?:ay)?|oh|um+|and|but|also|so|actually|btw|by the way|please|excuse me|thanks(?! for)"
    r"|(?:one (?:more|last|other)|another|a quick|quick) (?:thing|question)"
    r"|(?:what|how) about(?= \S))\b(?!-)"
    r"|(?:yes|yeah|no|well|wait|first|now|then|sorry|lastly|finally)(?=[,:])",
    re.IGNORECASE,
)
# What follows is a question, even if it has the word order of a statement.
_INDIRECT_QUESTION_PATTERN = re.compile(
    r"(?:(?:can|could|would|will) you (?:please |also |just )*(?:tell me|let me know|check|confirm"
    r"|find out|see|verify)|do you (?:happen to )?know|(?:tell me|let me know)|any idea"
    r"|(?:i(?:'d|'m| would| was| am)? )?(?:just |also |first )*(?:(?:like|want|wanted|need) to "
    r"(?:know|ask|check|find out|confirm)|wonder(?:ing)?|curious))(?: please| for me)?,? "
    rf"(?:(?:if|whether(?: or not)?|about) |(?={WH_WORD_REGEX}\b|{_QUESTION_START_REGEX}))",
    re.IGNORECASE,
)
_TRAILING_FILLER_PATTERN = re.compile(
    r"(?:,? (?:please|by (?:any )?chance|by the way|thanks|thank you)|, (?:too|then|though))"
    r"(?=[ ?.!]{0,4}$)",
    re.IGNORECASE,
)
_CONJUNCTION_PATTERN = re.compile(r",? (?:and also|and|or|as well as|plus|&) |, ", re.IGNORECASE)
_SUBJECT_PATTERN = re.compile(rf"{AUXILIARY_REGEX} (?:the )?(?:\w+|{NAME_MASK}+) ", re.IGNORECASE)
_DETERMINERS = frozenset(["a", "an", "the", "any", "my", "our"])
_MAX_CONJUNCT_WORDS = 3
_MAX_COORDINATION_CHARACTERS = 200
# These can surround a new name without asking anything new.
_FOLLOW_UP_WORDS = make_word_set(
    "let switch switched change changed chose choose picked try instead compare compared different",
    "said say talking referring interested wait correction mistake oops wrong check over",
)
_HYPOTHESIS_PATTERN = re.compile(r"(?:what )?if (?:i|we) \w+", re.IGNORECASE)
_COMMENT_PATTERN = re.compile(
    r"(?:too \w+|(?:that|it)(?:'s| is| sounds| seems)(?: \w+){1,4}|what a \w+|hm+)[.!]*",
    re.IGNORECASE,
)
_PRICE_WORDS = make_word_set("free cost costs expensive extra included")
_TOPIC_WH_WORDS = frozenset(["when", "where", "who", "why", "much", "many"])


class Clause(NamedTuple):
    """A sentence, or a question within one, without its filler. `start` and `end` are offsets."""

    text: str
    start: int
    end: int
    is_question: bool


def extract_clauses(utterance: str) -> list[Clause]:
    """Returns the clauses of `utterance` that are not pleasantries. Its spaces must be single."""
    boundaries = [match.span() for match in _BOUNDARY_PATTERN.finditer(utterance)]
    starts = [0, *(end for _, end in boundaries)]
    ends = [*(start for start, _ in boundaries), len(utterance)]
    clauses = []
    for start, end in zip(starts, ends, strict=True):
        text = utterance[start:end]
        if NAME_MASK in text or not is_pleasantry(text):
            text, is_indirect = _remove_filler(text)
            is_question = is_indirect or bool(_QUESTION_PATTERN.search(text))
            clauses.append(Clause(text, start, end, is_question))
    return clauses


def has_topic(text: str) -> bool:
    """Returns False for a text such as "What about NAME?", which needs an earlier question."""
    words = list_words(_HYPOTHESIS_PATTERN.sub("", text).replace("check in", "checkin"))
    if any(is_content_word(word) and word not in _FOLLOW_UP_WORDS for word in words):
        return True
    return not _TOPIC_WH_WORDS.isdisjoint(words) and {"it", "that"}.isdisjoint(words)


def is_comment(clause: Clause) -> bool:
    """Returns whether `clause` only reacts to the last reply, as "Too bad." does."""
    return bool(_COMMENT_PATTERN.fullmatch(clause.text))


def asks_for_earlier_price(text: str) -> bool:
    """Returns whether `text` is a question such as "How much is it?" or "Is that free?"."""
    words = set(list_words(text))
    has_only_price_words = all(word in _PRICE_WORDS for word in filter(is_content_word, words))
    return has_only_price_words and bool(
        words & {"it", "that"} and words & (_PRICE_WORDS | {"much"})
    )


def split_coordination(question: str) -> list[str]:
    """Turns "Is there A and B here?" into "Is there A here?" and "Is there B here?".

    Returns [] if `question` has no list of short phrases that ends with a conjunction.
    """
    if len(question) > _MAX_COORDINATION_CHARACTERS:
        return []
    separators = list(_CONJUNCTION_PATTERN.finditer(question))
    if not 0 < len(separators) < MAX_QUESTIONS or separators[-1][0] == ", ":
        return []
    first, *middle, last = _CONJUNCTION_PATTERN.split(question)
    first_words, last_words = first.split(), last.split()
    if not middle and last_words and last_words[0].lower() in LIGHT_WORDS:  # A second verb phrase.
        subject = _SUBJECT_PATTERN.match(first)
        return [f"{first}?", f"{subject[0]}{last}"] if subject else []
    head_count = len(first_words) - _count_phrase_words(first_words[::-1], is_reversed=True)
    last_count = _count_phrase_words(last_words, is_reversed=False)
    if head_count == len(first_words) or not last_count:
        return []
    if any(len(phrase.split()) > _MAX_CONJUNCT_WORDS for phrase in middle):
        return []
    head, tail = first_words[:head_count], last_words[last_count:]
    phrases = [" ".join(first_words[head_count:]), *middle, " ".join(last_words[:last_count])]
    return [" ".join([*head, phrase.rstrip("?"), *tail]).rstrip("?") + "?" for phrase in phrases]


def _count_phrase_words(words: list[str], is_reversed: bool) -> int:
    """Returns the length of the noun phrase at the start of `words`, with its determiner."""
    words = ["".join(WORD_PATTERN.findall(word.lower())) for word in words]
    start = int(not is_reversed and bool(words) and words[0] in _DETERMINERS)
    end = start
    for word in words[start : start + _MAX_CONJUNCT_WORDS]:
        if not word or word in FUNCTION_WORDS or word in LIGHT_WORDS:
            break
        end += 1
    if end == start:
        return 0
    return end + (is_reversed and end < len(words) and words[end] in _DETERMINERS)


def _remove_filler(text: str) -> tuple[str, bool]:
    """Returns `text` without filler, and whether it is an indirect question."""
    start = 0
    while match := _LEADING_FILLER_PATTERN.match(text, start):
        start = match.end()
    frame = _INDIRECT_QUESTION_PATTERN.match(text, start)
    text = _TRAILING_FILLER_PATTERN.sub("", text[frame.end() if frame else start :])
    return text.strip(), bool(frame or _INDIRECT_QUESTION_PATTERN.search(text))
