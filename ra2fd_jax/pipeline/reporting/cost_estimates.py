"""Formulas for the time, memory and disk space of a task, from model sizes and text lengths."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ra2fd_jax.config.sections import TrainSection
from ra2fd_jax.data.records import Turn
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.models.hf.encoder_checkpoint import EncoderCheckpoint
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.pipeline.inputs.stage_models import StageModel
from ra2fd_jax.pipeline.pipeline_task import Cost
from ra2fd_jax.runtime.matmul import measure_matmul_flops
from ra2fd_jax.selection.question_encoder import MAX_TOKENS

COPY_SECONDS = 2

# Fitted to complete runs on a CPU. The efficiencies are fractions of plain matmul throughput.
_TRAINING_EFFICIENCY = 0.45
_DECODING_EFFICIENCY = 0.22
_OPTIMIZER_FLOPS_PER_PARAMETER = 600  # The FLOPs that take as long as its memory traffic.
_COMPILE_SECONDS_PER_LAYER = 0.8
_EXTRA_CANDIDATE_LENGTH_FRACTION = 0.4  # The part that the prefix tree does not deduplicate.
_ENCODER_FLOPS_PER_TURN = 4e10
_FLOPS_PER_PARAPHRASE = 1e10
_PARAPHRASE_FILTERING_FLOPS = 8e12
_TOKENS_PER_SELECTOR_STEP = 450
_CHARACTERS_PER_TOKEN = 4
_BYTES_PER_PARAMETER = 28
_BYTES_PER_ACTIVATION = 150
_BYTES_PER_LOGIT = 24
_BASELINE_MEMORY_BYTES = 1.5e9

_FLOAT32_BYTES = 4
_CHECKPOINT_BYTES_PER_PARAMETER = 3 * _FLOAT32_BYTES  # The parameter and Adam's two moments.
_MAX_CHECKPOINT_COUNT = 3  # The best, the latest, and one that is being written.
_LENGTH_SAMPLE_SIZE = 256


class _Workload(NamedTuple):
    """A model's size, and the mean lengths of its inputs in tokens."""

    parameter_count: int
    parameters_per_source_token: int
    parameters_per_target_token: int
    layer_count: int
    source_length: float
    target_length: float

    def count_multiplications(self, target_length: float) -> float:
        return (
            self.parameters_per_source_token * self.source_length
            + self.parameters_per_target_token * target_length
        )


def estimate_training_cost(
    model: StageModel,
    turns: list[Turn],
    example_count: int,
    train_config: TrainSection,
    objective: CombinedObjective,
    dtype: str,
) -> Cost:
    """Estimates training on `example_count` examples like `turns`, counted over all epochs."""
    workload = _measure_workload(model, turns)
    target_length = workload.target_length
    if objective.alpha:
        target_length *= 1 + _EXTRA_CANDIDATE_LENGTH_FRACTION * (objective.candidates - 1)
    if objective.augmentation:
        target_length *= 1 + objective.augmentation.rounds
    trainable_count = 0 if train_config.lora else workload.parameter_count

    flops_per_multiplication = (4 if train_config.lora else 6) + 2 * train_config.remat
    flops_per_example = flops_per_multiplication * workload.count_multiplications(target_length)
    flops_per_example += _OPTIMIZER_FLOPS_PER_PARAMETER * trainable_count / train_config.batch_size
    seconds = _convert_training_flops_to_seconds(example_count * flops_per_example, dtype)
    seconds += _COMPILE_SECONDS_PER_LAYER * workload.layer_count

    model_config = model.spec.checkpoint_config.model_config
    microbatch_size = min(
        train_config.device_turns or math.inf, train_config.batch_size / train_config.accumulation
    )
    stored_layer_count = 2 if train_config.remat else workload.layer_count
    token_count = workload.source_length + target_length
    activation_count = token_count * model_config.hidden_size * stored_layer_count
    logit_count = target_length * model_config.vocab_size
    memory_bytes = (
        _BASELINE_MEMORY_BYTES
        + (_BYTES_PER_PARAMETER * trainable_count or _FLOAT32_BYTES * workload.parameter_count)
        + microbatch_size * _BYTES_PER_ACTIVATION * activation_count
        + microbatch_size * _BYTES_PER_LOGIT * logit_count
    )

    checkpoint_count = min(train_config.epochs + 1, _MAX_CHECKPOINT_COUNT)
    peak_disk_bytes = _CHECKPOINT_BYTES_PER_PARAMETER * trainable_count * checkpoint_count
    disk_bytes = _FLOAT32_BYTES * trainable_count
    return Cost(seconds, memory_bytes, disk_bytes, peak_disk_bytes - disk_bytes)


def estimate_decoding_cost(
    model: StageModel, turns: list[Turn], turn_count: int, num_beams: int, dtype: str
) -> Cost:
    """Estimates a beam search over `turn_count` turns like `turns`."""
    workload = _measure_workload(model, turns)
    flops_per_turn = 2 * workload.count_multiplications(workload.target_length * num_beams)
    seconds = turn_count * flops_per_turn / (_DECODING_EFFICIENCY * measure_matmul_flops(dtype))
    return Cost(seconds + _COMPILE_SECONDS_PER_LAYER * workload.layer_count)


def estimate_paraphrasing_cost(paraphrase_count: int, dtype: str) -> Cost:
    """Estimates generating `paraphrase_count` questions, and filtering all questions."""
    flops = paraphrase_count * _FLOPS_PER_PARAPHRASE + _PARAPHRASE_FILTERING_FLOPS
    return Cost(_convert_training_flops_to_seconds(flops, dtype))


def estimate_encoder_training_cost(turn_count: int, dtype: str) -> Cost:
    """Estimates fine-tuning a retrieval encoder on `turn_count` turns, counted over all epochs."""
    return Cost(_convert_training_flops_to_seconds(turn_count * _ENCODER_FLOPS_PER_TURN, dtype))


def estimate_selector_cost(
    checkpoint: EncoderCheckpoint, step_count: int, texts: Sequence[str], dtype: str
) -> Cost:
    """Estimates fine-tuning an encoder for `step_count` steps, and indexing `texts` with it."""
    model_config = checkpoint.model_config
    stack, hidden_size = model_config.get_stack("encoder"), model_config.hidden_size
    layer_parameters = hidden_size * (4 * hidden_size + 2 * stack.intermediate_size)
    trainable_count = stack.num_layers * layer_parameters
    parameter_count = trainable_count + model_config.vocab_size * hidden_size
    token_count = sum(min(len(text) / _CHARACTERS_PER_TOKEN + 2, MAX_TOKENS) for text in texts)
    flops_per_parameter = 2 * token_count * (2 if step_count else 1)  # Training encodes them too.
    flops_per_parameter += step_count * (
        6 * _TOKENS_PER_SELECTOR_STEP + _OPTIMIZER_FLOPS_PER_PARAMETER
    )
    seconds = _convert_training_flops_to_seconds(flops_per_parameter * trainable_count, dtype)
    seconds += _COMPILE_SECONDS_PER_LAYER * stack.num_layers * (3 if step_count else 1)
    stored_bytes = _FLOAT32_BYTES * (parameter_count + token_count * hidden_size / 2)
    memory_bytes = _BASELINE_MEMORY_BYTES + 2 * stored_bytes
    return Cost(seconds, memory_bytes, disk_bytes=2 * stored_bytes)  # The export has a copy.


def estimate_export_cost(model: StageModel) -> Cost:
    """Estimates writing the weights of `model` in float32."""
    parameter_count, _, _ = model.spec.checkpoint_config.count_parameters()
    return Cost(COPY_SECONDS, disk_bytes=_FLOAT32_BYTES * parameter_count)


def _convert_training_flops_to_seconds(flops: float, dtype: str) -> float:
    return flops / (_TRAINING_EFFICIENCY * measure_matmul_flops(dtype))


def _measure_workload(model: StageModel, turns: list[Turn]) -> _Workload:
    checkpoint_config = model.spec.checkpoint_config
    stacks = checkpoint_config.model_config.encoder, checkpoint_config.model_config.decoder
    sample = subsample_evenly(turns, _LENGTH_SAMPLE_SIZE)
    sources = model.spec.encode_prompts(sample)
    targets = model.spec.tokenizer.encode_targets([turn.response for turn in sample])
    max_target_length = model.text_config.reply_tokens
    return _Workload(
        *checkpoint_config.count_parameters(),
        layer_count=sum(stack.num_layers for stack in stacks if stack),
        source_length=statistics.fmean(len(source.ids) for source in sources),
        target_length=statistics.fmean(min(len(target), max_target_length) for target in targets),
    )
