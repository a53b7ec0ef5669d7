"""Aligns each FaithDial turn with the Wizard of Wikipedia turn that it was edited from.

FaithDial has no ids, and any text of a turn may have been edited. A dialogue is therefore matched
by all of its texts together, and its turns are then aligned within that dialogue.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ra2fd_jax.data.datasets.wow_dialogues import WowDialogue, collect_sentence_snippets
from ra2fd_jax.data.records import Turn

_NON_ALPHANUMERIC_PATTERN = re.compile(r"[\W_]+")


class EditedTurn(NamedTuple):
    turn: Turn
    original_reply: str


class _MatchKeys(NamedTuple):
    """A turn's texts after `_normalize_text`."""

    reply: str
    question: str
    knowledge: str


class WowAligner:
    """An index of Wizard of Wikipedia `dialogues` by their normalized texts."""

    def __init__(self, dialogues: Sequence[WowDialogue]) -> None:
        self._normalize = functools.cache(_normalize_text)  # Candidates recur across turns.
        self._match_keys = {dialogue: _extract_match_keys(dialogue) for dialogue in dialogues}
        self._dialogues_by_key: dict[tuple[str, str], set[WowDialogue]]
        self._dialogues_by_key = collections.defaultdict(set)
        for dialogue, keys_by_index in self._match_keys.items():
            for key in _flatten_match_keys(keys_by_index.values()):
                self._dialogues_by_key[key].add(dialogue)

    def add_choices(self, edited_turns: Sequence[EditedTurn]) -> list[tuple[Turn, bool]]:
        """Returns each turn of one dialogue with its choices, and whether it was aligned."""
        turns = [turn for turn, _ in edited_turns]
        match_keys = [
            _make_match_keys(original_reply, "".join(turn.history[-1:]), turn.knowledge)
            for turn, original_reply in edited_turns
        ]
        dialogue = self._find_dialogue(match_keys)
        if dialogue is None:
            return [(turn, False) for turn in turns]
        alignment = _align_turns(turns, match_keys, self._match_keys[dialogue])
        results = []
        wow_index = 0  # Before the first utterance, the only candidate is the topic's passage.
        for turn_index, (turn, keys) in enumerate(zip(turns, match_keys, strict=True)):
            # An unaligned turn reuses earlier candidates: later ones were retrieved with its reply.
            wow_index = alignment.get(turn_index, wow_index)
            choices = collect_sentence_snippets(dialogue.get_candidate_pages(wow_index))
            cited = tuple(c for c in choices if self._normalize(c.answer) == keys.knowledge)
            turn = dataclasses.replace(turn, choices=choices, cited=cited, subject=dialogue.topic)
            results.append((turn, turn_index in alignment))
        return results

    def _find_dialogue(self, match_keys: list[_MatchKeys]) -> WowDialogue | None:
        """Returns the unique best match, weighting each text by its inverse dialogue frequency."""
        scores: dict[WowDialogue, float] = collections.defaultdict(float)
        matched_fields = collections.defaultdict(list)
        for field_name, text in _flatten_match_keys(match_keys):
            dialogues = self._dialogues_by_key.get((field_name, text), set())
            for dialogue in dialogues:
                scores[dialogue] += 1 / len(dialogues)
                matched_fields[dialogue].append(field_name)
        # An unrelated dialogue that only cites the same sentences would leak the gold sentence.
        candidates = [
            dialogue
            for dialogue, field_names in matched_fields.items()
            if len(field_names) > 1 and set(field_names) != {"knowledge"}
        ]
        candidates.sort(key=scores.__getitem__, reverse=True)
        is_tie = len(candidates) > 1 and scores[candidates[0]] == scores[candidates[1]]
        return candidates[0] if candidates and not is_tie else None


def _align_turns(
    turns: list[Turn], match_keys: list[_MatchKeys], wow_keys_by_index: dict[int, _MatchKeys]
) -> dict[int, int]:
    """Greedily maps indices of `turns` to utterance indices, highest-scoring pairs first."""
    pairs = []
    for turn_index, (turn, keys) in enumerate(zip(turns, match_keys, strict=True)):
        for wow_index, wow_keys in wow_keys_by_index.items():
            same_reply, same_question, same_knowledge = (
                bool(key) and key == wow_key for key, wow_key in zip(keys, wow_keys, strict=True)
            )
            if score := 2 * same_reply + same_question + same_knowledge:
                pairs.append((-score, abs(wow_index - len(turn.history)), turn_index, wow_index))
    alignment: dict[int, int] = {}
    for *_, turn_index, wow_index in sorted(pairs):
        if turn_index not in alignment and wow_index not in alignment.values():
            alignment[turn_index] = wow_index
    return alignment


def _extract_match_keys(dialogue: WowDialogue) -> dict[int, _MatchKeys]:
    texts = [utterance.text for utterance in dialogue.utterances]
    return {
        index: _make_match_keys(
            texts[index], texts[index - 1] if index else "", dialogue.get_knowledge(index)
        )
        for index in dialogue.wizard_indices
    }


def _make_match_keys(reply: str, question: str, knowledge: str) -> _MatchKeys:
    return _MatchKeys(*map(_normalize_text, (reply, question, knowledge)))


def _flatten_match_keys(match_keys: Iterable[_MatchKeys]) -> list[tuple[str, str]]:
    """Returns the distinct (field name, text) pairs with a non-empty text, sorted."""
    pairs = (pair for keys in match_keys for pair in zip(keys._fields, keys, strict=True))
    return sorted({(field_name, text) for field_name, text in pairs if text})


def _normalize_text(text: str) -> str:
    """FaithDial changes quotation marks and spaces even in unedited texts."""
    return _NON_ALPHANUMERIC_PATTERN.sub("", text.casefold())
