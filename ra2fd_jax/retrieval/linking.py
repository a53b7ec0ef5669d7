"""Links each reply in a chat log to the snippet that it is grounded in."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ra2fd_jax.data.entities import Entities
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.metrics import faithfulness
from ra2fd_jax.metrics.english.sentences import extract_claims
from ra2fd_jax.retrieval.bi_encoder import BiEncoder
from ra2fd_jax.retrieval.retriever import Match, Retriever
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig

VERSION = 1  # Part of the cache key of stored links. Increment it whenever a link could change.

# The reasons why a reply is not linked. They are stored in the cache and in reports.
NO_SIMILAR_SNIPPET = "a reply that is similar to no snippet (data.link_threshold)"
NO_ANSWER = "a reply that is unrelated to the matched answer"
CONTRADICTS_SNIPPET = "a reply whose yes or no, numbers or entity differ from its snippet's"
AMBIGUOUS_ENTITY = "a reply that could be about several entities"

_CANDIDATE_COUNT = 4
# Both are cosine similarities on the reference scale.
_MAX_SCORE_GAP = 0.05  # Between a candidate and the best match.
# Between the reply alone and the answer: "Please hold on" matches only through its question.
_MIN_ANSWER_SIMILARITY = 0.25


def link_replies(
    turns: Sequence[Turn],
    snippets: Sequence[Snippet],
    bi_encoder: str,
    threshold: float,
    **options: Any,
) -> list[Snippet | str]:
    """Returns, for each turn, the snippet that its response uses or the reason why there is none.

    Args:
        bi_encoder: The directory or Hub name of the encoder.
        threshold: The minimum similarity between a question with its response and a snippet.
        options: The calibration and prompt fields of `RetrieverConfig`.
    """
    config = RetrieverConfig(bi_encoder=bi_encoder, rerank=0, history_weight=0.0, **options)
    encoder = BiEncoder(config, "float32")  # The links must not depend on the hardware.
    retriever = Retriever(
        snippets, config, encoders={"bi_encoder": encoder.encoder}, comparison="exchange_document"
    )
    claims = [extract_claims(turn.response) for turn in turns]
    exchanges = [
        Turn((*turn.history[:-1], f"{turn.history[-1]} {claim}"))
        for turn, claim in zip(turns, claims, strict=True)
    ]
    rankings = retriever.find_matches(exchanges, _CANDIDATE_COUNT, "link")
    similar_by_turn = [_select_candidates(matches, threshold) for matches in rankings]
    candidates_by_turn = _filter_by_answer_similarity(encoder, claims, similar_by_turn)
    entities = Entities(snippets)
    return [
        _select_consistent_snippet(turn, candidates, entities) if similar else NO_SIMILAR_SNIPPET
        for turn, similar, candidates in zip(
            turns, similar_by_turn, candidates_by_turn, strict=True
        )
    ]


def attach_linked_snippet(turn: Turn, snippet: Snippet) -> Turn:
    """Returns `turn` with `snippet` as its knowledge, citation and subject."""
    return dataclasses.replace(
        turn, knowledge=snippet.answer, cited=(snippet,), subject=snippet.entity
    )


def _select_candidates(matches: list[Match], min_similarity: float) -> list[Snippet]:
    min_score = matches[0].score - _MAX_SCORE_GAP
    return [
        match.snippet
        for match in matches
        if match.score >= min_score and match.similarity >= min_similarity
    ]


def _filter_by_answer_similarity(
    encoder: BiEncoder, claims: list[str], candidates_by_turn: list[list[Snippet]]
) -> list[list[Snippet]]:
    pairs = list(zip(claims, candidates_by_turn, strict=True))
    texts = [
        text
        for claim, candidates in pairs
        for snippet in candidates
        for text in (claim, snippet.answer)
    ]
    unique_texts = list(dict.fromkeys(texts))
    vectors = dict(zip(unique_texts, encoder.embed_queries(unique_texts, "link"), strict=True))
    calibration = encoder.get_calibration("reply_answer")

    def is_similar(claim: str, answer: str) -> bool:
        return bool(calibration.apply(vectors[claim] @ vectors[answer]) >= _MIN_ANSWER_SIMILARITY)

    return [
        [snippet for snippet in candidates if claim and is_similar(claim, snippet.answer)]
        for claim, candidates in pairs
    ]


def _select_consistent_snippet(
    turn: Turn, candidates: list[Snippet], entities: Entities
) -> Snippet | str:
    def is_consistent(snippet: Snippet) -> bool:
        verdicts = faithfulness.check(turn.response, attach_linked_snippet(turn, snippet), entities)
        return faithfulness.passes(turn.response, verdicts)

    if not (consistent := list(filter(is_consistent, candidates))):
        return CONTRADICTS_SNIPPET if candidates else NO_ANSWER
    entity_names = {snippet.entity for snippet in consistent} - {""}
    return AMBIGUOUS_ENTITY if len(entity_names) > 1 else consistent[0]
