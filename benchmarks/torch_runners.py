"""The benchmark rounds of transformers, at its fastest settings. This module imports no JAX."""

import functools
import subprocess
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import transformers

from benchmarks import torch_compilation, workload
from benchmarks.timing import RoundFunction
from benchmarks.torch_cat_loss import compute_cat_loss
from benchmarks.workload import Example, SourceBatches

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def get_peak_device_bytes() -> float:
    return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else 0


def prepare_training(
    model: str,
    examples: list[Example],
    objective: SimpleNamespace,
    batch_size: int,
    step_count: int,
    is_compiled: bool,
    cuda_graphs: bool = False,
) -> RoundFunction:
    """Length-sorted batches and fused AdamW. The source is encoded again for each candidate."""
    cat_config, candidate_count = objective.augmentation, objective.candidates
    is_causal = _is_causal(model)
    # Only the eager attention returns its weights.
    attention_options = {"attn_implementation": "eager"} if cat_config else {}
    module = _load_model(model, torch.bfloat16 if is_causal else torch.float32, **attention_options)
    if is_causal:
        import peft

        lora_config = peft.LoraConfig(
            r=8, lora_alpha=32, lora_dropout=0.1, target_modules="all-linear"
        )
        module = peft.get_peft_model(module, lora_config)
    trainable_params = [param for param in module.train().parameters() if param.requires_grad]
    optimizer = torch.optim.AdamW(
        trainable_params, workload.LEARNING_RATE, weight_decay=0, fused=True
    )
    batches = workload.make_sorted_batches(examples, batch_size, step_count)

    def compute_loss(labels: torch.Tensor, **inputs: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16):
            if cat_config:
                return compute_cat_loss(module, cat_config, labels, **inputs)
            logits_options = {"logits_to_keep": labels.shape[1]} if is_causal else {}
            logits = module(**inputs, **logits_options, use_cache=False).logits
            token_losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), labels.flatten(), reduction="none"
            )
        sequence_losses = token_losses.view(-1, candidate_count, labels.shape[1]).sum(-1)
        lengths = (labels >= 0).sum(-1).view(-1, candidate_count)
        scores = -sequence_losses / lengths
        hinges = (objective.margin - scores[:, :, None] + scores[:, None, :]).relu().triu(1)
        contrastive = hinges.sum((1, 2)).mean() / candidate_count
        return sequence_losses[:, 0].sum() / lengths[:, 0].sum() + objective.alpha * contrastive

    def collate_batch(batch: list[Example]) -> dict[str, torch.Tensor]:
        pairs = [(example.source, target) for example in batch for target in example.targets]
        labels = _pad_sequences([target for _, target in pairs], -100, is_causal)
        inputs = _make_inputs(
            [source + target[:-1] if is_causal else source for source, target in pairs], is_causal
        )
        if not is_causal:
            inputs["decoder_input_ids"] = module.prepare_decoder_input_ids_from_labels(labels)
        return inputs | {"labels": labels}

    forward: Callable = compute_loss
    if is_compiled and DEVICE == "cuda":
        forward = torch_compilation.compile_loss(module, compute_loss, cuda_graphs)
    elif is_compiled:
        forward = torch.compile(compute_loss, dynamic=True)
    # Not timed: a data loader's workers would do this in parallel with the steps.
    collated_batches = [collate_batch(batch) for batch in batches]

    def run_round() -> float:
        for inputs in collated_batches:
            loss = forward(**inputs)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trainable_params, 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        return sum(example.token_count for batch in batches for example in batch)

    return run_round


def prepare_decoding(
    model: str, batches: SourceBatches, options: dict, is_compiled: bool = False
) -> RoundFunction:
    module, is_causal = _load_model(model).eval(), _is_causal(model)
    generate, min_length, gradient_mode = module.generate, 0, torch.inference_mode
    if is_compiled and DEVICE == "cuda":
        # One shape for all batches, so that the decoding step compiles once.
        min_length = _round_up_length(max(len(source) for batch in batches for source in batch))
        generate = torch_compilation.compile_generate(module, min_length, workload.REPLY_TOKENS)
        gradient_mode = torch.no_grad
    elif is_compiled:
        module.generation_config.cache_implementation = "static"
        module.forward = torch.compile(module.forward, mode="reduce-overhead")

    @gradient_mode()
    def run_round() -> float:
        for batch in batches:
            generate(**_make_inputs(batch, is_causal, min_length), **options).cpu()
        return sum(map(len, batches))

    return run_round


def prepare_replies(model: str, questions: list[str], batch_size: int) -> RoundFunction:
    """Tokenizes, generates and detokenizes, in length-sorted batches."""
    module = _load_model(model).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    @torch.inference_mode()
    def run_round() -> float:
        sources = sorted(
            tokenizer([f"User: {question}" for question in questions])["input_ids"], key=len
        )
        for start in range(0, len(sources), batch_size):
            inputs = _make_inputs(sources[start : start + batch_size], _is_causal(model))
            tokenizer.batch_decode(module.generate(**inputs, **workload.make_generation_options()))
        return len(questions)

    return run_round


def prepare_command(model: str, questions: list[str], batch_size: int) -> RoundFunction:
    """Each round runs `prepare_replies` and its round in a new process."""
    code = (
        "from benchmarks.torch_runners import prepare_replies\n"
        f"prepare_replies({model!r}, {questions!r}, {batch_size})()"
    )

    def run_round() -> float:
        subprocess.run([sys.executable, "-c", code], check=True)
        return len(questions)

    return run_round


def prepare_embedding(model: str, texts: list[str]) -> RoundFunction:
    """Mean pooling as in sentence-transformers, in bfloat16."""

    def pool_outputs(outputs: Any, mask: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize((outputs.last_hidden_state * mask[..., None]).sum(1))

    return _prepare_encoder(transformers.AutoModel, model, texts, pool_outputs)


def prepare_reranking(model: str, pairs: list[tuple[str, str]]) -> RoundFunction:
    model_class = transformers.AutoModelForSequenceClassification
    return _prepare_encoder(model_class, model, pairs, lambda outputs, _: outputs.logits)


def prepare_bertscore(model: str, replies: list[str], knowledge: list[str]) -> RoundFunction:
    import bert_score

    scorer = bert_score.BERTScorer(model, num_layers=17, device=DEVICE)
    scorer._model.bfloat16()
    return lambda: len(scorer.score(replies, knowledge)[2])


def _prepare_encoder(
    model_class: Any, model: str, texts: list, postprocess: Callable
) -> RoundFunction:
    module = model_class.from_pretrained(model, dtype=torch.bfloat16).to(DEVICE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    batch_size = 32 if DEVICE == "cpu" else 256

    @torch.inference_mode()
    def run_round() -> float:
        sources = sorted(tokenizer(texts)["input_ids"], key=len)
        for start in range(0, len(sources), batch_size):
            inputs = _make_inputs(sources[start : start + batch_size])
            postprocess(module(**inputs), inputs["attention_mask"]).cpu()
        return len(texts)

    return run_round


@functools.cache
def _is_causal(model: str) -> bool:
    return not transformers.AutoConfig.from_pretrained(model).is_encoder_decoder


def _load_model(model: str, dtype: torch.dtype = torch.bfloat16, **options: str) -> torch.nn.Module:
    model_class = "AutoModelForCausalLM" if _is_causal(model) else "AutoModelForSeq2SeqLM"
    return (
        getattr(transformers, model_class).from_pretrained(model, dtype=dtype, **options).to(DEVICE)
    )


def _round_up_length(length: int) -> int:
    return length + -length % (8 if DEVICE == "cuda" else 1)  # Tensor cores use multiples of 8.


def _pad_sequences(
    sequences: list[list[int]], pad_id: int, pad_left: bool, min_length: int = 0
) -> torch.Tensor:
    length = _round_up_length(max(min_length, *map(len, sequences)))
    rows = []
    for sequence in sequences:
        padding = [pad_id] * (length - len(sequence))
        rows.append(padding + sequence if pad_left else sequence + padding)
    return torch.tensor(rows, device=DEVICE)


def _make_inputs(
    sources: list[list[int]], pad_left: bool = False, min_length: int = 0
) -> dict[str, torch.Tensor]:
    ids = _pad_sequences(sources, -1, pad_left, min_length)
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}
