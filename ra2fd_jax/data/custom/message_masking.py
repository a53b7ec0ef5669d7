"""Rewrites one message without its personal details, except those that the knowledge holds."""

import bisect
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ra2fd_jax.data.custom import personal_details, personal_names
from ra2fd_jax.data.custom.personal_details import ACCOUNT, NAME, REPLACEMENTS, Detail
from ra2fd_jax.data.custom.personal_names import WORD, Name
from ra2fd_jax.data.records import Snippet

# A name that addresses the recipient. It is deleted, and the rest of its sentence is kept.
VOCATIVE = "vocative"
_SENTENCE_END = re.compile(
    r"(?<![.!?])(?<!\b(?:mr|ms|dr|nr))(?<!\b(?:mrs|tel|ref|e\.g|i\.e))(?!(?<=\bno)\. ?[#\d])"
    r"[.!?]++[\"')\u201d]?\s++|[\n\u3002\uff01\uff1f]\s*+",
    re.IGNORECASE,
)
_ABBREVIATION_END = re.compile(
    r"(?<=\b(?:m[rsx]|dr)\. )|(?<=\bmrs\. )|(?<=\bprof\. )|(?<=\b\w\. )", re.I
)
_PROPER_NOUN = re.compile(r"(?<=[a-z,] )[^\W\da-z_][\w'-]*+(?: [^\W\da-z_][\w'-]*+)*+")
# A shorter number elsewhere in a dialogue may be a price or a year.
_MIN_REPEATED_NUMBER_LENGTH = 5


class PublicText:
    """The details and words of some snippets. Each index is built on its first use."""

    def __init__(self, snippets: Sequence[Snippet]) -> None:
        self._snippets = snippets

    @functools.cached_property
    def keys(self) -> frozenset[str]:
        """The `Detail.key` of every address and number."""
        return frozenset(key for text in self._texts for key in personal_details.collect_keys(text))

    @functools.cached_property
    def words(self) -> frozenset[str]:
        """The casefolded vocabulary."""
        tokens = {token for text in self._texts for token in text.casefold().split()}
        return frozenset(WORD.findall(" ".join(tokens)))

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """Complete names only: "Ashley Hotel" does not make a customer's "Ashley" public."""
        names = {name for text in self._texts for name in _PROPER_NOUN.findall(text)}
        names.update(snippet.entity for snippet in self._snippets)
        return frozenset(map(str.casefold, names))

    @functools.cached_property
    def _texts(self) -> set[str]:
        texts = {text for s in self._snippets for text in (s.question, s.answer, s.entity)}
        passages = {snippet.passage for snippet in self._snippets if snippet.passage}
        return texts.union(" ".join([passage.title, *passage.spans]) for passage in passages)


class DetailFinder:
    """Finds the details of a message that are in none of `public_texts`."""

    def __init__(self, *public_texts: PublicText) -> None:
        self._public_texts = public_texts
        self.find_details = functools.cache(self._find_details)  # Histories repeat their messages.

    def _find_details(self, text: str, from_user: bool, request: str = "") -> tuple[Detail, ...]:
        """`request` is the agent's message that a user's `text` answers."""
        text, request = map(personal_details.normalize_separators, (text, request))
        details = personal_details.find_details(text)
        names = list(personal_names.find_names(text, from_user, self._is_public_word))
        if request:
            details += personal_details.find_requested_numbers(request, text)
            names += personal_names.find_requested_name(request, text, self._is_public_word)
        # Merges overlaps before filtering, so that no part of a public number counts as a detail.
        details = personal_details.remove_overlaps([*details, *map(_convert_name, names)])
        return tuple(detail for detail in details if not self._is_public(detail))

    def index_words(self, details: Iterable[Detail]) -> dict[str, Detail]:
        """Maps each word by which a dialogue may repeat one of `details` to that detail."""
        index: dict[str, Detail] = {}
        for detail in details:
            if detail.kind in (NAME, VOCATIVE):
                index |= {word: detail for word in detail.key.split() if len(word) > 1}
            elif detail.kind == ACCOUNT and len(detail.key) >= _MIN_REPEATED_NUMBER_LENGTH:
                index[detail.key] = detail
        return index

    def find_repeats(self, text: str, word_index: Mapping[str, Detail]) -> Iterator[Detail]:
        """Yields the mentions in `text` of the details in `word_index`."""
        text = personal_details.normalize_separators(text)
        mentions: list[Detail] = []
        for word in WORD.finditer(text):
            detail = word_index.get(word[0].casefold())
            if not (detail or word[0].isalpha()):
                detail = word_index.get(personal_details.normalize_identifier(word[0]))
            if not detail:
                continue
            start, end = word.span()
            if detail.kind == ACCOUNT:
                yield detail._replace(start=start, end=end)
                continue
            if mentions and text[mentions[-1].end : start] == " ":  # A first name and a surname.
                start = mentions.pop().start
            mentions.append(Detail(NAME, start, end, detail.key))
        for mention in mentions:
            if name := self._classify_mention(text, mention):
                yield name

    def _classify_mention(self, text: str, mention: Detail) -> Detail | None:
        """Returns None where the words of a name may have their ordinary meaning."""
        _, start, end, _ = mention
        words, prefix = text[start:end], text[max(start - 2, 0) : start]
        if prefix == ", " and text[end : end + 1] in ",.!?" and words[0].isupper():
            return mention._replace(kind=VOCATIVE, start=start - 2)
        follows_title = _ABBREVIATION_END.match(text, start)  # "Mr. " does not end a sentence.
        if prefix in ("", ". ", "! ", "? ") and not follows_title and text.startswith(", ", end):
            return mention._replace(kind=VOCATIVE, end=end + 2)
        is_word = words.casefold() in personal_names.COMMON_WORDS or self._is_public_word(words)
        if is_word:
            return None
        start, end = personal_names.expand_name(text, start, end, self._is_public_word)
        return mention._replace(start=start, end=end)

    def _is_public_word(self, word: str) -> bool:
        return any(word.casefold() in public.words for public in self._public_texts)

    def _is_public(self, detail: Detail) -> bool:
        is_name = detail.kind in (NAME, VOCATIVE)
        return any(detail.key in (p.names if is_name else p.keys) for p in self._public_texts)


def mask_user_message(text: str, details: Sequence[Detail]) -> str:
    """Replaces each of `details` with plain words. The result is never blank."""
    spans = ((d.start, d.end, REPLACEMENTS.get(d.kind, "")) for d in details)
    return personal_details.replace_spans(text, spans).strip() or REPLACEMENTS[NAME]


def mask_agent_message(text: str, details: Sequence[Detail]) -> str:
    """Deletes vocatives, and each sentence with another detail. Nothing is ever inserted.

    Returns "" if sentences were deleted and no more than a greeting is left.
    """
    boundaries = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    deletions = []
    for detail in details:
        if detail.kind != VOCATIVE:
            start = boundaries[bisect.bisect_right(boundaries, detail.start) - 1]
            end = boundaries[bisect.bisect_left(boundaries, detail.end)]
            detail = detail._replace(start=start, end=end)
        deletions.append(detail)
    spans = ((d.start, d.end, "") for d in personal_details.remove_overlaps(deletions))
    masked = personal_details.replace_spans(text, spans).strip()
    lost_sentence = any(detail.kind != VOCATIVE for detail in details)
    is_empty = lost_sentence and not WORD.search(personal_names.GREETING.sub("", masked))
    return "" if is_empty else masked


def _convert_name(name: Name) -> Detail:
    key = " ".join(name.words).casefold()
    return Detail(VOCATIVE if name.is_greeted else NAME, name.start, name.end, key)
