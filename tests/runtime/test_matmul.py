"""On small integers, which bfloat16 represents exactly, every kernel must equal NumPy's result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ra2fd_jax.decoding.beam_search import beam_search
from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.preprocessing.batches import Tokens
from ra2fd_jax.runtime.matmul import attention_matmul, project
from ra2fd_jax.runtime.platforms import get_platform
from tests import tiny_models


@pytest.fixture(autouse=True)
def enable_compiler_optimizations():
    """The kernels depend on how XLA optimizes them. conftest.py resets this before each test."""
    jax.config.update("jax_disable_most_optimizations", False)


def make_integer_arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize(
    ("row_count", "input_size"), [(1, 64), (2, 40), (5, 768), (6, 3072), (7, 64)]
)
def test_project_at_the_row_counts_of_a_decoding_step(row_count, input_size):
    inputs, kernel = make_integer_arrays((row_count, input_size), (130, input_size))
    compiler_options = dict(get_platform().decode_compiler_options)
    jitted_project = jax.jit(project, static_argnums=(2, 3), compiler_options=compiler_options)
    outputs = jitted_project(inputs, jnp.array(kernel, "bfloat16"), "bfloat16", True)
    np.testing.assert_array_equal(outputs, inputs @ kernel.T)


@pytest.mark.parametrize(
    ("row_count", "input_size", "output_size"),
    [(24, 8, 40), (24, 80, 40), (400, 64, 256), (400, 8, 256), (400, 256, 8), (16, 2, 24)],
)
def test_project_gradients(row_count, input_size, output_size):
    shapes = (row_count, input_size), (output_size, input_size), (row_count, output_size)
    inputs, kernel, cotangent = (array // 3 for array in make_integer_arrays(*shapes))

    def compute_loss(inputs, kernel):
        return (project(inputs, kernel, "bfloat16", float32_output=True) * cotangent).sum()

    gradients = jax.jit(jax.grad(compute_loss, (0, 1)))(inputs, kernel)
    np.testing.assert_array_equal(gradients[0], cotangent @ kernel)
    np.testing.assert_array_equal(gradients[1], cotangent.T @ inputs)


@pytest.mark.parametrize(
    ("num_heads", "query_count", "inner_size", "output_size"),
    [(1, 32, 32, 32), (3, 200, 64, 136), (3, 200, 136, 64), (2, 40, 300, 32), (2, 8, 64, 40)],
)
def test_attention_matmul_gradients(num_heads, query_count, inner_size, output_size):
    shapes = (query_count, inner_size), (output_size, inner_size), (query_count, output_size)
    arrays = make_integer_arrays(*((1, num_heads, *shape) for shape in shapes))
    left, right, cotangent = (array // 3 for array in arrays)

    def compute_loss(left, right):
        return (attention_matmul(left, right.mT, "bfloat16", float32_output=True) * cotangent).sum()

    loss, gradients = jax.jit(jax.value_and_grad(compute_loss, (0, 1)))(left, right)
    assert loss == (left @ right.mT * cotangent).sum()
    np.testing.assert_array_equal(gradients[0], cotangent @ right)
    np.testing.assert_array_equal(gradients[1], cotangent.mT @ left)


def test_float32_beam_search_traces_with_a_symbolic_source_length(tiny_model):
    """A SavedModel export needs this. `max_new_tokens` is high enough for the cache to grow."""
    _, model, params = tiny_models.load_model(tiny_model("t5"))
    generation_config = GenerationConfig(
        decoder_start_token_id=0, eos_token_id=1, num_beams=5, max_new_tokens=60
    )

    def generate_tokens(ids):
        decoding_params = model.prepare_decoding_params(jax.tree.map(jnp.asarray, params))
        memory = model.encode(decoding_params, Tokens(ids, ids, ids))
        return beam_search(model, decoding_params, memory, generation_config, None).tokens

    ids = jax.ShapeDtypeStruct(jax.export.symbolic_shape("8, length"), "int32")
    assert jax.export.export(jax.jit(generate_tokens))(ids).out_avals[0].shape == (8, 1, 60)
