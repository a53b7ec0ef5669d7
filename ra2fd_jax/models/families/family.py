"""`ModelFamily`: everything needed to load, run and export one type of Hugging Face checkpoint."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ra2fd_jax.models.decoder_only import DecoderOnly
from ra2fd_jax.models.encoder_decoder import EncoderDecoder
from ra2fd_jax.models.hf.weight_mapping import WeightMapping
from ra2fd_jax.models.protocol import Model
from ra2fd_jax.models.transformer_config import TransformerConfig

ConfigParser = Callable[[dict[str, Any]], TransformerConfig]


def build_transformer(config: TransformerConfig, dtype: str, remat: bool) -> Model:
    """Returns an `EncoderDecoder`, or a `DecoderOnly` if `config.encoder` is None."""
    return (EncoderDecoder if config.encoder else DecoderOnly)(config, dtype, remat)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelFamily:
    """A type of generative checkpoint. `dataclasses.replace` derives a variant from another family.

    Attributes:
        class_name: The transformers class, which an export lists under "architectures".
        parse_config: Converts the content of config.json. It raises KeyError for a missing key,
            and InputError for an unsupported value.
        get_weight_mappings: Lists every tensor but the LM head, with the token embeddings first.
        ties_embeddings: The default of "tie_word_embeddings".
        optional_prefix: A prefix of tensor names that checkpoints without an LM head omit.
        ignored_suffixes: The name suffixes of stored tensors that are not parameters.
        export_overrides: Entries to add to an exported config.json.
        build_model: Returns the `Model` for (config, matmul dtype, remat). The default covers
            every architecture that `TransformerConfig` can describe.
    """

    class_name: str
    parse_config: ConfigParser
    get_weight_mappings: Callable[[TransformerConfig], list[WeightMapping]]
    ties_embeddings: bool = False
    optional_prefix: str = ""
    ignored_suffixes: tuple[str, ...] = ()
    export_overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    build_model: Callable[[TransformerConfig, str, bool], Model] = build_transformer
