"""The inject stage: knowledge injection, which trains the student's model on the FAQ entries."""

from ra2fd_jax.data.records import Corpus, make_injection_turn
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.pipeline.stages.supervised import ModelTask, TrainingSpec


def make_inject_task(training_spec: TrainingSpec, corpus: Corpus) -> ModelTask:
    """The aim is memorization, so the validation turns are a sample of the training turns."""
    turns = [make_injection_turn(snippet) for snippet in corpus.snippets]
    validation_turns = subsample_evenly(turns, len(corpus.validation))
    return training_spec.make_supervised_task(
        turns, validation_turns, is_validated_by_summary=False
    )
