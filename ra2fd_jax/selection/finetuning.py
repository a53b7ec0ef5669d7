"""Fine-tunes a sentence encoder so that the questions of one entry are close together."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from tqdm.auto import tqdm

from ra2fd_jax.objectives.entry_loss import ENTRY_VECTORS, EntryBatch, EntryLoss
from ra2fd_jax.preprocessing.encoder_batches import (
    GreedyPacker,
    get_max_texts_per_row,
    pack_texts,
)
from ra2fd_jax.runtime import distributed, hardware, signals
from ra2fd_jax.runtime.sharding import MeshConfig
from ra2fd_jax.selection.entries import FaqEntry
from ra2fd_jax.selection.question_encoder import QuestionEncoder
from ra2fd_jax.training.loop import TrainerConfig
from ra2fd_jax.training.step import TrainStep

_BATCH_SIZE = 32
_ROW_LENGTH = 64
_LEARNING_RATE = 7e-5
_MAX_EPOCHS = 12
_WORD_DROPOUT = 0.1
# Adam's step does not depend on a parameter's size, so short entry vectors turn 20 times as fast.
_ENTRY_VECTOR_LENGTH = 0.05
# The result is this fraction of the way from the pretrained weights to the trained ones, which
# keeps more of what the encoder knows about words that are not in the FAQ.
_UPDATE_FRACTION = 0.9


def count_training_steps(entries: Sequence[FaqEntry], max_steps: int) -> int:
    """Returns 0 unless two entries of one entity can be contrasted and one has several questions.

    With one question per entry, fine-tuning does not improve accuracy.
    """
    has_rivals = len({entry.entity for entry in entries}) < len(entries)
    question_count = sum(len(entry.search_questions) for entry in entries)
    if not has_rivals or question_count == len(entries):
        return 0
    return min(max_steps, math.ceil(_MAX_EPOCHS * question_count / _BATCH_SIZE))


def finetune_encoder(
    encoder: QuestionEncoder,
    entries: Sequence[FaqEntry],
    centroids: np.ndarray,
    step_count: int,
    seed: int,
) -> QuestionEncoder:
    """Returns a copy of `encoder` after `step_count` steps on the questions of `entries`.

    `centroids` [entries, hidden_size] are the initial entry vectors.
    """
    entity_ids = np.unique([entry.entity for entry in entries], return_inverse=True)[1]
    train_step = TrainStep(
        encoder.checkpoint.build_model(hardware.resolve_compute_dtype(encoder.dtype)),
        EntryLoss(tuple(entity_ids.tolist())),
        sharding=MeshConfig(fsdp=1),
        frozen_prefixes=("embedding",),
    )
    entry_vectors = _ENTRY_VECTOR_LENGTH * centroids
    state = train_step.init_state(encoder.params | {ENTRY_VECTORS: entry_vectors})
    schedule = TrainerConfig(epochs=1, learning_rate=_LEARNING_RATE, warmup=0.1)
    batches = _generate_batches(encoder, entries, train_step.shard_count, seed)
    hide_progress = not distributed.is_primary_host()
    for step in tqdm(range(step_count), "selector", leave=False, disable=hide_progress):
        signals.raise_if_stop_requested()
        learning_rate = schedule.get_learning_rate(step, step_count)
        state, _ = train_step(state, next(batches), learning_rate, step)

    def interpolate(pretrained: jax.Array, trained: jax.Array) -> np.ndarray:
        start = np.asarray(pretrained, np.float32)
        return start + _UPDATE_FRACTION * (np.asarray(trained) - start)

    trained_params = {name: state.params[name] for name in encoder.params}
    params = jax.tree.map(interpolate, encoder.params, trained_params)
    return QuestionEncoder(encoder.checkpoint, params, encoder.dtype)


def _generate_batches(
    encoder: QuestionEncoder, entries: Sequence[FaqEntry], shard_count: int, seed: int
) -> Iterator[EntryBatch]:
    """Yields batches of one shape. The questions that do not fit in a batch are dropped from it."""
    rng = random.Random(seed)
    examples = [(text, i) for i, entry in enumerate(entries) for text in entry.search_questions]
    sample = [text for text, _ in rng.choices(examples, k=8 * _BATCH_SIZE)]
    token_count = sum(len(text.ids) for text in encoder.tokenize(sample, _ROW_LENGTH)) / 8
    min_row_count = max(token_count / _ROW_LENGTH, _BATCH_SIZE / get_max_texts_per_row(_ROW_LENGTH))
    row_count = shard_count * math.ceil(min_row_count / shard_count)
    epochs = (rng.sample(examples, len(examples)) for _ in itertools.count())
    for batch in itertools.batched(itertools.chain.from_iterable(epochs), _BATCH_SIZE):
        texts = encoder.tokenize([_drop_words(text, rng) for text, _ in batch], _ROW_LENGTH)
        packer = GreedyPacker(texts)
        rows = [packer.pack_row(_ROW_LENGTH) for _ in range(row_count)]
        entry_indices = np.full((row_count, get_max_texts_per_row(_ROW_LENGTH)), -1, np.int32)
        for row_index, row in enumerate(rows):
            entry_indices[row_index, : len(row)] = [batch[index][1] for index in row]
        yield EntryBatch(pack_texts(texts, rows, _ROW_LENGTH), entry_indices)


def _drop_words(text: str, rng: random.Random) -> str:
    return " ".join(word for word in text.split() if rng.random() >= _WORD_DROPOUT) or text
