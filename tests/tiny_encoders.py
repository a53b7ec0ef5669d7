"""Tiny random BERT and RoBERTa checkpoints, written by transformers."""

import re

import torch
import transformers

from tests import tiny_models

KINDS = ["bert", "roberta"]


def build_tokenizer(kind):
    if kind == "roberta":
        bpe = tiny_models.build_bart_tokenizer().backend_tokenizer
        vocab_and_merges = tiny_models.get_vocab_and_merges(bpe)
        return transformers.RobertaTokenizer(**vocab_and_merges, model_max_length=160)
    words = sorted(set(re.findall(r"\w+|[^\w\s]", tiny_models.DEMO_TEXT.lower())))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    return transformers.BertTokenizer({token: index for index, token in enumerate(tokens)})


def save_checkpoint(kind, directory, labels=(), weight_std=0.3):
    """Writes an encoder, or a sequence classifier for `labels`, and returns `str(directory)`."""
    torch.manual_seed(0)
    tokenizer = build_tokenizer(kind)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=48,
        max_position_embeddings=162,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        **({"id2label": dict(enumerate(labels))} if labels else {}),
    )
    reference = _get_auto_model_class(is_classifier=bool(labels)).from_config(config)
    with torch.no_grad():
        for name, tensor in reference.named_parameters():
            tensor.normal_(1.0 if "LayerNorm.weight" in name else 0.0, weight_std)
    reference.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def compute_reference_outputs(name, texts, max_length=160):
    """Returns transformers' hidden states for each text, or its label scores for each pair."""
    has_pairs = not isinstance(texts[0], str)
    reference = _get_auto_model_class(is_classifier=has_pairs).from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, split_special_tokens=True)
    options = {"truncation": True, "max_length": max_length, "return_tensors": "pt"}
    encodings = (tokenizer(*(text if has_pairs else [text]), **options) for text in texts)
    return [reference(**encoding)[0][0].detach().numpy() for encoding in encodings]


def compute_reference_embeddings(name, texts):
    """Returns the L2-normalized mean of each text's hidden states."""
    means = [torch.tensor(states.mean(0)) for states in compute_reference_outputs(name, texts)]
    return torch.nn.functional.normalize(torch.stack(means)).numpy()


def _get_auto_model_class(is_classifier):
    if is_classifier:
        return transformers.AutoModelForSequenceClassification
    return transformers.AutoModel
