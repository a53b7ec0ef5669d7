"""An index of a knowledge base's entries by topic embedding and by entity."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from ra2fd_jax.data.entities import Entities
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.retrieval.calibration import Comparison
from ra2fd_jax.selection import entity_slots
from ra2fd_jax.synthesis.embedding_cache import EmbeddingCache
from ra2fd_jax.synthesis.question_sets import QuestionSet, strip_passage

# Cosine similarities on the reference scale, tuned on DSTC9's training and validation turns.
SAME_TOPIC_THRESHOLD = 0.78  # Two entries at or above it have the same topic.
OFF_TOPIC_THRESHOLD = 0.5  # A question below it is not about the entry.
_MAX_CHARACTERS = 300


class EntryIndex:
    """The entries of a knowledge base. Every index refers to `snippets`.

    Attributes:
        questions: Each entry's question, delexicalized.
        answers: Each entry's answer, delexicalized.
        topic_embeddings: Of shape [len(snippets), hidden_size].
        general_indices: The entries without an entity.
        entity_count: The number of distinct entities.
    """

    def __init__(self, snippets: Sequence[Snippet], embedding_cache: EmbeddingCache) -> None:
        self.snippets = [strip_passage(snippet) for snippet in snippets]
        self.embedding_cache = embedding_cache
        self.entities = Entities(self.snippets)
        self.questions = [self.delexicalize(snippet.question, snippet) for snippet in self.snippets]
        self.answers = [self.delexicalize(snippet.answer, snippet) for snippet in self.snippets]
        self.topic_embeddings = embedding_cache.embed_entries(self.questions, self.answers)
        self.index_by_snippet = {snippet: index for index, snippet in enumerate(self.snippets)}
        indices_by_entity = collections.defaultdict(list)
        for index, snippet in enumerate(self.snippets):
            indices_by_entity[snippet.entity].append(index)
        self.indices_by_entity = dict(indices_by_entity)
        self.general_indices = indices_by_entity.get("", [])
        self.entity_count = len(indices_by_entity.keys() - {""})

    def delexicalize(self, text: str, snippet: Snippet) -> str:
        """Truncates `text`, and replaces references to the entity of `snippet` with a slot."""
        text = text[:_MAX_CHARACTERS]
        text = entity_slots.replace_entity_with_slot(text, snippet.entity, self.entities)
        if snippet.entity:
            return entity_slots.replace_generic_nouns_with_slot(text, snippet.domain)
        return text

    def get_topic_embedding(self, snippet: Snippet) -> np.ndarray:
        """Returns the [hidden_size] embedding of `snippet`, computing it if it is not indexed."""
        if snippet in self.index_by_snippet:
            return self.topic_embeddings[self.index_by_snippet[snippet]]
        question = self.delexicalize(snippet.question, snippet)
        answer = self.delexicalize(snippet.answer, snippet)
        return self.embedding_cache.embed_entries([question], [answer])[0]

    def compute_max_similarity(
        self, comparison: Comparison, embeddings: np.ndarray, indices: Sequence[int]
    ) -> np.ndarray:
        """Returns each embedding's highest similarity to the entries at `indices`, or -inf."""
        topics = self.topic_embeddings[list(indices)]
        similarities = self.embedding_cache.compute_similarities(comparison, embeddings, topics)
        return similarities.max(-1, initial=-np.inf)

    def compare_entries(self, index: int, other_indices: list[int]) -> np.ndarray:
        """Returns the similarity of each entry at `other_indices` to the entry at `index`."""
        return self.embedding_cache.compute_similarities(
            "topic_topic", self.topic_embeddings[other_indices], self.topic_embeddings[index]
        )

    def add_excluded_entities(self, question_set: QuestionSet) -> QuestionSet:
        """Sets `excluded_entities` to the other entities with an entry on the same topic.

        They are needed only if a dialogue may name any entity, or may omit the only entity's name.
        """
        snippet = question_set.snippet
        if snippet.entity:
            needs_exclusions = self.entity_count <= 1
        else:
            needs_exclusions = self.entity_count > 0 and not snippet.domain
        if not needs_exclusions:
            return dataclasses.replace(question_set, excluded_entities=())
        topic = self.get_topic_embedding(snippet)
        excluded_entities = tuple(
            entity
            for entity, indices in sorted(self.indices_by_entity.items())
            if entity != snippet.entity
            and self.compute_max_similarity("topic_topic", topic, indices) >= OFF_TOPIC_THRESHOLD
        )
        return dataclasses.replace(question_set, excluded_entities=excluded_entities)
