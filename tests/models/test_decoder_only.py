"""Compares Llama's and Mistral's rotary scaling and generation with those of transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from ra2fd_jax import Responder
from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.generator import SequenceGenerator
from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf import pretrained
from tests import tiny_models
from tests.models.parity import assert_same_logits

SOURCES = [
    tiny_models.make_random_ids(np.random.default_rng(seed), 1 + seed, 1 + 6 * seed)
    for seed in range(5)
]
ROPE_SCALING = {"factor": 4.0, "original_max_position_embeddings": 40}


def truncate_after_eos(ids, eos_token_ids):
    lengths = (length for length, token_id in enumerate(ids, 1) if token_id in eos_token_ids)
    return ids[: next(lengths, None)]


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "linear", "factor": 3.0},
        {"rope_type": "dynamic", "factor": 3.0},
        {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ROPE_SCALING},
        {"rope_type": "yarn", "beta_fast": 4.0, **ROPE_SCALING},
    ],
)
def test_rotary_scaling_in_transformers_4_and_5_configs(tiny_model, tmp_path, rope):
    name = tiny_model("llama", rope=tuple(rope.items()))
    assert_same_logits(name, SOURCES[-1:], [[0, *range(10, 40)]])
    config_path = shutil.copytree(name, tmp_path / "legacy") / "config.json"
    hf_config = json.loads(config_path.read_text())
    rope_theta = hf_config.pop("rope_parameters")["rope_theta"]
    config_path.write_text(json.dumps(hf_config | {"rope_theta": rope_theta, "rope_scaling": rope}))
    legacy_config = pretrained.load_checkpoint_config(str(config_path.parent))
    assert legacy_config.model_config == pretrained.load_checkpoint_config(name).model_config


def test_unknown_rotary_scaling_is_rejected(tiny_model, tmp_path):
    config_path = shutil.copytree(tiny_model("llama"), tmp_path / "model") / "config.json"
    hf_config = json.loads(config_path.read_text())
    hf_config["rope_parameters"] |= {"rope_type": "longrope", "factor": 2}
    config_path.write_text(json.dumps(hf_config))
    with pytest.raises(InputError, match=r"config\.json: this rotary scaling is not supported"):
        pretrained.load_checkpoint_config(str(config_path.parent))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", {"num_beams": 1, "no_repeat_ngram_size": 1}),
        ("llama", {"num_beams": 4, "num_return_sequences": 3, "no_repeat_ngram_size": 2}),
        ("mistral", {"num_beams": 5, "num_return_sequences": 5, "min_new_tokens": 2}),
        ("llama", {"num_beams": 1, "repetition_penalty": 1.7}),
        ("mistral", {"num_beams": 3, "num_return_sequences": 3, "repetition_penalty": 1.7}),
    ],
)
def test_generated_tokens_match_with_and_without_batching(tiny_model, kind, options):
    _, model, params = tiny_models.load_model(tiny_model(kind))
    reference = tiny_models.load_reference_model(tiny_model(kind))
    # Two EOS tokens are ones that the model does generate. Token 0 is also the padding.
    sample_ids = reference.generate(torch.tensor(SOURCES[-1:]), max_new_tokens=9)[0].tolist()
    eos_token_ids = [0, sample_ids[-1], sample_ids[-4]]
    options = options | {"max_new_tokens": 14, "eos_token_id": eos_token_ids}
    expected = []
    for source in SOURCES:
        sequences = reference.generate(torch.tensor([source]), **options)[:, len(source) :]
        expected.append([truncate_after_eos(ids, eos_token_ids) for ids in sequences.tolist()])
    generation_config = GenerationConfig.resolve({"decoder_start_token_id": 0}, **options)
    generator = SequenceGenerator(model, params)
    assert tiny_models.generate_ids(generator, SOURCES, generation_config) == expected
    assert tiny_models.generate_ids(generator, SOURCES, generation_config, 1) == expected


@pytest.mark.download
def test_smollm2_logits_and_beams_match():
    name = "HuggingFaceTB/SmolLM2-135M"
    texts = ["Does the Acorn Guest House allow pets? The answer is", "Paris is"]
    responder = Responder.load(name, dtype="float32")
    sources = responder.model_spec.tokenizer.encode(texts)
    assert_same_logits(name, sources, [[0, 787, 28, 511], [0, 260]])

    options = {"num_beams": 5, "num_return_sequences": 2, "max_new_tokens": 12}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    sequences = tiny_models.load_reference_model(name).generate(**inputs, **options)
    generated_ids = sequences[:, inputs.input_ids.shape[1] :]
    expected = tokenizer.batch_decode(generated_ids, skip_special_tokens=True)
    assert responder.generate(texts, **options) == expected
    assert responder.generate(texts[1:], **options) == expected[2:]


def test_max_length_includes_the_prompt(tiny_model):
    responder, texts = Responder.load(tiny_model("mistral"), "float32"), ["Is there wifi?"]
    prompt_length = len(responder.model_spec.tokenizer.encode(texts)[0])
    expected = responder.generate(texts, max_new_tokens=3)
    assert responder.generate(texts, max_length=prompt_length + 3) == expected
    with pytest.raises(InputError, match="Text 2 is empty"):
        responder.generate(["a", ""])
