"""Recognizes English greetings, thanks, farewells and requests for a person."""

import re
from typing import Literal

from ra2fd_jax.answering.word_lists import WORD_PATTERN

SmallTalk = Literal["greeting", "thanks", "farewell", "handoff"]  # Fields of `PolicyReplies`.

_MAX_CHARACTERS = 300
_PRAISE_REGEX = (
    r"(?:great|good|fine|perfect|awesome|excellent|wonderful|brilliant|fantastic|lovely|cool|nice"
    r"|helpful|useful|amazing|super|clear|kind)"
)
# In order of precedence, for a message that has several.
_PHRASE_REGEXES: dict[SmallTalk, str] = {
    "farewell": (
        r"(?:good ?)?bye(?: for now)?|good ?night|farewell|see (?:you|ya)(?: later| soon| then"
        r"| tomorrow)?"
        r"|(?:talk|speak|catch)(?: to)?(?: you)? (?:later|soon)|take care|(?:gotta|i have to) go"
        rf"|have an? {_PRAISE_REGEX} (?:day|night|evening|weekend|one)"
        r"|i(?:'?m| am) (?:done|all set)"
        r"|(?:i think )?that(?:'?s| is| was| will be|'ll be) (?:all|it|everything)"
        r"(?: i need(?:ed)?)?(?: for)?(?: now| today)?|no thanks"
        r"|nothing else|no (?:more|other) questions"
    ),
    "thanks": (
        r"(?:many )?(?:thanks?(?: you| u)?|thankyou|thx|ty|cheers|much obliged)"
        r"(?: (?:so|very) much| a \w+)?"
        r"(?: again)?(?: for (?:(?:all )?(?:the|your|that) ?\w*"
        r"|\w+ing(?: me| that)?(?: know| up)?))?"
        r"|(?:i )?(?:really |much )?appreciated?(?: it| that| (?:the|your) \w+)?"
        r"|(?:(?:that|this|it|you)(?:'?s|'re| is| was| are| were|'ve been| have been)? )?"
        rf"(?:sounds )?(?:very |really |so |most )?(?:{_PRAISE_REGEX}(?: to know)?(?! (?:morning"
        r"|afternoon|evening|day|night|bye|to meet))|help(?:s|ed)(?: a lot)?|a (?:big|great) help"
        r"|makes sense|answers (?:it|my question)|(?:exactly |just )?(?:what|all) (?:i|we) "
        r"(?:need|want)(?:ed)?(?: to (?:know|hear))?)(?: news)?(?: for (?:me|us))?"
        r"|got it|i see|understood|noted"
    ),
    "greeting": (
        r"(?:hi+|hello+|hey+|hiya|howdy|greetings|yo)(?: there| again| everyone| team| bot)?"
        r"|(?:good )?(?:morning|afternoon|evening)|good day|nice to meet you|what'?s up"
        r"|how(?:'?s| is| was) your day(?: going)?"
        r"|how(?: are you(?: doing)?|'?s it going| is it going)(?: today)?"
        r"|(?:are you|(?:is )?any(?:one|body)) there|(?:can|could) you help(?: me)?(?: out)?"
        r"|i (?:have|had|'ve got) (?:a|another|one more)(?: quick| few)? questions?"
        r"|i need (?:some )?help"
    ),
}
_ACKNOWLEDGEMENT_REGEX = r"ok(?:ay)?|al(?:l )?right"
_INTERJECTION_REGEX = (
    r"mate|friend|guys|folks|yes|yeah|yep|no|nope|oh|ah|well|and|so|then|please|anyway|wow|sure"
)
_PHRASE_PATTERN = re.compile(
    "(?:"
    + "".join(f"(?P<{kind}>{regex})|" for kind, regex in _PHRASE_REGEXES.items())
    + f"(?P<acknowledgement>{_ACKNOWLEDGEMENT_REGEX})|{_INTERJECTION_REGEX}) "
)
_CLOSING_KINDS: tuple[SmallTalk, ...] = ("thanks", "farewell")
_REQUEST_PATTERN = re.compile(r"\b(?:need|want|like|tell|help|please|but|not|\w+n't|also|now)\b")
_PERSON_REGEX = (
    r"(?:human(?: being)?|person|people|agent|operator|representative|rep|advis[eo]r|manager"
    r"|supervisor|some(?:one|body)|staff|employee|customer (?:service|support|care)|support)"
)
_HANDOFF_PATTERN = re.compile(
    r"\b(?:(?:talk|speak|chat)(?:ing)? (?:to|with)|(?:connect|transfer|put|pass|hand) me"
    rf"(?: through| over| on| in touch)? (?:to|with)|escalate \w+ to) "
    rf"(?:\w+ ){{0,3}}{_PERSON_REGEX}\b"
    r"|\b(?:want|need|get|give|like|reach|there)(?: me)? an? (?:(?:real|live|actual) "
    rf"{_PERSON_REGEX}|human|operator|representative|agent|manager)\b"
    rf"|\bget me (?:\w+ ){{0,2}}{_PERSON_REGEX}\b"
    rf"|^(?:an? )?(?:real |live |human )?{_PERSON_REGEX}(?: please| now)? $"
)


def classify_small_talk(text: str) -> SmallTalk | None:
    """Returns the kind of `text` if it asks for a person, or has nothing but pleasantries."""
    if len(text) > _MAX_CHARACTERS:
        return None
    words = _join_words(text)
    if _HANDOFF_PATTERN.search(words):
        return "handoff"
    kinds = _match_phrases(words) or set()
    fallback: SmallTalk | None = "thanks" if "acknowledgement" in kinds else None
    return next((kind for kind in _PHRASE_REGEXES if kind in kinds), fallback)


def classify_leading_phrase(text: str) -> SmallTalk | None:
    """Returns the kind of the thanks or farewell before a remark: "Thanks, we'll go there"."""
    words = _join_words(text[:_MAX_CHARACTERS])
    match = _PHRASE_PATTERN.match(words)
    if not match or "?" in text or _REQUEST_PATTERN.search(words, match.end()):
        return None
    if not text.startswith((",", ".", "!"), match.end() - 1):  # As in "Good food nearby".
        return None
    return next((kind for kind in _CLOSING_KINDS if kind == match.lastgroup), None)


def is_pleasantry(text: str) -> bool:
    """Returns whether `text` has only greetings, thanks, farewells and interjections."""
    return len(text) <= _MAX_CHARACTERS and _match_phrases(_join_words(text)) is not None


def _join_words(text: str) -> str:
    return "".join(f"{word} " for word in WORD_PATTERN.findall(text.lower()))


def _match_phrases(words: str) -> set[str | None] | None:
    """Returns the kinds of the phrases that make up `words`, or None if other words remain."""
    kinds, position = set(), 0
    while match := _PHRASE_PATTERN.match(words, position):
        kinds.add(match.lastgroup)
        position = match.end()
    return kinds if position == len(words) else None
