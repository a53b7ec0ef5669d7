"""Determines the entity of a question from its own names, or from those in earlier utterances."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ra2fd_jax.answering.resolution.name_finder import GENERIC_NOUNS, Name, NameKind
from ra2fd_jax.answering.word_lists import VENUE_NOUNS
from ra2fd_jax.data.entities import normalize_words

MAX_NAMES = 5  # Per utterance. Earlier ones are ignored.


class Scope(NamedTuple):
    """The entity that a question is about.

    Attributes:
        entities: The known entities that it may be. Empty if none is named or if `is_unknown`.
        is_unknown: Whether the FAQ does not have the entity.
        is_carried: Whether it comes from an earlier turn. With no `entities`, the dialogue has
            a subject that could not be identified.
    """

    entities: tuple[str, ...] = ()
    is_unknown: bool = False
    is_carried: bool = False


class Dialogue:
    """Finds the names in the earlier utterances of `texts`, only as far back as is needed.

    `texts` are newest first, so an index is an age. `domains` has the domain of each entity, and
    `negated_entities` are those that the last utterance rejects.
    """

    def __init__(
        self,
        texts: list[str],
        find_names: Callable[[str], list[Name]],
        domains: Mapping[str, str],
        negated_entities: set[str],
    ) -> None:
        self.texts, self._find_names, self._domains = texts, find_names, domains
        self._negated_entities = set(negated_entities)
        self._has_incidental_name = False
        self._earlier_names: list[list[Name]] = []

    def resolve_names(self, names: Sequence[Name]) -> Scope:
        """Returns the scope of a question with `names`, which may be empty."""
        if not self._domains:
            return Scope()
        scopes = [self._resolve_name(name, 0) for name in names[-MAX_NAMES:]]
        scope = _merge_scopes(scopes) or self._find_carried_scope()
        if scope is None and len(self._domains) == 1:
            return Scope(tuple(self._domains), is_carried=True)
        return scope or Scope(is_carried=self._has_incidental_name)

    def _find_carried_scope(self) -> Scope | None:
        for age, names in self._iterate_earlier_names(0):
            scopes = [self._resolve_name(name, age) for name in names[-MAX_NAMES:]]
            if scope := _merge_scopes(scopes):
                return scope._replace(is_carried=True)
        return None

    def _resolve_name(self, name: Name, age: int) -> Scope | None:
        """A short name or a noun refers to the last name before utterance `age` that it fits."""
        if name.kind in (NameKind.FULL, NameKind.UNCERTAIN):
            return Scope(name.entities, is_unknown=not name.entities)
        for _, names in self._iterate_earlier_names(age):
            antecedents = [n for n in names[-MAX_NAMES:] if self._is_antecedent(n, name)]
            scopes = [Scope(n.entities, not n.entities, is_carried=True) for n in antecedents]
            if scope := _merge_scopes(scopes):
                return scope
        if name.entities:
            return Scope(name.entities)
        # After the "Maple Inn", "the zoo" is another entity.
        has_other_noun = any(n.words & VENUE_NOUNS for names in self._earlier_names for n in names)
        is_other_venue = has_other_noun and age == 0 and not name.words <= GENERIC_NOUNS
        return Scope(is_unknown=True) if is_other_venue else None

    def _is_antecedent(self, earlier: Name, name: Name) -> bool:
        if earlier.kind == NameKind.NOUN:
            return False
        entity_words = {word for entity in earlier.entities for word in normalize_words(entity)}
        words = earlier.words | entity_words
        if name.words <= words or name.kind == NameKind.SHORT:
            return name.words <= words
        domains = {self._domains[entity].lower() for entity in earlier.entities} - {""}
        if name.words <= GENERIC_NOUNS:
            return not domains & GENERIC_NOUNS or bool(domains & name.words)
        # "The museum" may be an entity whose name does not say what it is.
        noun_domains = {self._domains[e].lower() for e in name.entities[:MAX_NAMES]}
        return words.isdisjoint(VENUE_NOUNS) and (not domains or bool(domains & noun_domains))

    def _iterate_earlier_names(self, start_age: int) -> Iterator[tuple[int, list[Name]]]:
        """Yields the age and the names of each utterance before `start_age`, newest first."""
        for age in range(start_age + 1, len(self.texts)):
            if age > len(self._earlier_names):
                names = self._find_names(self.texts[age])
                self._negated_entities.update(e for n in names if n.is_negated for e in n.entities)
                self._has_incidental_name |= bool(names)
                names = [name for name in names if not self._is_excluded(name, age)]
                self._earlier_names.append(keep_highest_kind(names))
            yield age, self._earlier_names[age - 1]

    def _is_excluded(self, name: Name, age: int) -> bool:
        is_rejected = name.entities and self._negated_entities.issuperset(name.entities)
        # An agent also mentions streets and landmarks, which do not change the subject.
        is_incidental = name.kind == NameKind.NOUN or not (name.entities or name.is_introduced)
        return bool(name.is_negated or is_rejected or (age % 2 == 1 and is_incidental))


def _merge_scopes(scopes: Sequence[Scope | None]) -> Scope | None:
    """An unknown entity prevails if it is named last."""
    resolved = [scope for scope in scopes if scope is not None]
    if not resolved or resolved[-1].is_unknown:
        return resolved[-1] if resolved else None
    entities = tuple(dict.fromkeys(entity for scope in resolved for entity in scope.entities))
    return Scope(entities, is_carried=all(scope.is_carried for scope in resolved))


def keep_highest_kind(names: list[Name]) -> list[Name]:
    """Drops the names that are less certain than others in the same utterance."""
    highest_kind = max((name.kind for name in names), default=None)
    return [name for name in names if name.kind == highest_kind]
