"""The generation settings of transformers that cannot change the generated tokens."""

from collections.abc import Mapping
from typing import Any

_METADATA_PREFIXES = ("_", "output_", "return_")
_ALWAYS_INERT = (
    *("transformers_version", "bos_token_id", "pad_token_id"),
    # Speed and memory.
    *("use_cache", "cache_config", "max_cache_len", "low_memory", "prefill_chunk_size"),
    *("compile_config", "disable_compile", "continuous_batching_config"),
    # Speculative decoding, in which the model verifies every drafted token.
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"),
    *("assistant_early_exit", "assistant_lookbehind", "target_lookbehind"),
    *("prompt_lookup_num_tokens", "max_matching_ngram_size"),
    # Applies only to logits that are NaN or infinite.
    "remove_invalid_values",
    # Applies only between beam groups, which are not supported.
    "diversity_penalty",
)
_SAMPLING_ONLY = (
    *("temperature", "top_k", "top_p", "top_h", "min_p", "typical_p"),
    *("epsilon_cutoff", "eta_cutoff"),
)
_BEAM_SEARCH_ONLY = ("num_beam_groups", "renormalize_logits")
_NEUTRAL_VALUES: dict[str, Any] = {
    **dict.fromkeys(("num_beam_groups", "encoder_repetition_penalty", "guidance_scale"), 1),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "penalty_alpha", "diversity_penalty"), 0),
    **dict.fromkeys(("min_p", "epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("renormalize_logits", "token_healing", "is_assistant", "use_mtp"), False),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens", "bad_words_ids"), ()),
    "typical_p": 1,
}


def has_neutral_value(name: str, value: Any) -> bool:
    """Returns whether `value` (a tuple for a list) disables a setting that is not implemented."""
    return name in _NEUTRAL_VALUES and value == _NEUTRAL_VALUES[name]


def is_inert(name: str, settings: Mapping[str, Any]) -> bool:
    """Returns whether `name` has no effect in the decoding strategy that `settings` select."""
    is_sampling, is_beam_search = settings.get("do_sample"), settings.get("num_beams", 1) != 1
    if name == "cache_implementation":
        return settings[name] != "quantized"  # Quantization rounds the keys and values.
    if name == "penalty_alpha":  # Contrastive search replaces greedy search only.
        return bool(is_sampling or is_beam_search)
    return (
        name in _ALWAYS_INERT
        or name.startswith(_METADATA_PREFIXES)
        or (name in _SAMPLING_ONLY and not is_sampling)
        or (name in _BEAM_SEARCH_ONLY and not is_beam_search)
    )
