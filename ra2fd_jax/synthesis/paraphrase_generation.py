"""Generates paraphrases of FAQ questions by few-shot prompting of a language model."""

import math
from collections.abc import Sequence

from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.metrics.english.sentences import split_sentences

_PROMPT_TEMPLATE = """Three ways to ask for one FAQ entry.

FAQ: Do you ship abroad? We ship to Canada and Mexico.
Ways: Can I get it sent to Canada? / Is international delivery available? / Will they post overseas?

FAQ: Is there a student discount? Students pay half.
Ways: Is it cheaper if I'm in college? / Do they cut prices for pupils? / What do students pay?

FAQ: {question} {answer}
Ways:"""
_QUESTIONS_PER_SAMPLE = 3  # As in the prompt's examples.
_SAMPLING_OPTIONS = {
    "do_sample": True,
    "num_beams": 1,
    "top_k": 30,
    "temperature": 0.9,
    "top_p": 1.0,
    "max_new_tokens": 28,
}


def generate_paraphrases(
    model: Responder, count: int, seed: int, entries: Sequence[tuple[str, str]]
) -> list[list[str]]:
    """Returns up to about `count` distinct questions for each (question, answer) in `entries`."""
    prompts = [_PROMPT_TEMPLATE.format(question=q, answer=answer) for q, answer in entries]
    sample_count = math.ceil(count / _QUESTIONS_PER_SAMPLE)
    completions = model.generate(
        prompts, **_SAMPLING_OPTIONS, num_return_sequences=sample_count, seed=seed, progress="write"
    )
    paraphrases = []
    for start in range(0, len(completions), sample_count):
        samples = completions[start : start + sample_count]
        questions = (question for sample in samples for question in _parse_questions(sample))
        paraphrases.append(list(dict.fromkeys(questions)))
    return paraphrases


def _parse_questions(completion: str) -> list[str]:
    parts = completion.strip().partition("\n")[0].split("/")
    return [text for part in parts for text in split_sentences(part) if text.endswith("?")]
