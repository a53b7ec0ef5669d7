"""Checkpoints with real architectures and random weights, so that nothing is downloaded."""

from pathlib import Path

import tokenizers
import torch
import transformers

from benchmarks.workload import read_demo_turns

transformers.logging.disable_progress_bar()
_BART_OPTIONS = {"attention_dropout": 0.1, "activation_dropout": 0.1, "normalize_before": False}
_T5_TOKEN_IDS = {"decoder_start_token_id": 1, "pad_token_id": 1, "eos_token_id": 2}
_LLAMA_TOKEN_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}


def _make_size_options(
    hidden_size: int, intermediate_size: int, num_layers: int, num_heads: int
) -> dict[str, int]:
    return {
        "hidden_size": hidden_size,
        "intermediate_size": intermediate_size,
        "num_hidden_layers": num_layers,
        "num_attention_heads": num_heads,
    }


MODEL_CONFIGS = {
    "bart-base": transformers.BartConfig(
        d_model=768,
        **dict.fromkeys(["encoder_layers", "decoder_layers"], 6),
        **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 12),
        **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 3072),
        **_BART_OPTIONS,
    ),
    "bart-large": transformers.BartConfig(**_BART_OPTIONS),
    "t5-small": transformers.T5Config(**_T5_TOKEN_IDS),
    "t5-base": transformers.T5Config(
        d_model=768, d_ff=3072, num_layers=12, num_heads=12, **_T5_TOKEN_IDS
    ),
    "smollm2-135m": transformers.LlamaConfig(
        vocab_size=49152,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        **_make_size_options(576, 1536, 30, 9),
        **_LLAMA_TOKEN_IDS,
    ),
    "llama-2-7b": transformers.LlamaConfig(dtype="bfloat16", **_LLAMA_TOKEN_IDS),
    "minilm": transformers.BertConfig(pad_token_id=1, **_make_size_options(384, 1536, 6, 12)),
    "minilm-reranker": transformers.BertConfig(
        pad_token_id=1, num_labels=1, **_make_size_options(384, 1536, 6, 12)
    ),
    "roberta-large": transformers.RobertaConfig(
        max_position_embeddings=514, **_make_size_options(1024, 4096, 24, 16)
    ),
}


def save_random_checkpoint(name: str, output_directory: Path) -> None:
    """Writes the model `MODEL_CONFIGS[name]` and a tokenizer in Hugging Face format."""
    config, model_class = MODEL_CONFIGS[name], transformers.AutoModel
    if config.is_encoder_decoder:
        model_class = transformers.AutoModelForSeq2SeqLM
    elif config.model_type == "llama":
        model_class = transformers.AutoModelForCausalLM
    elif config.num_labels == 1:
        model_class = transformers.AutoModelForSequenceClassification
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):  # 7B takes minutes on a CPU.
        model_class.from_config(config).save_pretrained(output_directory)
    torch.cuda.empty_cache()
    _build_tokenizer(config.vocab_size, config.model_type != "llama").save_pretrained(
        output_directory
    )


def _build_tokenizer(vocab_size: int, appends_eos: bool) -> transformers.PreTrainedTokenizerFast:
    """A token for each of the demo's words, and placeholders up to `vocab_size`."""
    special_tokens = {
        "bos_token": "<s>",
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
    }
    pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words = [
        word for word, _ in pre_tokenizer.pre_tokenize_str(f"User: {read_demo_turns('train')}")
    ]
    words = [
        *dict.fromkeys(
            [*special_tokens.values(), *words, *(f"w{index}" for index in range(vocab_size))]
        )
    ][:vocab_size]
    model = tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>")
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizer
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A" + " </s>" * appends_eos,
        "<s> $A </s> $B </s>",
        special_tokens=[("<s>", 0), ("</s>", 2)],
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        cls_token="<s>",
        sep_token="</s>",
        model_max_length=512,
        **special_tokens,
    )
