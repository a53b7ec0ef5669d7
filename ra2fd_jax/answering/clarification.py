"""Formats a clarifying question as a numbered list, and reads the user's choice from a history."""

import re
from collections.abc import Sequence

from ra2fd_jax.answering.word_lists import extract_content_stems, list_words, make_word_set

MAX_OPTIONS = 5
_POSITION_WORDS = (
    "1 1st first former top",
    "2 2nd second two",
    "3 3rd third three",
    "4 4th fourth four",
    "5 5th fifth five",
)
_INDICES_BY_WORD = {word: i for i, words in enumerate(_POSITION_WORDS) for word in words.split()}
_INDICES_BY_WORD |= {"last": -1, "latter": -1}
_CHOICE_FILLER_WORDS = make_word_set(
    "the one option number no choice question answer please thanks thank you i i'd mean meant want",
    "like pick choose it is that oh ok okay sorry and of them these about go with let yes yeah",
)
_AFFIRMATIONS = make_word_set("yes yeah yep correct right sure that")
_REJECTIONS = make_word_set("no nope none neither")


def format_clarification(prompt: str, options: Sequence[str]) -> str:
    """Returns `prompt`, then one numbered line for each of `options`."""
    lines = (f"{number}. {' '.join(option.split())}" for number, option in enumerate(options, 1))
    return "\n".join([prompt, *lines]).lstrip()


def parse_options(prompt: str, reply: str) -> list[str]:
    """Inverts `format_clarification`, even if line breaks were lost. Returns [] for other text."""
    prefix = " ".join([*prompt.split(), "1. "])
    remainder = " ".join(reply.split())
    if not remainder.startswith(prefix):
        return []
    options = [remainder.removeprefix(prefix)]
    for number in range(2, MAX_OPTIONS + 1):
        options[-1:] = options[-1].split(f" {number}. ", 1)
    return options


def parse_choice(utterance: str, options: Sequence[str]) -> list[str] | None:
    """Returns the `options` that `utterance` chooses, or None if it is not a choice.

    The list is empty if `utterance` rejects them all, or gives a number that is out of range.
    """
    words = list_words(
        re.sub(r"(?i)^\W*(?:(?:number|option) )?one\W*(?:please)?\W*$", "1", utterance)
    )
    if exact_options := [option for option in options if list_words(option) == words]:
        return exact_options[:1]
    keywords = [word for word in words if word not in _CHOICE_FILLER_WORDS]
    if keywords and all(word in _INDICES_BY_WORD for word in keywords):
        indices = dict.fromkeys(_INDICES_BY_WORD[word] for word in keywords)
        return [options[index] for index in indices if index < len(options)]
    if keywords in (["both"], ["all"]):
        return list(options)
    if _REJECTIONS.issuperset(keywords) and not _REJECTIONS.isdisjoint(words):
        return []
    if len(options) == 1 and _AFFIRMATIONS.issuperset(keywords) and _AFFIRMATIONS & set(words):
        return list(options)
    stems = extract_content_stems(" ".join(keywords))
    matches = [option for option in options if stems and stems <= extract_content_stems(option)]
    is_negated = "not" in words or any(word.endswith("n't") for word in words)
    return matches if len(matches) == 1 and not is_negated else None
