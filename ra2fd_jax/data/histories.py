"""Converts a list of utterances into a history in which speakers alternate."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple


class Utterance(NamedTuple):
    from_user: bool
    text: str


def build_alternating_history(utterances: Iterable[Utterance]) -> tuple[str, ...]:
    """Joins each speaker's consecutive utterances. Returns () unless the last is the user's."""
    nonblank = [utterance for utterance in utterances if utterance.text.strip()]
    if not nonblank or not nonblank[-1].from_user:
        return ()
    groups = itertools.groupby(nonblank, key=lambda utterance: utterance.from_user)
    return tuple(" ".join(utterance.text.strip() for utterance in group) for _, group in groups)
