"""Trains the student in rounds of synthetic dialogues that oversample its latest errors."""

import dataclasses
import functools
import logging
import math
import random
import statistics
from pathlib import Path
from typing import Any

from ra2fd_jax.data.formats.label_files import PseudoLabel
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.pipeline.finetuning.round_policies import RoundPolicy
from ra2fd_jax.pipeline.finetuning.tokenization import convert_to_labels, tokenize_examples
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.preprocessing.batches import Batch
from ra2fd_jax.preprocessing.packing import PackedBatches
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.json_files import read_json
from ra2fd_jax.synthesis.learnable_answers import LearnableSets, select_learnable_sets
from ra2fd_jax.synthesis.synthetic_sampler import SyntheticSampler
from ra2fd_jax.training.checkpoints import TrainingProgress
from ra2fd_jax.training.loop import TrainerConfig

_ACCURACY_METRIC = "quiz"  # Its name in checkpoints, run.json and TensorBoard.
_MAX_ACCURACY = 100.0
_MIN_EVALUATION_TURNS = 48  # With fewer, a small FAQ would reach `_MAX_ACCURACY` by chance.
_log = logging.getLogger(__name__)


class AdaptiveBatches:
    """The batches of all rounds. A round is an epoch, and ends with an evaluation of every entry.

    A round's batches depend only on `seed` and on the errors of the previous evaluation, which are
    saved under `output_directory`, so a resumed run trains on the same batches.

    Unless `compose.version` is 1, the training turns are augmented, and an entry whose answer the
    student cannot learn whole is in no round or evaluation, nor are the real dialogues about it.

    Args:
        real_labels: Real dialogues, which are mixed into each round.
        shard_count: `TrainStep.shard_count`.
    """

    def __init__(
        self,
        real_labels: list[PseudoLabel],
        shard_count: int,
        *,
        model_spec: ModelSpec,
        sampler: SyntheticSampler,
        grader: AnswerGrader,
        policy: RoundPolicy,
        max_reply_tokens: int,
        seed: int,
        compute_config: ComputeConfig,
        output_directory: Path,
    ) -> None:
        learnable = LearnableSets([])
        if policy.compose_config.version > 1:
            max_tokens = min(max_reply_tokens, model_spec.max_length)
            learnable = select_learnable_sets(
                sampler.all_question_sets, model_spec.tokenizer, max_tokens
            )
            sampler = sampler.make_augmented_sampler(learnable.question_sets)
            if not sampler.question_sets:  # The user has edited questions.jsonl.
                raise InputError(" ".join(["The student has no entry to learn.", *learnable.notes]))
        for note in learnable.notes:
            _log.warning("%s", note)
        labels = [x for x in real_labels if x.turn.knowledge not in learnable.omitted_answers]
        real_examples, notes = tokenize_examples(model_spec, labels, max_reply_tokens)
        self._notes = [*notes, *learnable.notes]
        self._real_examples = real_examples
        self._shard_count = shard_count
        self._model_spec = model_spec
        self._sampler = sampler
        self._grader = grader
        self._policy = policy
        self._max_reply_tokens = max_reply_tokens
        self._seed = seed
        self._compute_config = compute_config
        self._output_directory = output_directory

        self._focus_indices = policy.find_focus_indices(sampler.question_sets)
        entry_count = policy.count_entries([item.snippet for item in sampler.question_sets])
        self._round_size = policy.compute_round_size(
            entry_count, len(real_examples), len(self._focus_indices)
        )
        self._real_count = policy.count_real_examples(len(real_examples), self._round_size)
        self.steps_per_epoch = self._round_size // policy.train_config.batch_size
        self.frozen_prefixes = policy.get_frozen_prefixes(model_spec)

        self._get_round_batches = functools.lru_cache(1)(self._pack_round)
        # Later rounds take the first round's padded shape, which avoids recompilation.
        self._shape_template: PackedBatches | None = None
        self._shape_template = self._get_round_batches(0).add_padding_margin()

    def __len__(self) -> int:
        return self.steps_per_epoch * self._policy.train_config.epochs

    def __getitem__(self, step: int) -> Batch:
        round_index, step_in_round = divmod(step, self.steps_per_epoch)
        return self._get_round_batches(round_index)[step_in_round]

    def adjust_trainer_config(self, config: TrainerConfig) -> TrainerConfig:
        """Returns `config` set to stop at full accuracy and to keep the last round."""
        # Each evaluation has other questions, so an earlier round's higher score is often noise.
        return dataclasses.replace(
            self._policy.adjust_learning_rate(config, self._model_spec),
            metric=_ACCURACY_METRIC,
            target_score=_MAX_ACCURACY,
            keep_last_checkpoint=True,
        )

    def evaluate_round(self, params: Params, round_index: int) -> dict[str, float]:
        """Asks about every entry, saves the errors, and returns accuracies in percent."""
        question_sets, compute = self._sampler.question_sets, self._compute_config
        entry_groups = self._sampler.entry_groups
        repeat_count = math.ceil(_MIN_EVALUATION_TURNS / len(entry_groups))
        entry_indices = [  # Cycles through the rows of each entry.
            rows[(round_index * repeat_count + repeat) % len(rows)]
            for repeat in range(repeat_count)
            for rows in entry_groups
        ]
        # One turn per entry index, followed by unanswerable questions.
        turns = self._sampler.sample_evaluation_turns(
            "validation",
            f"{self._seed} quiz {round_index}",
            [question_sets[index] for index in entry_indices],
        )
        responder = Responder(self._model_spec, params, compute.dtype, compute.mesh)
        predictions = responder.predict_turns(
            turns, batch_size=compute.decode_batch_size, progress="validate"
        )
        replies = [prediction.reply for prediction in predictions]
        grades = self._grader.grade_responses(replies, turns)

        results = zip(entry_indices, turns, replies, grades, strict=False)
        errors = {
            index: {"position": index, "history": turn.history, "reply": reply}
            for index, turn, reply, is_correct in results
            if not is_correct
        }
        path = self._get_errors_path(round_index)
        run_on_primary_host(lambda: write_json(path, [errors[index] for index in sorted(errors)]))

        grades_by_metric = {
            "known": grades[: len(entry_indices)],
            "declining": grades[len(entry_indices) :],
            _ACCURACY_METRIC: grades,
            "changes": [
                is_correct
                for index, is_correct in zip(entry_indices, grades, strict=False)
                if index in self._focus_indices
            ],
        }
        return {
            metric: 100 * statistics.fmean(values)
            for metric, values in grades_by_metric.items()
            if values
        }

    def make_summary(self, progress: TrainingProgress) -> dict[str, Any]:
        """Returns the stage's summary, which lists the errors of the last evaluation."""
        question_sets, round_count = self._sampler.question_sets, len(progress.epochs)
        errors, notes = [], self._notes
        for row in read_json(self._get_errors_path(round_count - 1)):
            entry = question_sets[row.pop("position")].snippet
            errors.append(
                {"id": entry.id, "entity": entry.entity, "question": entry.question} | row
            )
        if errors:
            note = (
                f"In the last validation round, {len(errors):,} of {len(question_sets):,} entries "
                "were answered incorrectly."
            )
            notes = [*notes, note]
        summary = progress.make_summary(self._round_size * round_count, _ACCURACY_METRIC, notes)
        return summary | {"unlearned": errors}

    def _pack_round(self, round_index: int) -> PackedBatches:
        errors = read_json(self._get_errors_path(round_index - 1)) if round_index else []
        focus_groups = [self._focus_indices, {row["position"] for row in errors}]
        seed = f"{self._seed} {round_index}"
        synthetic_count = self._round_size - self._real_count
        turns = self._sampler.sample_training_turns(synthetic_count, focus_groups, seed)
        labels = convert_to_labels(turns)
        examples, _ = tokenize_examples(self._model_spec, labels, self._max_reply_tokens)
        examples += random.Random(seed).sample(self._real_examples, self._real_count)
        return PackedBatches(
            examples,
            self._policy.train_config.batch_size,
            1,
            self._seed + round_index,
            self._shard_count,
            self._shape_template,
        )

    def _get_errors_path(self, round_index: int) -> Path:
        return self._output_directory / "quizzes" / f"{round_index + 1}.json"
