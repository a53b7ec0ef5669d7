import numpy as np
import pytest

from ra2fd_jax.preprocessing.batches import make_example
from ra2fd_jax.preprocessing.packing import PackedBatches


def test_prefix_tree_of_three_candidates():
    example = make_example([9], [[5, 7, 1], [5, 6, 1], [5, 1]], start_id=0)
    assert example.tree.tolist() == [[0, 5, 6, 7], [0, 1, 2, 2], [4, 4, 3, 4]]
    assert [nodes.tolist() for _, nodes in example.labels] == [[0, 1, 3], [0, 1, 2], [0, 1]]


@pytest.mark.parametrize("seed", range(20))
def test_ancestors_of_a_label_node_are_the_preceding_tokens(seed):
    rng = np.random.default_rng(seed)
    candidates = [rng.integers(1, 3, rng.integers(1, 7)).tolist() for _ in range(5)]
    example = make_example([9], candidates, start_id=0)
    ids, depths, subtree_ends = example.tree
    prefixes = {tuple(tokens[:length]) for tokens in candidates for length in range(len(tokens))}
    assert len(ids) == len(prefixes)
    for candidate, (labels, nodes) in zip(candidates, example.labels, strict=True):
        assert labels.tolist() == candidate
        for position, node in enumerate(nodes):
            path_ids = [ids[other] for other in range(node + 1) if node < subtree_ends[other]]
            assert (path_ids, depths[node]) == ([0, *candidate[:position]], position)


def make_examples(count):
    """The lengths are log-normal, and each source repeats its example's index."""
    lengths = np.random.default_rng(0).lognormal([4.2, 3.1], [0.4, 0.25], (count, 2)).astype(int)
    return [
        make_example([index] * source_length, [[1] * target_length], 0)
        for index, (source_length, target_length) in enumerate(lengths)
    ]


def list_indices_by_step(batches):
    return [
        sorted(index for row in batches.get_example_indices(step) for index in row)
        for step in range(len(batches))
    ]


@pytest.mark.parametrize(
    ("example_count", "batch_size", "shard_count"),
    [(1, 16, 1), (11, 1, 4), (50, 7, 3), (97, 16, 8), (200, 64, 64), (40, 17, 2)],
)
def test_each_example_occurs_once_per_epoch_for_any_shard_count(
    example_count, batch_size, shard_count
):
    examples = make_examples(example_count)
    batches = PackedBatches(examples, batch_size, epochs=2, seed=0, shard_count=shard_count)
    unsharded_batches = PackedBatches(examples, batch_size, epochs=2, seed=0)
    indices_by_step = list_indices_by_step(batches)
    assert indices_by_step == list_indices_by_step(unsharded_batches)
    assert all(0 < len(indices) <= batch_size for indices in indices_by_step)
    for epoch in (indices_by_step[: len(batches) // 2], indices_by_step[len(batches) // 2 :]):
        assert sorted(index for indices in epoch for index in indices) == list(range(example_count))
    for step, indices in enumerate(indices_by_step):
        source = batches[step].source
        assert len(source.ids) % shard_count == 0
        assert sorted(source.ids[(source.positions == 0) & (source.segments > 0)]) == indices


def test_padding_is_below_12_percent_and_rows_are_regrouped_between_epochs():
    batches = PackedBatches(make_examples(2000), 16, epochs=2, seed=0)
    first_epoch = [batches[step] for step in range(batches.steps_per_epoch)]
    assert np.mean([batch.source.segments > 0 for batch in first_epoch]) > 0.88
    assert np.mean([batch.target.segments > 0 for batch in first_epoch]) > 0.88
    distinct_rows = {
        frozenset(row) for step in range(len(batches)) for row in batches.get_example_indices(step)
    }
    rows_per_epoch = batches.steps_per_epoch * len(batches.get_example_indices(0))
    assert len(distinct_rows) > 1.8 * rows_per_epoch
