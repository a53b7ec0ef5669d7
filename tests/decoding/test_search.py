"""Compares beam search, greedy decoding and sampling with transformers, token for token."""

import itertools

import jax
import numpy as np
import pytest
import torch
import transformers

from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.generator import SequenceGenerator
from ra2fd_jax.decoding.sampling import filter_top_k_top_p
from tests import tiny_models

SOURCES = [tiny_models.make_random_ids(np.random.default_rng(seed), 2, 30) for seed in range(6)]


@pytest.fixture(scope="module")
def load_models(tiny_model):
    """Returns the checkpoint's generation settings, a generator, and the transformers model.

    The EOS logit is raised in both, so that sequences end at different lengths.
    """

    def load_kind(kind):
        checkpoint_config, model, params = tiny_models.load_model(tiny_model(kind))
        eos_id = checkpoint_config.hf_generation_config["eos_token_id"]
        if kind == "bart":
            params["logit_bias"][0, eos_id] += 3
        else:
            lm_head = params["head"]["kernel"] if kind == "flan" else params["embedding"]
            lm_head[eos_id] *= 2
        reference = tiny_models.load_reference_model(tiny_model(kind))
        for name, tensor in tiny_models.convert_to_state_dict(checkpoint_config, params).items():
            reference.state_dict()[name].copy_(torch.tensor(tensor))
        return checkpoint_config.hf_generation_config, SequenceGenerator(model, params), reference

    return load_kind


def generate_expected_ids(reference, eos_id, **settings):
    """Decodes one source at a time, so that the reference involves no padding."""
    outputs = [
        reference.generate(torch.tensor([source]), **settings)[:, 1:].tolist() for source in SOURCES
    ]
    return [
        [ids[: ids.index(eos_id) + 1] if eos_id in ids else ids for ids in sequences]
        for sequences in outputs
    ]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bart", {"num_beams": 1}),
        ("bart", {"num_beams": 5, "num_return_sequences": 5, "early_stopping": True}),
        ("bart", {"num_beams": 4, "length_penalty": 2.0, "forced_bos_token_id": 0}),
        ("bart", {"num_beams": 3, "length_penalty": 0.6, "min_new_tokens": 5}),
        ("bart", {"num_beams": 3, "num_return_sequences": 2, "early_stopping": "never"}),
        ("bart", {"num_beams": 10, "num_return_sequences": 5, "no_repeat_ngram_size": 2}),
        ("t5", {"num_beams": 4, "num_return_sequences": 4, "no_repeat_ngram_size": 3}),
        ("t5", {"num_beams": 4, "min_new_tokens": 36, "max_new_tokens": 48}),  # The cache grows.
        ("t5", {"num_beams": 1, "no_repeat_ngram_size": 1, "min_new_tokens": 4}),
        ("flan", {"num_beams": 5, "num_return_sequences": 2, "length_penalty": -0.5}),
    ],
)
def test_tokens_match_transformers(load_models, kind, settings):
    defaults, generator, reference = load_models(kind)
    settings = {"max_new_tokens": 14} | settings
    config = GenerationConfig.resolve(defaults, **settings)
    expected = generate_expected_ids(reference, config.eos_token_id, **settings)
    assert tiny_models.generate_ids(generator, SOURCES, config) == expected


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("t5", {"num_beams": 1, "repetition_penalty": 1.8}),
        ("t5", {"num_beams": 3, "repetition_penalty": 2.5, "num_return_sequences": 3}),
        ("bart", {"num_beams": 4, "repetition_penalty": 0.7, "no_repeat_ngram_size": 2}),
    ],
)
def test_checkpoint_repetition_penalty_matches_transformers(load_models, kind, settings):
    defaults, generator, reference = load_models(kind)
    settings = settings | {"max_new_tokens": 12, "num_beam_groups": 1}
    config = GenerationConfig.resolve(defaults | settings | {"cache_implementation": "static"})
    expected = generate_expected_ids(reference, config.eos_token_id, **settings)
    assert tiny_models.generate_ids(generator, SOURCES, config) == expected
    unpenalized_settings = settings | {"repetition_penalty": 1.0}
    assert expected != generate_expected_ids(reference, config.eos_token_id, **unpenalized_settings)


@pytest.mark.parametrize(("num_beams", "penalty"), [(1, 1.0), (4, 1.0), (4, 1.1)])
def test_sequence_probability_matches_transformers(load_models, num_beams, penalty):
    defaults, generator, reference = load_models("t5")
    settings = {"num_beams": num_beams, "repetition_penalty": penalty, "length_penalty": 2.0}
    config = GenerationConfig.resolve(defaults, max_new_tokens=6, **settings)
    for index, (sequence,) in itertools.chain(*generator.generate_batches(SOURCES, config)):
        loss = reference(torch.tensor([SOURCES[index]]), labels=torch.tensor([sequence.ids])).loss
        expected_log_probability = -loss.item() * len(sequence.ids)
        assert np.log(sequence.probability) == pytest.approx(expected_log_probability, abs=1e-3)


def test_fixture_model_ends_sequences_at_different_lengths(load_models):
    defaults, _, reference = load_models("bart")
    settings = {"num_beams": 5, "num_return_sequences": 5, "max_new_tokens": 14}
    outputs = generate_expected_ids(reference, defaults["eos_token_id"], **settings)
    assert len({len(ids) for sequences in outputs for ids in sequences}) > 3


def test_ngram_blocking_removes_repeated_bigrams(load_models):
    defaults, generator, reference = load_models("t5")
    settings = {"num_beams": 3, "min_new_tokens": 14, "max_new_tokens": 14}

    def count_repeated_bigrams(outputs):
        return sum(len(ids) - 1 - len(set(itertools.pairwise(ids))) for (ids,) in outputs)

    assert count_repeated_bigrams(generate_expected_ids(reference, 1, **settings)) > 0
    settings["no_repeat_ngram_size"] = 2
    outputs = tiny_models.generate_ids(
        generator, SOURCES, GenerationConfig.resolve(defaults, **settings)
    )
    assert count_repeated_bigrams(outputs) == 0
    assert outputs == generate_expected_ids(reference, 1, **settings)


def test_outputs_and_their_order_do_not_depend_on_the_batch_size(load_models):
    defaults, generator, _ = load_models("flan")
    sources = [
        tiny_models.make_random_ids(np.random.default_rng(seed), 2, 32) for seed in range(11)
    ]
    config = GenerationConfig.resolve(defaults, num_beams=2, max_new_tokens=6)
    expected = [tiny_models.generate_ids(generator, [source], config)[0] for source in sources]
    assert len({str(sequences) for sequences in expected}) > 5
    for batch_size in (1, 4, 16):
        assert tiny_models.generate_ids(generator, sources, config, batch_size) == expected


def test_samples_are_seeded_and_follow_the_model_distribution(load_models):
    defaults, generator, reference = load_models("flan")
    settings = {"top_k": 4, "temperature": 1.5, "max_new_tokens": 1, "num_return_sequences": 64}
    config = GenerationConfig.resolve(defaults, do_sample=True, **settings)
    sources = [SOURCES[0]] * 64
    samples = tiny_models.generate_ids(generator, sources, config, seed=1)
    assert samples == tiny_models.generate_ids(generator, sources, config, seed=1)
    assert samples != tiny_models.generate_ids(generator, sources, config, seed=2)
    logits = reference(torch.tensor(SOURCES[:1]), decoder_input_ids=torch.tensor([[0]])).logits
    top_k = logits.detach()[0, 0].topk(4)
    frequencies = np.bincount(np.ravel(samples), minlength=logits.shape[-1])[top_k.indices] / 64**2
    assert frequencies.sum() == 1
    np.testing.assert_allclose(frequencies, (top_k.values / 1.5).softmax(0), atol=0.03)


@pytest.mark.parametrize(("top_k", "top_p"), [(5, 1.0), (0, 0.7), (10, 0.5), (500, 0.01)])
def test_top_k_and_top_p_filtering_matches_transformers(top_k, top_p):
    logits = np.random.default_rng(0).normal(0, 2, (8, 100)).astype("float32")
    expected = transformers.TopKLogitsWarper(top_k or 100)(None, torch.tensor(logits))
    expected = transformers.TopPLogitsWarper(top_p)(None, expected)
    config = GenerationConfig(decoder_start_token_id=0, eos_token_id=1, top_k=top_k, top_p=top_p)
    top_logits, top_ids = filter_top_k_top_p(logits, config)
    filtered_logits = np.full_like(logits, -np.inf)
    np.put_along_axis(filtered_logits, np.asarray(top_ids), top_logits, -1)
    np.testing.assert_array_equal(filtered_logits, expected)


def test_beam_search_terminates_with_nan_parameters(tiny_model):
    checkpoint_config, model, params = tiny_models.load_model(tiny_model("t5"))
    generator = SequenceGenerator(model, jax.tree.map(lambda param: param * np.nan, params))
    defaults = checkpoint_config.hf_generation_config
    config = GenerationConfig.resolve(defaults, num_beams=2, max_new_tokens=4)
    assert len(tiny_models.generate_ids(generator, SOURCES[:1], config)[0][0]) <= 4
