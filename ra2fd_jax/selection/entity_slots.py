"""Delexicalization: a question with a slot instead of its entity's name applies to any entity."""

import random
import re
from collections.abc import Sequence

from ra2fd_jax.data.entities import Entities, contains_name, replace_mentions

ENTITY_SLOT = "{entity}"

_SLOT_REGEX = rf"(?:\bthe )?{re.escape(ENTITY_SLOT)}"
_SLOT_PATTERN = re.compile(_SLOT_REGEX, re.IGNORECASE)
_LOCATIVE_PATTERN = re.compile(
    rf" (?:at|in|to|into|inside) {_SLOT_REGEX}(?!['\u2019]s)", re.IGNORECASE
)
_POSSESSIVE_PATTERN = re.compile(rf"{_SLOT_REGEX}['\u2019]s\b", re.IGNORECASE)
_DOES_SUBJECT_PATTERN = re.compile(rf"\bdoes {_SLOT_REGEX}", re.IGNORECASE)
_ATTRIBUTIVE_PATTERN = re.compile(rf"\b(my|our|a) {re.escape(ENTITY_SLOT)} (?=\w)")
_GENERIC_NOUNS_REGEX = "place|site|location|property|establishment"
# Thresholds on `Mention.coverage_by_entity`.
_MIN_MENTION_COVERAGE = 0.45
_MAX_UNKNOWN_NAME_COVERAGE = 0.7


def replace_entity_with_slot(text: str, entity: str, entities: Entities) -> str:
    """Replaces each mention of `entity`, with any preceding "the", by `ENTITY_SLOT`."""
    mentions = (
        mention
        for mention in entities.find_mentions(text)
        if mention.coverage_by_entity.get(entity, 0) >= _MIN_MENTION_COVERAGE
    )
    text = " ".join(replace_mentions(text, mentions, ENTITY_SLOT).split())
    return _SLOT_PATTERN.sub(ENTITY_SLOT, text)


def remove_attributive_slot(question: str) -> str:
    """Turns "my {entity} password" into "my password", since no pronoun can stand there."""
    return _ATTRIBUTIVE_PATTERN.sub(r"\1 ", question)


def replace_generic_nouns_with_slot(question: str, domain: str) -> str:
    """Replaces phrases such as "this hotel", which would make all hotel questions embed alike."""
    nouns = "|".join(filter(None, (re.escape(domain), _GENERIC_NOUNS_REGEX)))
    question = re.sub(rf"(?i){_SLOT_REGEX} (?:{nouns})\b", ENTITY_SLOT, question)
    return re.sub(rf"(?i)\b(?:this|the|your|that) (?:{nouns})\b(?!-)", ENTITY_SLOT, question)


def neutralize_slot(question: str) -> str:
    """Removes the slot or replaces it with "it" or "the", for input to a model."""
    question = _POSSESSIVE_PATTERN.sub("the", _LOCATIVE_PATTERN.sub("", question))
    return _SLOT_PATTERN.sub("it", question)


def replace_slot_with_anaphora(question: str, domain: str, rng: random.Random) -> str:
    """Rephrases `question` for a dialogue in which the entity has already been mentioned."""
    determiner = rng.choice(["the", "this", "that"])
    noun_phrase = f"{determiner} {rng.choice([domain or 'place', 'place'])}"
    question = _POSSESSIVE_PATTERN.sub(rng.choice(["their", "its"]), question)
    locatives = [" there", "", f" at {noun_phrase}"]
    question = _LOCATIVE_PATTERN.sub(lambda _: rng.choice(locatives), question)
    if rng.random() < 0.5:
        question = _DOES_SUBJECT_PATTERN.sub(lambda match: f"{match[0][:2]} they", question)
    return _SLOT_PATTERN.sub(lambda _: rng.choice(["it", noun_phrase]), question)


def list_name_variants(entity: str, entities: Entities) -> list[str]:
    """Returns the name `entity`, then its unambiguous prefixes from longest to shortest."""
    words = entity.split()
    prefixes = (" ".join(words[:count]) for count in range(len(words) - 1, 0, -1))
    return [entity, *(p for p in prefixes if _is_unambiguous_name(p, entity, entities))]


def generate_random_name(model_name: str, words: Sequence[str], rng: random.Random) -> str:
    """Returns a name made of random `words`, often with the last words of `model_name`.

    Such names teach a student that a suffix such as "Inn" does not identify an entity.
    """
    suffix = model_name.split()[1:][-rng.randint(1, 2) :]
    suffix = suffix if rng.random() < 0.6 else []
    word_count = rng.choice([1, 1, 2] if suffix else [1, 2, 2, 3])
    return " ".join([*(rng.choice(words).title() for _ in range(word_count)), *suffix])


def matches_known_entity(name: str, entities: Entities) -> bool:
    """Returns whether `name` covers over 70% of the name of one of `entities`."""
    return any(
        max(coverages.values()) > _MAX_UNKNOWN_NAME_COVERAGE
        for coverages in _find_name_coverages(name, entities)
    )


def _find_name_coverages(name: str, entities: Entities) -> list[dict[str, float]]:
    # After "at", a capital letter marks a name and not the start of a sentence.
    return [mention.coverage_by_entity for mention in entities.find_mentions(f"at {name}")]


def _is_unambiguous_name(name: str, entity: str, entities: Entities) -> bool:
    if any(contains_name(name.split()[-1], word) for word in ("and", "of", "on", "at")):
        return False
    coverages = _find_name_coverages(name, entities)
    return [*map(set, coverages)] == [{entity}] and coverages[0][entity] >= _MIN_MENTION_COVERAGE
