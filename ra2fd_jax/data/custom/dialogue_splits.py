"""Groups turns into dialogues and splits those into train, validation and test.

The result depends only on the utterances, not on the order or the format of the rows. Duplicates
and branches of a dialogue stay in one group, so that they cannot leak between splits.
"""

import collections
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ra2fd_jax.data.records import Turn

MAX_VALIDATION_DIALOGUES = 500
MAX_TEST_DIALOGUES = 2000
# Dialogues with a common prefix are branches of one dialogue, unless the prefix is boilerplate.
# It is boilerplate if over a quarter of all dialogues have it, or if it has at most
# `_MAX_OPENING_UTTERANCES` utterances and more than `_MAX_BRANCHES` dialogues have it.
_MAX_BRANCHES = 4
_MAX_OPENING_UTTERANCES = 6
_MAX_OVERLAP_UTTERANCES = 8  # Compared to find the turn that precedes a truncated history.
_ROOT = b""


class Thread(NamedTuple):
    """The content of one input row: a chat, or one turn's history and reply."""

    utterances: Sequence[str]
    turns: dict[int, Turn]  # Keyed by the index of the turn's reply in `utterances`.
    dialogue_id: str = ""  # Empty if the row does not identify its dialogue.


class _Reply(NamedTuple):
    utterance_index: int
    node: bytes  # The prefix that ends with this reply.
    turn: Turn


class _PrefixTree:
    """A trie of dialogues. A node is the hash of a sequence of utterances."""

    def __init__(self) -> None:
        self._parents: dict[bytes, bytes] = {}

    def add_utterances(self, utterances: Iterable[str]) -> list[bytes]:
        """Returns the node of each prefix of `utterances`."""
        nodes, parent = [], _ROOT
        for text in utterances:
            node = _compute_digest(parent + text.encode())
            self._parents.setdefault(node, parent)
            nodes.append(parent := node)
        return nodes

    def walk_to_root(self, node: bytes) -> Iterator[bytes]:
        """Yields `node` and its ancestors, excluding the root."""
        while node != _ROOT:
            yield node
            node = self._parents.get(node, _ROOT)

    def find_group_keys(self, end_nodes: Iterable[bytes]) -> dict[bytes, bytes]:
        """Maps each end node to its shortest prefix that is not boilerplate, or else to itself."""
        leaf_counts: dict[bytes, int] = {}  # Leaves have no entry, and count as 1.
        for node, parent in reversed(self._parents.items()):  # Children come before parents.
            leaf_counts[parent] = leaf_counts.get(parent, 0) + leaf_counts.get(node, 1)
        max_leaves = max(1, leaf_counts.get(_ROOT, 0) // 4)
        max_opening_leaves = min(max_leaves, _MAX_BRANCHES)
        group_keys = {}
        for end_node in end_nodes:
            prefixes = (
                node
                for depth, node in enumerate(reversed(list(self.walk_to_root(end_node))))
                if leaf_counts.get(node, 1)
                <= (max_opening_leaves if depth < _MAX_OPENING_UTTERANCES else max_leaves)
            )
            group_keys[end_node] = next(prefixes, end_node)
        return group_keys


def group_dialogues(threads: Iterable[Thread]) -> tuple[list[list[Turn]], list[str]]:
    """Returns the turns of each group, in hash order, and notes on ambiguous histories."""
    tree = _PrefixTree()
    replies_by_id: dict[str, list[_Reply]] = collections.defaultdict(list)
    for utterances, turns, dialogue_id in threads:
        nodes = tree.add_utterances(utterances[: max(turns) + 1])
        replies_by_id[dialogue_id] += [_Reply(i, nodes[i], turn) for i, turn in turns.items()]
    replies_without_id = sorted(replies_by_id.pop("", []), key=_get_sort_key)
    dialogues = list(_reconstruct_dialogues(replies_without_id, tree))
    for replies in replies_by_id.values():
        replies.sort(key=_get_sort_key)
        dialogues.append((_find_end_node(replies, tree), replies))
    group_keys = tree.find_group_keys(end_node for end_node, _ in dialogues)
    groups: dict[bytes, list[Turn]] = collections.defaultdict(list)
    for end_node, replies in sorted(dialogues, key=lambda pair: group_keys[pair[0]] + pair[0]):
        groups[group_keys[end_node]] += [reply.turn for reply in replies]
    truncated_turns = _find_truncated_turns(replies_without_id, tree)
    return _merge_truncated_dialogues(list(groups.values()), truncated_turns)


def split_dialogues(dialogues: list[list[Turn]], held_out: float) -> list[list[Turn]]:
    """Returns the train, validation and test turns.

    Validation and test each take the fraction `held_out` of `dialogues`, from opposite ends of the
    hash order, so that adding dialogues moves few others between splits.
    """
    count = max(1, min(round(held_out * len(dialogues)), (len(dialogues) - 1) // 2))
    start, end = min(count, MAX_VALIDATION_DIALOGUES), -min(count, MAX_TEST_DIALOGUES)
    splits = dialogues[start:end], dialogues[:start], dialogues[end:]
    return [[turn for dialogue in split for turn in dialogue] for split in splits]


def _reconstruct_dialogues(
    sorted_replies: list[_Reply], tree: _PrefixTree
) -> Iterator[tuple[bytes, list[_Reply]]]:
    """Yields (end node, replies) for rows without a dialogue id.

    Each final turn takes one copy of every turn in its history, so a greeting that many dialogues
    have in common is distributed among them.
    """
    copies = collections.defaultdict(list)
    for reply in sorted_replies:
        copies[reply.node].append(reply)
    for last in reversed(sorted_replies):
        if copies[last.node]:
            nodes = tree.walk_to_root(last.node)
            yield last.node, [copies[node].pop() for node in nodes if copies.get(node)][::-1]


def _find_truncated_turns(replies: list[_Reply], tree: _PrefixTree) -> list[Turn]:
    """Returns the turns whose previous exchange is no row's reply, which suggests truncation."""
    nodes = {reply.node for reply in replies}
    return [
        reply.turn
        for reply in replies
        if reply.utterance_index > 2
        and nodes.isdisjoint(itertools.islice(tree.walk_to_root(reply.node), 2, 3))
    ]


def _merge_truncated_dialogues(
    groups: list[list[Turn]], truncated_turns: list[Turn]
) -> tuple[list[list[Turn]], list[str]]:
    """Merges each truncated turn's group with that of the preceding turn, if that is unique."""
    if not truncated_turns:
        return groups, []
    overlaps = [turn.history[:-1][-_MAX_OVERLAP_UTTERANCES:] for turn in truncated_turns]
    overlap_lengths = set(map(len, overlaps))
    groups_by_overlap: dict[tuple[str, ...], set[int]] = {overlap: set() for overlap in overlaps}
    group_by_turn = {}
    for group_index, group in enumerate(groups):
        for turn in group:
            group_by_turn[id(turn)] = group_index  # Equal turns may be in several groups.
            for length in overlap_lengths:
                if (suffix := (*turn.history, turn.response)[-length:]) in groups_by_overlap:
                    groups_by_overlap[suffix].add(group_index)
    parents = list(range(len(groups)))  # A union-find forest of group indices.

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    ambiguous_locations = []
    for turn, overlap in zip(truncated_turns, overlaps, strict=True):
        candidates = groups_by_overlap[overlap]
        if len(candidates) == 1:
            root, child = sorted(map(find_root, [group_by_turn[id(turn)], *candidates]))
            parents[child] = root
        elif candidates:  # Merging all of them would connect dialogues through boilerplate.
            ambiguous_locations.append(turn.source_location)
    merged_groups: dict[int, list[Turn]] = collections.defaultdict(list)
    for group_index, group in enumerate(groups):
        merged_groups[find_root(group_index)] += group
    notes = [
        f"{len(ambiguous_locations)} of the turns have a history that continues several "
        f"dialogues, so they may be split from their own (the first: {location}). Give each row "
        'a "dialogue_id".'
        for location in ambiguous_locations[:1]
    ]
    if len(merged_groups) == len(groups):
        return groups, notes
    # Ordering by the smallest fragment hash would bias long dialogues toward the validation split.
    return sorted(merged_groups.values(), key=_hash_first_turn), notes


def _find_end_node(replies: list[_Reply], tree: _PrefixTree) -> bytes:
    """Returns the last reply's node, or a hash of all nodes if the histories are truncated."""
    nodes = {reply.node for reply in replies}
    if nodes.issubset(tree.walk_to_root(replies[-1].node)):
        return replies[-1].node
    return _compute_digest(b"".join(sorted(nodes)))


def _get_sort_key(reply: _Reply) -> tuple[int, bytes, str]:
    return reply.utterance_index, reply.node, reply.turn.knowledge


def _hash_first_turn(turns: list[Turn]) -> bytes:
    return _compute_digest("".join((*turns[0].history, turns[0].response)).encode())


def _compute_digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=12).digest()
