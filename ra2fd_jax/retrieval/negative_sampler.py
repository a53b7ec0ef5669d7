"""Training examples for a retrieval encoder: a turn's cited snippet and sampled negatives."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.retrieval.query_builder import QueryBuilder
from ra2fd_jax.retrieval.retriever import Retriever
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig

_HARD_NEGATIVE_COUNT = 20
_PROGRESS_TITLE = "hard negatives"


class NegativeSampler:
    """Samples hard negatives from the first stage's top results, or uniformly if there is none.

    `self.turns` holds those of `turns` that cite a snippet. `turn_index` refers to it.
    """

    def __init__(
        self,
        turns: Sequence[Turn],
        snippets: Sequence[Snippet],
        config: RetrieverConfig,
        dtype: str = "auto",
    ) -> None:
        self.turns = [turn for turn in turns if turn.cited]
        self._config, self._query_builder = config, QueryBuilder(snippets, config)
        # A document that no turn cites would always be a negative, which the encoder would learn.
        documents = {"", *(snippet.document for turn in self.turns for snippet in turn.cited)}
        snippets = [snippet for snippet in snippets if snippet.document in documents]
        self._candidates: Sequence[Sequence[Snippet]]
        if config.components.has_first_stage:
            first_stage = Retriever(snippets, dataclasses.replace(config, rerank=0), dtype)
            self._candidates = _mine_hard_negatives(first_stage, self.turns)
        else:
            self._candidates = [turn.choices or snippets for turn in self.turns]

    def sample_snippets(
        self, turn_index: int, negative_count: int, generator: np.random.Generator
    ) -> list[Snippet]:
        """Returns the positive, then up to `negative_count` snippets with other answers."""
        cited, candidates = self.turns[turn_index].cited, self._candidates[turn_index]
        sample_size = min(len(candidates), 2 * negative_count + len(cited))
        indices = generator.choice(len(candidates), sample_size, replace=False).tolist()
        positive_answers = {snippet.answer for snippet in cited}
        sampled = (candidates[index] for index in indices)
        negatives = [snippet for snippet in sampled if snippet.answer not in positive_answers]
        return [cited[0], *negatives[:negative_count]]

    def build_encoder_inputs(
        self, turn_index: int, snippets: Sequence[Snippet], as_pairs: bool
    ) -> list:
        """Returns the texts in the order that `objectives.retrieval_loss` expects.

        With `as_pairs`, for a cross-encoder, these are (query, snippet) pairs. Otherwise they are
        the queries followed by the snippets.
        """
        turn = self.turns[turn_index]
        builder = QueryBuilder(turn.choices, self._config) if turn.choices else self._query_builder
        query = builder.build_query(turn.history)
        texts = [builder.format_snippet(snippet) for snippet in snippets]
        if as_pairs:
            return [(query.rerank_text, text) for text in texts]
        return [*query.first_stage_texts, *texts]


def _mine_hard_negatives(retriever: Retriever, turns: list[Turn]) -> Sequence[Sequence[Snippet]]:
    if not retriever.config.components.uses_entity_matching:
        return retriever.rank_snippets(turns, _HARD_NEGATIVE_COUNT, _PROGRESS_TITLE)
    # Entity names are removed from the texts, so another entity's answer to the same question
    # would be a false negative.
    named_turns = [_append_entity_name(turn) for turn in turns]
    rankings = retriever.rank_snippets(named_turns, _HARD_NEGATIVE_COUNT, _PROGRESS_TITLE)
    return [
        [snippet for snippet in ranking if snippet.entity == turn.cited[0].entity]
        for ranking, turn in zip(rankings, turns, strict=True)
    ]


def _append_entity_name(turn: Turn) -> Turn:
    last_utterance = f"{turn.history[-1]} {turn.cited[0].entity}"
    return dataclasses.replace(turn, history=(*turn.history[:-1], last_utterance))
