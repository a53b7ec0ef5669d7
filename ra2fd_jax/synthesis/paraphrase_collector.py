"""Collects paraphrases of each entry's question from the FAQ, users, other entries and a model."""

import collections
import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ra2fd_jax.data.entry_groups import group_snippets
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.metrics.english.questions import find_closest_texts
from ra2fd_jax.metrics.english.sentences import split_sentences
from ra2fd_jax.runtime import signals
from ra2fd_jax.selection.entity_slots import neutralize_slot
from ra2fd_jax.synthesis.entry_index import SAME_TOPIC_THRESHOLD, EntryIndex
from ra2fd_jax.synthesis.near_misses import EntryVocabulary
from ra2fd_jax.synthesis.question_sets import ENTRY, QuestionSet, normalize_text, strip_passage

# Maps (question, answer) pairs to a list of paraphrases for each.
ParaphraseFunction = Callable[[list[tuple[str, str]]], list[list[str]]]

_MIN_PARAPHRASE_SIMILARITY = 0.5  # To the topic embedding of the entry.
_SIMILARITY_TOLERANCE = 1e-5
_NEIGHBOR_COUNT = 100
_MAX_POOLED_QUESTIONS = 60
_TARGET_QUESTION_COUNT = 20  # The model paraphrases an entry that has fewer.
_NEIGHBOR_SEARCH_BATCH_SIZE = 256


def count_entries_to_paraphrase(snippets: Sequence[Snippet]) -> int:
    """Returns an upper bound on the entries that have too few questions to skip the model."""
    return sum(
        sum(1 + len(row.paraphrases) for row in rows) < _TARGET_QUESTION_COUNT
        for rows in group_snippets(snippets)
    )


class ParaphraseCollector:
    """Builds the question sets of entries in `entry_index`.

    With `merges_rows`, the rows with the same answer and entity share their questions.

    Attributes:
        generated_questions: All paraphrases that the model generated, including off-topic ones.
    """

    def __init__(self, entry_index: EntryIndex, seed: int, merges_rows: bool = True) -> None:
        self._entry_index, self._seed = entry_index, seed
        self._questions_by_entry = [
            [question, *(entry_index.delexicalize(text, snippet) for text in snippet.paraphrases)]
            for question, snippet in zip(entry_index.questions, entry_index.snippets, strict=True)
        ]
        # For a row, all the rows of its entry. The list is shared.
        self._entry_rows: dict[int, list[int]] = {}
        for group in group_snippets(entry_index.snippets) if merges_rows else ():
            indices = [entry_index.index_by_snippet[snippet] for snippet in group]
            self._entry_rows |= dict.fromkeys(indices, indices)
        self.generated_questions: list[str] = []

    def add_user_questions(self, turns: Sequence[Turn]) -> None:
        """Adds the question of each of `turns` that cites exactly one entry to that entry."""
        for turn in turns:
            if len(turn.cited) != 1:
                continue
            snippet = strip_passage(turn.cited[0])
            index = self._entry_index.index_by_snippet.get(snippet)
            if index is None:
                continue
            sentences = split_sentences(turn.history[-1])
            if closest := find_closest_texts(sentences, f"{snippet.question} {snippet.answer}"):
                question = self._entry_index.delexicalize(closest[-1], snippet)
                self._questions_by_entry[index].append(question)

    def build_question_sets(
        self,
        snippets: Sequence[Snippet],
        paraphrase: ParaphraseFunction | None,
        previous_sets: Mapping[Snippet, QuestionSet],
    ) -> list[QuestionSet]:
        """Returns one question set per distinct snippet.

        A snippet in `previous_sets` keeps its questions, except those closer to a new entry.
        No set gets a question that reverses the meaning of the entry's with an antonym.
        """
        entry_index = self._entry_index
        snippets = list(dict.fromkeys(map(strip_passage, snippets)))
        new_indices = [entry_index.index_by_snippet[s] for s in snippets if s not in previous_sets]
        neighbors = dict(self._find_neighbors(new_indices))
        # Copied first, because `_collect_candidates` appends generated questions to these lists.
        real_questions = {index: self._list_real_questions(index) for index in new_indices}
        candidates = self._collect_candidates(neighbors, paraphrase)
        new_indices_by_entity = collections.defaultdict(list)
        for index in new_indices:
            new_indices_by_entity[entry_index.snippets[index].entity].append(index)
        seen_question_keys = set()

        def build_question_set(snippet: Snippet) -> QuestionSet:
            signals.raise_if_stop_requested()
            index = entry_index.index_by_snippet[snippet]
            key = snippet.entity or snippet.domain, normalize_text(entry_index.questions[index])
            is_duplicate_question = key in seen_question_keys
            seen_question_keys.add(key)
            entry_questions = real_questions.get(index) or self._list_real_questions(index)
            vocabulary = EntryVocabulary(entry_questions, snippet.answer)
            if previous_set := previous_sets.get(snippet):
                questions = self._filter_by_nearest_entry(
                    [q for q in previous_set.all_questions if not vocabulary.is_opposed_by(q)],
                    index,
                    new_indices_by_entity[snippet.entity],
                    -np.inf,
                )
                kept_set = previous_set.filter_questions(
                    {previous_set.train_questions[0], *entry_questions, *questions}
                )
                return dataclasses.replace(kept_set, snippet=snippet)
            if is_duplicate_question:  # For example, the chunks of one long section.
                first_sentence = "".join(split_sentences(entry_index.answers[index])[:1])
                real_questions[index][0] += f" {first_sentence}"
            other_indices = entry_index.indices_by_entity[snippet.entity]
            if len(other_indices) > _NEIGHBOR_COUNT:
                other_indices = neighbors[index]
            questions = [text for text in candidates[index] if not vocabulary.is_opposed_by(text)]
            paraphrases = self._filter_by_nearest_entry(
                questions, index, other_indices, _MIN_PARAPHRASE_SIMILARITY
            )
            return QuestionSet.split_by_hash(ENTRY, snippet, real_questions[index], paraphrases)

        return [entry_index.add_excluded_entities(build_question_set(s)) for s in snippets]

    def _list_entry_questions(self, index: int) -> list[str]:
        """Returns the distinct questions of the row at `index`, then of its entry's other rows."""
        rows = index, *self._entry_rows.get(index, ())[:_MAX_POOLED_QUESTIONS]
        return list(dict.fromkeys(text for row in rows for text in self._questions_by_entry[row]))

    def _list_real_questions(self, index: int) -> list[str]:
        """Limits the count, but keeps every question that the row itself lists."""
        paraphrase_count = len(self._entry_index.snippets[index].paraphrases)
        return self._list_entry_questions(index)[: _MAX_POOLED_QUESTIONS + paraphrase_count]

    def _find_neighbors(self, indices: list[int]) -> Iterator[tuple[int, list[int]]]:
        """Yields each of `indices` with the ascending indices of its nearest entries."""
        topics = self._entry_index.topic_embeddings
        count = min(_NEIGHBOR_COUNT, len(topics))
        for start in range(0, len(indices), _NEIGHBOR_SEARCH_BATCH_SIZE):
            signals.raise_if_stop_requested()
            batch = indices[start : start + _NEIGHBOR_SEARCH_BATCH_SIZE]
            nearest = np.argpartition(-topics[batch] @ topics.T, count - 1)[:, :count]
            yield from zip(batch, np.sort(nearest).tolist(), strict=True)

    def _collect_candidates(
        self, neighbors: dict[int, list[int]], paraphrase: ParaphraseFunction | None
    ) -> dict[int, list[str]]:
        """Returns each entry's pooled and generated questions, unfiltered."""
        cache = self._entry_index.embedding_cache
        if paraphrase:
            sparse_index_by_entry: dict[int, int] = {}  # One row is paraphrased for all.
            for index in neighbors:
                if len(self._pool_questions(index, neighbors[index])) < _TARGET_QUESTION_COUNT:
                    sparse_index_by_entry.setdefault(self._entry_rows.get(index, [index])[0], index)
            if sparse_index_by_entry:
                self._add_generated_questions([*sparse_index_by_entry.values()], paraphrase)
        candidates = {index: self._pool_questions(index, neighbors[index]) for index in neighbors}
        cache.precompute_embeddings(itertools.chain(*candidates.values()))
        return candidates

    def _pool_questions(self, index: int, neighbor_indices: list[int]) -> list[str]:
        """Returns the entry's questions, then a sample of those of neighbors on the same topic."""
        similarities = self._entry_index.compare_entries(index, neighbor_indices)
        neighbor_questions = [
            question
            for neighbor, similarity in zip(neighbor_indices, similarities, strict=True)
            if similarity >= SAME_TOPIC_THRESHOLD
            for question in self._questions_by_entry[neighbor]
        ]
        random.Random(self._seed).shuffle(neighbor_questions)
        questions = dict.fromkeys(self._list_entry_questions(index) + neighbor_questions)
        return list(questions)[:_MAX_POOLED_QUESTIONS]

    def _add_generated_questions(self, indices: list[int], paraphrase: ParaphraseFunction) -> None:
        entry_index = self._entry_index
        pairs = [
            (neutralize_slot(entry_index.questions[i]), neutralize_slot(entry_index.answers[i]))
            for i in indices
        ]
        for index, paraphrases in zip(indices, paraphrase(pairs), strict=True):
            snippet = entry_index.snippets[index]
            questions = [entry_index.delexicalize(text, snippet) for text in paraphrases]
            self._questions_by_entry[index] += questions
            self.generated_questions += questions

    def _filter_by_nearest_entry(
        self, questions: Sequence[str], index: int, other_indices: list[int], min_similarity: float
    ) -> list[str]:
        """Returns the `questions` that no competing entry is closer to than the entry at `index`.

        Entries compete only within an entity, and not with another domain's on the same topic.
        The rows of one entry do not compete.
        """
        entry_index, cache = self._entry_index, self._entry_index.embedding_cache
        snippets, snippet = entry_index.snippets, entry_index.snippets[index]
        entry_similarities = entry_index.compare_entries(index, other_indices)
        entry_rows = set(self._entry_rows.get(index, ()))
        competitor_indices = [
            other
            for other, similarity in zip(other_indices, entry_similarities, strict=True)
            if other not in entry_rows
            and snippets[other].entity == snippet.entity
            and (
                snippet.entity
                or snippets[other].domain == snippet.domain
                or similarity < SAME_TOPIC_THRESHOLD
            )
        ]
        topics = entry_index.topic_embeddings[[index, *competitor_indices]]
        scores = cache.compute_similarities("question_topic", cache.embed_texts(questions), topics)
        mask = scores[:, 0] >= np.maximum(scores.max(1) - _SIMILARITY_TOLERANCE, min_similarity)
        return list(itertools.compress(questions, mask))
