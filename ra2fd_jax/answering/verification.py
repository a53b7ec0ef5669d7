"""Checks that a student's reply says what an entry's answer says: nothing more and nothing less.

The check accepts only differences that it knows to be harmless, since a rejection merely returns
the stored answer.
"""

import re
from typing import NamedTuple

from ra2fd_jax.answering.word_lists import (
    FUNCTION_WORDS,
    extract_content_stems,
    list_words,
    make_word_set,
)
from ra2fd_jax.answering.wording import canonicalize_wording
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.metrics.english.polarity import infer_expected_answer
from ra2fd_jax.metrics.english.questions import extract_questions

MAX_ANSWER_CHARACTERS = 240  # A student with the default target length cuts longer answers.
_MAX_ADDED_CHARACTERS = 200
_MAX_QUESTION_CHARACTERS = 500

_OPENER_PATTERN = re.compile(
    r"(?:(?P<yes>yes|yep|yeah|sure|certainly|absolutely|of course)|(?P<no>no|nope))"
    r"(?:[,.!]+ |[.!]*$| (?=(?:it|they|we|you|there|the)\b))"
    r"|(?P<regret>(?:unfortunately|sadly|(?:i'm |i am )?sorry|(?:i'm |i am )afraid)"
    r"[,.]? (?:but )?)",
    re.IGNORECASE,
)
_CLOSING_PATTERN = re.compile(r"(?<=[.!] )[^.!?]+[.!?]$")
_CLOSING_START_PATTERN = re.compile(
    r"(?:is|are|will|would|do|does|did|can|could|may|what|how|any|anything|need|have)\b.*\?"
    r"|(?:(?:please )?let me know|(?:i )?hope (?:this|that) helps)\b.*[.!]"
)
# A closing of these words neither claims anything nor offers an action, such as a booking.
_CLOSING_WORDS = (FUNCTION_WORDS - {"not", "no", "but"}) | make_word_set(
    "anything something everything more further other anymore additional question questions know",
    "information clarification inquiries help helps helpful assist assistance answer answered ask",
    "need needing require like want let hope work sound sounds good alright today time out",
)
# A link, code, markup or a list. Text that has one must be copied exactly.
_VERBATIM_PATTERN = re.compile(r"[\n`*_~|<>=\[\]{}\\@#\"]|\w[./]\w*[a-z]{2}|://|(?:^| )\d\. ")
_EXCEPTION_WORDS = make_word_set("but except unless only if however")
_DANGLING_WORDS = make_word_set("a an the their its our any they we is are do does")
_QUESTION_FRAME_STEMS = extract_content_stems(
    "bring use pay stay let friendly guests customers patrons options services food menu onsite"
)
_ENTAILED_STEMS = {"pet": "dog cat animal", "wifi": "internet", "children": "child kid"}


class _Parts(NamedTuple):
    polarity: bool | None  # True after "Yes", False after "No".
    has_regret: bool  # After "Sorry" or "Unfortunately".
    body: str


def can_reproduce(answer: str) -> bool:
    """Returns whether a student can be expected to generate all of `answer`."""
    return len(answer) <= MAX_ANSWER_CHARACTERS and "\n" not in answer


def verify_reply(reply: str, snippet: Snippet, question: str) -> bool:
    """Returns whether `reply` may replace the answer of `snippet`, for the user's `question`.

    `question` must not have the entity's name. It decides whether "Yes" or "No" may be added.
    """
    reply, answer = (text.strip().replace("\u2019", "'") for text in (reply, snippet.answer))
    if not reply or reply == answer or len(reply) > len(answer) + _MAX_ADDED_CHARACTERS:
        return reply == answer
    if not _has_closing(answer, snippet) and _has_closing(reply, snippet):
        reply = _CLOSING_PATTERN.sub("", reply).rstrip()
    reply_parts, answer_parts = _split_opener(reply), _split_opener(answer)
    tokens = canonicalize_wording(answer_parts.body, snippet.entity, snippet.domain)
    if reply_parts.body != answer_parts.body and (
        _VERBATIM_PATTERN.search(answer + " " + reply)
        or _is_truncated(reply_parts.body, answer_parts.body)
        or canonicalize_wording(reply_parts.body, snippet.entity, snippet.domain) != tokens
    ):
        return False
    is_negative = "not" in tokens
    if reply_parts.has_regret and not (
        is_negative or answer_parts.has_regret or answer_parts.polarity is False
    ):
        return False
    if reply_parts.polarity == answer_parts.polarity:
        return True
    if reply_parts.polarity is None:  # The rest must repeat the yes or no that was dropped.
        topic_stems = extract_content_stems(snippet.question) - extract_content_stems(
            snippet.entity
        )
        restates_topic = not topic_stems.isdisjoint(extract_content_stems(answer_parts.body))
        return restates_topic and is_negative != answer_parts.polarity
    return (
        answer_parts.polarity is None
        and is_negative != reply_parts.polarity
        and _infer_polarity(question, snippet, tokens) == reply_parts.polarity
    )


def _has_closing(text: str, snippet: Snippet) -> bool:
    """Returns whether the last of several sentences only offers more help."""
    match = _CLOSING_PATTERN.search(text)
    sentence = match[0].lower() if match else ""
    words = set(list_words(sentence)).difference(list_words(f"{snippet.entity} {snippet.domain}"))
    return bool(_CLOSING_START_PATTERN.fullmatch(sentence)) and words <= _CLOSING_WORDS


def _split_opener(text: str) -> _Parts:
    kinds: list[str | None] = []
    while (match := _OPENER_PATTERN.match(text)) and len(kinds) < 2:
        if {match.lastgroup, *kinds} == {"yes", "no"}:
            break
        kinds.append(match.lastgroup)
        text = text[match.end() :].lstrip()
    polarity = "yes" in kinds if "yes" in kinds or "no" in kinds else None
    return _Parts(polarity, "regret" in kinds, text[:1].upper() + text[1:])


def _is_truncated(reply: str, answer: str) -> bool:
    """The canonical form misses a cut that removes only words that it ignores."""
    words, answer_words = list_words(reply), list_words(answer)
    if words[-1:] == answer_words[-1:] and (reply[-1:] in ".!" or reply[-1:] == answer[-1:]):
        return False
    is_prefix = words == answer_words[: len(words)]
    return is_prefix or not reply.endswith((".", "!")) or words[-1] in _DANGLING_WORDS


def _infer_polarity(question: str, snippet: Snippet, answer_tokens: list[str]) -> bool | None:
    """Returns the answer to a yes/no `question`, if the entry covers each of its terms."""
    question = question[:_MAX_QUESTION_CHARACTERS]
    parsed = extract_questions(question)
    if len(parsed) != 1 or parsed[0].kind != "yes_no":
        return None
    if not _EXCEPTION_WORDS.isdisjoint(answer_tokens):
        return None
    stems = extract_content_stems(snippet.answer)
    for stem, narrower_words in _ENTAILED_STEMS.items():
        stems |= extract_content_stems(narrower_words) if stem in stems else set()
    stems |= extract_content_stems(f"{snippet.entity} {snippet.domain}")
    if not extract_content_stems(parsed[0].text) <= stems | _QUESTION_FRAME_STEMS:
        return None
    expected = infer_expected_answer(parsed[0].text, snippet.answer)
    return expected.polarity if expected else None
