"""BERTScore F1 (Zhang et al., 2020), without idf weights or baseline rescaling."""

from collections.abc import Callable, Sequence

import numpy as np

from ra2fd_jax.metrics.overlap import drop_wordless_text

_PAIRS_PER_CHUNK = 1024


def compute_bertscores(
    replies: Sequence[str],
    references: Sequence[str],
    encode_texts: Callable[[list[str]], list[np.ndarray]],
) -> list[float]:
    """Returns each reply's F1 against its reference, from 0 to 100.

    `encode_texts` returns each text's [tokens, hidden_size] states, including BOS and EOS.
    """
    pairs = [
        (drop_wordless_text(reply).strip(), reference.strip())
        for reply, reference in zip(replies, references, strict=True)
    ]
    scores = []
    for start in range(0, len(pairs), _PAIRS_PER_CHUNK):
        chunk = pairs[start : start + _PAIRS_PER_CHUNK]
        texts = list(dict.fromkeys(text for pair in chunk for text in pair))
        states = dict(zip(texts, encode_texts(texts), strict=True))
        scores += [_compute_f1(states[reply], states[reference]) for reply, reference in chunk]
    return scores


def _compute_f1(reply_states: np.ndarray, reference_states: np.ndarray) -> float:
    if min(len(reply_states), len(reference_states)) <= 2:  # Only BOS and EOS.
        return 0.0
    reply_states, reference_states = (
        states / np.linalg.norm(states, axis=1, keepdims=True)
        for states in (reply_states, reference_states)
    )
    similarities = np.einsum("sd,td->st", reply_states, reference_states)
    # BOS and EOS can be another token's best match, but are not scored themselves.
    precision, recall = similarities.max(1)[1:-1].mean(), similarities.max(0)[1:-1].mean()
    return float(200 * precision * recall / (precision + recall))
