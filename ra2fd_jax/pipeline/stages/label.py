"""The label stage: the teacher's candidate replies to each training turn, ranked by score."""

import logging
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ra2fd_jax.config.sections import LabelSection
from ra2fd_jax.data.formats.label_files import read_labels, serialize_label
from ra2fd_jax.data.records import Prediction, Turn
from ra2fd_jax.decoding.generator import argsort_by_decreasing_length
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.objectives.candidate_ranking import rank_candidates
from ra2fd_jax.pipeline.fingerprints import fingerprint_sections
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.pipeline.pipeline_task import Cost, PipelineTask
from ra2fd_jax.pipeline.reporting.cost_estimates import COPY_SECONDS, estimate_decoding_cost
from ra2fd_jax.pipeline.stages.shard_writer import ShardWriter
from ra2fd_jax.pipeline.stages.supervised import ModelTask
from ra2fd_jax.runtime.distributed import is_primary_host, run_on_primary_host
from ra2fd_jax.storage.files import write_json_lines

_log = logging.getLogger(__name__)


def make_label_task(
    teacher_task: ModelTask,
    turns: list[Turn],
    label_config: LabelSection,
    compute_config: ComputeConfig,
    labels_path: Path,
) -> PipelineTask:
    """Returns the task that writes a pseudo-label for each of `turns` to `labels_path`."""
    decoding_options = get_candidate_decoding_options(label_config)
    teacher, num_beams = teacher_task.model, label_config.decode.num_beams

    def run() -> dict[str, Any]:
        shard_writer = ShardWriter(labels_path.parent)
        if not labels_path.exists():
            responder = teacher_task.load_responder(compute_config, **decoding_options)
            rows = _label_turns(responder, turns, compute_config.decode_batch_size, shard_writer)
            run_on_primary_host(lambda: write_json_lines(labels_path, rows))
        shard_writer.remove_shards()
        mean_count = statistics.fmean(len(label.candidates) for label in read_labels(labels_path))
        _log.info("label: %.2f distinct candidates per turn, in %s", mean_count, labels_path)
        return {"candidates_a_turn": mean_count}

    return PipelineTask(
        name="label",
        output_path=labels_path.parent,
        settings=fingerprint_sections(label=label_config),
        dependencies=(teacher_task,),
        validate=lambda: teacher.spec.validate_turns(turns[:1], **decoding_options),
        estimate_cost=lambda: estimate_decoding_cost(
            teacher, turns, len(turns), num_beams, compute_config.dtype
        ),
        run=run,
        editable_path=labels_path,
    )


def make_copied_label_task(rows: Sequence[dict[str, Any]], labels_path: Path) -> PipelineTask:
    """Returns the task that writes existing label `rows` to `labels_path`."""

    def run() -> dict[str, Any]:
        run_on_primary_host(lambda: write_json_lines(labels_path, rows))
        return {}

    return PipelineTask(
        name="label",
        output_path=labels_path.parent,
        settings={"the turns that still hold": len(rows)},
        estimate_cost=lambda: Cost(COPY_SECONDS),
        run=run,
        editable_path=labels_path,
    )


def get_candidate_decoding_options(label_config: LabelSection) -> dict[str, Any]:
    """Returns the options with which the teacher generates `label.candidates` replies."""
    return label_config.decode.to_dict() | {"num_return_sequences": label_config.candidates}


def _label_turns(
    responder: Responder, turns: list[Turn], batch_size: int, shard_writer: ShardWriter
) -> list[dict[str, Any]]:
    """Returns a row for each turn, and generates only those that `shard_writer` lacks."""
    # The responder's own order, so that the finished turns are always a prefix of it.
    sources = responder.model_spec.encode_prompts(turns)
    order = argsort_by_decreasing_length([source.ids for source in sources])
    finished_count = len(shard_writer.rows)
    remaining_turns = [turns[index] for index in order[finished_count:]]
    with tqdm(
        desc="label", total=len(turns), initial=finished_count, disable=not is_primary_host()
    ) as progress_bar:
        for batch in responder.stream(remaining_turns, batch_size=batch_size):
            shard_writer.write_shard(
                _make_row(remaining_turns[index], predictions) for index, predictions in batch
            )
            progress_bar.update(len(batch))
    row_by_index = dict(zip(order, shard_writer.rows, strict=True))
    return [row_by_index[index] for index in range(len(turns))]


def _make_row(turn: Turn, predictions: list[Prediction]) -> dict[str, Any]:
    replies = [prediction.reply for prediction in predictions]
    return serialize_label(turn, rank_candidates(replies, turn))
