"""Reduces English text to a canonical form, which only rewordings that keep its meaning share."""

import re

from ra2fd_jax.answering.word_lists import VENUE_NOUNS, make_word_set

_TOKEN_PATTERN = re.compile(r"\w+(?:[-'.,:/]\w*\d\w*|(?<=\d)[-.:/]\w+|'\w+)*|\S")
_REWRITE_RULES = [
    (re.compile(regex, re.IGNORECASE), replacement)
    for regex, replacement in {
        r"\bcan(?:'t|not)\b": "can not",
        r"\bwon't\b": "will not",
        r"n't\b": " not",
        r"\b(there|it|that)'s\b": r"\1 is",
        r"'re\b": " are",
        r"'ll\b": " will",
        r"\bwi-?fi\b": "wifi",
        r"(?<=[a-z]{2})-(?=[a-z]{2})": " ",
        r"\bhigh ?chair": "highchair",
        r"\bthere (?:is|are)\b": "has",
        r"\bunavailable\b": "not available",
        r"\b(?:for free|free of charge|at no (?:charge|cost)|complimentary)\b": "free",
        r"\balcoholic (?:beverage|drink)s?\b": "alcohol",
        r"\btake out\b": "takeout",
        r"\bon site\b": "onsite",
        r"\bcheck ?(in|out)\b": r"check\1",
        r"(?<=\d)-(?=hour|day|minute)": " ",
        r"\bnext to\b": "by",
        r"(\d (?:dollar|euro|pound)s?) (?:a|each) (?=night|day|hour|week|month|year)": r"\1 per ",
        r"\b(except) for\b": r"\1",
        r", (?:as|since) (?=the|all|it|they|we)": " because ",
        r"\b(?:at this time|at the moment|right now)\b": "currently",
    }.items()
]
_SYNONYMS = {
    "no": "not",
    "kid": "child",
    "children": "child",
    "begin": "start",
    "elevator": "lift",
    "baggage": "luggage",
    "outside": "outdoor",
    "seating": "seat",
    "liquor": "alcohol",
    "takeaway": "takeout",
    "beside": "by",
}
# These verbs have an active and a passive form, so they are compared without their position.
_PREDICATES = {
    **dict.fromkeys(
        make_word_set("has have offer offers offered provide provides provided"), "has"
    ),
    **dict.fromkeys(make_word_set("available serve serves served"), "has"),
    **dict.fromkeys(make_word_set("allow allows allowed permits permitted welcome"), "allows"),
    **dict.fromkeys(make_word_set("accept accepts accepted"), "accepts"),
}
_IGNORED_WORDS = make_word_set("a an the is are do does it they we its their our any currently")
_CLAUSE_BOUNDARIES = make_word_set(", . ; : ! ? ( ) and but because so if unless except which")
_HEAD_NOUN_PATTERN = re.compile(rf"(?<=\w\w) (?:{'|'.join(sorted(VENUE_NOUNS))})$", re.IGNORECASE)
_QUANTIFIERS = make_word_set("all every each both always only")
_CONSEQUENCE_PATTERN = re.compile(r"([^,.;]+), so ([^,.;]+)\.?")
_FRONTED_PHRASE_PATTERN = re.compile(
    r"((?:at|in|on|beside|behind|for|with) [^,.;]+), ([^,.;]+)\.?", re.I
)


def canonicalize_wording(text: str, entity: str, domain: str) -> list[str]:
    """Returns the tokens of `text` that carry its meaning, in order.

    Articles, auxiliary verbs and references to `entity` are dropped. Numbers and symbols stay as
    typed.
    """
    text = _remove_references(" ".join(text.replace("\u2019", "'").split()), entity, domain)
    for pattern, replacement in _REWRITE_RULES:
        text = pattern.sub(replacement, text)
    if match := _CONSEQUENCE_PATTERN.fullmatch(text):
        text = f"{match[2]} because {match[1]}"
    elif match := _FRONTED_PHRASE_PATTERN.fullmatch(text):
        text = f"{match[2]} {match[1]}"
    tokens: list[str] = []
    clause: list[str] = []
    for index, token in enumerate(_TOKEN_PATTERN.findall(f"{text.rstrip('.! ')} .")):
        is_code = token[1:] != token[1:].lower() or (token == "A" and index > 0 and bool(clause))
        word = token if is_code or not token.isalpha() else token.lower()
        if word in _CLAUSE_BOUNDARIES:
            tokens += _canonicalize_clause(clause) + {",": [], "!": ["."]}.get(word, [word])
            clause = []
        elif word not in _IGNORED_WORDS:
            clause.append(word)
    return tokens


def _canonicalize_clause(words: list[str]) -> list[str]:
    """Moves the predicate to the front with its negation, as in "not allows pet"."""
    words = [word if word in _PREDICATES else _canonicalize_word(word) for word in words]
    predicates, rest = [], []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word not in _PREDICATES or (word in ("has", "have") and following == "to"):
            rest.append(word)
            continue
        if rest[-1:] == ["not"] and _QUANTIFIERS.isdisjoint(rest):
            rest.insert(0, rest.pop())
        predicates.append(_PREDICATES[word])
    return [*dict.fromkeys(predicates), *rest]


def _canonicalize_word(word: str) -> str:
    if word.islower() and word.isalpha() and len(word) > 3 and not word.endswith("ss"):
        word = word.removesuffix("s")
    return _SYNONYMS.get(word, word)


def _remove_references(text: str, entity: str, domain: str) -> str:
    """Removes the full name of `entity`, and phrases such as "this hotel" for its `domain`."""
    if not entity:
        return text
    name = re.sub(r"(?i)^the ", "", entity.replace("\u2019", "'"))
    nouns = "|".join(map(re.escape, filter(None, [domain, *name.split()[1:][-1:], "place"])))
    nouns += "|location|property|establishment"
    short_name = _HEAD_NOUN_PATTERN.sub("", name)
    name_regex = rf"(?:{re.escape(name)}|(?-i:{re.escape(short_name)}(?! [A-Z])))"
    reference = rf"(?:(?:the )?{name_regex}(?: (?:{nouns}))?|(?:the|this) (?:{nouns})|here)"
    text = re.sub(rf"(?i)^at {reference}, ", "", text)
    text = re.sub(rf"(?i) (?:(?:at|by) {reference}|here)(?=[,.!]|$| (?:is|are)\b)", "", text)
    text = re.sub(r" there(?=[.!]?$)", "", text)
    return re.sub(rf"(?i)(?<!\w)(?!here){reference}(?:'s)?(?![\w-])", "it", text)
