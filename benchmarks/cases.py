"""The speed benchmark's cases: the implementations that each compares, and its roofline rate."""

import dataclasses
import functools
import statistics
import timeit
from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from benchmarks import workload
from benchmarks.timing import Implementation
from benchmarks.workload import CANDIDATE_COUNT, REPLY_TOKENS
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.models.hf.checkpoint_config import CheckpointConfig
from ra2fd_jax.objectives.cat import CatLoss
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.preprocessing.batches import make_example
from ra2fd_jax.runtime.hardware import resolve_compute_dtype
from ra2fd_jax.runtime.matmul import measure_matmul_flops
from ra2fd_jax.runtime.platforms import get_platform


class BeamSearch(NamedTuple):
    is_batched: bool
    beam_count: int
    return_count: int


class Case(NamedTuple):
    title: str
    unit: str
    implementations: list[Implementation]  # Ours first, then its peers.
    roofline_rate: float = 0.0  # The rate if only multiplying or reading the weights took time.


OBJECTIVES = {
    "likelihood": CombinedObjective(),
    "student": CombinedObjective(alpha=0.5, margin=6.0, candidates=CANDIDATE_COUNT),
    "sarcat": CombinedObjective(augmentation=CatLoss()),
}
BEAM_SEARCHES = {
    "reply": BeamSearch(is_batched=False, beam_count=5, return_count=1),
    "batch": BeamSearch(is_batched=True, beam_count=5, return_count=1),
    "label": BeamSearch(is_batched=True, beam_count=10, return_count=CANDIDATE_COUNT),
}
_TORCH = "transformers"
_TORCH_COMPILED = "transformers, compiled"
_TORCH_CUDA_GRAPHS = "transformers, CUDA graphs"
_DEVICE_CONTEXT_BYTES = 1e9  # A process's device context and autotuning buffers.


def is_cpu() -> bool:
    """Whether JAX runs on a CPU, for which the workloads are smaller."""
    return get_platform().name == "cpu"


def build_training_case(
    work: str, model: str, length: str, batch_size: int, torch_compile: bool
) -> Case:
    """`work` is a key of `OBJECTIVES`, and `length` a key of `workload.SOURCE_LENGTHS`."""
    objective, checkpoint_config = OBJECTIVES[work], pretrained.load_checkpoint_config(model)
    has_encoder = bool(checkpoint_config.model_config.encoder)
    examples = workload.make_random_examples(length, objective.candidates)
    cat_loss = objective.augmentation
    # Unpickling our classes would import JAX in the PyTorch process.
    torch_objective = SimpleNamespace(
        alpha=objective.alpha,
        margin=objective.margin,
        candidates=objective.candidates,
        augmentation=cat_loss and SimpleNamespace(**dataclasses.asdict(cat_loss)),
    )
    sizes = batch_size, 2 if is_cpu() else 8  # The second is the number of steps in a round.
    # An encoder-decoder has float32 weights and two Adam moments. A frozen LoRA base is bfloat16.
    state_bytes = _estimate_startup_bytes(checkpoint_config, 12 if has_encoder else 2)
    weight_bytes = _estimate_startup_bytes(checkpoint_config, 4 if has_encoder else 2)

    def make_ours(name: str, step_objective: CombinedObjective) -> Implementation:
        arguments = model, examples, step_objective, *sizes
        return Implementation(name, "ra2fd_runners.prepare_training", arguments, state_bytes)

    def make_peer(name: str, startup_bytes: float) -> Implementation:
        is_compiled, uses_cuda_graphs = name != _TORCH, name == _TORCH_CUDA_GRAPHS
        arguments = model, examples, torch_objective, *sizes, is_compiled, uses_cuda_graphs
        factory = "torch_runners.prepare_training"
        return Implementation(name, factory, arguments, startup_bytes, not is_compiled)

    implementations = [make_ours("ours", objective), make_peer(_TORCH, weight_bytes)]
    if torch_compile:
        implementations.append(make_peer(_TORCH_COMPILED, state_bytes))
        if work == "likelihood" and has_encoder and not is_cpu():
            implementations.append(make_peer(_TORCH_CUDA_GRAPHS, weight_bytes))
    if objective.alpha and has_encoder:
        implementations.append(make_ours("our likelihood step", CombinedObjective()))

    parameter_counts = checkpoint_config.count_parameters()
    decoder_passes = 1 + (cat_loss.rounds if cat_loss else 0)
    tree_nodes = sum(make_example([], example.targets, 0).tree.shape[1] for example in examples)
    source_tokens = sum(len(example.source) for example in examples)
    flops_per_parameter = 6 if has_encoder else 4  # A frozen base needs no weight gradients.
    flops = flops_per_parameter * (
        parameter_counts.per_source_token * source_tokens
        + parameter_counts.per_target_token * tree_nodes * decoder_passes
    )
    token_count = sum(example.token_count for example in examples)
    roofline_rate = token_count / (flops / measure_flops())
    return Case(f"{work} step, batch {batch_size}", "tokens/s", implementations, roofline_rate)


def build_decoding_case(
    work: str, model: str, length: str, batch_size: int, torch_compile: bool
) -> Case:
    """`work` is a key of `BEAM_SEARCHES`, and `length` a key of `workload.SOURCE_LENGTHS`."""
    search, checkpoint_config = BEAM_SEARCHES[work], pretrained.load_checkpoint_config(model)
    batch_size, batch_count = (batch_size, 1) if search.is_batched else (1, 4)
    examples = workload.make_random_examples(length)
    # A batch has one length, since CTranslate2 counts the rest of a longer prompt as its reply.
    batches = [
        [example.source[: len(batch[0].source)] for example in batch]
        for batch in workload.make_sorted_batches(examples, batch_size, batch_count)
    ]
    options = workload.make_generation_options(search.beam_count, search.return_count)
    startup_bytes = _estimate_startup_bytes(checkpoint_config, 2)

    def make_implementation(name: str, module: str, *extra_arguments: bool) -> Implementation:
        arguments = model, batches, options, *extra_arguments
        return Implementation(name, f"{module}.prepare_decoding", arguments, startup_bytes)

    implementations = [
        make_implementation("ours", "ra2fd_runners"),
        make_implementation(_TORCH, "torch_runners"),
    ]
    if torch_compile:
        implementations.append(make_implementation(_TORCH_COMPILED, "torch_runners", True))
    if is_cpu():
        from benchmarks import ctranslate2_runners

        ctranslate2_runners.convert_model(model)
        is_causal = not checkpoint_config.model_config.encoder
        implementations.append(make_implementation("CTranslate2", "ctranslate2_runners", is_causal))

    parameter_counts = checkpoint_config.count_parameters()
    source_length = statistics.fmean(len(batch[0]) for batch in batches)
    prefill_seconds = 2 * parameter_counts.per_source_token * source_length / measure_flops()
    bytes_per_parameter = jnp.dtype(resolve_compute_dtype()).itemsize
    seconds_per_token = parameter_counts.per_target_token * max(
        2 * search.beam_count / measure_flops(),
        bytes_per_parameter / batch_size / measure_memory_bandwidth(),
    )
    roofline_rate = 1 / (prefill_seconds + REPLY_TOKENS * seconds_per_token)
    title = f"beam {search.beam_count}, batch {batch_size}"
    return Case(title, "replies/s", implementations, roofline_rate)


def build_interface_cases(model: str, batch_size: int) -> Iterator[Case]:
    """Yields the cases with text input: `Responder`, the `generate` command and the server."""
    questions = [turn["history"][-1] for turn in workload.read_demo_turns("train")]
    for title, interface, peer_interface, question_count, case_batch_size in (
        ("`Responder`, one by one", "responder", "replies", 4, 1),
        ("first reply of a new process", "command", "command", 1, 1),
        (f"`generate`, {4 * batch_size} turns", "command", "command", 4 * batch_size, batch_size),
        (f"server, {2 * batch_size} clients", "server", "replies", 2 * batch_size, batch_size),
    ):
        arguments = model, questions[:question_count], case_batch_size
        implementations = [
            Implementation("ours", f"ra2fd_runners.prepare_{interface}", arguments),
            Implementation(_TORCH, f"torch_runners.prepare_{peer_interface}", arguments),
        ]
        yield Case(title, "replies/s", implementations)


def build_indexing_case(model: str) -> Case:
    """Embeds the demo's questions and answers with the bi-encoder `model`."""
    turns = workload.read_demo_turns("train")
    texts = [f"{turn['history'][-1]} {turn['knowledge']}" for turn in turns] * 8
    return Case("indexing", "texts/s", _pair_with_peer("prepare_embedding", (model, texts)))


def build_reranking_case(model: str) -> Case:
    """Scores the demo's questions against 8 answers each with the cross-encoder `model`."""
    turns = workload.read_demo_turns("train")
    pairs = [(turn["history"][-1], other["knowledge"]) for turn in turns for other in turns[:8]]
    return Case("reranking", "pairs/s", _pair_with_peer("prepare_reranking", (model, pairs)))


def build_bertscore_case(model: str) -> Case:
    """Scores the demo's replies against their knowledge."""
    turns = workload.read_demo_turns()
    arguments = model, *([turn[key] for turn in turns] for key in ("response", "knowledge"))
    implementations = _pair_with_peer("prepare_bertscore", arguments, peer_name="bert-score")
    return Case("BERTScore", "replies/s", implementations)


def measure_flops() -> float:
    """Returns the device's matmul FLOP/s in the default compute dtype."""
    return measure_matmul_flops(resolve_compute_dtype())


@functools.cache
def measure_memory_bandwidth() -> float:
    """Returns the bytes per second that the device reads."""
    values = jnp.ones((2**14, 2**14), "float32")
    read_count = 1 if is_cpu() else 16  # Queued, to amortize the launch latency.

    def read_values() -> None:
        jax.block_until_ready([values.max(-1) for _ in range(read_count)])

    return read_count * values.nbytes / min(timeit.repeat(read_values, repeat=24, number=1))


def _pair_with_peer(
    function_name: str, arguments: tuple, peer_name: str = _TORCH
) -> list[Implementation]:
    return [
        Implementation("ours", f"ra2fd_runners.{function_name}", arguments),
        Implementation(peer_name, f"torch_runners.{function_name}", arguments),
    ]


def _estimate_startup_bytes(checkpoint_config: CheckpointConfig, bytes_per_parameter: int) -> float:
    return _DEVICE_CONTEXT_BYTES + bytes_per_parameter * checkpoint_config.count_parameters().total
