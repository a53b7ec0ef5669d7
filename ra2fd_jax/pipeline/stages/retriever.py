"""The retriever stage: saves the knowledge base, the settings and any fine-tuned encoders."""

import dataclasses
from pathlib import Path
from typing import Any

from ra2fd_jax.data.records import Snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.encoder_checkpoint import EncoderCheckpoint
from ra2fd_jax.pipeline.finetuning.trained_models import MODEL_DIRECTORY
from ra2fd_jax.pipeline.fingerprints import fingerprint_model, fingerprint_snippets
from ra2fd_jax.pipeline.ownership import replace_directory
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.retrieval import bi_encoder
from ra2fd_jax.retrieval.retriever import Retriever
from ra2fd_jax.retrieval.retriever_config import ENCODER_ROLES, RetrieverConfig
from ra2fd_jax.retrieval.retriever_files import write_retriever_directory
from ra2fd_jax.runtime.distributed import run_on_primary_host


@dataclasses.dataclass(frozen=True)
class RetrieverSpec:
    """One retrieval method of a run.

    Attributes:
        pretrained_config: Its settings, with the encoders as they are before fine-tuning.
        knowledge_base: The snippets that it searches.
        dtype: The encoders' compute dtype.
        encoder_tasks: The tasks that fine-tune its encoders, each named after the encoder's role.
    """

    pretrained_config: RetrieverConfig
    knowledge_base: list[Snippet]
    dtype: str
    encoder_tasks: tuple[PipelineTask, ...] = ()

    @property
    def config(self) -> RetrieverConfig:
        """Its settings, with the fine-tuned encoders."""
        changes: dict[str, Any] = {
            task.name: str(task.output_path / MODEL_DIRECTORY) for task in self.encoder_tasks
        }
        if "bi_encoder" in changes:  # The reference encoder stays uncalibrated after fine-tuning.
            changes["calibrate"] = bi_encoder.needs_calibration(self.pretrained_config)
        return dataclasses.replace(self.pretrained_config, **changes)

    def get_settings(self) -> dict[str, Any]:
        """Returns its task settings: only those that the method reads, so others may change."""
        config = self.pretrained_config
        values = config.get_effective_settings()
        values |= {role: fingerprint_model(name) for role, name in config.encoder_names.items()}
        settings = {f"retrieval.{key}": value for key, value in values.items()}
        settings["the knowledge"] = fingerprint_snippets(self.knowledge_base)
        if config.components.uses_bi_encoder:
            settings |= bi_encoder.get_effective_options(config)
        return settings

    def validate(self) -> None:
        """Raises InputError if one of its pretrained encoders cannot be loaded."""
        fine_tuned_roles = [task.name for task in self.encoder_tasks]
        for role in self.pretrained_config.encoder_names:
            try:
                checkpoint = open_encoder_checkpoint(self.pretrained_config, role)
                checkpoint.validate_single_score()
                checkpoint.open_params(init_missing_head=role in fine_tuned_roles)
                Tokenizer(checkpoint.name)
            except InputError as error:
                raise InputError(
                    f"The retriever cannot use {role}.name: {error} "
                    "--config.retrieval.methods=bm25 needs no model, and an empty value disables "
                    "retrieval."
                ) from error

    def load_retriever(self) -> Retriever:
        """Requires that the `encoder_tasks` have finished."""
        return Retriever(self.knowledge_base, self.config, self.dtype)


def make_retriever_task(spec: RetrieverSpec, output_directory: Path) -> PipelineTask:
    """Returns the task that writes a directory for `Retriever.load`."""

    def write_directory() -> dict[str, Any]:
        fine_tuned_roles = [task.name for task in spec.encoder_tasks]
        with replace_directory(output_directory) as path:
            write_retriever_directory(path, spec.knowledge_base, spec.config, fine_tuned_roles)
        return {}

    return PipelineTask(
        name="retriever",
        output_path=output_directory,
        settings=spec.get_settings(),
        dependencies=spec.encoder_tasks,
        validate=spec.validate,
        run=lambda: run_on_primary_host(write_directory),
    )


def open_encoder_checkpoint(config: RetrieverConfig, role: str) -> EncoderCheckpoint:
    """Opens the encoder that `config` names for `role`: "bi_encoder" or "cross_encoder"."""
    if role == "bi_encoder":
        return bi_encoder.open_bi_encoder_files(config)
    return EncoderCheckpoint.open(config.cross_encoder, ENCODER_ROLES[role])
