"""Resolves the snippets that a turn cites, from an id or from the knowledge text."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping

from ra2fd_jax.data.entities import contains_name, normalize_words
from ra2fd_jax.data.records import Passage, Snippet, Turn
from ra2fd_jax.errors import InputError


class CitationIndex:
    """Looks up `snippets` by their answer or passage."""

    def __init__(self, snippets: Iterable[Snippet]) -> None:
        groups: dict[str | Passage, list[Snippet]] = collections.defaultdict(list)
        for snippet in snippets:
            groups[snippet.answer].append(snippet)
            if snippet.passage:
                groups[snippet.passage].append(snippet)
        self._groups = {content: _DuplicateGroup(group) for content, group in groups.items()}

    def add_citations(self, turn: Turn, answer: str) -> Turn:
        """Sets `cited` and `subject` from the snippets with the turn's passage, or with `answer`.

        If the history mentions the entities of some of these snippets, only those are cited.
        """
        group = self._groups.get(turn.passage or answer) or self._groups.get(answer)
        if group is None:
            return turn
        if mentioned := group.find_mentioned_snippets("\n".join(turn.history)):
            return dataclasses.replace(turn, cited=mentioned, subject=_get_sole_entity(mentioned))
        return dataclasses.replace(turn, cited=group.snippets, subject=group.subject)


def get_snippet_by_id(
    snippet_id: str, source_location: str, snippets_by_id: Mapping[str, Snippet], file_name: str
) -> Snippet | None:
    """Returns the snippet that a row's "knowledge_id" refers to, or None if `snippet_id` is empty.

    Raises:
        InputError: If `snippets_by_id`, which was read from `file_name`, lacks the id.
    """
    if snippet_id and snippet_id not in snippets_by_id:
        cause = f"{file_name} has no such id" if snippets_by_id else f"there is no {file_name}"
        raise InputError(f'{source_location}: "knowledge_id" is "{snippet_id}", but {cause}.')
    return snippets_by_id.get(snippet_id)


def resolve_citations(
    turn: Turn, labelled_snippet: Snippet | None, citation_index: CitationIndex
) -> Turn:
    """Sets `turn.cited` from its choices, else `labelled_snippet`, else `citation_index`."""
    if labelled_snippet:
        turn = dataclasses.replace(turn, cited=(labelled_snippet,), subject=labelled_snippet.entity)
    if turn.choices:  # Nothing else can be retrieved for this turn.
        answer = labelled_snippet.answer if labelled_snippet else turn.knowledge
        uncited_turn = dataclasses.replace(turn, cited=())
        cited_turn = CitationIndex(turn.choices).add_citations(uncited_turn, answer)
        return dataclasses.replace(cited_turn, subject=turn.subject or cited_turn.subject)
    return turn if labelled_snippet else citation_index.add_citations(turn, turn.knowledge)


class _DuplicateGroup:
    """Snippets with equal content, indexed by entity name because there can be thousands."""

    def __init__(self, snippets: list[Snippet]) -> None:
        self.snippets = tuple(snippets)
        self.subject = _get_sole_entity(snippets)
        word_sets = [_get_required_words(snippet.entity) for snippet in snippets]
        word_counts = collections.Counter(word for words in word_sets for word in words)
        self._by_rarest_word = collections.defaultdict(list)
        for index, words in enumerate(word_sets):
            if words:
                self._by_rarest_word[min(words, key=word_counts.__getitem__)].append((index, words))

    def find_mentioned_snippets(self, text: str) -> tuple[Snippet, ...]:
        if len(self.snippets) == 1 or not self._by_rarest_word:
            return ()  # There is nothing to disambiguate.
        text_words = set(normalize_words(text))
        indices = sorted(
            index
            for word in text_words
            for index, required_words in self._by_rarest_word.get(word, ())
            if required_words <= text_words
        )
        candidates = (self.snippets[index] for index in indices)
        return tuple(snippet for snippet in candidates if contains_name(text, snippet.entity))


def _get_required_words(name: str) -> set[str]:
    """Returns the words that every text that contains `name` must contain."""
    words = set(normalize_words(name))
    return words - {"the"} or words


def _get_sole_entity(snippets: Iterable[Snippet]) -> str:
    entities = {snippet.entity for snippet in snippets}
    return entities.pop() if len(entities) == 1 else ""
