"""`Prompt.encode_turns` as TensorFlow operations."""

import tensorflow as tf

from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.preprocessing.prompts import RESERVED_TOKENS, Prompt
from ra2fd_jax.saved_model.tokenizer import GraphTokenizer, strip_whitespace


def encode_prompts(
    model_spec: ModelSpec,
    tokenizer: GraphTokenizer,
    history: tf.Tensor,
    knowledge: tf.Tensor | None = None,
) -> tf.RaggedTensor:
    """Returns [dialogues, (tokens)] ids. An invalid dialogue fails a graph assertion.

    Args:
        history: [dialogues, utterances] strings, oldest first, padded with "" at either end.
        knowledge: [dialogues] strings, for a teacher.
    """
    prompt, max_length = model_spec.prompt, model_spec.max_length
    assert isinstance(prompt, Prompt)
    batch_size = tf.shape(history)[0]

    def count_tokens(texts: tf.Tensor) -> tf.Tensor:
        lengths = tokenizer.encode(tf.reshape(texts, [-1])).row_lengths()
        return tf.reshape(lengths, tf.shape(texts))

    utterances, is_last = _format_utterances(prompt, history)
    knowledge_texts, error_subject = tf.fill([batch_size], ""), "last utterance takes"
    if knowledge is not None:
        knowledge_texts = _format_knowledge(prompt, knowledge, batch_size)
        error_subject = "knowledge and last utterance take"

    token_budget = tf.minimum(
        max_length - RESERVED_TOKENS - count_tokens(knowledge_texts), prompt.history_tokens
    )
    is_kept = is_last | (_compute_suffix_sums(count_tokens(utterances)) <= token_budget[:, None])
    segments = tf.concat([knowledge_texts[:, None], tf.where(is_kept, utterances, "")], axis=1)
    text_ids = tokenizer.encode(tf.strings.reduce_join(segments, axis=1, separator=" "))
    eos_ids = tf.tile([list(model_spec.tokenizer.eos_ids)], [batch_size, 1])
    ids = tf.concat([text_ids, eos_ids], axis=1)
    message = f"the {error_subject} more than the {max_length} tokens that the model reads."
    with tf.control_dependencies([_assert_each_dialogue(ids.row_lengths() <= max_length, message)]):
        return ids.with_values(tf.identity(ids.values))


def _format_utterances(prompt: Prompt, history: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the utterances with speaker prefixes ("" for padding), and a mask of the last."""
    is_nonempty = history != ""
    has_started = tf.cumsum(tf.cast(is_nonempty, tf.int64), axis=1) > 0
    is_utterance = (_compute_suffix_sums(is_nonempty) > 0) & has_started
    ages, history = _compute_suffix_sums(is_utterance) - 1, strip_whitespace(history)
    is_last = is_utterance & (ages == 0)
    _assert_each_dialogue(
        tf.reduce_any(is_last & (history != ""), axis=1),
        "the history must end with a user utterance that is not blank.",
    )
    prefixes = tf.where(ages % 2 == 0, f"{prompt.user_mark} ", f"{prompt.system_mark} ")
    return tf.where(is_utterance, prefixes + history, ""), is_last


def _format_knowledge(prompt: Prompt, knowledge: tf.Tensor, batch_size: tf.Tensor) -> tf.Tensor:
    size_check = tf.Assert(
        tf.size(knowledge) == batch_size, ["knowledge must have one entry per dialogue."]
    )
    with tf.control_dependencies([size_check]):
        knowledge = strip_whitespace(knowledge)
    _assert_each_dialogue(knowledge != "", "this model is a teacher, and needs knowledge.")
    return f"{prompt.knowledge_mark} " + knowledge


def _compute_suffix_sums(counts: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast(counts, tf.int64), axis=1, reverse=True)


def _assert_each_dialogue(is_valid: tf.Tensor, message: str) -> tf.Operation:
    """Fails with `message` and the 1-based number of the first invalid dialogue."""
    number = tf.as_string(tf.reduce_min(tf.where(~is_valid)) + 1)
    return tf.Assert(tf.reduce_all(is_valid), ["Dialogue " + number + f": {message}"])
