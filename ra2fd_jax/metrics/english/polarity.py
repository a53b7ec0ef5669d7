"""Determines the polarity of English text: whether it answers a question with yes or no."""

import re
from typing import NamedTuple

from ra2fd_jax.metrics.english.questions import extract_topic_stems
from ra2fd_jax.metrics.english.sentences import AUXILIARY_REGEX, extract_claims, parse_statements

_FEE_REGEX = r"(?:charge[sd]?|fees?|costs?|surcharge)"
_PROHIBITION_REGEX = (
    r"(?:prohibit(?:ed|s)?|forbid(?:den|s)?|banned|bans|disallowed|unavailable|inaccessible"
    r"|against (?:\w+ )?(?:policy|rules))"
)
# Applied in order, these reduce negation, cost and obligation to "not", "free", "fee" and "need".
_NORMALIZATION_RULES = [
    (re.compile(regex), replacement)
    for regex, replacement in {
        r"\b(?:no|not a) (?:problem|worries|trouble|doubt)\b|\bnot only\b|\bor not?\b": "",
        r"\b(?:feel|toll|you are|you're)[ -]free\b|\bbed (?:and|&) breakfast\b": "",
        r"\b(?:smoke[ -]?free|non?-smoking|non ?smoking)\b": "no smoking",
        r"\b(pet|alcohol|child)[ -]free\b": r"no \1",
        r"\b(gluten|dairy|nut|sugar|tax)[ -]?free\b": r"\1",
        r"\bcash[ -]only\b|\bonly (?:\w+ )?cash\b": "cash; no cards",
        r"\badults?[ -]only\b|\bonly (?:\w+ )?adults\b": "adults; no children",
        r"\b(?:cannot|can'?t|won'?t|(?:do|does|did|is|are)n ?t)\b": "do not",
        r"n't\b": " not",
        r"\bnot (?:free|complimentary)\b(?! (?!at|for|here|of|to|in|on|and|but)\w)": "fee",
        r"\b(?:costs?|pay|charges?) nothing\b": "free",
        r"\b(?:no|never|none|neither|nor|nothing|nowhere|unable|lacks?)\b": "not",
        r"\bnot (?:an? )?not\b": "",
        rf"\bnot (?:(?:\w+ly )?{_PROHIBITION_REGEX}|(?:\w+ ){{0,3}}restrict\w*)\b": "allowed",
        rf"\b{_PROHIBITION_REGEX}\b": "not allowed",
        r"\bnot (?:more|less|later|earlier|bigger|larger|heavier) than\b": "",
        rf"\b(?:not|without|free of) (?:\w+ ){{0,2}}{_FEE_REGEX}\b|\bcomplimentary\b"
        r"|\bincluded in the (?:\w+ )?(?:price|rate)\b": "free",
        rf"\b{_FEE_REGEX}\b|\b(?:have|need) to pay\b(?! (?:with|by|in)\b)|\bpay (?:extra|more)\b"
        r"|[$£€](?= ?\d)|\b(?:dollars|pounds|usd|gbp|paid)\b": "fee ",
        r"\b(?:need(?:s|ed)?|require[sd]?|necessary|must|(?:have|has) to|mandatory)\b": "need",
        r"\b(?:if|as long as|unless|in case) \w+(?:(?! (?:then|there|you|we|they) )[^,;])*": ";",
    }.items()
]
_CLAUSE_BOUNDARY_PATTERN = re.compile(
    r";| - |\b(?:but|however|although|though|because|since|otherwise|except|so|which|that is)\b"
    r"|(?:,| and) (?=(?:as|i|you|we|they|it|there|not)\b)"
    rf"| and (?={AUXILIARY_REGEX}\b)|\b(?=with not\b|without\b)"
)
_HEDGE_PATTERN = re.compile(
    r"\bnot (?:\w+ ){0,2}(?:know|sure|idea|information|info|say|stated?|specif(?:y|ied)|mention)"
    r"|\b(?:unknown|unclear|unsure|depends|var(?:y|ies)|might)\b|^(?:maybe|perhaps)\b"
)
_AVAILABILITY_PATTERN = re.compile(
    r"(?:allow|offer|accept|permit|serve|provide)\w*|available|has|have|there|can"
)
_VERB_PATTERN = re.compile(f"{AUXILIARY_REGEX}|{_AVAILABILITY_PATTERN.pattern}")
# For these questions, speakers use both "yes" and "no" with the same meaning.
_AMBIGUOUS_QUESTION_PATTERN = re.compile(
    r"n't\b|\b(?:not|restrict\w*|limits?|mind|difference|problem|issue)\b(?<!or not)"
)
_CARD_BRAND_PATTERN = re.compile(r"\b(?:am(?=ex|erican express)|visa|master(?= ?card)|discover)")
_WORD_PATTERN = re.compile(r"\w+")
# What a question asks, in order of priority: "Is it free?", "Is there a fee?", "Is it forbidden?"
# and "Do I need to?". The predicate of any other question, such as "Is there ...?", is "".
_PREDICATES = ("free", "fee", "not", "need")
_MIN_RESTATED_STEMS = 2  # A reply restates the knowledge if it has these, besides the question's.


class _Clause(NamedTuple):
    topic_stems: frozenset[str]
    words: frozenset[str]  # After `_normalize_text`.

    @property
    def is_negated(self) -> bool:
        return "not" in self.words

    @property
    def has_cost(self) -> bool | None:
        """None if the clause does not mention cost."""
        if "free" in self.words:
            return self.is_negated
        return not self.is_negated if "fee" in self.words else None

    def contains_word(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, self.words))


class ExpectedAnswer(NamedTuple):
    """The answer that a knowledge text gives to a yes/no question."""

    polarity: bool  # True for yes.
    predicate: str  # One of `_PREDICATES`, or "".
    question_stems: frozenset[str]
    knowledge_stems: frozenset[str]
    has_negation: bool


def infer_expected_answer(
    question: str, knowledge: str, faq_question: str = ""
) -> ExpectedAnswer | None:
    """Returns the answer to `question`, or None if `knowledge` is silent, hedged or inconsistent.

    `faq_question` is the yes/no question of the FAQ entry whose answer is `knowledge`, or "".
    """
    card_brands = set(_CARD_BRAND_PATTERN.findall(knowledge.lower()))
    if card_brands and not card_brands.issuperset(_CARD_BRAND_PATTERN.findall(question)):
        return None
    if _AMBIGUOUS_QUESTION_PATTERN.search(question):
        return None
    predicate = _get_predicate(question)
    question_stems = extract_topic_stems(_normalize_text(question))
    explicit_polarities, clauses = _parse_clauses(knowledge)
    if faq_question and _get_predicate(faq_question) != predicate:
        explicit_polarities = set()  # That yes or no answers a different question.
    relevant = _select_relevant_clauses(clauses, predicate, question_stems)
    if faq_question and not relevant and not _HEDGE_PATTERN.search(_normalize_text(knowledge)):
        # An FAQ entry may use different words than the user.
        relevant = [
            clause
            for clause in _drop_restrictive_clauses(clauses[:1])
            if clause.is_negated or clause.contains_word(_AVAILABILITY_PATTERN)
        ]
    clause_polarities = _collect_polarities(relevant, predicate)
    polarities = explicit_polarities or clause_polarities
    if len(polarities) != 1:
        return None
    (polarity,) = polarities
    if clause_polarities == {not polarity}:
        return None
    knowledge_stems = extract_topic_stems(f"{faq_question} {knowledge}")
    has_negation = any(clause.is_negated for clause in clauses)
    return ExpectedAnswer(polarity, predicate, question_stems, knowledge_stems, has_negation)


def matches_expected_answer(reply: str, expected: ExpectedAnswer) -> bool:
    """Returns whether `reply` has the `expected` polarity and not also the opposite one."""
    explicit_polarities, clauses = _parse_clauses(reply)
    if False in explicit_polarities:
        clauses = _drop_restrictive_clauses(clauses)
    relevant = _select_relevant_clauses(
        clauses, expected.predicate, expected.question_stems, expected.knowledge_stems
    )
    answers = [clause for clause in relevant if clause.topic_stems == relevant[0].topic_stems]
    # An elliptical answer, such as "They do."
    answers += [c for c in clauses[:1] if not c.topic_stems and c.contains_word(_VERB_PATTERN)]
    if polarities := explicit_polarities | _collect_polarities(answers, expected.predicate):
        return polarities == {expected.polarity}
    # "You would have to buy a new ticket" has no polarity, and is correct if the knowledge says so.
    claims = extract_claims(reply)
    new_stems = expected.knowledge_stems - expected.question_stems
    return (
        not expected.predicate
        and any(clause.is_negated for clause in clauses) == expected.has_negation
        and not _HEDGE_PATTERN.search(_normalize_text(claims))
        and len(extract_topic_stems(claims) & new_stems) >= _MIN_RESTATED_STEMS
    )


def states_no_cost(text: str) -> bool:
    """Returns whether a clause of `text` says that something is free of charge."""
    _, clauses = _parse_clauses(text)
    return any(clause.has_cost is False for clause in clauses)


def _normalize_text(text: str) -> str:
    text = text.lower()
    for pattern, replacement in _NORMALIZATION_RULES:
        text = pattern.sub(replacement, text)
    return text


def _get_predicate(question: str) -> str:
    words = _WORD_PATTERN.findall(_normalize_text(question))
    return next((predicate for predicate in _PREDICATES if predicate in words), "")


def _parse_clauses(text: str) -> tuple[set[bool], list[_Clause]]:
    """Returns the explicit polarities of `text`, and its clauses that are not hedged."""
    explicit_polarities, sentences = parse_statements(text)
    clauses = [
        _Clause(extract_topic_stems(part), words)
        for sentence in sentences
        for part in _CLAUSE_BOUNDARY_PATTERN.split(_normalize_text(sentence))
        if (words := frozenset(_WORD_PATTERN.findall(part))) and not _HEDGE_PATTERN.search(part)
    ]
    return explicit_polarities, clauses


def _drop_restrictive_clauses(clauses: list[_Clause]) -> list[_Clause]:
    """A clause such as "only folding bikes" is consistent with both yes and no."""
    return [clause for clause in clauses if "only" not in clause.words]


def _select_relevant_clauses(
    clauses: list[_Clause],
    predicate: str,
    question_stems: frozenset[str],
    knowledge_stems: frozenset[str] = frozenset(),
) -> list[_Clause]:
    """Returns the clauses with a polarity that have the highest overlap with the question."""
    cost_clauses = [clause for clause in clauses if clause.has_cost is not None]
    if predicate in ("free", "fee") and cost_clauses:
        return cost_clauses
    clauses = [clause for clause in clauses if _get_polarity(clause, predicate) is not None]
    overlaps = [
        (len(clause.topic_stems & question_stems), bool(clause.topic_stems & knowledge_stems))
        for clause in clauses
    ]
    max_overlap = max(overlaps, default=None)
    return [
        clause
        for clause, overlap in zip(clauses, overlaps, strict=True)
        if overlap == max_overlap and any(overlap)
    ]


def _collect_polarities(clauses: list[_Clause], predicate: str) -> set[bool]:
    polarities = (_get_polarity(clause, predicate) for clause in clauses)
    return {polarity for polarity in polarities if polarity is not None}


def _get_polarity(clause: _Clause, predicate: str) -> bool | None:
    if predicate == "fee":
        return clause.has_cost
    if predicate == "free":
        return not (clause.is_negated or clause.has_cost)
    if ("need" in clause.words) != (predicate == "need"):
        return None  # "You need not book" does not say whether booking is possible.
    return clause.is_negated == (predicate == "not")
