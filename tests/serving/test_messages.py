"""build_history against a reference that adds one message at a time, newest first."""

import random

import pytest

from ra2fd_jax.errors import PromptTooLongError
from ra2fd_jax.serving import limits
from ra2fd_jax.serving.messages import Message, build_history

MAX_CHARACTERS, MAX_TOKENS, MAX_MESSAGES = 30, 5, 8


def validate_token_count(text):
    if len(text.split()) > MAX_TOKENS:
        raise PromptTooLongError("The utterance is over MAX_TOKENS.")


def build_expected_history(messages):
    history, previous_role = [], None
    dialogue = [(role, text) for role, text in messages if role in ("user", "assistant") and text]
    for role, text in dialogue[::-1][:MAX_MESSAGES]:
        extended = (
            [f"{text} {history[0]}", *history[1:]] if role == previous_role else [text, *history]
        )
        if len(extended[0]) > MAX_CHARACTERS or len(extended[-1].split()) > MAX_TOKENS:
            break
        history, previous_role = extended, role
    return tuple(history)


def test_random_dialogues_keep_their_longest_valid_suffix(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UTTERANCE_CHARACTERS", MAX_CHARACTERS)
    monkeypatch.setattr(limits, "MAX_MESSAGES", MAX_MESSAGES)
    generator, error_count = random.Random(0), 0

    def sample_text(min_words):
        word_count = generator.choice([min_words, 1, 1, 1, 2, 2, 3, 6])
        return " ".join(generator.choices(["a", "bb", "ccc", "d" * 14], k=word_count))

    for _ in range(1000):
        roles = generator.choices(
            ["user", "assistant", "system", "tool"], k=generator.randrange(30)
        )
        pairs = [*((role, sample_text(0)) for role in roles), ("user", sample_text(1))]
        messages = [Message(role=role, content=text) for role, text in pairs]
        if expected := build_expected_history(pairs):
            assert build_history(messages, validate_token_count) == expected
        else:
            error_count += 1
            with pytest.raises(PromptTooLongError):
                build_history(messages, validate_token_count)
    assert 0 < error_count < 500
