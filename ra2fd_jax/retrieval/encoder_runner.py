"""Batched inference with a BERT-style encoder, for retrieval and model-based metrics."""

import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jax import Array
from tqdm.auto import tqdm

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.encoder_checkpoint import EncoderCheckpoint, EncoderOutputType
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.models.text_encoder import UNPOOLED_TOKEN_TYPE, TextEncoder
from ra2fd_jax.preprocessing.encoder_batches import (
    EncodedText,
    EncoderBatch,
    GreedyPacker,
    encode_pairs,
    encode_texts,
    pack_texts,
)
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.runtime import distributed, hardware
from ra2fd_jax.runtime.platforms import get_platform
from ra2fd_jax.runtime.process import enable_compilation_cache
from ra2fd_jax.runtime.rounding import round_up_to_power_of_two

_BATCH_AXIS = "rows"
_METHOD_BY_OUTPUT_TYPE: dict[EncoderOutputType, Callable[..., Array]] = {
    "states": TextEncoder.compute_hidden_states,
    "vectors": TextEncoder.compute_embeddings,
    "scores": TextEncoder.compute_label_scores,
}


class TextEncoderRunner:
    """Runs a `TextEncoder` data-parallel on this host's devices, with replicated parameters."""

    def __init__(
        self,
        checkpoint: EncoderCheckpoint,
        tokenizer: Tokenizer,
        params: Params,
        dtype: str = "auto",
        min_row_length: int = 128,
    ) -> None:
        """A lower `min_row_length` speeds up single short texts, but adds compiled shapes."""
        self._min_row_length = min_row_length
        enable_compilation_cache()
        self.checkpoint, self._tokenizer = checkpoint, tokenizer
        self.model = checkpoint.build_model(hardware.resolve_compute_dtype(dtype))
        self._mesh = jax.sharding.Mesh(jax.local_devices(), _BATCH_AXIS)

        def cast_parameter(path: jax.tree_util.KeyPath, parameter: Array) -> np.ndarray:
            name = path[-1].key if path[0].key == "encoder" else ""  # Heads stay in float32.
            return np.asarray(parameter, self.model.get_frozen_dtype(name, None))

        replicated = jax.NamedSharding(self._mesh, jax.P())
        self._params = jax.device_put(jax.tree.map_with_path(cast_parameter, params), replicated)

    @classmethod
    def load(
        cls, name: str, output_type: EncoderOutputType, dtype: str = "auto", num_layers: int = 0
    ) -> "TextEncoderRunner":
        """Loads the directory or Hub model `name`, truncated to `num_layers` unless that is 0."""
        checkpoint = EncoderCheckpoint.open(name, output_type, num_layers)
        return cls(checkpoint, Tokenizer(checkpoint.name), checkpoint.open_params(), dtype)

    def __call__(
        self,
        texts: Sequence[str] | Sequence[tuple[str, str]],
        max_length: int = 0,
        progress: str = "",
        prompts: Sequence[str] = (),
    ) -> list[np.ndarray]:
        """Returns one array per input, according to `checkpoint.output_type`.

        "states" gives [tokens, hidden_size] and "vectors" [hidden_size] for a text; "scores"
        gives [labels] for a pair of texts. `progress` is the title of a progress bar. See
        `tokenize_encoder_inputs` for `max_length` and `prompts`.
        """
        encoded = tokenize_encoder_inputs(
            self.checkpoint, self._tokenizer, texts, max_length, prompts
        )
        output_type = self.checkpoint.output_type
        batch_sharding = jax.NamedSharding(self._mesh, jax.P(_BATCH_AXIS))
        results: list = [None] * len(encoded)
        hide_progress = not (progress and distributed.is_primary_host())
        with tqdm(
            desc=progress, total=len(encoded), leave=False, disable=hide_progress, delay=2
        ) as bar:
            for rows, row_length in self._pack_batches(encoded):
                batch = jax.device_put(pack_texts(encoded, rows, row_length), batch_sharding)
                outputs = np.asarray(_apply_encoder(self.model, output_type, self._params, batch))
                for text_indices, row_outputs in zip(rows, outputs, strict=True):
                    if output_type == "states":
                        lengths = [len(encoded[index].ids) for index in text_indices]
                        row_outputs = np.split(row_outputs, np.cumsum(lengths))
                    for index, output in zip(text_indices, row_outputs, strict=False):
                        results[index] = output.copy()  # A view would keep the batch alive.
                bar.update(sum(map(len, rows)))
        return results

    def warm_up(self, max_length: int) -> None:
        """Compiles every batch shape that inputs of up to `max_length` tokens can produce."""
        max_length = min(max_length, self.checkpoint.model_config.max_length)
        text = "a " * max_length
        dummy_input = (text, text) if self.checkpoint.output_type == "scores" else text
        row_length = round_up_to_power_of_two(max(max_length, self._min_row_length))
        while row_length >= self._min_row_length:
            text_length = min(row_length, max_length)
            max_rows = max(get_platform().encoder_token_budget // row_length, 1)
            exponents = range(max_rows.bit_length())
            for rows_per_device in sorted({min(4**exponent, max_rows) for exponent in exponents}):
                text_count = row_length // text_length * rows_per_device * self._mesh.size
                inputs: list = [dummy_input] * text_count
                self(inputs, text_length)
            row_length //= 2

    def _pack_batches(self, texts: list[EncodedText]) -> Iterator[tuple[list[list[int]], int]]:
        """Yields (text indices per row, row length).

        Each shape is compiled, so there are few: a job that does not fill one batch is padded to
        a power of 4 rows per device.
        """
        packer, device_count = GreedyPacker(texts), self._mesh.size
        token_budget = get_platform().encoder_token_budget  # Per call and device.
        is_small_job = sum(len(text.ids) for text in texts) < token_budget * device_count
        while packer.max_remaining_length:
            row_length = round_up_to_power_of_two(
                max(packer.max_remaining_length, self._min_row_length)
            )
            max_rows = max(token_budget // row_length, 1) * device_count
            rows = [packer.pack_row(row_length) for _ in range(max_rows)]
            row_count = device_count
            while any(rows[row_count:]):
                row_count *= 4
            yield rows[:row_count] if is_small_job else rows, row_length


def tokenize_encoder_inputs(
    checkpoint: EncoderCheckpoint,
    tokenizer: Tokenizer,
    texts: Sequence,
    max_length: int,
    prompts: Sequence[str] = (),
) -> list[EncodedText]:
    """Tokenizes `texts`, which are pairs for a cross-encoder.

    Each is truncated to `max_length` tokens, or to the model's limit if that is lower or
    `max_length` is 0. `prompts` is empty, or has a prefix for each of a bi-encoder's `texts`.
    Raises InputError if a prompt fills `max_length`.
    """
    max_length = checkpoint.resolve_max_length(max_length)
    if not any(prompts):
        encode = encode_pairs if checkpoint.output_type == "scores" else encode_texts
        return encode(tokenizer, texts, max_length)
    prefixed_texts = [prompt + text for prompt, text in zip(prompts, texts, strict=True)]
    encoded = encode_texts(tokenizer, prefixed_texts, max_length)
    ids_by_prompt = tokenizer.tokenize_unique(prompts)
    for prompt, text in zip(prompts, encoded, strict=True):
        prompt_length = len(tokenizer.bos_ids) + len(ids_by_prompt[prompt])
        if prompt_length + len(tokenizer.eos_ids) >= max_length:
            raise InputError(
                f"The prompt {prompt!r} leaves no token for the text at max_length={max_length}. "
                "Shorten it, or raise retrieval.tokens."
            )
        if prompt and not checkpoint.pooling.include_prompt:
            unpooled_count = min(prompt_length, len(text.ids) - 1)
            text.type_ids[:unpooled_count] = [UNPOOLED_TOKEN_TYPE] * unpooled_count
    return encoded


@functools.partial(jax.jit, static_argnums=(0, 1))
def _apply_encoder(
    model: TextEncoder, output_type: EncoderOutputType, params: Params, batch: EncoderBatch
) -> Array:
    return _METHOD_BY_OUTPUT_TYPE[output_type](model, params, batch)
