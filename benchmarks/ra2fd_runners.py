"""The benchmark rounds of ra2fd-jax. Start-up includes compilation, since its cache is off."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

from benchmarks import kernel_profile, serving, workload
from benchmarks.timing import WORKER_EXIT_STACK, RoundFunction
from benchmarks.workload import Example, SourceBatches
from ra2fd_jax.data.records import Turn
from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.generator import SequenceGenerator, restore_input_order
from ra2fd_jax.inference.neural_scorers import BertScorer
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.models import lora
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.preprocessing.batches import make_example
from ra2fd_jax.preprocessing.packing import PackedBatches
from ra2fd_jax.retrieval.encoder_runner import TextEncoderRunner
from ra2fd_jax.runtime.hardware import resolve_compute_dtype
from ra2fd_jax.runtime.process import configure_runtime
from ra2fd_jax.training.step import TrainStep

jax.config.update("jax_enable_compilation_cache", False)
configure_runtime()
_GENERATION_FLAGS = [
    f"--{name}={value}"
    for name, value in workload.make_generation_options().items()
    if name != "num_return_sequences"
]
write_profile = kernel_profile.write_profile  # The worker looks it up on this module.


def get_peak_device_bytes() -> float:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)


def prepare_training(
    model: str,
    examples: list[Example],
    objective: CombinedObjective,
    batch_size: int,
    step_count: int,
) -> RoundFunction:
    """A decoder-only model trains LoRA adapters, and an encoder-decoder all of its weights."""
    checkpoint_config = pretrained.load_checkpoint_config(model)
    params = pretrained.open_params(checkpoint_config)
    if not checkpoint_config.model_config.encoder:
        lora_config = lora.LoraConfig()
        checkpoint_config = checkpoint_config.with_lora(lora_config)
        adapters = lora_config.init_params(checkpoint_config.get_weight_mappings(), 0)
        params = lora.combine_params(adapters, params)
    train_step = TrainStep(checkpoint_config.build_model(resolve_compute_dtype()), objective)
    tokenized_examples = [
        make_example(example.source, example.targets[: objective.candidates], 0)
        for example in examples
    ]
    batches = PackedBatches(
        tokenized_examples, batch_size, epochs=1, seed=0, shard_count=train_step.shard_count
    )
    state = train_step.init_state(params)

    def run_round() -> float:
        nonlocal state
        for step in range(step_count):
            state, _ = train_step(state, batches[step], workload.LEARNING_RATE, step)
        jax.block_until_ready(state)
        rows = [row for step in range(step_count) for row in batches.get_example_indices(step)]
        return sum(examples[index].token_count for row in rows for index in row)

    return run_round


def prepare_decoding(model: str, batches: SourceBatches, options: dict[str, Any]) -> RoundFunction:
    checkpoint_config = pretrained.load_checkpoint_config(model)
    module = checkpoint_config.build_model(resolve_compute_dtype())
    generator = SequenceGenerator(module, pretrained.open_params(checkpoint_config))
    generation_config = GenerationConfig.resolve(
        {"decoder_start_token_id": 0} | checkpoint_config.hf_generation_config, **options
    )
    return lambda: sum(
        len(restore_input_order(generator.generate_batches(batch, generation_config, len(batch))))
        for batch in batches
    )


def prepare_responder(model: str, questions: list[str], batch_size: int) -> RoundFunction:
    responder = Responder.load(model)
    options: dict[str, Any] = workload.make_generation_options() | {"batch_size": batch_size}
    return lambda: len(responder.reply_batch([[question] for question in questions], **options))


def prepare_command(model: str, questions: list[str], batch_size: int) -> RoundFunction:
    """Each round runs `generate` in a new process, with the compilation cache enabled."""
    directory = Path(tempfile.mkdtemp(dir=Path(model).parent))
    rows = (json.dumps({"history": [question]}) for question in questions)
    (directory / "in.jsonl").write_text("\n".join(rows))
    command = [sys.executable, str(Path(__file__).parents[1] / "launch/generate.py")]
    command += [f"--model={model}", "--input=in.jsonl", "--output=out.jsonl", "--overwrite"]
    command += [f"--batch_size={batch_size}", *_GENERATION_FLAGS]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(directory)}

    def run_round() -> float:
        subprocess.run(command, check=True, capture_output=True, cwd=directory, env=environment)
        return len(questions)

    return run_round


def prepare_server(model: str, questions: list[str], batch_size: int) -> RoundFunction:
    """In each round, one client per question sends that question twice."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    flags = [f"--model={model}", f"--batch_size={batch_size}", *_GENERATION_FLAGS]
    _, port = WORKER_EXIT_STACK.enter_context(serving.start_server(flags))
    bodies = [serving.make_request_body([question]) for question in questions]

    def send_twice(body: str) -> list[serving.RequestResult]:
        return serving.run_client(port, [body], min_request_count=2)

    def run_round() -> float:
        with ThreadPoolExecutor(len(bodies)) as pool:
            results = itertools.chain(*pool.map(send_twice, bodies))
            return sum(result.reply is not None for result in results)

    return run_round


def prepare_embedding(model: str, texts: list[str]) -> RoundFunction:
    encoder = TextEncoderRunner.load(model, "vectors")
    return lambda: len(encoder(texts))


def prepare_reranking(model: str, pairs: list[tuple[str, str]]) -> RoundFunction:
    encoder = TextEncoderRunner.load(model, "scores")
    return lambda: len(encoder(pairs))


def prepare_bertscore(model: str, replies: list[str], knowledge: list[str]) -> RoundFunction:
    scorer, turns = BertScorer(model, num_layers=17), [Turn(("",), text) for text in knowledge]
    return lambda: len(scorer.compute_scores(replies, turns))
