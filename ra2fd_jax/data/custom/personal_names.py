"""Finds personal names in greetings, self-introductions and signatures."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

# A word of a name, such as "O'Neil" or "Anne-Marie", without a possessive ending. An accent may
# be a combining character.
WORD = re.compile(r"[^\W_]++(?:[\u0300-\u036f][^\W_]*+|(?:-|['\u2019](?!s\b))[^\W_]++)*+")
_SALUTATIONS = (
    "hi|hiya|hello|hey|dear|greetings|good (?:morning|afternoon|evening|day)|welcome back"
    "|hallo|guten (?:tag|morgen|abend)|sehr geehrter?|lieber?(?= herr| frau)|hola|bonjour|ciao|olá"
)
_COURTESIES = (
    r"(?:thank(?:s| you)(?: so much| very much| a lot| in advance)?|sorry|apologies)"
    r"(?: (?:for|about|to hear) [a-z ]{1,40}+(?=,))?"
    r"|(?:welcome|no problem|no worries|my pleasure|have an? [a-z]{1,12} day)(?=,)"
    r"|(?<=\n)best(?=,? ?\n)"
    "|bye|goodbye|take care|regards|sincerely|cheers|best wishes"
    "|danke|grüßen?|merci|cordialement|gracias|saludos"
)
GREETING = re.compile(  # The lookahead for first letters only makes the search faster.
    rf"\b(?=[a-dghl-or-tw])(?:(?P<salutation>{_SALUTATIONS})|{_COURTESIES})(?: there| again)?\b",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r" {0,2}(?:,\s{0,4}| @?)")
_SIGNATURE_SEPARATOR = re.compile(r"[.!]?( {0,2}\n\s{0,4})")
_LINE_END = re.compile(r" {0,2}(?:\n|$)")
_MID_SENTENCE = re.compile(r"(?<=[a-z,] )[^\W\da-z_]")
_INTRODUCTION = re.compile(
    r"\b(?=[imnt])(?:(?P<explicit>my (?:full |first |last |sur)?name(?: is|['\u2019]s|:)|name:)"
    r"|i am|i['\u2019]?m|this is) {1,3}",
    re.IGNORECASE,
)
_NAME_THEN_HERE = re.compile(r"(?:^|(?<=[,.!] ))(?=(?:\w{2,30} ){1,2}here\b)")
_NAME_REQUEST = re.compile(r"\b(?:your (?:full |first |last |sur)?|what )name\b", re.IGNORECASE)
_ANSWER_PREFIX = re.compile(r"(?:(?:sure|yes|ok|okay|it is|it['\u2019]?s)[,.]? ){0,2}", re.I)
_PARTICLES = "(?:(?:van|von|de[rnl]?|da|di|la|bin|al) ){0,2}"
_TITLE = re.compile(rf"(?i:(?:mr|mrs|ms|mx|miss|dr|prof|herr|frau)(?:\. ?| )){{1,3}}{_PARTICLES}")
_NEXT_WORD = re.compile(rf" {_PARTICLES}|(?<=\b[A-Z])\. ?")
_NAME_END = re.compile(r" {0,2}(?:$|[^\w\s'\u2019@&/]|\n)")
_INTRODUCTION_END = re.compile(r" (?:and|from|with|here|speaking|again|my|I)\b")
_PREVIOUS_WORD = re.compile(r"(?<!\S)[\w'-]++ \Z")
_MAX_NAME_WORDS = 4
_MAX_WORD_CHARACTERS = 40
_NON_NAME_WORD_LIST = """
    a about actually after again all already also although always am an and another any anybody
    anyone anything are as at back be because been before both but by can cannot could currently
    did different do does fine for from get glad good got great had happy has have he hello help
    her here hey hi his hope how however i i'd i'll i'm i've if im in is it its just kindly let
    like looking me much my need never new no nope not nothing now of ok okay on once one only or
    our please really right see she should since so some still sure that the their then there these
    they this those to too trying under unfortunately us very want was we we'll we're we've
    welcome well were what when where which who why with would yeah yep yes you you're your
    same down over out up man dude
    absolutely certainly definitely bye goodbye thank thanks sorry regards
    admin agent assistant bot buddy chatbot client colleagues customer customers dear everybody
    everyone folks friend friends guest guests guys ma'am madam mate member people service sir sirs
    staff support team traveler traveller user valued visitor world y'all
    changed correct important incorrect misspelled misspelt missing spelled spelt urgent wrong
    monday tuesday wednesday thursday friday saturday sunday today tomorrow
    african american asian australian brazilian british canadian chinese dutch english european
    french german greek indian irish italian japanese korean mexican polish russian scottish
    spanish swedish swiss turkish welsh buddhist catholic hindu jewish muslim vegan vegetarian
    damen herren zusammen ihr ihre todos
"""
_NON_NAME_WORDS = frozenset(_NON_NAME_WORD_LIST.split())
_AMBIGUOUS_NAME_LIST = """
    april august autumn bill chase dawn faith frank grace grant guy jack joy june long mark max may
    miles page park pat penny price ray rich rob rose sue summer will young
"""
# A name among these is masked only where it addresses a person.
COMMON_WORDS = _NON_NAME_WORDS.union(_AMBIGUOUS_NAME_LIST.split())

# The type of `is_public_word`: whether a word occurs in the knowledge base, ignoring case.
type WordPredicate = Callable[[str], bool]


class Name(NamedTuple):
    """A name at the character offsets `start`:`end` of a message."""

    start: int  # In a greeting, the offset of the separator before the name.
    end: int
    words: tuple[str, ...]
    is_greeted: bool


def find_names(text: str, from_user: bool, is_public_word: WordPredicate) -> Iterator[Name]:
    """Yields the names in `text`. An agent's introduction or signature names no customer."""
    for greeting in GREETING.finditer(text):
        if separator := _SEPARATOR.match(text, greeting.end()):
            is_direct = bool(greeting["salutation"]) and "," not in separator[0]
            allow_lowercase = is_direct and not from_user
            words = _match_words(text, separator.end(), allow_lowercase, is_public_word)
            if words and not _is_complete(text, words):  # As in "Hi Ann Parking is free".
                is_name = is_direct and words[0][0][0].isupper()
                if _MID_SENTENCE.match(text, greeting.start()):  # "a Hello Kitty bag"
                    is_name = False
                words = _take_private_words(words, is_public_word) if is_name else []
            if words and (greeting["salutation"] or not _starts_list(text, words, is_public_word)):
                yield _make_name(greeting.end(), words, is_greeted=True)
        if from_user and not greeting["salutation"]:
            yield from _find_signature(text, greeting.end(), is_public_word)
    if from_user:
        yield from _find_introductions(text, is_public_word)


def find_requested_name(request: str, answer: str, is_public_word: WordPredicate) -> list[Name]:
    """Returns the name that `answer` starts with, if `request` asks for one."""
    if not ("name" in request and _NAME_REQUEST.search(request)):
        return []
    start = prefix.end() if (prefix := _ANSWER_PREFIX.match(answer)) else 0
    words = _match_words(answer, start, False, is_public_word)
    return [_make_name(start, words)] if words and _ends_introduction(answer, words) else []


def expand_name(text: str, start: int, end: int, is_public_word: WordPredicate) -> tuple[int, int]:
    """Extends the span `start`:`end` of a partial name over an adjacent first name or surname."""
    if text.startswith(" ", end):
        words = _match_words(text, end + 1, False, is_public_word)
        end = max([end, *(word.end() for word in _take_private_words(words, is_public_word))])
    previous = _PREVIOUS_WORD.search(text, max(start - _MAX_WORD_CHARACTERS, 0), start)
    # At the start of a sentence, a capital letter is no evidence: "Tell Ines that I called".
    if previous and (_MID_SENTENCE.match(text, previous.start()) or _LINE_END.match(text, end)):
        words = _match_words(previous[0], 0, False, is_public_word)
        if _take_private_words(words, is_public_word):
            start = previous.start()
    return start, end


def _find_signature(text: str, offset: int, is_public_word: WordPredicate) -> Iterator[Name]:
    """Yields the name that fills the line after a sign-off that ends at `offset`."""
    if separator := _SIGNATURE_SEPARATOR.match(text, offset):
        words = _match_words(text, separator.end(), False, is_public_word)
        if _take_private_words(words, is_public_word) and _LINE_END.match(text, words[-1].end()):
            yield _make_name(separator.start(1), words, is_greeted=True)


def _find_introductions(text: str, is_public_word: WordPredicate) -> Iterator[Name]:
    for cue in _INTRODUCTION.finditer(text):
        is_explicit = bool(cue["explicit"])
        words = _match_words(text, cue.end(), is_explicit, is_public_word)
        if not words:
            continue
        first_word = words[0][0]
        if is_explicit:
            is_name = first_word[0].isupper() or _ends_introduction(text, words)
        else:  # Capitals are emphasis, as in "This is ABSURD".
            is_name = not first_word.isupper() and _ends_introduction(text, words)
        if is_name:
            yield _make_name(cue.end(), words)
    for cue in _NAME_THEN_HERE.finditer(text) if " here" in text else ():
        words = _take_private_words(
            _match_words(text, cue.end(), False, is_public_word), is_public_word
        )
        end = words[-1].end() if words else 0
        if words and text.startswith(" here", end) and text[end + 5 : end + 6] in ",.!":
            yield _make_name(cue.end(), words)


def _match_words(
    text: str, offset: int, allow_lowercase: bool, is_public_word: WordPredicate
) -> list[re.Match[str]]:
    """Returns the words from `offset` on that can be part of a name, after any title."""
    if title := _TITLE.match(text, offset):
        offset = title.end()
    words: list[re.Match[str]] = []
    while len(words) < _MAX_NAME_WORDS and (word := WORD.match(text, offset)):
        spelling = word[0]
        if any(map(str.isdigit, spelling)):
            break
        is_surname = bool(title) and not words and spelling[0].isupper()  # As in "Mr. He".
        if not is_surname and spelling.casefold().replace("\u2019", "'") in _NON_NAME_WORDS:
            break
        if spelling[0].isupper():
            allow_lowercase = False
        elif not allow_lowercase or len(words) == 2 or is_public_word(spelling):
            break
        words.append(word)
        if not (separator := _NEXT_WORD.match(text, word.end())):
            break
        offset = separator.end()
    return words


def _take_private_words(
    words: list[re.Match[str]], is_public_word: WordPredicate
) -> list[re.Match[str]]:
    return list(itertools.takewhile(lambda word: not is_public_word(word[0]), words))


def _starts_list(text: str, words: list[re.Match[str]], is_public_word: WordPredicate) -> bool:
    """Whether another proper noun follows `words`, as in "Sorry, Visa, Amex and JCB only"."""
    end = words[-1].end()
    return text.startswith(", ", end) and bool(_match_words(text, end + 2, False, is_public_word))


def _is_complete(text: str, words: list[re.Match[str]]) -> bool:
    return bool(_NAME_END.match(text, words[-1].end()))


def _ends_introduction(text: str, words: list[re.Match[str]]) -> bool:
    return _is_complete(text, words) or bool(_INTRODUCTION_END.match(text, words[-1].end()))


def _make_name(start: int, words: list[re.Match[str]], is_greeted: bool = False) -> Name:
    return Name(start, words[-1].end(), tuple(word[0] for word in words), is_greeted)
