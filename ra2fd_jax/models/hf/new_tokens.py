"""Embeddings for tokens that are added to a checkpoint's vocabulary."""

from collections.abc import Sequence

import numpy as np

from ra2fd_jax.models.protocol import Params


def init_new_token_embeddings(params: Params, token_ids: Sequence[int], vocab_size: int) -> Params:
    """Returns `params` resized to `vocab_size`, with random embedding rows for `token_ids`.

    The rows are normal, with the table's mean and standard deviation per dimension. Copies of the
    mean would remain nearly identical, because fine-tuning barely changes T5's large embeddings.
    """
    rng = np.random.default_rng(0)

    def extend_table(table: np.ndarray) -> np.ndarray:
        table = np.asarray(table, np.float32)
        extended = np.pad(table, ((0, vocab_size - len(table)), (0, 0)))
        shape = len(token_ids), table.shape[1]
        extended[list(token_ids)] = rng.normal(table.mean(0), table.std(0), shape)
        return extended

    params = params | {"embedding": extend_table(params["embedding"])}
    if "head" in params:
        params["head"] = {"kernel": extend_table(params["head"]["kernel"])}
    if (bias := params.get("logit_bias")) is not None:
        params["logit_bias"] = np.pad(np.asarray(bias), ((0, 0), (0, vocab_size - bias.shape[1])))
    return params
