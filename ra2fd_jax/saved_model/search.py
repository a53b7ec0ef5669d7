"""The JAX model and its decoding loop, converted with jax2tf."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

from ra2fd_jax.decoding.beam_search import beam_search
from ra2fd_jax.decoding.sampling import sample_sequences
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.preprocessing.batches import Tokens

# Decoding needs a static batch size, so sources run in batches of 8 and the remainder singly.
_BATCH_SIZES = (8, 1)
_LENGTH_BUCKETS = tuple(2**power for power in range(5, 21))  # Each is compiled on its first use.
_PADDING_ID = -1


class GraphSearch(tf.Module):
    """Generates the best sequence for any number of sources of any length, in float32."""

    def __init__(self, model_spec: ModelSpec, params: Params) -> None:
        super().__init__()
        model = model_spec.checkpoint_config.build_model("float32")
        config = model_spec.resolve_generation_config()
        params = jax.tree.map(lambda parameter: np.array(parameter, np.float32), params)
        leaves, treedef = jax.tree.flatten(model.prepare_decoding_params(params))
        variables = [tf.Variable(np.asarray(leaf), trainable=False) for leaf in leaves]

        def generate_ids(weights: list[jax.Array], ids: jax.Array) -> jax.Array:
            params = jax.tree.unflatten(treedef, weights)
            positions = jax.lax.broadcasted_iota(int, ids.shape, 1)
            mask = (ids != _PADDING_ID).astype(int)
            memory = model.encode(params, Tokens(ids.clip(0), positions, mask))
            if config.num_beams > 1:
                return beam_search(model, params, memory, config, None).tokens[:, 0]
            return sample_sequences(model, params, memory, config, None, jnp.uint32(0)).tokens[:, 0]

        converted = jax2tf.convert(
            generate_ids,
            polymorphic_shapes=[None, "_, length"],
            with_gradient=False,
            native_serialization_platforms=("cpu", "cuda"),
        )
        self._weights, self._max_new_tokens = variables, config.max_new_tokens
        self._compiled = tf.function(
            lambda ids: converted(variables, ids), autograph=False, jit_compile=True
        )

    def __call__(self, source_ids: tf.RaggedTensor) -> tf.Tensor:
        """Maps [sources, (tokens)] ids to [sources, max_new_tokens] ids, padded with EOS."""

        def has_full_batch(batch_size: int, outputs: tf.Tensor) -> tf.Tensor:
            return tf.shape(outputs)[0] + batch_size <= source_ids.nrows(tf.int32)

        def append_batch(batch_size: int, outputs: tf.Tensor) -> list[tf.Tensor]:
            batch = tf.gather(source_ids, tf.shape(outputs)[0] + tf.range(batch_size))
            buckets = tf.constant(_LENGTH_BUCKETS, tf.int64)
            length = tf.reduce_min(buckets[buckets >= tf.reduce_max(batch.row_lengths())])
            ids = batch.to_tensor(_PADDING_ID, shape=[batch_size, length])
            batch_outputs = self._compiled(tf.ensure_shape(ids, [batch_size, None]))
            return [tf.concat([outputs, batch_outputs], axis=0)]

        outputs = tf.zeros([0, self._max_new_tokens], tf.int32)
        for batch_size in _BATCH_SIZES:
            (outputs,) = tf.while_loop(
                functools.partial(has_full_batch, batch_size),
                functools.partial(append_batch, batch_size),
                [outputs],
                shape_invariants=[tf.TensorShape([None, self._max_new_tokens])],
            )
        return outputs
