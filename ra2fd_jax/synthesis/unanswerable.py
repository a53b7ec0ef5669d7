"""Questions that the knowledge base does not answer, or no longer answers after an update."""

import collections
import dataclasses
import functools
import random
from collections.abc import Iterator, Sequence

import numpy as np

from ra2fd_jax.data.records import Snippet
from ra2fd_jax.runtime import signals
from ra2fd_jax.selection import entity_slots
from ra2fd_jax.synthesis import dialogue_templates, word_substitution
from ra2fd_jax.synthesis.entry_index import OFF_TOPIC_THRESHOLD, SAME_TOPIC_THRESHOLD, EntryIndex
from ra2fd_jax.synthesis.near_misses import EntryVocabulary, substitute_antonyms
from ra2fd_jax.synthesis.question_sets import (
    NEAR_MISS,
    NO_TOPIC,
    OTHER_TOPIC,
    REMOVED,
    QuestionSet,
    normalize_text,
    strip_passage,
)

# Both are stricter than OFF_TOPIC_THRESHOLD. A generated question was meant to be about an entry,
# and many FAQs answer a template question in different words.
_MAX_GENERATED_SIMILARITY = 0.35
_MAX_TEMPLATE_SIMILARITY = 0.25
_MAX_OTHER_TOPIC_SAMPLES = 200  # Per entity.
_MAX_NO_TOPIC_SAMPLES = 1500  # Per source of questions.
_MAX_NEAR_MISSES = 8  # Per entry.
_NEAR_MISS_NEIGHBOR_COUNT = 10  # The entries that are checked for an antonym.


def build_removed_question_sets(
    entry_index: EntryIndex,
    removed_sets: Sequence[QuestionSet],
    entry_sets: Sequence[QuestionSet],
    new_entries: Sequence[Snippet],
) -> Iterator[QuestionSet]:
    """Yields `removed_sets` as kind REMOVED, without the questions that a current entry answers.

    `entry_sets` are the question sets of the current entries. A removed set is dropped if one of
    `new_entries`, or an entry without an entity, replaces it.
    """
    cache, index_by_snippet = entry_index.embedding_cache, entry_index.index_by_snippet
    questions_by_index = {
        index_by_snippet[entry_set.snippet]: entry_set.all_questions for entry_set in entry_sets
    }
    replacement_indices = {index_by_snippet[strip_passage(entry)] for entry in new_entries}
    replacement_indices.update(entry_index.general_indices)
    entity_by_name = _map_names_to_entities(entry_index, replacement_indices)
    for removed_set in removed_sets:
        old_entity = removed_set.snippet.entity
        entity = entity_by_name.get(normalize_text(old_entity), old_entity)
        indices = _get_applicable_indices(entry_index, entity)
        topic = entry_index.get_topic_embedding(removed_set.snippet)
        replacement_similarity = entry_index.compute_max_similarity(
            "topic_topic", topic, [index for index in indices if index in replacement_indices]
        )
        if replacement_similarity >= SAME_TOPIC_THRESHOLD:
            continue
        questions = removed_set.all_questions
        embeddings = cache.embed_texts(questions)
        similarities = cache.compute_similarities("question_topic", embeddings, topic)
        max_similarities = entry_index.compute_max_similarity("question_topic", embeddings, indices)
        margins = similarities - max_similarities
        unanswerable = {q for q, margin in zip(questions, margins, strict=True) if margin > 0}
        unanswerable.difference_update(*(questions_by_index.get(index, ()) for index in indices))
        filtered_set = dataclasses.replace(removed_set.filter_questions(unanswerable), kind=REMOVED)
        if filtered_set.train_questions:
            yield entry_index.add_excluded_entities(filtered_set)


def build_unanswerable_question_sets(
    entry_index: EntryIndex,
    entry_sets: Sequence[QuestionSet],
    generated_questions: list[str],
    words: Sequence[str],
    seed: int,
) -> Iterator[QuestionSet]:
    """Yields up to one OTHER_TOPIC set per entity, then up to one NO_TOPIC set.

    Args:
        entry_index: The index of the knowledge base.
        entry_sets: The question sets of the entries to train on.
        generated_questions: A language model's paraphrases, some of which are off topic.
        words: Common words, which replace content words to make off-topic questions.
        seed: The random seed.
    """
    rng = random.Random(seed)
    domain_by_entity = {item.snippet.entity: item.snippet.domain for item in entry_sets}
    entry_index.embedding_cache.precompute_embeddings(
        question for entry_set in entry_sets for question in entry_set.all_questions
    )
    for entity in filter(None, domain_by_entity):
        if questions := _sample_other_topic_questions(entry_index, entry_sets, entity, rng):
            snippet = Snippet("", "", entity, domain_by_entity[entity])
            yield QuestionSet.split_by_hash(OTHER_TOPIC, snippet, questions[:1], questions)
    train_questions = [question for item in entry_sets for question in item.train_questions]
    corrupted_questions = word_substitution.generate_off_topic_questions(
        train_questions, words, _MAX_NO_TOPIC_SAMPLES, rng
    )
    all_indices = range(len(entry_index.snippets))
    questions = []
    for candidates, max_similarity in (
        (corrupted_questions, OFF_TOPIC_THRESHOLD),
        (dialogue_templates.OFF_TOPIC_QUESTIONS, _MAX_TEMPLATE_SIMILARITY),
        (generated_questions[:_MAX_NO_TOPIC_SAMPLES], _MAX_GENERATED_SIMILARITY),
    ):
        questions += _select_dissimilar(entry_index, candidates, all_indices, max_similarity)
    if questions:
        yield QuestionSet.split_by_hash(NO_TOPIC, Snippet("", ""), questions[:1], questions)


def build_near_miss_question_sets(
    entry_index: EntryIndex, entry_sets: Sequence[QuestionSet]
) -> Iterator[QuestionSet]:
    """Yields up to one NEAR_MISS set per entity, from the training questions of `entry_sets`.

    A question with an antonym is omitted if its entry, or a similar one, covers the antonym.
    """
    snippets = entry_index.snippets

    @functools.cache
    def get_vocabulary(index: int) -> EntryVocabulary:
        snippet = snippets[index]
        questions = entry_index.questions[index], *snippet.paraphrases
        return EntryVocabulary(questions, snippet.answer)

    answerable_keys: set[tuple[str, str]] = set()
    questions_by_entity: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for entry_set in entry_sets:
        snippet = entry_set.snippet
        answerable_keys.update((snippet.entity, normalize_text(q)) for q in entry_set.all_questions)
        candidates = [pair for q in entry_set.train_questions for pair in substitute_antonyms(q)]
        if not candidates:
            continue
        signals.raise_if_stop_requested()
        index = entry_index.index_by_snippet[snippet]
        vocabularies = [*map(get_vocabulary, _find_similar_entries(entry_index, index))]
        near_misses = [
            question
            for antonym, question in candidates
            if not any(vocabulary.covers(antonym) for vocabulary in vocabularies)
        ]
        questions_by_entity[snippet.entity, snippet.domain] += near_misses[:_MAX_NEAR_MISSES]
    for (entity, domain), near_misses in questions_by_entity.items():
        questions = [q for q in near_misses if (entity, normalize_text(q)) not in answerable_keys]
        if questions:
            snippet = Snippet("", "", entity, domain)
            yield QuestionSet(NEAR_MISS, snippet, tuple(dict.fromkeys(questions)))


def _find_similar_entries(entry_index: EntryIndex, index: int) -> list[int]:
    """Returns `index`, and the nearest entries that may answer the same dialogues."""
    entity = entry_index.snippets[index].entity
    # A dialogue about an entry without an entity may name any entity.
    entry_count = len(entry_index.snippets)
    indices = _get_applicable_indices(entry_index, entity) if entity else [*range(entry_count)]
    similarities = entry_index.compare_entries(index, indices)
    nearest = np.argsort(-similarities, kind="stable")[:_NEAR_MISS_NEIGHBOR_COUNT]
    return [index, *(indices[i] for i in nearest if similarities[i] >= OFF_TOPIC_THRESHOLD)]


def _map_names_to_entities(entry_index: EntryIndex, new_indices: set[int]) -> dict[str, str]:
    """An old name refers to the entity that now has it, in any case or as a new entity's prefix."""
    entity_by_name = {
        normalize_text(name): entity
        for entity, indices in entry_index.indices_by_entity.items()
        if new_indices.issuperset(indices)
        for name in entity_slots.list_name_variants(entity, entry_index.entities)
    }
    return entity_by_name | {normalize_text(name): name for name in entry_index.indices_by_entity}


def _sample_other_topic_questions(
    entry_index: EntryIndex, entry_sets: Sequence[QuestionSet], entity: str, rng: random.Random
) -> list[str]:
    indices = _get_applicable_indices(entry_index, entity)
    candidates: list[str] = []
    for entry_set in rng.sample(entry_sets, min(len(entry_sets), _MAX_OTHER_TOPIC_SAMPLES)):
        topic = entry_index.get_topic_embedding(entry_set.snippet)
        if entry_index.compute_max_similarity("topic_topic", topic, indices) < OFF_TOPIC_THRESHOLD:
            candidates += entry_set.all_questions
    questions = _select_dissimilar(entry_index, candidates, indices, OFF_TOPIC_THRESHOLD)
    return rng.sample(questions, min(len(questions), _MAX_OTHER_TOPIC_SAMPLES))


def _get_applicable_indices(entry_index: EntryIndex, entity: str) -> list[int]:
    """Returns the entries that can answer a dialogue about `entity`, or about none if it is ""."""
    if not entity:
        if entry_index.entity_count == 1:
            return list(range(len(entry_index.snippets)))
        return entry_index.general_indices
    if entity in entry_index.indices_by_entity or not entry_index.entity_count:
        return entry_index.indices_by_entity.get(entity, []) + entry_index.general_indices
    return []


def _select_dissimilar(
    entry_index: EntryIndex, questions: Sequence[str], indices: Sequence[int], threshold: float
) -> list[str]:
    """Returns the distinct `questions` below `threshold` similarity to all entries at `indices`."""
    embeddings = entry_index.embedding_cache.embed_texts(questions)
    similarities = entry_index.compute_max_similarity("question_topic", embeddings, indices)
    pairs = zip(questions, similarities, strict=True)
    return list(dict.fromkeys(question for question, similarity in pairs if similarity < threshold))
