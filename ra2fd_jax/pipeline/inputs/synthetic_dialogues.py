"""Generates dialogues from the question sets that the questions and compose stages write."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from ra2fd_jax.config.sections import ComposeSection
from ra2fd_jax.data.records import Corpus, Snippet
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.pipeline.inputs.stage_models import StageModel
from ra2fd_jax.synthesis.dialogue_generator import DialogueGenerator
from ra2fd_jax.synthesis.question_sets import read_question_sets
from ra2fd_jax.synthesis.synthetic_sampler import SyntheticSampler

_MAX_TEST_TURNS = 2000
_HELD_OUT_NOTE = (
    "There are no dialogues, so the test turns are synthetic, from held-out paraphrases. These "
    "have the same sources as the training questions, so expect lower scores with real users. "
    "BLEU is against the FAQ's answers."
)
_NOTHING_HELD_OUT_NOTE = (
    "There are no dialogues, and too few paraphrases to hold any out. The test turns therefore "
    "reuse the training questions, and do not predict the student's scores with real users."
)


@dataclasses.dataclass(frozen=True)
class SamplerFactory:
    """Builds `SyntheticSampler`s that share one dialogue generator.

    Attributes:
        knowledge_base: Supplies the entity names.
        real_histories: Real users' dialogues, whose utterances are reused as context.
        student_model: Its tokenizer's words fill the dialogue templates.
        compose_config: Supplies the refusal text and the fraction of unanswerable questions.
    """

    knowledge_base: Sequence[Snippet]
    real_histories: Sequence[tuple[str, ...]]
    student_model: StageModel
    compose_config: ComposeSection

    def load_sampler(self, path: Path) -> SyntheticSampler:
        """Returns a sampler over the question sets in the JSON Lines file at `path`."""
        config = self.compose_config
        return SyntheticSampler(
            read_question_sets(path), self._dialogue_generator, config.refusal, config.declines
        )

    @functools.cached_property
    def _dialogue_generator(self) -> DialogueGenerator:
        words = self.student_model.spec.tokenizer.list_single_token_words()
        refusal = self.compose_config.refusal
        return DialogueGenerator(self.knowledge_base, self.real_histories, words, refusal)


def add_synthetic_test_split(corpus: Corpus, sampler: SyntheticSampler) -> Corpus:
    """Returns `corpus` with test turns from `sampler`, and a note on how they were generated."""
    held_out_sets = [entry for entry in sampler.question_sets if entry.test_questions]
    turns = sampler.sample_evaluation_turns("test", "test", held_out_sets or sampler.question_sets)
    return dataclasses.replace(
        corpus,
        test=subsample_evenly(turns, _MAX_TEST_TURNS),
        notes=(*corpus.notes, _HELD_OUT_NOTE if held_out_sets else _NOTHING_HELD_OUT_NOTE),
    )
