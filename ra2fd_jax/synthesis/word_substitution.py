"""Makes off-topic questions by substituting random words for a question's content words."""

import random
import re
from collections.abc import Sequence

from ra2fd_jax.metrics.english.questions import extract_topic_stems

_MAX_REPLACED_WORDS = 2  # More would make an off-topic question trivially recognizable as nonsense.
_WORD_PATTERN = re.compile(r"(?<![{\w'])[A-Za-z]{3,}(?![\w'])")


def extract_content_words(question: str) -> list[str]:
    """Returns the words of `question` that indicate its topic."""
    return [word for word in _WORD_PATTERN.findall(question) if extract_topic_stems(word)]


def generate_off_topic_questions(
    questions: Sequence[str], vocabulary: Sequence[str], count: int, rng: random.Random
) -> list[str]:
    """Returns `count` of `questions` with random words for their content words, or []."""

    def replace_content_word(match: re.Match[str]) -> str:
        return rng.choice(vocabulary) if extract_topic_stems(match[0]) else match[0]

    templates = [q for q in questions if 0 < len(extract_content_words(q)) <= _MAX_REPLACED_WORDS]
    if not templates or not vocabulary:
        return []
    return [_WORD_PATTERN.sub(replace_content_word, rng.choice(templates)) for _ in range(count)]
