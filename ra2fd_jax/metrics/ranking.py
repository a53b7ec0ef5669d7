"""Retrieval metrics of one turn: recall@k and reciprocal rank. Every score is from 0 to 100."""

import math
from collections.abc import Sequence

from ra2fd_jax.data.records import Snippet

_RECALL_CUTOFFS = (1, 5, 10)
_MRR_CUTOFF = 5


def compute_ranking_scores(
    retrieved: Sequence[Snippet], cited: Sequence[Snippet], top_k: int, include_documents: bool
) -> dict[str, float]:
    """Returns the scores of the ranking `retrieved`, in which any of `cited` is a hit.

    Cutoffs above `top_k`, the length of a full ranking, are omitted. `include_documents` adds
    recall at the level of `Snippet.document`.
    """
    snippet_rank = _find_first_hit([s.id for s in retrieved], {s.id for s in cited})
    ranks = {"r": snippet_rank}
    if include_documents:
        gold_documents = {snippet.document for snippet in cited} - {""}
        document_rank = _find_first_hit([snippet.document for snippet in retrieved], gold_documents)
        ranks["document_r"] = min(snippet_rank, document_rank)
    cutoffs = [k for k in _RECALL_CUTOFFS if k <= top_k]
    scores = {f"{name}@{k}": 100.0 * (rank <= k) for name, rank in ranks.items() for k in cutoffs}
    if top_k >= _MRR_CUTOFF:
        scores[f"mrr@{_MRR_CUTOFF}"] = 100 / snippet_rank if snippet_rank <= _MRR_CUTOFF else 0.0
    return scores


def _find_first_hit(ranked_ids: list[str], gold_ids: set[str]) -> float:
    """Returns a 1-based rank, or infinity."""
    return next((rank for rank, item in enumerate(ranked_ids, 1) if item in gold_ids), math.inf)
