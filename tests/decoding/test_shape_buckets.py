import pytest

from ra2fd_jax.decoding.shape_buckets import ShapeBuckets
from ra2fd_jax.runtime.platforms import ACCELERATOR, CPU, use_platform


def test_cpu_uses_small_batches_for_long_sources_and_few_padding_rows():
    with use_platform(CPU):
        buckets = ShapeBuckets.for_max_length(1024, lambda _: 16)
        sizes = [buckets.select_shape(48, source_count)[0] for source_count in (1, 2, 7, 8, 40)]
        shapes = [buckets.select_shape(length, 16) for length in (49, 385)]
    assert buckets.batch_sizes_by_length == {
        48: [1, 4, 16],
        128: [1, 4, 16],
        384: [1, 4],
        1024: [1],
    }
    assert sizes == [1, 4, 4, 16, 16]
    assert shapes == [(16, 128), (1, 1024)]


@pytest.mark.parametrize(("source_count", "size"), [(1, 1), (2, 32), (33, 128), (500, 128)])
def test_accelerator_pads_to_the_next_batch_size(source_count, size):
    with use_platform(ACCELERATOR):
        buckets = ShapeBuckets.for_max_length(384, lambda _: 128)
        assert buckets.select_shape(200, source_count) == (size, 384)
