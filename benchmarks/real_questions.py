"""Samples a small FAQ from DSTC9, and selects real users' questions for it, answerable or not."""

import collections
import dataclasses
import random

from ra2fd_jax.data.entities import Entities, contains_name
from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.metrics.english.questions import extract_topic_stems, find_closest_texts
from ra2fd_jax.metrics.english.sentences import split_sentences
from ra2fd_jax.selection.entity_slots import ENTITY_SLOT, replace_entity_with_slot

_MIN_TURNS_PER_ENTITY = 5
_UNANSWERABLE_TURN_COUNT = 150
_MAX_TRANSFERRED_TURNS_PER_ENTRY = 4


class RealQuestions:
    """The turns that cite one snippet and name its entity.

    With `split="test"` they are the test turns. Any other value selects the training and
    validation turns, for tuning.
    """

    def __init__(self, corpus: Corpus, split: str) -> None:
        turns = corpus.test if split == "test" else corpus.train + corpus.validation
        self.snippets, self._entities = corpus.snippets, Entities(corpus.snippets)
        self.turns = [
            turn
            for turn in turns
            if len(turn.cited) == 1 and _mentions_entity(turn, turn.cited[0].entity)
        ]

    def sample_faq(self, entry_count: int) -> list[Snippet]:
        """Returns all entries of random entities with several turns: at least `entry_count`."""
        turn_counts = collections.Counter(turn.subject for turn in self.turns)
        entities = {name for name, count in turn_counts.items() if count >= _MIN_TURNS_PER_ENTITY}
        return self._sample_entries(entities, entry_count)

    def sample_faq_with_gaps(self, entry_count: int) -> list[Snippet]:
        """Takes half from entities without turns, which lack topics that the turns ask about."""
        faq, subjects = self.sample_faq(entry_count // 2), {turn.subject for turn in self.turns}
        other_entities = {snippet.entity for snippet in self.snippets} - subjects - {""}
        return faq + self._sample_entries(other_entities, entry_count - len(faq))

    def select_answerable_turns(self, faq: list[Snippet]) -> list[Turn]:
        """Returns the turns that cite an entry of `faq`."""
        return [turn for turn in self.turns if turn.cited[0] in faq]

    def sample_unknown_entity_turns(self, faq: list[Snippet]) -> list[Turn]:
        """Returns turns that mention no entity of `faq`."""
        return random.Random(0).sample(self._select_unrelated_turns(faq), _UNANSWERABLE_TURN_COUNT)

    def sample_unknown_topic_turns(self, faq: list[Snippet]) -> list[Turn]:
        """Transfers turns to entities of `faq` that share no topic stem with turn or answer."""
        stems_by_entity: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
        for entry in faq:
            stems = extract_topic_stems(f"{entry.question} {entry.answer}")
            stems_by_entity[entry.entity, entry.domain] |= stems
        rng, turns = random.Random(0), []
        for turn in self._select_unrelated_turns(faq):
            (snippet,) = turn.cited
            sentences = find_closest_texts(split_sentences(turn.history[-1]), snippet.question)
            text = f"{''.join(sentences[-1:])} {snippet.question} {snippet.answer}"
            stems = extract_topic_stems(text) - extract_topic_stems(snippet.entity)
            entities = [
                entity
                for (entity, domain), entity_stems in stems_by_entity.items()
                if domain == snippet.domain and not stems & entity_stems
            ]
            if stems and entities:
                turns.append(self._transfer_turn(turn, rng.choice(entities)))
        return rng.sample(turns, min(len(turns), _UNANSWERABLE_TURN_COUNT))

    def transfer_turns_to_entries(self, faq: list[Snippet]) -> dict[Snippet, list[Turn]]:
        """Returns, for each entry, other entities' turns on its topic, renamed to its entity."""
        turns_by_topic = collections.defaultdict(list)
        for turn in self._select_unrelated_turns(faq):
            turns_by_topic[turn.cited[0].domain, extract_topic(turn.cited[0])].append(turn)
        rng, turns_by_entry = random.Random(0), {}
        for entry in filter(extract_topic, faq):
            candidates = turns_by_topic[entry.domain, extract_topic(entry)]
            turns = rng.sample(candidates, min(len(candidates), _MAX_TRANSFERRED_TURNS_PER_ENTRY))
            turns_by_entry[entry] = [
                attach_snippet(self._transfer_turn(turn, entry.entity), entry) for turn in turns
            ]
        return turns_by_entry

    def replace_entity(self, text: str, old_entity: str, new_entity: str) -> str:
        """Replaces the mentions of `old_entity` in `text`."""
        template = replace_entity_with_slot(text, old_entity, self._entities)
        return template.replace(ENTITY_SLOT, new_entity)

    def _sample_entries(self, entities: set[str], entry_count: int) -> list[Snippet]:
        names = sorted(entities)
        random.Random(0).shuffle(names)
        faq: list[Snippet] = []
        while len(faq) < entry_count:
            name = names.pop()
            faq += [snippet for snippet in self.snippets if snippet.entity == name]
        return faq

    def _select_unrelated_turns(self, faq: list[Snippet]) -> list[Turn]:
        entities = {entry.entity for entry in faq}
        return [
            turn
            for turn in self.turns
            if not any(_mentions_entity(turn, entity) for entity in entities)
        ]

    def _transfer_turn(self, turn: Turn, entity: str) -> Turn:
        return Turn(tuple(self.replace_entity(text, turn.subject, entity) for text in turn.history))


def extract_topic(snippet: Snippet) -> frozenset[str]:
    """Returns the topic stems of the snippet's question, without those of its entity."""
    return extract_topic_stems(snippet.question) - extract_topic_stems(snippet.entity)


def attach_snippet(turn: Turn, snippet: Snippet) -> Turn:
    """Returns `turn` with `snippet` as its gold knowledge."""
    return dataclasses.replace(
        turn, knowledge=snippet.answer, cited=(snippet,), subject=snippet.entity
    )


def _mentions_entity(turn: Turn, entity: str) -> bool:
    return contains_name(" ; ".join(turn.history), entity)
