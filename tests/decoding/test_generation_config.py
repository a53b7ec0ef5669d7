import re

import pytest
import transformers

from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.errors import InputError

BASE_SETTINGS = {"decoder_start_token_id": 2, "eos_token_id": 2, "transformers_version": "4.27"}


def resolve_config(checkpoint_settings=None, /, **overrides):
    return GenerationConfig.resolve(BASE_SETTINGS | (checkpoint_settings or {}), **overrides)


def test_overrides_take_precedence_as_total_length_or_new_tokens():
    settings = {"max_length": 142, "min_length": 56, "num_beams": 4}
    config = resolve_config(settings)
    assert (config.max_new_tokens, config.min_new_tokens, config.num_beams) == (141, 55, 4)
    assert resolve_config(settings, max_new_tokens=60).max_new_tokens == 60
    assert resolve_config({"max_new_tokens": 60}, max_length=9).max_new_tokens == 8


def test_unsupported_setting_raises_unless_it_is_overridden_with_none():
    with pytest.raises(InputError, match="not supported: typical_p"):
        resolve_config(typical_p=0.5)
    settings = {"encoder_repetition_penalty": 1.2}
    with pytest.raises(InputError, match="not supported: encoder_repetition_penalty"):
        resolve_config(settings)
    assert resolve_config(settings, encoder_repetition_penalty=None) == resolve_config()


@pytest.mark.parametrize("strategy", [{}, {"num_beams": 3}, {"do_sample": True}])
def test_defaults_of_transformers_are_accepted(strategy):
    defaults = transformers.GenerationConfig._get_default_generation_params()
    expected = resolve_config(strategy, max_length=20)
    assert GenerationConfig.resolve(defaults | BASE_SETTINGS | strategy) == expected


@pytest.mark.parametrize(
    ("setting", "inert_with", "effective_with"),
    [
        ({"min_p": 0.1}, {"num_beams": 2}, {"do_sample": True}),
        ({"typical_p": 0.5}, {}, {"do_sample": True}),
        ({"num_beam_groups": 2}, {}, {"num_beams": 4}),
        ({"renormalize_logits": True}, {"do_sample": True}, {"num_beams": 4}),
        ({"penalty_alpha": 0.6}, {"num_beams": 4}, {}),
    ],
)
def test_unsupported_setting_raises_only_where_it_applies(setting, inert_with, effective_with):
    assert resolve_config(setting, **inert_with) == resolve_config(**inert_with)
    with pytest.raises(InputError, match=f"not supported: {next(iter(setting))}"):
        resolve_config(setting, **effective_with)


@pytest.mark.parametrize(
    "setting",
    [{"cache_implementation": "quantized"}, {"suppress_tokens": [5]}, {"a_future_option": 1}],
)
def test_setting_that_may_change_the_output_raises(setting):
    with pytest.raises(InputError, match=f"not supported: {next(iter(setting))}"):
        resolve_config(setting)


def test_repetition_penalty_is_saved_only_if_it_applies():
    assert "repetition_penalty" not in resolve_config().to_hf_settings()
    settings = resolve_config({"repetition_penalty": 1.2}).to_hf_settings()
    assert GenerationConfig.resolve(settings).repetition_penalty == 1.2


@pytest.mark.parametrize(
    "strategy",
    [
        {"num_beams": 3, "length_penalty": 2.0, "early_stopping": "never"},
        {"do_sample": True, "temperature": 0.5, "top_k": 3, "top_p": 0.9},
    ],
)
def test_every_applicable_field_is_saved(strategy):
    config = resolve_config(
        strategy,
        eos_token_id=[2, 3],
        forced_bos_token_id=0,
        forced_eos_token_id=2,
        max_new_tokens=9,
        min_new_tokens=2,
        no_repeat_ngram_size=3,
        num_return_sequences=2,
    )
    assert GenerationConfig.resolve(config.to_hf_settings()) == config


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"num_beams": 0}, "num_beams must be from 1 to 64, not 0"),
        ({"num_beams": "5"}, "num_beams must be of type int, not '5'"),
        ({"forced_bos_token_id": "5"}, "forced_bos_token_id must be of type int | None, not '5'"),
        ({"max_new_tokens": 0}, "max_new_tokens must be at least 1, not 0"),
        ({"num_return_sequences": 2}, "num_return_sequences=2 cannot exceed num_beams=1"),
        ({"do_sample": True, "num_beams": 2}, "do_sample=True needs num_beams=1, not 2"),
        ({"do_sample": True, "temperature": 0}, "temperature must be above 0, not 0"),
        ({"top_k": -1}, "top_k must be at least 0, not -1"),
        ({"top_p": 1.5}, "top_p must be above 0 and at most 1, not 1.5"),
        ({"repetition_penalty": 0}, "repetition_penalty must be above 0 and finite, not 0"),
        ({"length_penalty": float("nan")}, "length_penalty must be finite, not nan"),
        ({"early_stopping": "soon"}, "early_stopping must be True, False or 'never', not 'soon'"),
    ],
)
def test_invalid_value_raises_with_its_name_and_value(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve_config(**overrides)
