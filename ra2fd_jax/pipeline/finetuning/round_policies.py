"""The size, focus and learning rate of the student's rounds, in a new run and in an update."""

import dataclasses
import math
from collections.abc import Sequence

from ra2fd_jax.config.sections import ComposeSection, TrainSection
from ra2fd_jax.data.entry_groups import group_snippets
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.pipeline.previous_runs import PreviousRun
from ra2fd_jax.synthesis.question_sets import QuestionSet
from ra2fd_jax.training.loop import TrainerConfig

# At the full learning rate, an update forgets many of the unchanged entries.
_UPDATE_LEARNING_RATE_FACTOR = 0.2
_FROZEN_ENCODER_LEARNING_RATE_FACTOR = 0.3
_UPDATE_WARMUP_FRACTION = 0.15
_ENCODER_PARAM_PREFIXES = "embedding", "encoder/layer", "encoder/norm", "encoder/positions"
_UPDATE_EXAMPLES_PER_CHANGE = 48  # Including the replay of unchanged entries.
_MIN_UPDATE_ROUND_SIZE = 256
_MAX_UPDATE_REAL_FRACTION = 0.2


@dataclasses.dataclass(frozen=True)
class RoundPolicy:
    """Each round covers every entry `compose.dialogues` times, and every real dialogue once."""

    compose_config: ComposeSection
    train_config: TrainSection

    def count_entries(self, snippets: Sequence[Snippet]) -> float:
        """Returns the `entry_count` of `snippets`. An entry's further rows add one turn each."""
        if self.compose_config.version == 1:
            return len(snippets)
        entry_count = len(group_snippets(snippets))
        return entry_count + (len(snippets) - entry_count) / self.compose_config.dialogues

    def compute_round_size(self, entry_count: float, real_count: int, focus_count: int) -> int:
        """Returns the examples per round, which is a multiple of the batch size."""
        batch_size = self.train_config.batch_size
        size = self._compute_min_size(entry_count, real_count, focus_count)
        return math.ceil(size / batch_size) * batch_size

    def count_real_examples(self, available_count: int, round_size: int) -> int:
        """Returns how many of a round's examples are real dialogues."""
        return available_count

    def find_focus_indices(self, question_sets: Sequence[QuestionSet]) -> set[int]:
        """Returns the indices of the `question_sets` that every round oversamples."""
        return set()

    def estimate_focus_count(self) -> int:
        """Estimates the size of `find_focus_indices`, before the question sets exist."""
        return 0

    def get_frozen_prefixes(self, model_spec: ModelSpec) -> tuple[str, ...]:
        """Returns the path prefixes of the parameters that are not trained."""
        return ()

    def adjust_learning_rate(self, config: TrainerConfig, model_spec: ModelSpec) -> TrainerConfig:
        """Returns `config` with the learning rate and the warm-up to use."""
        return config

    def _compute_min_size(self, entry_count: float, real_count: int, focus_count: int) -> float:
        compose, train = self.compose_config, self.train_config
        size = compose.dialogues * entry_count / (1 - compose.declines) + real_count
        return max(size, train.min_steps * train.batch_size / train.epochs)


@dataclasses.dataclass(frozen=True)
class UpdateRoundPolicy(RoundPolicy):
    """Short rounds at a low learning rate, focused on the entries that changed."""

    previous_run: PreviousRun

    def count_real_examples(self, available_count: int, round_size: int) -> int:
        return min(available_count, int(_MAX_UPDATE_REAL_FRACTION * round_size))

    def find_focus_indices(self, question_sets: Sequence[QuestionSet]) -> set[int]:
        return self.previous_run.find_affected_indices(question_sets)

    def estimate_focus_count(self) -> int:
        changes = self.previous_run.changes
        return len(changes.added) + len(changes.changed) + len(changes.removed)

    def get_frozen_prefixes(self, model_spec: ModelSpec) -> tuple[str, ...]:
        """Freezes the encoder if the update has no new questions."""
        has_encoder = model_spec.checkpoint_config.model_config.encoder
        has_new_questions = self.previous_run.changes.find_entries_needing_questions()
        return _ENCODER_PARAM_PREFIXES if has_encoder and not has_new_questions else ()

    def adjust_learning_rate(self, config: TrainerConfig, model_spec: ModelSpec) -> TrainerConfig:
        factor = _UPDATE_LEARNING_RATE_FACTOR
        if self.get_frozen_prefixes(model_spec):
            factor = _FROZEN_ENCODER_LEARNING_RATE_FACTOR
        return dataclasses.replace(
            config, learning_rate=factor * config.learning_rate, warmup=_UPDATE_WARMUP_FRACTION
        )

    def _compute_min_size(self, entry_count: float, real_count: int, focus_count: int) -> float:
        full_size = super()._compute_min_size(entry_count, real_count, focus_count)
        size = min(full_size, _UPDATE_EXAMPLES_PER_CHANGE * focus_count)
        return max(size, _MIN_UPDATE_ROUND_SIZE)
