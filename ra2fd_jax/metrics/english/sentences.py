"""Splits English text into statements and questions, even if its punctuation is missing."""

import re
from typing import NamedTuple

AUXILIARY_REGEX = (
    r"(?:am|is|are|was|were|do|does|did|has|have|can|could|may|will|would|shall|should)"
)
_PRONOUN_REGEX = r"(?:i|you|we|they|he|she|it|there|this|that)"
WH_WORD_REGEX = r"(?:what|which|when|where|who|why|how)"
# An auxiliary verb before its subject, such as "is it".
_INVERSION_REGEX = rf"(?!have (?:it|th)|do (?:it|th)){AUXILIARY_REGEX} {_PRONOUN_REGEX}\b"
# Offers of help and farewells, which claim nothing.
_CLOSING_REGEX = (
    r"(?:(?:please |just )?let (?:me|us) know|(?:i )?hope (?:th|you|it)|thanks?\b|feel free"
    r"|(?:is there |will there be |do you need )?anything else|any (?:other|more) questions"
    r"|(?:what|how) else|have an? (?:good|great|nice|wonderful)|enjoy your|you're welcome"
    r"|if (?:you have any (?:other|more|further)|you need any|there(?: is|'s) anything)"
    r"|i(?: can|'ll| will|'d| would| am|'m)(?: be)? (?:happy|glad|help|book|assist|check))"
)
_SENTENCE_BOUNDARY_PATTERN = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:St|Mr|Dr|Jr)\.)(?<!\bMrs\.) (?!(?<=[ap]\.m\. )[a-z])"
    r"|(?<=[a-z]{2}[.!?])(?=[A-Z])"
    rf"| (?=[A-Z][a-z])(?=(?i:{_INVERSION_REGEX}|{_CLOSING_REGEX}"
    rf"|{WH_WORD_REGEX} (?:\w+ )?{AUXILIARY_REGEX}\b))"
    rf"|(?<=[,;.]) (?i:(?:and |but |so )?(?={_INVERSION_REGEX}|{_CLOSING_REGEX}))"
    r"| (?=(?:would|do) you (?:like|want|need|have any)|(?:can|may|should) i |is that (?:all|every)"
    r"|is there anything)|(?<!there)(?<! with)(?<!need)(?<! be)(?<!have)(?<!like)(?<! you)"
    r" (?=anything else|any other questions)"
)
_QUESTION_START_PATTERN = re.compile(
    rf"{_INVERSION_REGEX}|{WH_WORD_REGEX}(?:'s| (?:\w+ )?{AUXILIARY_REGEX})\b", re.IGNORECASE
)
# The start of a question before its auxiliary verb, such as "What time".
_WH_FRAGMENT_PATTERN = re.compile(
    rf"(?:\w+,? ){{0,2}}{WH_WORD_REGEX}(?: [\w-]+){{0,4}}", re.IGNORECASE
)
_CLOSING_PATTERN = re.compile(_CLOSING_REGEX, re.IGNORECASE)
_CLAUSE_END_REGEX = r"(?= ?[,.!;:\u2013\u2014]| -|$)"
# Of the named groups, "yes" is affirmative and the others are negative.
_INTERJECTION_PATTERN = re.compile(
    r"(?:(?P<yes>yes|yeah|yep|yup|(?:sure(?: thing)?|certainly|absolutely|definitely|of course"
    rf"|indeed)(?! not\b))|(?P<no>nope|(?:no|(?:certainly|absolutely|definitely|of course) not)"
    rf"(?:{_CLAUSE_END_REGEX}|(?= (?:{_PRONOUN_REGEX}|the|sir|sorry|unfortunately)\b)))"
    rf"|(?P<regret>(?:unfortunately|sadly|(?:i'm |i am )?afraid) not{_CLAUSE_END_REGEX}"
    r"|not (?:at (?:this|the) (?:point in )?(?:time|moment)|currently|right now)(?= ?[,.!]|$))"
    r"|unfortunately|sadly|regrettably|(?:i'm |i am |we're )?(?:so |very )?(?:sorry|afraid)"
    r"(?: to say)?|i apologi[sz]e|actually|oh|ok|okay|but|sir"
    r"|(?:no problem|not a problem|no worries|well|great|alright|good news|(?:good|great) question"
    r"|thank(?:s| you) for (?:asking|waiting|your \w+)|i can help(?: you)?(?: with that)?)"
    rf"{_CLAUSE_END_REGEX})\b[ ,.!;:\u2013\u2014-]*",
    re.IGNORECASE,
)


class Statements(NamedTuple):
    explicit_polarities: set[bool]  # True for an interjection such as "yes", False for "no".
    sentences: list[str]  # The declarative sentences, without leading interjections.


def split_sentences(text: str) -> list[str]:
    """Returns the sentences of `text` that contain a letter or digit."""
    sentences: list[list[str]] = []
    for part in _SENTENCE_BOUNDARY_PATTERN.split(" ".join(text.replace("\u2019", "'").split())):
        if sentences and part[:1].islower() and _WH_FRAGMENT_PATTERN.fullmatch(sentences[-1][-1]):
            sentences[-1].append(part)
        elif any(map(str.isalnum, part)):
            sentences.append([part])
    return [" ".join(parts) for parts in sentences]


def is_question(sentence: str) -> bool:
    """Returns whether `sentence` ends with a question mark or starts like a question."""
    return "?" in sentence[-3:] or bool(_QUESTION_START_PATTERN.match(sentence))


def extract_claims(reply: str) -> str:
    """Returns `reply` without its questions, closing offers and leading interjections."""
    return " ".join(parse_statements(reply).sentences)


def parse_statements(text: str) -> Statements:
    """Returns the explicit yes and no interjections and the declarative sentences of `text`."""
    explicit_polarities, statements = set(), []
    for sentence in split_sentences(text):
        start = 0
        while match := _INTERJECTION_PATTERN.match(sentence, start):
            start = match.end()
            if match.lastgroup and not sentence.startswith("?", start):
                explicit_polarities.add(match.lastgroup == "yes")
        body = sentence[start:].rstrip(",;")
        has_words = any(map(str.isalnum, body))
        if has_words and not is_question(body) and not _CLOSING_PATTERN.match(body):
            statements.append(body[0].upper() + body[1:])
    return Statements(explicit_polarities, statements)
