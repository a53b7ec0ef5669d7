"""The jitted training step: gradient accumulation, clipping and AdamW, on a device mesh."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ra2fd_jax.models import lora
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.runtime.platforms import get_platform
from ra2fd_jax.runtime.process import trim_heap
from ra2fd_jax.runtime.sharding import MeshConfig, count_parameters

_BYTES_PER_TRAINABLE_PARAMETER = 16  # Its value, its gradient and Adam's two moments, in float32.

Batch = Any  # A pytree, of the type that the loss takes, whose arrays have rows as first axis.
Metrics = dict[str, Array]


class TrainableModel(Protocol):
    """What the step needs of a model. The loss receives the same object."""

    def get_frozen_dtype(self, name: str, stored_dtype: Any, /) -> Any:
        """Returns the dtype in which the frozen parameter `name` is kept on the devices."""


class Loss(Protocol):
    """A hashable training objective whose values add up over the microbatches of a batch."""

    def compute_denominators(self, batch: Batch) -> Any:
        """Returns the counts that normalize the loss. `batch` has a leading microbatch axis."""

    def __call__(
        self, model: Any, params: Params, batch: Batch, denominators: Any, seed: Array
    ) -> tuple[Array, Metrics]:
        """Returns the scalar loss of one microbatch, and metrics that include it as `loss`."""


class TrainState(NamedTuple):
    """The parameters and the optimizer state, on the devices."""

    params: Params  # In float32, and saved in checkpoints.
    opt_state: optax.OptState
    frozen: Params  # The base weights under LoRA adapters. They are not saved in checkpoints.

    @property
    def all_params(self) -> Params:
        """`params` and `frozen` as one tree, as the model takes them."""
        return lora.combine_params(self.params, self.frozen)


def estimate_training_bytes(model: TrainableModel, params: Params) -> int:
    """Returns the memory of the parameters, gradients and optimizer state, without activations."""
    trainable_count, frozen_count = map(count_parameters, lora.partition_params(params))
    bytes_per_frozen_parameter = model.get_frozen_dtype("kernel", None).itemsize
    return (
        _BYTES_PER_TRAINABLE_PARAMETER * trainable_count + bytes_per_frozen_parameter * frozen_count
    )


@dataclasses.dataclass(frozen=True)
class TrainStep:
    """One AdamW update of `objective`, as the static argument of a jitted function.

    The learning rate and the seed are dynamic arguments, so stages can reuse one compilation.

    Attributes:
        model: The model that `objective` is called with.
        objective: The loss to minimize.
        weight_decay: Decoupled weight decay, which applies to matrices only.
        clip_norm: The maximum global norm of the gradient.
        microbatch_count: The number of gradient accumulation steps per update.
        sharding: The device mesh.
        frozen_prefixes: Parameters whose "/"-joined path starts with one of these are not updated.
            Unlike LoRA's base weights, they stay in `TrainState.params` and in checkpoints.
    """

    model: TrainableModel
    objective: Loss
    weight_decay: float = 0.0
    clip_norm: float = 1.0
    microbatch_count: int = 1
    sharding: MeshConfig = dataclasses.field(default_factory=MeshConfig)
    frozen_prefixes: tuple[str, ...] = ()

    @property
    def shard_count(self) -> int:
        """The number that a batch's row count must be a multiple of."""
        return self.sharding.data_parallel_size * self.microbatch_count

    def make_optimizer(self) -> optax.GradientTransformation:
        """Returns AdamW without the learning rate, which the step applies."""

        def make_decay_mask(params: Params) -> Params:
            return jax.tree.map(lambda param: param.squeeze().ndim > 1, params)

        weight_decay = optax.add_decayed_weights(self.weight_decay, mask=make_decay_mask)
        return optax.chain(optax.scale_by_adam(), weight_decay)

    def partition_params(self, params: Params) -> tuple[Params, Params]:
        """Splits `params` into those that are updated, and those under `frozen_prefixes`."""
        return lora.partition_by_path(
            params, lambda path: not "/".join(path).startswith(self.frozen_prefixes)
        )

    def init_state(self, params: Params) -> TrainState:
        """Shards `params`, which are on the host or in files, and initializes the optimizer."""
        saved_params, _ = lora.partition_params(params)
        saved_params = self.sharding.shard_params(saved_params, lambda *_: jnp.float32)
        shardings = self.sharding.get_param_shardings(self.make_abstract_state(params).opt_state)
        init_optimizer = jax.jit(self.make_optimizer().init, out_shardings=shardings)
        opt_state = init_optimizer(self.partition_params(saved_params)[0])
        return TrainState(saved_params, opt_state, self.shard_frozen_params(params))

    def shard_frozen_params(self, params: Params) -> Params:
        """Returns `init_state(params).frozen`, to complete a state from a checkpoint."""
        _, frozen_params = lora.partition_params(params)
        return self.sharding.shard_params(frozen_params, self.model.get_frozen_dtype)

    def make_abstract_state(self, params: Params) -> TrainState:
        """Returns the shapes, dtypes and shardings of `init_state(params)`, without allocating."""

        def make_abstract_frozen_param(path: jax.tree_util.KeyPath, param: Any) -> Any:
            dtype = self.model.get_frozen_dtype(path[-1].key, param.dtype)
            return jax.ShapeDtypeStruct(param.shape, dtype)

        saved_params, frozen_params = lora.partition_params(params)
        saved_params = jax.tree.map(
            lambda param: jax.ShapeDtypeStruct(param.shape, jnp.float32), saved_params
        )
        state = TrainState(
            saved_params,
            jax.eval_shape(self.make_optimizer().init, self.partition_params(saved_params)[0]),
            jax.tree.map_with_path(make_abstract_frozen_param, frozen_params),
        )
        shardings = self.sharding.get_param_shardings(state)
        return jax.tree.map(lambda leaf, sharding: leaf.update(sharding=sharding), state, shardings)

    def __call__(
        self, state: TrainState, batch: Batch, learning_rate: float, seed: int
    ) -> tuple[TrainState, Metrics]:
        """Returns the next state, and the objective's metrics with `gradient_norm`.

        The buffers of `state.params` and `state.opt_state` are donated, and cannot be used again.
        """
        with jax.set_mesh(self.sharding.mesh):
            inputs = self._prepare_inputs(batch, learning_rate, seed)
            params, opt_state, metrics = _train_step(self, *state, *inputs)
        if get_platform().synchronizes_steps:
            jax.block_until_ready(params)
            trim_heap()
        return TrainState(params, opt_state, state.frozen), metrics

    def compile(self, state: TrainState, batch: Batch) -> jax.stages.Compiled:
        """Compiles the step ahead of time. `state` can be abstract."""
        with jax.set_mesh(self.sharding.mesh):
            return _train_step.lower(self, *state, *self._prepare_inputs(batch, 0, 0)).compile()

    def _prepare_inputs(
        self, batch: Batch, learning_rate: float, seed: int
    ) -> tuple[Batch, np.float32, np.ndarray]:
        microbatches = jax.tree.map(
            lambda array: array.reshape(self.microbatch_count, -1, *array.shape[1:]), batch
        )
        seeds = np.random.SeedSequence(seed).generate_state(self.microbatch_count)
        return self.sharding.shard_batch(microbatches, axis=1), np.float32(learning_rate), seeds


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def _train_step(
    step: TrainStep,
    params: Params,
    opt_state: optax.OptState,
    frozen_params: Params,
    microbatches: Batch,
    learning_rate: Array,
    seeds: Array,
) -> tuple[Params, optax.OptState, Metrics]:
    params, prefix_frozen_params = step.partition_params(params)
    frozen_params = lora.combine_params(prefix_frozen_params, frozen_params)
    gradients, metrics = _accumulate_gradients(step, params, frozen_params, microbatches, seeds)
    gradient_norm = optax.tree.norm(gradients)
    gradients = optax.tree.scale(jnp.minimum(1, step.clip_norm / gradient_norm), gradients)
    updates, opt_state = step.make_optimizer().update(gradients, opt_state, params)
    params = optax.tree.add_scale(params, -learning_rate, updates)
    outputs = (
        lora.combine_params(params, prefix_frozen_params),
        opt_state,
        metrics | {"gradient_norm": gradient_norm},
    )
    return jax.lax.with_sharding_constraint(outputs, step.sharding.get_param_shardings(outputs))


def _accumulate_gradients(
    step: TrainStep, params: Params, frozen_params: Params, microbatches: Batch, seeds: Array
) -> tuple[Params, Metrics]:
    """Sums gradients and metrics. With the full batch's denominators, the sums are its means."""
    denominators = step.objective.compute_denominators(microbatches)

    def get_microbatch(index: Array | int) -> Batch:
        return jax.tree.map(lambda array: array[index], microbatches)

    def compute_loss(params: Params, microbatch: Batch, seed: Array) -> tuple[Array, Metrics]:
        all_params = lora.combine_params(params, frozen_params)
        return step.objective(step.model, all_params, microbatch, denominators, seed)

    def compute_gradients(index: Array | int) -> tuple[Params, Metrics]:
        gradients, metrics = jax.grad(compute_loss, has_aux=True)(
            params, get_microbatch(index), seeds[index]
        )
        shardings = step.sharding.get_param_shardings(gradients)
        return jax.lax.with_sharding_constraint(gradients, shardings), metrics

    if step.microbatch_count == 1:
        return compute_gradients(0)
    _, abstract_metrics = jax.eval_shape(compute_loss, params, get_microbatch(0), seeds[0])
    return jax.lax.fori_loop(
        0,
        step.microbatch_count,
        lambda index, sums: optax.tree.add(sums, compute_gradients(index)),
        jax.tree.map(jnp.zeros_like, (params, abstract_metrics)),
    )
