"""The fallback stage: builds the answer policy from the FAQ. It needs no other stage."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.answering.policy_config import PolicyReplies
from ra2fd_jax.answering.policy_files import save_policy
from ra2fd_jax.config import Config
from ra2fd_jax.config.sections import PolicySection
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.fingerprints import (
    fingerprint_model,
    fingerprint_snippets,
    fingerprint_value,
)
from ra2fd_jax.pipeline.inputs.policy_data import PolicyData
from ra2fd_jax.pipeline.ownership import replace_directory
from ra2fd_jax.pipeline.pipeline_task import Cost, PipelineTask
from ra2fd_jax.pipeline.reporting.cost_estimates import estimate_selector_cost
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.retrieval.retriever_config import REFERENCE_ENCODER
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.selection.building import build_selector, choose_encoder
from ra2fd_jax.selection.entries import group_entries, scope_questions
from ra2fd_jax.selection.finetuning import count_training_steps
from ra2fd_jax.selection.question_encoder import Encoding, open_encoder_checkpoint
from ra2fd_jax.selection.selector import EntrySelector
from ra2fd_jax.selection.selector_files import load_selector
from ra2fd_jax.storage.hub_repos import split_revision

_REPLY_KEYS = ("clarification", "greeting", "thanks", "farewell", "handoff")
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicySpec:
    """How a run builds its answer policy.

    Attributes:
        policy_config: Its `encoder` is not empty.
        uses_student: Whether the student learned from real dialogues, and so may word a reply.
    """

    data: PolicyData
    policy_config: PolicySection
    refusal: str
    uses_student: bool
    seed: int
    dtype: str

    @classmethod
    def from_config(cls, config: Config, data: PolicyData, uses_student: bool) -> Self:
        encoder_name = choose_policy_encoder(config, data.snippets)
        return cls(
            data=data,
            policy_config=dataclasses.replace(config.policy, encoder=encoder_name),
            refusal=config.compose.refusal,
            uses_student=uses_student,
            seed=config.seed,
            dtype=config.model.dtype,
        )

    def validate(self) -> None:
        """Raises InputError if the pretrained encoder cannot be loaded."""
        try:
            checkpoint = open_encoder_checkpoint(self.policy_config.encoder)
            checkpoint.open_params()
            Tokenizer(checkpoint.name)
        except InputError as error:
            raise InputError(f"The answer policy cannot use policy.encoder: {error}") from error

    def build_policy(self, snippets: Sequence[Snippet] | None = None) -> AnswerPolicy:
        """Fine-tunes a selector on the FAQ, or on `snippets` in its place."""
        data = self.data
        selector = build_selector(
            data.snippets if snippets is None else snippets,
            self.policy_config.encoder,
            extra_questions=data.chat_questions,
            out_of_scope_questions=self._select_out_of_scope_questions(),
            max_steps=self.policy_config.steps,
            threshold=self.policy_config.threshold,
            seed=self.seed,
            dtype=self.dtype,
        )
        return self.make_policy(selector)

    def make_policy(self, selector: EntrySelector) -> AnswerPolicy:
        """Returns the policy around `selector`, whose threshold is set."""
        selector.threshold = self.policy_config.threshold
        texts = {key: getattr(self.policy_config, key) for key in _REPLY_KEYS}
        replies = PolicyReplies(refusal=self.refusal, **texts)
        return AnswerPolicy(selector, replies, self.uses_student)

    def _select_out_of_scope_questions(self) -> tuple[str, ...]:
        """In an update, adds the removed questions, and drops those that the new FAQ answers.

        The nearest entry answers an example if it has that very question, or if it is similar and
        new. A removed question is also answered by a similar entry of another scope, such as one
        without an entity. One of its own scope was a different topic before the update.
        """
        data, removed_questions = self.data, set(self.data.removed_questions)
        questions = [*dict.fromkeys([*data.out_of_scope_questions, *data.removed_questions])]
        if not (removed_questions or (questions and data.added_ids)):
            return data.out_of_scope_questions
        selector = build_selector(
            data.snippets,
            self.policy_config.encoder,
            extra_questions=data.chat_questions,
            max_steps=0,
            dtype=self.dtype,
        )

        def is_answered(question: str, entity: str, encoding: Encoding) -> bool:
            selection = selector.select(encoding, [entity, ""] if entity else None)
            entry = selection.candidates[0].entry
            is_replacement = any(snippet.id in data.added_ids for snippet in entry.snippets) or (
                question in removed_questions and entry.entity != entity
            )
            min_coverage = self.policy_config.threshold if is_replacement else 1
            return selection.coverage >= min_coverage

        examples = scope_questions(questions, selector.entries)
        encodings = selector.encode([example.text for example in examples])
        return tuple(
            question
            for question, example, encoding in zip(questions, examples, encodings, strict=True)
            if not is_answered(question, example.entity, encoding)
        )


def choose_policy_encoder(config: Config, snippets: Sequence[Snippet]) -> str:
    """Returns `policy.encoder`, else a custom `bi_encoder.name`, else one for the language."""
    if name := config.policy.encoder:
        return name
    bi_encoder_name = config.bi_encoder.name
    if split_revision(bi_encoder_name)[0] != REFERENCE_ENCODER:
        return bi_encoder_name
    name = choose_encoder(snippets)
    return bi_encoder_name if name == REFERENCE_ENCODER else name


def make_fallback_task(spec: PolicySpec, output_directory: Path) -> PipelineTask:
    """Returns the task that writes the policy. A new reply or threshold keeps its selector."""
    data, policy_config = spec.data, spec.policy_config

    def write_policy(policy: AnswerPolicy) -> dict[str, Any]:
        examples = policy.selector.out_of_scope_questions
        with replace_directory(output_directory) as path:
            save_policy(policy, path)
            dataclasses.replace(data, out_of_scope_questions=examples).write_examples(path)
        return _summarize_policy(policy, spec)

    def rewrite_policy() -> dict[str, Any]:
        return write_policy(spec.make_policy(load_selector(output_directory, spec.dtype)))

    def run() -> dict[str, Any]:
        if run_on_primary_host(output_directory.exists):
            return run_on_primary_host(rewrite_policy)
        policy = spec.build_policy()
        return run_on_primary_host(lambda: write_policy(policy))

    def estimate_cost() -> Cost:
        entries = group_entries(data.snippets, data.chat_questions)
        return estimate_selector_cost(
            open_encoder_checkpoint(policy_config.encoder),
            count_training_steps(entries, policy_config.steps),
            [text for entry in entries for text in (entry.search_answer, *entry.search_questions)],
            spec.dtype,
        )

    in_place_settings = {
        **{f"policy.{key}": getattr(policy_config, key) for key in ("threshold", *_REPLY_KEYS)},
        "compose.refusal": spec.refusal,
        "whether the student words replies": spec.uses_student,
    }
    out_of_scope = [data.out_of_scope_questions, data.removed_questions]
    return PipelineTask(
        name="fallback",
        output_path=output_directory,
        settings={
            "policy.encoder": fingerprint_model(policy_config.encoder),
            "policy.steps": policy_config.steps,
            "model.dtype": spec.dtype,
            "seed": spec.seed,
            "the knowledge": fingerprint_snippets(data.snippets),
            "the chat questions": fingerprint_value(data.chat_questions),
            "the out-of-scope questions": fingerprint_value(out_of_scope),
            **in_place_settings,
        },
        in_place_keys=frozenset(in_place_settings),
        validate=spec.validate,
        estimate_cost=estimate_cost,
        run=run,
    )


def _summarize_policy(policy: AnswerPolicy, spec: PolicySpec) -> dict[str, Any]:
    entries = policy.selector.entries
    question_count = sum(len(entry.search_questions) for entry in entries)
    note = (
        f"The answer policy selects among {len(entries):,} entries by {question_count:,} questions."
    )
    if chat_count := sum(map(len, spec.data.chat_questions.values())):
        note += f" It stores {chat_count:,} questions from the training dialogues as text."
    _log.info("%s", note)
    return {
        "entries": len(entries),
        "questions": question_count,
        "encoder": fingerprint_model(spec.policy_config.encoder),
        "uses_student": policy.uses_student,
        "notes": [note],
    }
