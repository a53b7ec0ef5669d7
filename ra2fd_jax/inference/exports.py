"""Finds the model and the answer policy of an export, and migrates a format-1 fallback."""

import dataclasses
import logging
import os
from pathlib import Path

from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.answering.policy_config import PolicyReplies
from ra2fd_jax.answering.policy_files import POLICY_DIRECTORY, POLICY_FILE, load_policy
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.hf.adapter_files import ADAPTER_CONFIG_FILE
from ra2fd_jax.models.hf.checkpoint_config import MODEL_CONFIG_FILE
from ra2fd_jax.preprocessing.prompt_file import FALLBACK_DIRECTORY, PROMPT_FILE
from ra2fd_jax.retrieval.retriever_files import read_retriever_directory
from ra2fd_jax.storage import hub_repos

NO_MODEL_MESSAGE = (
    "A lookup export has no model: it gives its FAQ's stored answers through reply() and "
    "predict(), and takes no knowledge or retriever. For a model, train a run with a student."
)
# A run directory, which has run.json, holds a policy too.
_NON_LOOKUP_FILES = MODEL_CONFIG_FILE, ADAPTER_CONFIG_FILE, PROMPT_FILE, "run.json"
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Export:
    """An export or a plain checkpoint, of which no weights have been read.

    Attributes:
        name: Its directory, or its Hub name with the commit.
        model_spec: None for a lookup export, which has only an answer policy.
    """

    name: str
    model_spec: ModelSpec | None

    @classmethod
    def open(cls, name: str) -> "Export":
        """Opens a directory or a Hub repository. Raises InputError if its model is invalid."""
        name = hub_repos.pin_revision(os.path.expanduser(name))  # noqa: PTH111 (or a Hub name)
        return cls(name, None if _is_lookup_export(name) else ModelSpec.load(name))

    @property
    def uses_knowledge(self) -> bool:
        return bool(self.model_spec and self.model_spec.prompt.uses_knowledge)

    @property
    def has_policy(self) -> bool:
        """Whether it declares an answer policy, or a fallback to build one from."""
        if not self.model_spec or self.model_spec.needs_policy:
            return True
        fallback_policy = self.model_spec.fallback_policy
        return bool(fallback_policy and fallback_policy.fallback_threshold)

    def validate_uses_knowledge(self) -> None:
        """Raises InputError unless it has a model with a knowledge input."""
        if not self.model_spec:
            raise InputError(NO_MODEL_MESSAGE)
        self.model_spec.validate_uses_knowledge()

    def load_policy(self, dtype: str) -> AnswerPolicy:
        """Requires `has_policy`. Raises InputError if a file is missing or damaged."""
        model_spec = self.model_spec
        if model_spec and model_spec.fallback_policy and not model_spec.needs_policy:
            return self._migrate_fallback(model_spec.fallback_policy.refusal, dtype)
        policy = load_policy(self._find_faq_directory(POLICY_DIRECTORY), dtype)
        if policy.uses_student and not model_spec:
            raise InputError(
                f"{self.name} is missing {PROMPT_FILE} and the other files of the student that its "
                "answer policy uses. Copy the complete export."
            )
        return policy

    def _migrate_fallback(self, refusal: str, dtype: str) -> AnswerPolicy:
        """Indexes the FAQ of the fallback's retriever, in memory. Its teacher is not read."""
        # It imports the trainer, which takes seconds that no other export should wait for.
        from ra2fd_jax.selection.building import build_selector

        directory = self._find_faq_directory(f"{FALLBACK_DIRECTORY}/retriever")
        snippets, config = read_retriever_directory(directory, {}, require_knowledge=True)
        _log.info(
            "%s is in format 1, so its answer policy is built now, with an untrained selector. "
            "For a trained one, run `ra2fd export` on its run.",
            self.name,
        )
        selector = build_selector(snippets, config.bi_encoder, max_steps=0, dtype=dtype)
        return AnswerPolicy(selector, PolicyReplies(refusal=refusal), uses_student=True)

    def _find_faq_directory(self, relative_path: str) -> Path:
        directory = hub_repos.find_directory(self.name, relative_path)
        if not directory.is_dir():
            raise InputError(
                f"{directory} is missing, and this export answers from the FAQ in it. Copy the "
                "complete export, or pass fallback=False (--nofallback) to load only the student."
            )
        return directory


def _is_lookup_export(name: str) -> bool:
    if any(hub_repos.find_file(name, filename, optional=True) for filename in _NON_LOOKUP_FILES):
        return False
    has_local_policy = (Path(name) / POLICY_DIRECTORY).is_dir()
    policy_filename = f"{POLICY_DIRECTORY}/{POLICY_FILE}"
    return has_local_policy or bool(hub_repos.find_file(name, policy_filename, optional=True))
