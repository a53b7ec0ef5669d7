"""Tiny random checkpoints, written by transformers, with tokenizers trained on the demo data."""

import json
import re

import jax
import numpy as np
import tokenizers
import torch
import transformers

from ra2fd_jax.data.corpus import DEMO_DIRECTORY
from ra2fd_jax.decoding.generator import restore_input_order
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.models.hf.weight_conversion import iterate_named_tensors
from ra2fd_jax.objectives.likelihood import run_teacher_forcing
from ra2fd_jax.preprocessing.batches import BatchShape, make_example, pack_batch

torch.set_num_threads(1)  # At this size, more threads only add contention.

# T5 does not scale its attention scores, so larger weights amplify rounding errors in gradients.
LOW_WEIGHT_STD = 0.15
SEED = jax.numpy.uint32(7)
ENCODER_DECODER_KINDS = ["bart", "t5", "flan"]
DECODER_ONLY_KINDS = ["llama", "mistral"]
ALL_KINDS = ENCODER_DECODER_KINDS + DECODER_ONLY_KINDS
DEMO_TEXT = "".join(
    (DEMO_DIRECTORY / filename).read_text() for filename in ("train.jsonl", "knowledge.jsonl")
)
CHAT_TEMPLATE = (
    "{% for m in messages %}"
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('roles') }}{% endif %}"
    "<|role|>{{ m.role }}\n{{ m.content }}<|done|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|role|>assistant\n{% endif %}"
)


def _train_bpe(bpe, vocab_size, special_tokens):
    bpe.train_from_iterator(
        [DEMO_TEXT], vocab_size, special_tokens=special_tokens, show_progress=False
    )
    return bpe


def get_vocab_and_merges(bpe):
    model = json.loads(bpe.to_str())["model"]
    return {"vocab": model["vocab"], "merges": list(map(tuple, model["merges"]))}


def build_bart_tokenizer():
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    bpe = _train_bpe(tokenizers.ByteLevelBPETokenizer(), 700, special_tokens)
    return transformers.BartTokenizer(**get_vocab_and_merges(bpe))


def build_t5_tokenizer():
    words = sorted({f"▁{word}" for word in re.findall("[A-Za-z]+", DEMO_TEXT)})
    characters = sorted(set(DEMO_TEXT + "▁/>") - set(" \n{}"))
    vocab = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0)]
    vocab += [(token, -5.0) for token in words + characters]
    return transformers.T5Tokenizer(vocab=vocab, extra_ids=0)


def build_causal_tokenizer(kind):
    """The "llama" tokenizer adds a BOS token and marks spaces. The other has a chat template."""
    if kind == "llama":
        bpe = _train_bpe(tokenizers.SentencePieceBPETokenizer(), 500, ["<unk>", "<s>", "</s>"])
        return transformers.LlamaTokenizer(**get_vocab_and_merges(bpe), add_bos_token=True)
    bpe = _train_bpe(tokenizers.ByteLevelBPETokenizer(), 700, ["<|role|>", "<|done|>", "<|end|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, eos_token="<|end|>", chat_template=CHAT_TEMPLATE
    )


def build_causal_config(kind, vocab_size, dropout, rope, hidden_size=32):
    settings = {
        "vocab_size": vocab_size,
        "hidden_size": hidden_size,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 160,
        "attention_dropout": dropout,
        "rope_parameters": {"rope_type": "default", "rope_theta": 50.0, **dict(rope)},
    }
    if kind == "llama":
        return transformers.LlamaConfig(tie_word_embeddings=True, **settings)
    return transformers.MistralConfig(head_dim=12, sliding_window=11, **settings)


def _build_bart_config(vocab_size, dropout, hidden_size):
    return transformers.BartConfig(
        vocab_size=vocab_size,
        d_model=hidden_size,
        encoder_layers=1,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=4,
        encoder_ffn_dim=48,
        decoder_ffn_dim=40,
        max_position_embeddings=160,
        dropout=dropout,
        attention_dropout=dropout,
        activation_dropout=dropout,
    )


def _build_t5_config(kind, vocab_size, dropout, hidden_size):
    return transformers.T5Config(
        vocab_size=vocab_size,
        d_model=hidden_size,
        d_kv=6 * hidden_size // 32,
        d_ff=48,
        num_layers=2,
        num_decoder_layers=2,
        num_heads=4,
        relative_attention_num_buckets=8,
        relative_attention_max_distance=20,
        decoder_start_token_id=0,
        dropout_rate=dropout,
        feed_forward_proj="gated-gelu" if kind == "flan" else "relu",
        tie_word_embeddings=kind != "flan",
    )


def save_checkpoint(kind, directory, dropout=0.0, weight_std=0.3, rope=(), hidden_size=32):
    """Writes a model of one of `ALL_KINDS` with its tokenizer, and returns `str(directory)`."""
    torch.manual_seed(0)
    if kind in DECODER_ONLY_KINDS:
        tokenizer = build_causal_tokenizer(kind)
        config = build_causal_config(kind, len(tokenizer), dropout, rope, hidden_size)
    elif kind == "bart":
        tokenizer = build_bart_tokenizer()
        config = _build_bart_config(len(tokenizer), dropout, hidden_size)
    else:
        tokenizer = build_t5_tokenizer()
        config = _build_t5_config(kind, len(tokenizer) + 3, dropout, hidden_size)
    reference = get_auto_model_class(config).from_config(config)
    if kind == "flan":
        reference.lm_head.weight = torch.nn.Parameter(torch.empty_like(reference.shared.weight))
    with torch.no_grad():  # The default biases and norm scales would hide mapping errors.
        for name, tensor in [*reference.named_parameters(), *reference.named_buffers()]:
            tensor.normal_(1.0 if "norm" in name and "weight" in name else 0.0, weight_std)
    reference.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def load_model(name, dtype="float32"):
    """Returns (checkpoint config, model, params)."""
    checkpoint_config = pretrained.load_checkpoint_config(name)
    model = checkpoint_config.build_model(dtype)
    return checkpoint_config, model, pretrained.load_params(checkpoint_config)


def load_reference_model(name):
    """Returns the transformers model, in float32 and without dropout."""
    model_class = get_auto_model_class(transformers.AutoConfig.from_pretrained(name))
    return model_class.from_pretrained(name, dtype=torch.float32).eval()


def get_auto_model_class(config):
    is_causal = not config.is_encoder_decoder
    return transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForSeq2SeqLM


def compute_reference_logits(reference, source, target):
    """Returns the logits for the decoder inputs `target`, of which the first is the start token."""
    if reference.config.is_encoder_decoder:
        inputs = {"input_ids": [source], "decoder_input_ids": [target]}
    else:
        inputs = {"input_ids": [source + target[1:]]}
    outputs = reference(**{name: torch.tensor(ids) for name, ids in inputs.items()})
    return outputs.logits[0, -len(target) :]


def make_random_ids(rng, min_length, max_length):
    return rng.integers(5, 200, rng.integers(min_length, max_length + 1)).tolist()


def make_random_turns(turn_count, max_candidates, seed=0):
    """Returns (source, targets) pairs with up to `max_candidates` targets with common prefixes."""
    rng = np.random.default_rng(seed)
    turns = []
    for index in range(turn_count):
        prefix = make_random_ids(rng, 4, 6)
        targets = [
            prefix[: rng.integers(5)] + make_random_ids(rng, 1, 4)
            for _ in range(max_candidates - index % min(max_candidates, 3))
        ]
        turns.append((make_random_ids(rng, 3, 30), targets))
    return turns


def convert_to_state_dict(checkpoint_config, params):
    """Returns `params`, or their gradients, with transformers' tensor names."""
    mappings = checkpoint_config.get_weight_mappings(include_lm_head="head" in params)
    return dict(iterate_named_tensors(mappings, params))


def generate_ids(generator, sources, config, *args, **kwargs):
    """Returns each source's generated ids in input order. See `generate_batches`."""
    outputs = restore_input_order(generator.generate_batches(sources, config, *args, **kwargs))
    return [[sequence.ids for sequence in sequences] for sequences in outputs]


def make_batch(turns, start_token_id, turns_per_row=2):
    examples = [make_example(source, targets, start_token_id) for source, targets in turns]
    rows = [
        examples[index : index + turns_per_row] for index in range(0, len(examples), turns_per_row)
    ]
    candidate_count = max(len(targets) for _, targets in turns)
    shape = BatchShape(32 * turns_per_row, 8 * candidate_count * turns_per_row, candidate_count, 8)
    return pack_batch(rows, turns_per_row, shape)


def compute_log_likelihoods(model, params, batch, seed=None):
    memory = model.encode(params, batch.source, seed)
    return run_teacher_forcing(model, params, memory, batch, seed).gather_log_probabilities(batch)


def assert_trees_close(actual, expected, **tolerance):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, **tolerance), actual, expected)
