"""Token batches with sequence packing: a row holds several examples, to minimize padding.

The candidate targets of an example form a prefix tree (trie), so a common prefix is decoded once.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Array = Any  # A NumPy array on the host, and a JAX array inside a jitted function.
# The role of a source token: outside the passage, in a passage span, or in a gold span.
ROLE_OTHER, ROLE_PASSAGE, ROLE_GROUNDING = range(3)


class Tokens(NamedTuple):
    """Packed token sequences. Each field is [rows, length]."""

    ids: Array
    positions: Array  # From 0 within each example; in a prefix tree, the node's depth.
    segments: Array  # Segment ids, which number a row's examples from 1. Padding is 0.


class Batch(NamedTuple):
    """The sources and ranked candidate targets of several turns. Candidate 0 is the best."""

    source: Tokens
    source_roles: Array  # [rows, source_length]: ROLE_*.
    target: Tokens  # The decoder inputs: each turn's prefix tree, in depth-first order.
    subtree_ends: Array  # [rows, nodes]: the index after each node's last descendant.
    labels: Array  # [rows, turns, candidates, tokens]
    label_nodes: Array  # The same shape: the index in `target` of the node that predicts a label.
    label_mask: Array  # The same shape: false for padding.


class BatchShape(NamedTuple):
    """The sizes of a Batch's axes, except rows and turns."""

    source_length: int
    target_length: int
    candidate_count: int
    label_length: int


@dataclasses.dataclass(frozen=True, slots=True)
class TokenizedExample:
    """One turn, before packing."""

    source: np.ndarray  # [source_length]: token ids.
    roles: np.ndarray  # [source_length]: ROLE_*.
    tree: np.ndarray  # [3, nodes]: each node's token id, depth and subtree end.
    labels: list[np.ndarray]  # For each candidate, [2, tokens]: its ids, and their label nodes.


def make_example(
    source: Sequence[int],
    candidates: Sequence[Sequence[int]],
    start_id: int,
    span_ranges: Sequence[range] = (),
    grounding: Sequence[int] = (),
) -> TokenizedExample:
    """Merges the decoder inputs of `candidates` into a prefix tree.

    Args:
        source: The source's token ids.
        candidates: The labels of each candidate, best first.
        start_id: The decoder start token, which is the tree's root.
        span_ranges: The indices in `source` of each passage span.
        grounding: The numbers of the gold spans, counted from 1.
    """
    roles = np.full(len(source), ROLE_OTHER, np.int8)
    for number, span in enumerate(span_ranges, 1):
        roles[span.start : span.stop] = ROLE_GROUNDING if number in grounding else ROLE_PASSAGE
    decoder_inputs = [[start_id, *candidate[:-1]] for candidate in candidates]
    ids: list[int] = []
    depths: list[int] = []
    subtree_ends: list[int] = []
    path: list[int] = []  # The nodes of the current candidate, from the root.
    labels_by_rank = {}
    # In lexicographic order, a candidate's longest common prefix is with its predecessor.
    for rank in sorted(range(len(candidates)), key=decoder_inputs.__getitem__):
        inputs = decoder_inputs[rank]
        depth = 0
        while depth < min(len(path), len(inputs)) and ids[path[depth]] == inputs[depth]:
            depth += 1
        new_node_count = len(inputs) - depth
        path[depth:] = range(len(ids), len(ids) + new_node_count)
        ids += inputs[depth:]
        depths += range(depth, len(inputs))
        subtree_ends += [0] * new_node_count
        for node in path:
            subtree_ends[node] = len(ids)
        labels_by_rank[rank] = np.array([candidates[rank], path], np.int32)
    return TokenizedExample(
        source=np.array(source, np.int32),
        roles=roles,
        tree=np.array([ids, depths, subtree_ends], np.int32),
        labels=[labels_by_rank[rank] for rank in range(len(candidates))],
    )


def pack_sources(rows: Sequence[Sequence[Sequence[int] | np.ndarray]], length: int) -> Tokens:
    """Concatenates the id sequences of each row, and pads the rows with 0 to `length`."""
    tokens = Tokens(*np.zeros((3, len(rows), length), np.int32))
    for row, sources in enumerate(rows):
        start = 0
        for segment, source in enumerate(sources, 1):
            columns = slice(start, start + len(source))
            tokens.ids[row, columns] = source
            tokens.positions[row, columns] = np.arange(len(source))
            tokens.segments[row, columns] = segment
            start = columns.stop
    return tokens


def pack_batch(
    rows: Sequence[Sequence[TokenizedExample]], turns_per_row: int, shape: BatchShape
) -> Batch:
    """Packs `rows` of at most `turns_per_row` examples, which must fit `shape`, into arrays."""
    ids, positions, segments, subtree_ends = np.zeros((4, len(rows), shape.target_length), np.int32)
    labels, label_nodes, label_mask = np.zeros(
        (3, len(rows), turns_per_row, shape.candidate_count, shape.label_length), np.int32
    )
    for row, examples in enumerate(rows):
        start = 0
        for turn, example in enumerate(examples):
            nodes = slice(start, start + example.tree.shape[1])
            ids[row, nodes], positions[row, nodes], subtree_ends[row, nodes] = example.tree
            subtree_ends[row, nodes] += start
            segments[row, nodes] = turn + 1
            for rank, (candidate_ids, path) in enumerate(example.labels):
                index = row, turn, rank, slice(len(candidate_ids))
                labels[index], label_nodes[index], label_mask[index] = (
                    candidate_ids,
                    path + start,
                    1,
                )
            start = nodes.stop
    sources = [[example.source for example in examples] for examples in rows]
    roles = [[example.roles for example in examples] for examples in rows]
    return Batch(
        source=pack_sources(sources, shape.source_length),
        source_roles=pack_sources(roles, shape.source_length).ids,
        target=Tokens(ids, positions, segments),
        subtree_ends=subtree_ends,
        labels=labels,
        label_nodes=label_nodes,
        label_mask=label_mask.astype(bool),
    )
