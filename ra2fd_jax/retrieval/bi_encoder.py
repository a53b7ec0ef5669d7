"""A bi-encoder with its prompts, and with its similarities calibrated to the reference scale."""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.encoder_checkpoint import EncoderCheckpoint
from ra2fd_jax.models.hf.sentence_transformer_files import EmbeddingPrompts, read_prompts
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.retrieval import calibration
from ra2fd_jax.retrieval.calibration import Calibration, Comparison
from ra2fd_jax.retrieval.encoder_runner import TextEncoderRunner
from ra2fd_jax.retrieval.retriever_config import REFERENCE_ENCODER, RetrieverConfig
from ra2fd_jax.storage import hub_repos

_REFERENCE_HIDDEN_SIZE = 384
_REFERENCE_PARAMS_DIGEST = "f33cf09b4e4e016b"
_log = logging.getLogger(__name__)


class BiEncoder:
    """Embeds texts as unit vectors. Symmetric comparisons embed both sides as queries."""

    def __init__(
        self,
        config: RetrieverConfig,
        dtype: str = "auto",
        encoder: TextEncoderRunner | None = None,
    ) -> None:
        """`encoder` replaces the weights of `config.bi_encoder`, as during fine-tuning."""
        if encoder is None:
            checkpoint = open_bi_encoder_files(config)
            encoder = TextEncoderRunner(
                checkpoint, Tokenizer(checkpoint.name), checkpoint.open_params(), dtype
            )
        self.encoder, self._max_tokens = encoder, config.tokens
        self._calibrations: dict[Comparison, Calibration] = {}
        self._is_calibrated = needs_calibration(config) and self._check_probe_separation()

    def embed_queries(self, texts: Sequence[str], progress: str = "") -> np.ndarray:
        """Returns [texts, hidden_size] vectors, with the query prompt applied."""
        return self._embed(texts, [self.encoder.checkpoint.prompts.query] * len(texts), progress)

    def embed_documents(self, texts: Sequence[str], progress: str = "") -> np.ndarray:
        """Returns [texts, hidden_size] vectors, with the document prompt applied."""
        vector_by_text = self.embed_distinct([], texts, progress)[1]
        return np.stack([vector_by_text[text] for text in texts])

    def embed_distinct(
        self, queries: Sequence[str], documents: Sequence[str], progress: str = ""
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Returns the vectors of `queries` and of `documents` by text, from one encoder call."""
        prompts = self.encoder.checkpoint.prompts.repeat(len(queries), len(documents))
        inputs = list(zip([*queries, *documents], prompts, strict=True))
        unique_inputs = list(dict.fromkeys(inputs))
        vectors = self._embed(
            [text for text, _ in unique_inputs], [prompt for _, prompt in unique_inputs], progress
        )
        vector_by_input = dict(zip(unique_inputs, vectors, strict=True))
        return (
            {text: vector_by_input[text, prompt] for text, prompt in inputs[: len(queries)]},
            {text: vector_by_input[text, prompt] for text, prompt in inputs[len(queries) :]},
        )

    def get_calibration(self, comparison: Comparison) -> Calibration:
        """Returns the map to the reference scale for `comparison`, fitting it on first use."""
        if not self._is_calibrated:
            return Calibration()
        if comparison not in self._calibrations:
            similarities = self._compare_probes(comparison)
            self._calibrations[comparison] = calibration.fit_calibration(comparison, similarities)
        return self._calibrations[comparison]

    def _check_probe_separation(self) -> bool:
        if calibration.separates_probes(self._compare_probes("query_document")):
            return True
        _log.warning(
            "bi_encoder=%s does not separate related from unrelated English texts, so it is not "
            "calibrated and similarity thresholds apply to its raw cosines.",
            self.encoder.checkpoint.name,
        )
        return False

    def _compare_probes(self, comparison: Comparison) -> np.ndarray:
        return calibration.compute_probe_similarities(
            comparison, self.embed_queries, self.embed_documents
        )

    def _embed(self, texts: Sequence[str], prompts: Sequence[str], progress: str) -> np.ndarray:
        return np.array(self.encoder(texts, self._max_tokens, progress, prompts))


def open_bi_encoder_files(config: RetrieverConfig) -> EncoderCheckpoint:
    """Returns the checkpoint of `config.bi_encoder`, with the prompts that `config` selects."""
    checkpoint = EncoderCheckpoint.open(config.bi_encoder, "vectors")
    declared_prompts = (
        read_prompts(checkpoint.name) if needs_calibration(config) else EmbeddingPrompts()
    )
    prompts = EmbeddingPrompts(
        config.query_prompt or declared_prompts.query,
        config.document_prompt or declared_prompts.document,
    )
    return dataclasses.replace(checkpoint, prompts=prompts)


def needs_calibration(config: RetrieverConfig) -> bool:
    """Returns False if `config.calibrate` is off or has no effect. Downloads nothing."""
    has_prompts = bool(config.query_prompt or config.document_prompt)
    return config.calibrate and (has_prompts or not _is_reference_encoder(config.bi_encoder))


def get_effective_options(config: RetrieverConfig) -> dict[str, Any]:
    """Returns the calibration and prompt settings that have an effect, by their config keys."""
    options = {
        "retrieval.calibrate": needs_calibration(config),
        "retrieval.query_prompt": config.query_prompt,
        "retrieval.document_prompt": config.document_prompt,
    }
    return {key: value for key, value in options.items() if value}


def _is_reference_encoder(name: str) -> bool:
    """Identifies a Hub model by its name, and a directory by its parameters' values."""
    if not Path(name).expanduser().is_dir():
        return hub_repos.split_revision(name)[0] == REFERENCE_ENCODER
    try:
        checkpoint = EncoderCheckpoint.open(name, "vectors")
        return (
            # Checked first, to avoid reading the parameters of a model of another size.
            checkpoint.model_config.hidden_size == _REFERENCE_HIDDEN_SIZE
            and not checkpoint.pooling.pools_first
            and not any(read_prompts(checkpoint.name))
            and _compute_params_digest(checkpoint) == _REFERENCE_PARAMS_DIGEST
        )
    except InputError:  # Reported when the encoder is loaded.
        return False


def _compute_params_digest(checkpoint: EncoderCheckpoint) -> str:
    digest = hashlib.sha256()
    for parameter in jax.tree.leaves(checkpoint.open_params()):
        digest.update(np.asarray(parameter, np.float32).tobytes())
    return digest.hexdigest()[:16]
