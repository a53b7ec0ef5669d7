"""The abstention rules of a model without an answer policy."""

import pytest

from ra2fd_jax.data.records import Prediction, Snippet
from ra2fd_jax.inference.abstention import Abstention
from ra2fd_jax.preprocessing.prompt_file import FallbackPolicy
from ra2fd_jax.retrieval.retriever import Match, Retriever
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig

REFUSAL = "I do not know."


@pytest.mark.parametrize(("confidence", "expected_reply"), [(0.19, REFUSAL), (0.2, "Yes.")])
def test_a_stored_threshold_replaces_less_probable_replies(confidence, expected_reply):
    stored = FallbackPolicy(0, min_similarity=0.3, refusal=REFUSAL, abstention_threshold=0.2)
    prediction = Prediction("Yes.", confidence=confidence)
    abstention = Abstention.from_fallback_policy(stored)
    assert abstention.apply_min_confidence(prediction).reply == expected_reply


def test_an_irrelevant_snippet_is_refused():
    retriever = Retriever([], RetrieverConfig(method="bm25"))
    abstention = Abstention(REFUSAL, min_similarity=0.3)
    matches = [Match(Snippet("Pets?", "No."), "", similarity, 0) for similarity in (0.29, 0.3)]
    refusals = [abstention.get_retrieval_refusal(retriever, match) for match in matches]
    assert refusals == [REFUSAL, ""]
