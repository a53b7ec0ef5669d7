"""The Linen modules declare exactly the parameters that a checkpoint provides."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ra2fd_jax.models.decoder_only import CausalDecoder
from ra2fd_jax.models.encoder_decoder import Decoder, Encoder
from ra2fd_jax.preprocessing.batches import pack_sources
from tests import tiny_models


@pytest.mark.parametrize("kind", ["bart", "flan", "mistral"])
def test_init_creates_the_paths_and_shapes_of_a_checkpoint(tiny_model, kind):
    checkpoint_config, _, params = tiny_models.load_model(tiny_model(kind))
    config = checkpoint_config.model_config
    tokens = pack_sources([[[5, 6, 7]]], 4)

    def init_stacks(key):
        embeddings, mask = jnp.zeros((1, 4, config.hidden_size)), jnp.ones((1, 4, 4), bool)
        if not config.encoder:
            decoder = CausalDecoder(config, config.decoder, "float32", remat=True)
            variables = decoder.init(key, embeddings, tokens.positions, jnp.zeros(()), None)
            return {"decoder": variables["params"]}
        encoder = Encoder(config, config.encoder, "float32")
        memory, encoder_variables = encoder.init_with_output(key, embeddings, tokens, None)
        decoder = Decoder(config, config.decoder, "float32")
        variables = decoder.init(key, embeddings, memory, tokens, mask, tokens.positions)
        return {"encoder": encoder_variables["params"], "decoder": variables["params"]}

    actual = jax.eval_shape(init_stacks, jax.random.key(0))
    expected = {name: params[name] for name in ("encoder", "decoder") if name in params}
    assert jax.tree.map(np.shape, actual) == jax.tree.map(np.shape, expected)
