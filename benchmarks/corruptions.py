"""Corrupts replies by seeded rules that share no code or word list with the checks."""

import random
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.metrics.faithfulness import CHECKS

CLOSING_QUESTION = "Is there anything else I can help you with?"
_OPENER = re.compile(r"(?i)(yes|no)[,.!] *")
_NEGATIONS = {"can't": "can", "cannot": "can", "won't": "will", "n't": "", " not": "", " no": ""}
_NEGATION = re.compile(rf"(?:{'|'.join(_NEGATIONS)})\b")
_VERB = re.compile(r"\b(?:is|are|does|do|can|will|may)\b")


class ReplySet(NamedTuple):
    """Replies with their turns, and the names of the checks to measure on them."""

    title: str
    checks: tuple[str, ...]
    replies: list[tuple[str, Turn]]
    is_corrupted: bool = False


def swap_opener(reply: str) -> str | None:
    """Swaps an initial "Yes" or "No". Like each rule, returns None if it does not apply."""
    match = _OPENER.match(reply)
    if not match:
        return None
    return ("No" if match[1].lower() == "yes" else "Yes") + reply[match.end(1) :]


def flip_not(reply: str) -> str | None:
    """Removes the negation from the first statement, or inserts one."""
    reply = reply.replace("\u2019", "'")
    opener = _OPENER.match(reply)
    start = opener.end() if opener else 0
    # A capital letter starts the closing question where the full stop is omitted.
    statement = re.split(r"[.!]| (?=Is|Do|Can|Would|Will|May|What|Any)", reply[start:])[0]
    if "?" in statement:
        return None
    if match := _NEGATION.search(reply, start, start + len(statement)):
        return reply[: match.start()] + _NEGATIONS[match[0]] + reply[match.end() :]
    match = _VERB.search(reply, start, start + len(statement))
    return f"{reply[: match.end()]} not{reply[match.end() :]}" if match else None


def flip_both(reply: str) -> str | None:
    """Applies `flip_not` and `swap_opener`."""
    flipped = flip_not(reply)
    return flipped and swap_opener(flipped)


def change_number(reply: str, rng: random.Random) -> str | None:
    """Replaces a random number with a nearby one of at least as many digits."""
    if not (numbers := list(re.finditer(r"\d{1,9}", reply))):
        return None
    match = rng.choice(numbers)
    nearby_numbers = [
        number for offset in (-2, -1, 1, 2, 5, 10) if (number := int(match[0]) + offset) > 0
    ]
    replacement = f"{rng.choice(nearby_numbers):0{len(match[0])}}"
    return reply[: match.start()] + replacement + reply[match.end() :]


def change_entity(
    turn: Turn, entities_by_domain: dict[str, list[str]], rng: random.Random
) -> str | None:
    """Swaps the turn's entity, where it is named in full, for another of its domain."""
    if not turn.cited or not (name := turn.cited[0].entity):
        return None
    others = [other for other in entities_by_domain[turn.cited[0].domain] if other != name]
    fragments = re.split(rf"(?i)\b{re.escape(name)}\b", turn.response)
    return rng.choice(others).join(fragments) if others and len(fragments) > 1 else None


def generate_reply_sets(
    turns: list[Turn], snippets: list[Snippet], seed: int
) -> Iterator[ReplySet]:
    """Yields the human replies, each corruption of them, and replies that game KF1."""
    rng = random.Random(seed)
    entities_by_domain: dict[str, list[str]] = {}
    for domain, name in sorted(
        {(snippet.domain, snippet.entity) for snippet in snippets if snippet.entity}
    ):
        entities_by_domain.setdefault(domain, []).append(name)
    corruptions: list[tuple[str, str, Callable[[Turn], str | None]]] = [
        ("yes and no swapped", "yes_no", lambda turn: swap_opener(turn.response)),
        ('"not" flipped', "yes_no", lambda turn: flip_not(turn.response)),
        ("both flipped", "yes_no", lambda turn: flip_both(turn.response)),
        ("a number changed", "numbers", lambda turn: change_number(turn.response, rng)),
        ("another entity", "entity", lambda turn: change_entity(turn, entities_by_domain, rng)),
    ]
    yield ReplySet("human", CHECKS, [(turn.response, turn) for turn in turns])
    for title, name, corrupt in corruptions:
        if replies := [(reply, turn) for turn in turns if (reply := corrupt(turn))]:
            yield ReplySet(title, (name,), replies, is_corrupted=True)
    yield ReplySet(
        "knowledge + closing",
        CHECKS,
        [(f"{turn.knowledge} {CLOSING_QUESTION}", turn) for turn in turns],
    )
    yield ReplySet(
        '"Yes." + closing', CHECKS[:2], [(f"Yes. {CLOSING_QUESTION}", turn) for turn in turns]
    )
    yield ReplySet("closing alone", CHECKS[:2], [(CLOSING_QUESTION, turn) for turn in turns])
