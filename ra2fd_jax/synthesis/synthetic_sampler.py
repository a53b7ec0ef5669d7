"""Samples the synthetic turns of each training round, and of the evaluation after it."""

import collections
import dataclasses
import random
from collections.abc import Collection, Sequence

from ra2fd_jax.data.entry_groups import group_snippets
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.synthesis.dialogue_generator import DialogueGenerator, History
from ra2fd_jax.synthesis.question_sets import (
    ENTRY,
    NEAR_MISS,
    NO_TOPIC,
    OTHER_TOPIC,
    REMOVED,
    QuestionSet,
    Split,
)
from ra2fd_jax.synthesis.typing_noise import add_typing_noise

# An oversampled question set gets `_OVERSAMPLING_FACTOR` times the mean turn count in addition, but
# at least `_MIN_EXTRA_TURNS`. All extra turns fit in `_MAX_EXTRA_FRACTION` of the answerable turns.
_OVERSAMPLING_FACTOR = 3
_MIN_EXTRA_TURNS = 24
_MAX_EXTRA_FRACTION = 0.5
_UNKNOWN_ENTITY, _NO_ENTITY = "unknown entity", "no entity"
_UNANSWERABLE_WEIGHTS = {
    _UNKNOWN_ENTITY: 4,
    OTHER_TOPIC: 4,
    NO_TOPIC: 5,
    _NO_ENTITY: 1,
    NEAR_MISS: 3,
}
_SWITCH_PROBABILITY = 0.12
_NEGATION_PROBABILITY = 0.06
_RECOMBINED_NAME_PROBABILITY = 0.5  # Among the unknown names.


class SyntheticSampler:
    """Samples turns from `question_sets`, with histories from `generator`.

    `refusal_fraction` of the turns ask for something that the knowledge base never had. Their
    response, like that for a removed entry, is `refusal`.

    With `is_augmented`, the training turns also have near misses, recombined, switched and negated
    entity names, and typing noise, and all the rows of one entry are sampled as one.

    Attributes:
        all_question_sets: The constructor's argument.
        question_sets: Those of kind ENTRY or REMOVED.
        entry_groups: The indices into `question_sets` of each entry.
    """

    def __init__(
        self,
        question_sets: Sequence[QuestionSet],
        generator: DialogueGenerator,
        refusal: str,
        refusal_fraction: float,
        is_augmented: bool = False,
    ) -> None:
        def select_by_kind(*kinds: str) -> list[QuestionSet]:
            return [question_set for question_set in question_sets if question_set.kind in kinds]

        self.all_question_sets = question_sets
        self.question_sets = select_by_kind(ENTRY, REMOVED)
        self.entry_groups = [[index] for index in range(len(self.question_sets))]
        if is_augmented:
            self.entry_groups = _group_by_entry(self.question_sets)
        self._is_augmented, self._requested_refusal_fraction = is_augmented, refusal_fraction
        self._generator, self._refusal = generator, refusal
        entry_sets = select_by_kind(ENTRY)
        entity_sets = [question_set for question_set in entry_sets if question_set.snippet.entity]
        # With one entity, or with entries that apply to all, a question need not mention any.
        requires_entity = generator.requires_entity_name and len(entity_sets) == len(entry_sets)
        pools = {  # The order affects the samples.
            OTHER_TOPIC: select_by_kind(OTHER_TOPIC),
            NO_TOPIC: select_by_kind(NO_TOPIC),
            _UNKNOWN_ENTITY: entity_sets,
            _NO_ENTITY: entity_sets if requires_entity else [],
            NEAR_MISS: select_by_kind(NEAR_MISS) if is_augmented else [],
        }
        self._entity_snippets = [question_set.snippet for question_set in entity_sets]
        self._snippets_by_question = collections.defaultdict(list)
        for question_set in entity_sets if is_augmented else ():
            for question in question_set.train_questions:
                self._snippets_by_question[question].append(question_set.snippet)
        self._unanswerable_pools = {kind: pool for kind, pool in pools.items() if pool}
        self._refusal_fraction = refusal_fraction if self._unanswerable_pools else 0

    def make_augmented_sampler(self, question_sets: Sequence[QuestionSet]) -> "SyntheticSampler":
        """Returns a sampler over `question_sets` with the same settings, and `is_augmented`."""
        fraction = self._requested_refusal_fraction
        return SyntheticSampler(question_sets, self._generator, self._refusal, fraction, True)

    def sample_training_turns(
        self, count: int, oversampled_groups: Sequence[Collection[int]], seed: str
    ) -> list[Turn]:
        """Returns `count` turns. Each of `oversampled_groups` has indices into `question_sets`."""
        rng = random.Random(seed)
        refusal_count = round(count * self._refusal_fraction)
        answerable_count = count - refusal_count
        groups = [group for group in oversampled_groups if group]
        extra_per_set = max(
            _OVERSAMPLING_FACTOR * answerable_count / len(self.entry_groups), _MIN_EXTRA_TURNS
        )
        indices = []
        for group in groups:
            max_extra_count = _MAX_EXTRA_FRACTION * answerable_count / len(groups)
            extra_count = int(min(max_extra_count, extra_per_set * len(group)))
            indices += _sample_balanced(sorted(group), extra_count, rng)
        for rows in _sample_balanced(self.entry_groups, answerable_count - len(indices), rng):
            indices.append(rng.choice(rows) if len(rows) > 1 else rows[0])
        turns = [self._sample_turn(self.question_sets[index], "train", rng) for index in indices]
        return turns + self._sample_unanswerable_turns(refusal_count, "train", rng)

    def sample_evaluation_turns(
        self, split: Split, seed: str, question_sets: Sequence[QuestionSet]
    ) -> list[Turn]:
        """Returns one turn per item of `question_sets`, in order, then the unanswerable turns."""
        rng = random.Random(seed)
        turns = [self._sample_turn(question_set, split, rng) for question_set in question_sets]
        refusal_count = round(len(turns) * self._refusal_fraction)
        return turns + self._sample_unanswerable_turns(refusal_count, split, rng)

    def _sample_turn(self, question_set: QuestionSet, split: Split, rng: random.Random) -> Turn:
        snippet = question_set.snippet
        question_index, question = _sample_question(question_set, split, rng)
        name = self._generator.sample_entity_name(snippet, rng, question_set.excluded_entities)
        history = self._generate_history(snippet, question, name, split, rng)
        if question_set.kind == REMOVED:
            return Turn(history, self._refusal, self._refusal, snippet.source_location)
        return Turn(
            history,
            knowledge=snippet.answer,
            response=question_set.replies[question_index] if split == "train" else snippet.answer,
            source_location=snippet.source_location,
            cited=(snippet,),
            subject=snippet.entity,
        )

    def _sample_unanswerable_turns(
        self, count: int, split: Split, rng: random.Random
    ) -> list[Turn]:
        # Near misses have no held-out questions.
        kinds = [kind for kind in self._unanswerable_pools if split == "train" or kind != NEAR_MISS]
        is_augmented = self._is_augmented and split == "train"
        weights = [_UNANSWERABLE_WEIGHTS[kind] for kind in kinds]
        turns = []
        for _ in range(count if kinds else 0):
            (kind,) = rng.choices(kinds, weights)
            question_set = rng.choice(self._unanswerable_pools[kind])
            snippet = (rng.choice(self.question_sets) if kind == NO_TOPIC else question_set).snippet
            if kind == _UNKNOWN_ENTITY:
                if is_augmented and rng.random() < _RECOMBINED_NAME_PROBABILITY:
                    name = self._generator.sample_recombined_name(snippet, rng)
                else:
                    name = self._generator.sample_unknown_name(rng)
            elif kind == _NO_ENTITY:
                name = ""
            else:
                name = self._generator.sample_entity_name(snippet, rng)
            _, question = _sample_question(question_set, split, rng)
            history = self._generate_history(snippet, question, name, split, rng)
            source_location = question_set.snippet.source_location
            turns.append(Turn(history, self._refusal, self._refusal, source_location))
        return turns

    def _generate_history(
        self, snippet: Snippet, question: str, name: str, split: Split, rng: random.Random
    ) -> History:
        """Refused turns get the same augmentations, which would otherwise imply an answer."""
        generator = self._generator
        if not self._is_augmented or split != "train":
            return generator.generate_history(snippet, question, rng, name)
        other = self._sample_other_entry(snippet, question, rng) if name else None
        draw = rng.random() if other else 1.0
        if other and draw < _SWITCH_PROBABILITY:
            history = generator.generate_switch_history(question, other, rng, name)
        elif other and draw < _SWITCH_PROBABILITY + _NEGATION_PROBABILITY:
            history = generator.generate_negation_history(snippet, question, other, rng, name)
        else:
            history = generator.generate_history(snippet, question, rng, name)
        return *history[:-1], add_typing_noise(history[-1], rng)

    def _sample_other_entry(
        self, snippet: Snippet, question: str, rng: random.Random
    ) -> Snippet | None:
        """Returns another entity's entry for `question`, else one with a blank answer, or None."""
        if not (snippet.entity and self._entity_snippets and self._generator.requires_entity_name):
            return None
        answering_snippets = self._snippets_by_question.get(question, ())
        if others := [other for other in answering_snippets if other.entity != snippet.entity]:
            return rng.choice(others)
        other = rng.choice(self._entity_snippets)
        return dataclasses.replace(other, answer="") if other.entity != snippet.entity else None


def _group_by_entry(question_sets: Sequence[QuestionSet]) -> list[list[int]]:
    # Each row's id is its index here. A removed entry's blank answer keeps it separate.
    rows = [
        Snippet(
            "", item.snippet.answer if item.kind == ENTRY else "", item.snippet.entity, id=str(i)
        )
        for i, item in enumerate(question_sets)
    ]
    return [[int(row.id) for row in group] for group in group_snippets(rows)]


def _sample_question(
    question_set: QuestionSet, split: Split, rng: random.Random
) -> tuple[int, str]:
    """Returns an index and its question. An empty `split` falls back to the training questions."""
    questions = question_set.get_questions(split) or question_set.train_questions
    index = rng.randrange(len(questions))
    return index, questions[index]


def _sample_balanced[T](items: Sequence[T], count: int, rng: random.Random) -> list[T]:
    """Returns `count` items, whose numbers of occurrences differ by at most one."""
    repeat_count, remainder = divmod(count, len(items) or 1)
    return [*items] * repeat_count + rng.sample(items, remainder)
