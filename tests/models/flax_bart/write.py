"""Writes the random model in this directory. Needs transformers 4, the last with Flax models."""

import json
from pathlib import Path

import jax
import numpy as np
import transformers

directory, rng = Path(__file__).parent, np.random.default_rng(0)
sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 12}
config = transformers.BartConfig(
    vocab_size=12,
    d_model=8,
    max_position_embeddings=8,
    **{f"{stack}_{key}": size for stack in ("encoder", "decoder") for key, size in sizes.items()},
)
model = transformers.FlaxBartForConditionalGeneration(config)
params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype("float16"), model.params)
model.save_pretrained(directory, params=params)

source, target = [0, 5, 9, 4, 2], [2, 0, 7]
params = jax.tree.map(lambda x: x.astype("float32"), params)
logits = model(np.array([source]), decoder_input_ids=np.array([target]), params=params).logits
expected = {"source": source, "target": target, "logits": logits[0].tolist()}
(directory / "expected.json").write_text(json.dumps(expected) + "\n")
