"""The evaluate stage: a trained model's replies to the test turns, and their latency."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.config.sections import ComposeSection, DecodeSection
from ra2fd_jax.data.formats.prediction_files import add_prediction_to_row
from ra2fd_jax.data.records import Prediction, Turn
from ra2fd_jax.data.serialization import serialize_turn
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.inference.abstention import Abstention
from ra2fd_jax.inference.responder import Responder, describe_unread_spans
from ra2fd_jax.pipeline.fingerprints import (
    fingerprint_citations,
    fingerprint_sections,
    fingerprint_turns,
)
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.pipeline.inputs.stage_models import StageModel
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.pipeline.reporting.cost_estimates import estimate_decoding_cost
from ra2fd_jax.pipeline.run_directories import get_predictions_path
from ra2fd_jax.pipeline.stages.retriever import RetrieverSpec
from ra2fd_jax.pipeline.stages.supervised import ModelTask
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.runtime.hardware import describe_devices, resolve_compute_dtype
from ra2fd_jax.storage.files import write_json_lines

_LATENCY_SAMPLE_SIZE = 9
# A teacher declines if its best snippet is less similar. Chosen on DSTC9's and the demo's training
# and validation turns.
_MIN_SIMILARITY = 0.3


@dataclasses.dataclass(frozen=True)
class SyntheticTestSplit:
    """The test turns of a corpus without dialogues, which exist once `questions_task` has run."""

    questions_task: PipelineTask
    load_turns: Callable[[], list[Turn]]
    student_model: StageModel  # Its tokenizer's words fill the dialogue templates.


def make_evaluate_task(
    model_task: ModelTask,
    retriever_spec: RetrieverSpec | None,
    test_turns: list[Turn],
    synthetic_split: SyntheticTestSplit | None,
    *,
    decode_config: DecodeSection,
    compose_config: ComposeSection,
    compute_config: ComputeConfig,
    run_directory: Path,
) -> PipelineTask:
    """Returns the task that writes one system's predictions.

    With a `retriever_spec`, the model reads retrieved knowledge instead of the reference
    knowledge. A `synthetic_split` replaces `test_turns` when the task runs.
    """
    model, dtype, decoding_options = model_task.model, compute_config.dtype, decode_config.to_dict()
    system = model_task.name
    settings = fingerprint_sections(decode=decode_config)
    settings["the test data"] = fingerprint_turns(test_turns)
    dependencies: list[PipelineTask] = [model_task]
    if synthetic_split or (retriever_spec and compose_config.declines):
        settings["compose.declines"] = compose_config.declines
        settings["compose.refusal"] = compose_config.refusal
    if synthetic_split:
        settings |= synthetic_split.student_model.get_settings(dtype)
    if retriever_spec:
        system = f"rag_{retriever_spec.pretrained_config.method}".removesuffix("_default")
        settings |= retriever_spec.get_settings()
        settings["the test turns' snippets"] = fingerprint_citations(test_turns)
        dependencies += retriever_spec.encoder_tasks
    if synthetic_split:
        dependencies.append(synthetic_split.questions_task)
    path = get_predictions_path(run_directory, system)

    def validate() -> None:
        model.spec.validate_turns(test_turns, **decoding_options)
        if retriever_spec:
            retriever_spec.validate()

    def run() -> dict[str, Any]:
        responder = model_task.load_responder(compute_config, **decoding_options)
        turns = synthetic_split.load_turns() if synthetic_split else test_turns
        if retriever_spec:
            abstention = Abstention(compose_config.refusal, min_similarity=_MIN_SIMILARITY)
            responder = responder.replace(
                retriever=retriever_spec.load_retriever(),
                abstention=abstention if compose_config.declines else None,
            )
        predictions, summary = predict_and_measure_latency(
            responder,
            turns,
            dtype,
            batch_size=compute_config.decode_batch_size,
            progress=f"evaluate {system}",
        )
        rows = serialize_predictions(turns, predictions)
        run_on_primary_host(lambda: write_json_lines(path, rows))
        return summary

    return PipelineTask(
        name=f"evaluate/{system}",
        output_path=path,
        settings=settings,
        dependencies=tuple(dependencies),
        validate=validate,
        estimate_cost=lambda: estimate_decoding_cost(
            model, test_turns, len(test_turns), decode_config.num_beams, dtype
        ),
        run=run,
    )


def predict_and_measure_latency(
    responder: Responder, turns: Sequence[Turn], dtype: str, **options: Any
) -> tuple[list[Prediction], dict[str, Any]]:
    """Returns a prediction per turn, and a summary with "scores", "notes" and "hardware".

    A turn with nothing to retrieve from gets an empty reply, so that all systems have all turns.
    """
    retriever = responder.retriever
    answerable_mask = [not retriever or retriever.can_search(turn) for turn in turns]
    answerable_turns = [*itertools.compress(turns, answerable_mask)]
    replies = iter(responder.predict_turns(answerable_turns, **options))
    predictions = [
        next(replies) if is_answerable else Prediction("", retrieved=())
        for is_answerable in answerable_mask
    ]

    options["progress"] = None
    latencies = {
        "seconds_per_reply": measure_median_latency(
            lambda batch: responder.predict_turns(batch, **options), answerable_turns
        )
    }
    if retriever:
        latencies["seconds_per_query"] = measure_median_latency(
            retriever.rank_snippets, answerable_turns
        )

    notes = [note] if (note := describe_unread_spans(turns, predictions)) else []
    if empty_count := len(turns) - len(answerable_turns):
        notes.append(
            f"{empty_count} turns have nothing to retrieve from, and count as empty replies."
        )
    return predictions, {"scores": latencies, "notes": notes, "hardware": describe_hardware(dtype)}


def measure_median_latency(
    process_batch: Callable[[list[Turn]], object], turns: list[Turn]
) -> float:
    """Returns the median seconds at batch size 1. A first pass, which compiles, is not counted."""
    sample, durations = subsample_evenly(turns, _LATENCY_SAMPLE_SIZE), []
    for turn in sample * 2:
        start_time = time.perf_counter()
        process_batch([turn])
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[len(sample) :])


def describe_hardware(dtype: str) -> str:
    """Names the devices and the compute dtype on which latencies are measured."""
    return f"{describe_devices()}, {resolve_compute_dtype(dtype)}"


def serialize_predictions(
    turns: Sequence[Turn], predictions: Sequence[Prediction]
) -> list[dict[str, Any]]:
    """Returns the rows of a predictions file."""
    return [
        add_prediction_to_row(serialize_turn(turn), prediction)
        for turn, prediction in zip(turns, predictions, strict=True)
    ]
