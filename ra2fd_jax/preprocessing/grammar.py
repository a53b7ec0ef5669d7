"""Compiles the allowed prefixes of a reply into automaton tables for constrained decoding."""

import collections
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ra2fd_jax.preprocessing.batches import Array

FREE_STATE = 0  # The absorbing state after the prefix. Its edges list the banned tokens.
NO_TOKEN = 2**30  # A padding id outside every vocabulary.
_NO_LENGTH_LIMIT = 2**30


class Grammar(NamedTuple):
    """A deterministic finite automaton over token ids. Each table is [states, edges]."""

    start_state: Array
    tokens: Array
    next_states: Array
    min_span_counts: Array  # An edge is allowed only if the source has at least this many spans.
    max_lengths: Array  # An edge is allowed only after at most this many generated tokens.


class Production(NamedTuple):
    """A rule of a right-linear grammar: `tokens`, followed by a production of `next_symbol`."""

    tokens: tuple[int, ...]
    next_symbol: int | None = None  # None ends the prefix.
    min_span_count: int = 0
    max_length: int = _NO_LENGTH_LIMIT  # Applies to the first token only.


class _Edge(NamedTuple):
    """One entry of each of a Grammar's tables."""

    token: int
    next_state: int
    min_span_count: int
    max_length: int


def compile_grammar(
    start_productions: Iterable[Production],
    get_productions: Callable[[int], Iterable[Production]],
    banned_ids: Iterable[int],
) -> Grammar:
    """Builds the automaton by subset construction: a state is a set of unfinished productions.

    Productions can have a common prefix, but one without `next_symbol` must not be a prefix of
    another.

    Args:
        start_productions: The productions that a sequence can begin with.
        get_productions: Returns the productions of a `next_symbol`.
        banned_ids: The tokens that must not occur after the prefix.
    """
    state_indices: dict[frozenset[Production], int] = {frozenset(): FREE_STATE}
    states = list(state_indices)

    def get_or_add_state(productions: Iterable[Production]) -> int:
        pending = []
        for production in productions:
            if production.tokens:
                pending.append(production)
            elif production.next_symbol is not None:
                pending += get_productions(production.next_symbol)
        if (state := frozenset(pending)) not in state_indices:
            state_indices[state] = len(states)
            states.append(state)
        return state_indices[state]

    def make_edge(token: int, productions: list[Production]) -> _Edge:
        next_state = get_or_add_state(
            Production(production.tokens[1:], production.next_symbol, production.min_span_count)
            for production in productions
        )
        min_span_count = min(production.min_span_count for production in productions)
        max_length = max(production.max_length for production in productions)
        return _Edge(token, next_state, min_span_count, max_length)

    start_state = get_or_add_state(start_productions)
    edges_by_state = [[_Edge(token, FREE_STATE, 0, _NO_LENGTH_LIMIT) for token in banned_ids]]
    while len(edges_by_state) < len(states):  # make_edge appends to `states`.
        productions_by_token = collections.defaultdict(list)
        for production in states[len(edges_by_state)]:
            productions_by_token[production.tokens[0]].append(production)
        edges_by_state.append([make_edge(*item) for item in sorted(productions_by_token.items())])
    max_edges, padding_edge = max(map(len, edges_by_state)), _Edge(NO_TOKEN, FREE_STATE, 0, 0)
    table = [edges + [padding_edge] * (max_edges - len(edges)) for edges in edges_by_state]
    return Grammar(np.int32(start_state), *np.array(table, np.int32).transpose(2, 0, 1))
