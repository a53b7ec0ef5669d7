"""Generates a dialogue history that ends with a given question.

The order of the calls to `rng` determines the training data, so changing it changes results.
"""

import functools
import random
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ra2fd_jax.data.entities import Entities, normalize_words
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.metrics.english.questions import extract_topic_stems
from ra2fd_jax.selection import entity_slots
from ra2fd_jax.selection.entity_slots import ENTITY_SLOT
from ra2fd_jax.synthesis import dialogue_templates as templates
from ra2fd_jax.synthesis.word_substitution import extract_content_words

History = tuple[str, ...]

_MAX_CONTEXT_CHARACTERS = 200  # Longer context utterances add cost but no training signal.
_PLACEHOLDER_PATTERN = re.compile(r"\{(entity|~word|~topic|~number|~other)\}")
_NAME_SLOT_PATTERN = re.compile(r"\{(entity|previous)\}")
_YES_NO_QUESTION_PATTERN = re.compile(
    r"(do|does|is|are|can|will) (they|it|there|i|you|we|\{entity\}) (.*)\?", re.IGNORECASE
)


class _Exchange(NamedTuple):
    """An entry as an earlier question and answer, with a slot for its entity."""

    question: str
    answer: str
    topic_stems: frozenset[str]


class DialogueGenerator:
    """Fills in `dialogue_templates` with the entities and entries of a knowledge base.

    Args:
        snippets: The knowledge base.
        histories: Real dialogue histories, whose utterances are reused to introduce an entity.
        words: Common words, for placeholders and random names.
        refusal: The reply to an unanswerable question, which may also occur as context.
    """

    def __init__(
        self,
        snippets: Sequence[Snippet],
        histories: Iterable[History],
        words: Sequence[str],
        refusal: str,
    ) -> None:
        self._entities, self._words = Entities(snippets), words or ["other"]
        self._entity_names = sorted({snippet.entity for snippet in snippets} - {""})
        self._name_variants = {
            name: entity_slots.list_name_variants(name, self._entities)
            for name in self._entity_names
        }
        self._generic_agent_utterances = (*templates.AGENT_GENERIC_UTTERANCES, refusal)
        self._exchanges = [
            self._make_exchange(snippet)
            for snippet in snippets
            if max(len(snippet.question), len(snippet.answer)) <= _MAX_CONTEXT_CHARACTERS
        ]
        self._topic_words = [
            word.lower()
            for exchange in self._exchanges
            for word in extract_content_words(exchange.question)
        ] or ["other"]
        self._real_introductions = [*filter(None, map(self._extract_introduction, histories))]

    @property
    def requires_entity_name(self) -> bool:
        """Whether a question that mentions no entity is ambiguous."""
        return len(self._entity_names) > 1

    def generate_history(
        self, snippet: Snippet, question: str, rng: random.Random, entity_name: str
    ) -> History:
        """Returns a history that ends with a variant of `question`, which is about `snippet`.

        The history calls the entity `entity_name`, or mentions no entity if that is empty.
        """
        variant = _maybe_make_indirect(question, rng)
        layout_draw = rng.random()
        anaphoric_question = entity_slots.replace_slot_with_anaphora(variant, snippet.domain, rng)
        exchange = self._sample_exchange(f"{snippet.question} {question}", rng)
        if not entity_name:
            context = self._sample_generic_context(exchange, rng)
            final_utterance = _add_prefix_and_suffix(anaphoric_question, rng)
        elif layout_draw < 0.45:  # The question mentions the entity.
            if layout_draw < 0.06:
                context = [_sample_distractor(rng)]
            else:
                context = self._sample_generic_context(exchange, rng)
            final_utterance = _add_prefix_and_suffix(_ensure_entity_slot(variant, rng), rng)
        elif layout_draw < 0.5:  # The user chooses among entities that the agent lists.
            context = [rng.choice(templates.AGENT_ALTERNATIVES)]
            final_utterance = f"{rng.choice(templates.USER_ENTITY_MENTIONS)} {anaphoric_question}"
        else:  # Only the context mentions the entity.
            context = self._sample_introduction(exchange, rng)
            final_utterance = _add_prefix_and_suffix(anaphoric_question, rng)
        if context and rng.random() < 0.5:
            context = [*context[:-1], f"{context[-1]} {rng.choice(templates.TOPIC_DISTRACTORS)}"]
        history = [
            self._fill_placeholders(text, entity_name, snippet.entity, rng)
            for text in (*context, final_utterance)
        ]
        if rng.random() < 0.08:  # Imitates speech transcripts and casual typing.
            history = [re.sub(r"[.,?!](?!\w)", "", text.lower()) or text for text in history]
        return tuple(history)

    def generate_switch_history(
        self, question: str, previous: Snippet, rng: random.Random, entity_name: str
    ) -> History:
        """Returns `question` about the entity of `previous`, its answer, and "What about X?".

        X is `entity_name`. If `previous` has no short answer, the reply is a generic one.
        """
        previous_name = self.sample_entity_name(previous, rng)
        first_utterance = _ensure_entity_slot(question, rng).replace(ENTITY_SLOT, previous_name)
        reply = previous.answer
        if not 0 < len(reply) <= _MAX_CONTEXT_CHARACTERS:
            template = rng.choice(self._generic_agent_utterances)
            reply = self._fill_placeholders(template, previous_name, previous.entity, rng)
        switch = _fill_names(rng.choice(templates.ENTITY_SWITCHES), entity_name, previous_name)
        return first_utterance, reply, switch

    def generate_negation_history(
        self, snippet: Snippet, question: str, other: Snippet, rng: random.Random, entity_name: str
    ) -> History:
        """Returns an utterance that rejects the entity of `other`, and asks about `entity_name`."""
        other_name = self.sample_entity_name(other, rng)
        negation = _fill_names(rng.choice(templates.ENTITY_NEGATIONS), entity_name, other_name)
        question = entity_slots.replace_slot_with_anaphora(question, snippet.domain, rng)
        return (f"{negation} {question}",)

    def sample_recombined_name(self, snippet: Snippet, rng: random.Random) -> str:
        """Returns the name of `snippet`'s entity with the last word of another, or a random name.

        The result neither contains a known name nor is part of one.
        """
        *words, last_word = snippet.entity.split()
        suffix = rng.choice(self._entity_names).split()[-1]
        name = " ".join([*words, suffix])
        key = tuple(normalize_words(name))
        full_names, name_parts = self._normalized_names
        is_known = key in name_parts or not full_names.isdisjoint(_list_ngrams(key))
        # Users call the Maple Inn the "Maple Hotel".
        is_synonym = suffix.casefold() in (snippet.domain.casefold(), last_word.casefold())
        return self.sample_unknown_name(rng) if is_known or is_synonym or not words else name

    def sample_unknown_name(self, rng: random.Random) -> str:
        """Returns a random name, resampled once if it matches an entity of the knowledge base."""
        model_name = rng.choice(self._entity_names or [""])
        name = entity_slots.generate_random_name(model_name, self._words, rng)
        if entity_slots.matches_known_entity(name, self._entities):
            return entity_slots.generate_random_name("", self._words, rng)
        return name

    def sample_entity_name(
        self, snippet: Snippet, rng: random.Random, excluded_entities: Sequence[str] = ()
    ) -> str:
        """Returns what a user calls the entity of `snippet`, or "" to mention none.

        `excluded_entities` are those for which a different entry answers the question.
        """
        if not snippet.entity:
            # An entry with neither entity nor domain applies to every entity.
            if self._entity_names and not snippet.domain and rng.random() < 0.4:
                name = rng.choice(self._entity_names)
                return "" if name in excluded_entities else name
            return f"the {snippet.domain}" if snippet.domain and rng.random() < 0.7 else ""
        if not self.requires_entity_name and not excluded_entities and rng.random() < 0.6:
            return ""
        full_name, *short_names = self._name_variants.get(snippet.entity, [snippet.entity])
        name = rng.choice(short_names) if short_names and rng.random() < 0.2 else full_name
        name = name.lower() if rng.random() < 0.12 else name
        return f"the {name}" if rng.random() < 0.3 and name[:4].lower() != "the " else name

    @functools.cached_property
    def _normalized_names(self) -> tuple[set[tuple[str, ...]], set[tuple[str, ...]]]:
        """The words of each entity's name, and all their n-grams."""
        names = {tuple(normalize_words(name)) for name in self._entity_names}
        return names, {ngram for name in names for ngram in _list_ngrams(name)}

    def _sample_exchange(self, current_text: str, rng: random.Random) -> list[str]:
        """Returns [] or an exchange on another topic, which a student must learn not to repeat."""
        if not self._exchanges or rng.random() < 0.5:
            return []
        question, answer, topic_stems = rng.choice(self._exchanges)
        if topic_stems & extract_topic_stems(current_text.replace(ENTITY_SLOT, "")):
            return []
        return [question, f"{answer} {rng.choice(templates.AGENT_FOLLOW_UPS)}".strip()]

    def _sample_generic_context(self, exchange: list[str], rng: random.Random) -> list[str]:
        if exchange:
            return exchange[1:] if rng.random() < 0.7 else exchange
        utterance = rng.choice(self._generic_agent_utterances)
        return [utterance] if rng.random() < 0.25 else []

    def _sample_introduction(self, exchange: list[str], rng: random.Random) -> list[str]:
        """Returns utterances that mention the entity and end with the agent."""
        draw = rng.random()
        if exchange:
            question, answer = exchange
            if ENTITY_SLOT in answer and draw < 0.7:
                utterances = [answer]
            else:
                utterances = [_ensure_entity_slot(question, rng), answer]
        elif draw < 0.15:
            utterances = [
                rng.choice(templates.USER_ENTITY_MENTIONS),
                rng.choice(self._generic_agent_utterances),
            ]
        elif draw < 0.15 + min(len(self._real_introductions) / 200, 0.5):
            utterances = rng.choice(self._real_introductions)
        else:
            utterances = [rng.choice(templates.AGENT_ENTITY_MENTIONS)]
        if rng.random() < 0.1:
            # Speakers must alternate, and the distractor is the agent's.
            user_filler = [templates.USER_REJECTION] if len(utterances) % 2 else []
            return [_sample_distractor(rng), *user_filler, *utterances]
        return utterances

    def _fill_placeholders(
        self, text: str, entity_name: str, entity: str, rng: random.Random
    ) -> str:
        def sample_value(placeholder: re.Match[str]) -> str:
            match placeholder[1]:
                case "entity":
                    return entity_name or "it"
                case "~word":
                    return rng.choice(self._words).title()
                case "~topic":
                    return rng.choice(self._topic_words)
                case "~number":
                    return str(rng.randrange(2, 10 ** rng.randint(1, 4)))
            other_entity = rng.choice(self._entity_names or [entity])
            if other_entity != entity and rng.random() < 0.7:
                return other_entity
            return self.sample_unknown_name(rng)

        return _PLACEHOLDER_PATTERN.sub(sample_value, text)

    def _insert_slot(self, text: str, entity: str) -> str:
        return entity_slots.replace_entity_with_slot(text, entity, self._entities)

    def _make_exchange(self, snippet: Snippet) -> _Exchange:
        question = self._insert_slot(snippet.question, snippet.entity)
        answer = self._insert_slot(snippet.answer, snippet.entity)
        topic_stems = extract_topic_stems(f"{question} {answer}".replace(ENTITY_SLOT, ""))
        return _Exchange(question, answer, topic_stems)

    def _extract_introduction(self, history: History) -> list[str]:
        """Returns the utterances before the question if they name exactly one entity, else []."""
        for utterances in history[-2:-1], history[-3:-1]:
            full_names = {
                name
                for text in utterances
                for mention in self._entities.find_mentions(text)
                for name, coverage in mention.coverage_by_entity.items()
                if coverage == 1
            }
            if len(full_names) == 1 and max(map(len, utterances)) <= _MAX_CONTEXT_CHARACTERS:
                (entity,) = full_names
                return [self._insert_slot(text, entity) for text in utterances]
        return []


def _list_ngrams(words: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [words[start:end] for end in range(len(words) + 1) for start in range(end)]


def _fill_names(template: str, entity_name: str, previous_name: str) -> str:
    names = {"entity": entity_name, "previous": previous_name}
    return _NAME_SLOT_PATTERN.sub(lambda slot: names[slot[1]], template)


def _sample_distractor(rng: random.Random) -> str:
    """Returns an agent utterance about a different entity."""
    return rng.choice(templates.AGENT_ENTITY_MENTIONS).replace(ENTITY_SLOT, "{~other}")


def _maybe_make_indirect(question: str, rng: random.Random) -> str:
    """Sometimes turns "Is it open?" into "Do you know if it is open?"."""
    if rng.random() > 0.25 or not (match := _YES_NO_QUESTION_PATTERN.fullmatch(question)):
        return question
    verb, subject, predicate = match.groups()
    verb = "" if verb.lower() == "do" else f" {verb.lower()}"
    prefix = rng.choice(templates.INDIRECT_QUESTION_PREFIXES)
    return f"{prefix} {subject}{verb} {predicate}{rng.choice('?.')}"


def _ensure_entity_slot(question: str, rng: random.Random) -> str:
    if ENTITY_SLOT in question:
        return question
    if rng.random() < 0.3:
        return f"{question.rstrip('?. ')} at {ENTITY_SLOT}?"
    return f"{rng.choice(templates.USER_ENTITY_MENTIONS + templates.ENTITY_PREFIXES)} {question}"


def _add_prefix_and_suffix(question: str, rng: random.Random) -> str:
    if rng.random() < 0.45:
        prefix = rng.choice(templates.QUESTION_PREFIXES)
        should_lowercase = prefix[-1] not in ".!" and question[:2] not in ("I ", "I'")
        first_letter = question[0].lower() if should_lowercase else question[0]
        question = f"{prefix} {first_letter}{question[1:]}"
    if rng.random() < 0.08:
        return f"{question} {rng.choice(templates.QUESTION_SUFFIXES)}"
    return question
