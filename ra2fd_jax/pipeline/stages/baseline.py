"""The baseline stage: the student's model, trained on reference replies without distillation."""

from ra2fd_jax.data.records import Corpus
from ra2fd_jax.pipeline.stages.supervised import ModelTask, TrainingSpec


def make_baseline_task(training_spec: TrainingSpec, corpus: Corpus) -> ModelTask:
    """Trains on `corpus.train`, with no knowledge in the prompt."""
    return training_spec.make_supervised_task(
        corpus.train, corpus.validation, is_validated_by_summary=True
    )
