"""Formats dialogues and snippets for the encoders, and scores the entities that are mentioned."""

import collections
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ra2fd_jax.data.entities import Entities, Mention, replace_mentions
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig

_MAX_UTTERANCES = 64
_MAX_UTTERANCE_CHARACTERS = 8000
_MIN_REMOVAL_COVERAGE = 0.6  # A mention that covers this fraction of a name leaves the query.

# Entity bonuses are added to cosine similarities. They were tuned on DSTC9's training and
# validation turns. A full mention in the last utterance has a bonus of 1.
_RECENCY_DECAY = 0.7  # Per later utterance.
_MIN_RECENCY_WEIGHT = 0.5
# A general snippet (one without an entity) gets the highest bonus minus this penalty, and at least
# the scale times the log of the entity count.
_GENERAL_SNIPPET_PENALTY = 0.3
_GENERAL_SNIPPET_PRIOR_SCALE = 0.07


class Query(NamedTuple):
    """Utterances are joined newest first, so that truncation drops the oldest."""

    first_stage_texts: list[str]  # One for each of `RetrieverConfig.query_weights`.
    rerank_text: str  # The cross-encoder's first segment.
    bonus_by_name: dict[str, float]  # For each entity or domain that the dialogue mentions.


class QueryBuilder:
    """Builds the queries and `snippet_texts` for one set of snippets.

    With entity matching, names are removed from both texts and affect only the entity bonus.
    """

    def __init__(self, snippets: Sequence[Snippet], config: RetrieverConfig) -> None:
        self._config = config
        self._uses_entity_matching = config.components.uses_entity_matching
        self._entity_names = {snippet.entity for snippet in snippets}
        has_entities = self._uses_entity_matching and any(self._entity_names)
        self.distinguishes_entities = has_entities and len(self._entity_names - {""}) > 1
        self._entities = Entities(snippets if has_entities else (), include_domains=True)
        self.snippet_texts = [self.format_snippet(snippet) for snippet in snippets]
        self._indices_by_name = collections.defaultdict(list)
        for index, snippet in enumerate(snippets):
            self._indices_by_name[snippet.entity or snippet.domain].append(index)
        # A snippet without an entity stays a candidate, whichever entity is mentioned.
        self._general_snippet_mask = np.array(
            [has_entities and not snippet.entity for snippet in snippets], float
        )

    def build_query(self, history: Sequence[str]) -> Query:
        """`history` is oldest first and ends with the user's utterance."""
        utterances = []
        bonus_by_name: dict[str, float] = {}
        for age, text in enumerate(history[::-1][:_MAX_UTTERANCES]):
            text = text[:_MAX_UTTERANCE_CHARACTERS]
            mentions = self._entities.find_mentions(text)
            recency_weight = _MIN_RECENCY_WEIGHT + (1 - _MIN_RECENCY_WEIGHT) * _RECENCY_DECAY**age
            for mention in mentions:
                for name, coverage in mention.coverage_by_entity.items():
                    bonus_by_name[name] = max(coverage * recency_weight, bonus_by_name.get(name, 0))
            utterances.append(_remove_mentions(text, filter(self._is_removable, mentions)))
        texts = {"last": utterances[0], "dialogue": " ".join(utterances)}
        rerank_count = self._config.utterances if self._uses_entity_matching else len(utterances)
        return Query(
            first_stage_texts=[texts[name] for name in self._config.query_weights],
            rerank_text=" ".join(utterances[:rerank_count]),
            bonus_by_name=bonus_by_name,
        )

    def compute_entity_bonuses(self, query: Query) -> np.ndarray:
        """Returns the [snippets] bonuses to add to the similarities."""
        max_bonus = max(query.bonus_by_name.values(), default=0)
        prior = _GENERAL_SNIPPET_PRIOR_SCALE * math.log(max(len(self._entity_names) - 1, 1))
        bonuses = self._general_snippet_mask * max(max_bonus - _GENERAL_SNIPPET_PENALTY, prior)
        for name, bonus in query.bonus_by_name.items():
            indices = self._indices_by_name[name]
            bonuses[indices] = np.maximum(bonuses[indices], bonus)
        return bonuses

    def format_snippet(self, snippet: Snippet) -> str:
        """Returns the text that is indexed for `snippet`."""
        text = f"{snippet.question} {snippet.answer}".strip()
        if not self._uses_entity_matching:
            prefix = ", ".join(filter(None, (snippet.domain, snippet.entity)))
            return f"{prefix}: {text}" if prefix else text
        mentions = self._entities.find_mentions(text) if snippet.entity else []
        return _remove_mentions(
            text, (mention for mention in mentions if snippet.entity in mention.coverage_by_entity)
        )

    def _is_removable(self, mention: Mention) -> bool:
        return any(
            coverage >= _MIN_REMOVAL_COVERAGE and name in self._entity_names
            for name, coverage in mention.coverage_by_entity.items()
        )


def _remove_mentions(text: str, mentions: Iterable[Mention]) -> str:
    return " ".join(replace_mentions(text, mentions, " ").split())
