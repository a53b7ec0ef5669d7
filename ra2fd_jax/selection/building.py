"""Builds the selector of an FAQ: chooses and fine-tunes its encoder, indexes and calibrates."""

import dataclasses
from collections.abc import Mapping, Sequence

from ra2fd_jax.data.records import Snippet
from ra2fd_jax.retrieval.retriever_config import REFERENCE_ENCODER
from ra2fd_jax.selection.entries import group_entries, scope_questions
from ra2fd_jax.selection.entry_index import build_entry_index
from ra2fd_jax.selection.finetuning import count_training_steps, finetune_encoder
from ra2fd_jax.selection.lexical import split_words
from ra2fd_jax.selection.question_encoder import QuestionEncoder
from ra2fd_jax.selection.selector import DEFAULT_THRESHOLD, EntrySelector

DEFAULT_TRAINING_STEPS = 160
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# Frequent English words that are not words of other major languages.
_ENGLISH_MARKERS = (
    "the and you your what how can are with this that from does have not there when where it my "
    "our please yes which why they if"
)
_MIN_ENGLISH_MARKER_FRACTION = 0.05  # English FAQs have about 0.2.


def choose_encoder(snippets: Sequence[Snippet]) -> str:
    """Returns the Hub name of the default encoder for the language of `snippets`."""
    words = [word for s in snippets for word in split_words(f"{s.question} {s.answer}")]
    marker_count = sum(map(frozenset(_ENGLISH_MARKERS.split()).__contains__, words))
    is_english = marker_count >= _MIN_ENGLISH_MARKER_FRACTION * len(words)
    return REFERENCE_ENCODER if is_english else MULTILINGUAL_ENCODER


def build_selector(
    snippets: Sequence[Snippet],
    encoder_name: str,
    *,
    extra_questions: Mapping[str, Sequence[str]] | None = None,
    out_of_scope_questions: Sequence[str] = (),
    max_steps: int = DEFAULT_TRAINING_STEPS,
    threshold: float = DEFAULT_THRESHOLD,
    seed: int = 0,
    dtype: str = "auto",
) -> EntrySelector:
    """Returns a selector over `snippets`, which must not be empty.

    Args:
        encoder_name: A BERT or RoBERTa sentence encoder, such as that of `choose_encoder`.
        extra_questions: Further questions by snippet id, such as those in chat logs.
        out_of_scope_questions: Examples of questions that must be declined.
        max_steps: The limit on fine-tuning steps. With 0, the pretrained encoder is used.
        threshold: The confidence from which an entry is given as the answer.

    Raises:
        InputError: The encoder cannot be loaded.
    """
    entries = group_entries(snippets, extra_questions)
    examples = [example.text for example in scope_questions(out_of_scope_questions, entries)]
    encoder = QuestionEncoder.load(encoder_name, dtype)
    index = build_entry_index(entries, encoder, examples)
    if step_count := count_training_steps(entries, max_steps):
        encoder = finetune_encoder(encoder, entries, index.centroids, step_count, seed)
        # Training separates the entries' own questions, but not the unanswerable ones near them.
        index = dataclasses.replace(
            build_entry_index(entries, encoder, examples), density=index.density
        )
    return EntrySelector(entries, encoder, index, threshold, out_of_scope_questions)
