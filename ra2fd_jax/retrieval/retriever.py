"""Two-stage retrieval: BM25 and a bi-encoder score all snippets, and a cross-encoder reranks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.data.serialization import parse_turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.retrieval.bi_encoder import BiEncoder
from ra2fd_jax.retrieval.calibration import Calibration, Comparison
from ra2fd_jax.retrieval.encoder_runner import TextEncoderRunner
from ra2fd_jax.retrieval.indexes import Bm25Index, DenseIndex, load_or_build_index
from ra2fd_jax.retrieval.query_builder import Query, QueryBuilder
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.retrieval.retriever_files import read_retriever_source
from ra2fd_jax.runtime import distributed, signals

DEFAULT_TOP_K = 10
_MIN_ENTITY_BONUS = 0.3  # That of an old mention that covers most of the entity's name.
_MAX_TURNS_PER_CHUNK = 256
_MAX_PAIRS_PER_CHUNK = 16384  # For a cross-encoder without a first stage.


class Match(NamedTuple):
    """A retrieved snippet with its first-stage scores."""

    snippet: Snippet
    text: str  # The snippet as the encoders read it.
    similarity: float  # To the query, on the reference scale.
    entity_bonus: float  # Positive if the dialogue mentions the snippet's entity.

    @property
    def score(self) -> float:
        return self.similarity + self.entity_bonus


class _SnippetIndex(NamedTuple):
    """The knowledge base or one turn's choices, with the indexes that the method uses."""

    snippets: Sequence[Snippet]
    query_builder: QueryBuilder
    bm25: Bm25Index | None
    dense: DenseIndex | None


class _Ranking(NamedTuple):
    query: Query
    matches: list[Match]  # Best first.


class Retriever:
    """Ranks snippets for a dialogue with any of `RETRIEVAL_METHODS`."""

    def __init__(
        self,
        snippets: Sequence[Snippet],
        config: RetrieverConfig,
        dtype: str = "auto",
        encoders: Mapping[str, TextEncoderRunner] | None = None,
        comparison: Comparison = "query_document",
    ) -> None:
        """Loads the encoders and indexes `snippets`.

        Args:
            snippets: The knowledge base. If it is empty, each turn must have `choices`.
            encoders: By role. Each replaces the encoder that `config` names.
            comparison: Selects the calibration of the bi-encoder's similarities.
        """
        self.config, self.snippets = config, snippets
        encoders = encoders or {}
        self._bi_encoder: BiEncoder | None = None
        self._cross_encoder: TextEncoderRunner | None = None
        self._calibration = Calibration()
        if config.components.uses_bi_encoder:
            self._bi_encoder = BiEncoder(config, dtype, encoders.get("bi_encoder"))
            self._calibration = self._bi_encoder.get_calibration(comparison)
        if config.components.uses_cross_encoder:
            self._cross_encoder = encoders.get("cross_encoder") or TextEncoderRunner.load(
                config.cross_encoder, "scores", dtype
            )
            self._cross_encoder.checkpoint.validate_single_score()
        # The cache key describes a checkpoint's files, which a supplied encoder may not match.
        cache_vectors = "bi_encoder" not in encoders
        self._knowledge_index = self._index_knowledge_base(cache_vectors) if snippets else None

    @classmethod
    def load(
        cls, knowledge: str | os.PathLike[str] = "", dtype: str = "auto", **settings: Any
    ) -> "Retriever":
        """Loads a knowledge file or a run's retriever directory.

        `settings` are `RetrieverConfig` fields, which override those stored in the directory.
        Raises InputError for an invalid file or setting.
        """
        return cls(*read_retriever_source(os.fspath(knowledge), settings), dtype)

    def search(self, history: Sequence[str], count: int = 5) -> list[Snippet]:
        """Returns the best `count` snippets. `history` is oldest first and ends with the user."""
        if not self.snippets:
            raise InputError("This retriever has no knowledge base to search.")
        utterances = list(history) if isinstance(history, tuple) else history
        turn = parse_turn({"history": utterances}, "The dialogue")
        return list(self.rank_snippets([turn], count)[0])

    def rank_snippets(
        self, turns: Sequence[Turn], count: int = DEFAULT_TOP_K, progress: str | None = None
    ) -> list[tuple[Snippet, ...]]:
        """Like `find_matches`, without the scores."""
        rankings = self.find_matches(turns, count, progress)
        return [tuple(match.snippet for match in matches) for matches in rankings]

    def find_matches(
        self, turns: Sequence[Turn], count: int, progress: str | None
    ) -> list[list[Match]]:
        """Returns each turn's best `count` matches among its `choices`, or the knowledge base.

        A turn with neither gets no matches. `progress` is the title of a progress bar.
        """
        if count < 1:
            raise InputError(f"count must be 1 or more, not {count}.")
        searchable_turns = list(filter(self.can_search, turns))
        chunk_size = _MAX_TURNS_PER_CHUNK
        if not self.config.components.has_first_stage:
            chunk_size = min(max(_MAX_PAIRS_PER_CHUNK // (len(self.snippets) + 1), 1), chunk_size)
        top_matches = []
        hide_progress = not (progress and distributed.is_primary_host())
        with tqdm(
            desc=progress, total=len(searchable_turns), leave=False, disable=hide_progress
        ) as bar:
            for start in range(0, len(searchable_turns), chunk_size):
                signals.raise_if_stop_requested()
                chunk = searchable_turns[start : start + chunk_size]
                rankings = self._rerank_candidates(list(self._retrieve_candidates(chunk, count)))
                top_matches += [ranking.matches[:count] for ranking in rankings]
                bar.update(len(chunk))
        results = iter(top_matches)
        return [next(results) if self.can_search(turn) else [] for turn in turns]

    def is_relevant(self, match: Match, min_similarity: float) -> bool:
        """Returns whether `match` reaches `min_similarity` and the dialogue names its entity.

        Each condition applies only if the method can test it.
        """
        is_similar = (
            match.similarity >= min_similarity or not self.config.components.has_first_stage
        )
        index = self._knowledge_index
        needs_mention = (
            match.snippet.entity and index and index.query_builder.distinguishes_entities
        )
        return is_similar and not (needs_mention and match.entity_bonus < _MIN_ENTITY_BONUS)

    def can_search(self, turn: Turn) -> bool:
        """Returns whether there is any snippet to rank for `turn`."""
        return bool(turn.choices or self.snippets)

    def warm_up(self) -> None:
        """Compiles the encoders for every batch shape."""
        if self._bi_encoder:
            self._bi_encoder.encoder.warm_up(self.config.tokens)
        if self._cross_encoder:
            self._cross_encoder.warm_up(self.config.tokens)

    def _index_knowledge_base(self, cache_vectors: bool) -> _SnippetIndex:
        query_builder = QueryBuilder(self.snippets, self.config)
        texts = query_builder.snippet_texts
        bm25 = dense = None
        if self.config.components.uses_bm25:
            bm25 = load_or_build_index(Bm25Index, lambda: Bm25Index.build(texts), texts)
        if bi_encoder := self._bi_encoder:

            def build_dense_index() -> DenseIndex:
                return DenseIndex(bi_encoder.embed_documents(texts, "index"))

            if cache_vectors:
                runner = bi_encoder.encoder
                digest = runner.checkpoint.compute_digest()
                encoder_key = digest, runner.model.dtype, self.config.tokens
                dense = load_or_build_index(DenseIndex, build_dense_index, texts, encoder_key)
            else:
                dense = build_dense_index()
        return _SnippetIndex(self.snippets, query_builder, bm25, dense)

    def _index_choices(
        self, turn: Turn, query_builder: QueryBuilder, vector_by_text: dict[str, np.ndarray]
    ) -> _SnippetIndex:
        texts = query_builder.snippet_texts
        bm25 = Bm25Index.build(texts) if self.config.components.uses_bm25 else None
        dense = None
        if self._bi_encoder:
            dense = DenseIndex(np.stack([vector_by_text[text] for text in texts]))
        return _SnippetIndex(turn.choices, query_builder, bm25, dense)

    def _retrieve_candidates(self, turns: Sequence[Turn], count: int) -> Iterator[_Ranking]:
        """The first stage. Yields at least `count` candidates per turn, if there are as many."""
        knowledge_index = self._knowledge_index
        builders, queries, choice_texts = [], [], []
        for turn in turns:
            if turn.choices or not knowledge_index:
                builder = QueryBuilder(turn.choices, self.config)
                choice_texts += builder.snippet_texts
            else:
                builder = knowledge_index.query_builder
            builders.append(builder)
            queries.append(builder.build_query(turn.history))
        query_vectors: dict[str, np.ndarray] = {}
        choice_vectors: dict[str, np.ndarray] = {}
        if self._bi_encoder:
            query_texts = [text for query in queries for text in query.first_stage_texts]
            query_vectors, choice_vectors = self._bi_encoder.embed_distinct(
                query_texts, choice_texts
            )
        has_first_stage = self.config.components.has_first_stage
        for turn, builder, query in zip(turns, builders, queries, strict=True):
            index = knowledge_index
            if turn.choices or not index:
                index = self._index_choices(turn, builder, choice_vectors)
            similarities = self._compute_similarities(index, query, query_vectors)
            bonuses = builder.compute_entity_bonuses(query)
            top_k = max(count, self.config.rerank) if has_first_stage else len(similarities)
            matches = [
                Match(
                    index.snippets[position],
                    builder.snippet_texts[position],
                    similarities.item(position),
                    bonuses.item(position),
                )
                for position in _find_top_k(similarities + bonuses, top_k)
            ]
            yield _Ranking(query, matches)

    def _compute_similarities(
        self, index: _SnippetIndex, query: Query, vector_by_text: dict[str, np.ndarray]
    ) -> np.ndarray:
        """Returns [snippets] dense plus BM25 scores, weighted over `query.first_stage_texts`."""
        weights = np.array(list(self.config.query_weights.values()), np.float32)
        similarities = np.zeros(len(index.snippets))
        if index.dense:
            query_vector = weights @ [vector_by_text[text] for text in query.first_stage_texts]
            similarities += self._calibration.apply(index.dense.compute_scores(query_vector))
        if index.bm25:
            bm25_weights = weights * (self.config.bm25_weight if index.dense else 1)
            bm25_scores = map(index.bm25.compute_scores, query.first_stage_texts)
            similarities += sum(map(np.multiply, bm25_weights, bm25_scores))
        return similarities

    def _rerank_candidates(self, rankings: list[_Ranking]) -> list[_Ranking]:
        """The second stage. Reorders the top `config.rerank` matches, or all without a first."""
        if not self._cross_encoder:
            return rankings
        config, components = self.config, self.config.components
        depth = config.rerank if components.has_first_stage else None
        pairs = [
            (query.rerank_text, match.text)
            for query, matches in rankings
            for match in matches[:depth]
        ]
        unique_pairs = list(dict.fromkeys(pairs))
        outputs = self._cross_encoder(unique_pairs, config.tokens)
        output_by_pair = dict(zip(unique_pairs, outputs, strict=True))
        reranked = []
        for query, matches in rankings:
            top = matches[:depth]
            scores = np.array([output_by_pair[query.rerank_text, match.text][0] for match in top])
            if components.uses_entity_matching:  # Only the first-stage score reflects the entity.
                scores = config.rerank_weight * scores + [match.score for match in top]
            top = [top[position] for position in _find_top_k(scores, len(scores))]
            reranked.append(_Ranking(query, top + matches[len(top) :]))
        return reranked


def _find_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Returns the indices of the `k` highest scores, highest first. Ties keep their order."""
    k = min(k, len(scores))
    (indices,) = np.nonzero(scores >= np.partition(scores, -k)[-k])
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]
