"""`Config`, the root of the typed config, and the constraints that span several sections."""

import dataclasses
from collections.abc import Mapping
from dataclasses import field
from typing import Any, Self

from ra2fd_jax.config.sections import (
    EXECUTION_ONLY,
    GENERATOR_STAGES,
    TRAINED_STAGES,
    CatSection,
    ComposeSection,
    DataSection,
    DecodeSection,
    EncoderSection,
    ExportSection,
    LabelSection,
    LoraSection,
    MeshSection,
    MetricsSection,
    ModelSection,
    OptionalTrainSection,
    PolicySection,
    RetrievalSection,
    SarSection,
    StudentSection,
    TextSection,
    TrainSection,
    ValidationSection,
)
from ra2fd_jax.config.validation import (
    NOT_A_KEY,
    NonNegativeInt,
    Section,
    flatten_dict,
    make_unknown_key_error,
)
from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.errors import InputError
from ra2fd_jax.retrieval.retriever_config import ENCODER_ROLES, RetrieverConfig

# For each trained stage, the keys that follow `train` unless the stage sets them.
INHERITED_KEYS: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(GENERATOR_STAGES, tuple(TrainSection().to_dict())),
    **dict.fromkeys(ENCODER_ROLES, EXECUTION_ONLY),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Section):
    """All settings of a run. Each attribute path, such as `student.margin`, is a config key.

    Use `load_config` to build one. Its values are resolved: each stage holds a copy of what it
    inherited from `train`. An invalid value or combination raises InputError on construction.

    Attributes:
        explicit_keys: The dotted keys that the user overrode. They take precedence over the
            defaults that a stored run recorded, and are neither stored nor compared.
    """

    name: str = DataSection.name
    seed: NonNegativeInt = 0
    distil: bool = True
    revision_of: str = ""  # The directory of the previous run, which `ra2fd update` sets.
    decode_batch_size: NonNegativeInt = 0
    data: DataSection = field(default_factory=DataSection)
    model: ModelSection = field(default_factory=ModelSection)
    text: TextSection = field(default_factory=TextSection)
    train: TrainSection = field(default_factory=TrainSection)
    teacher: OptionalTrainSection = field(default_factory=OptionalTrainSection)
    inject: OptionalTrainSection = field(default_factory=OptionalTrainSection)
    student: StudentSection = field(default_factory=StudentSection)
    baseline: OptionalTrainSection = field(default_factory=OptionalTrainSection)
    bi_encoder: EncoderSection = field(default_factory=EncoderSection)
    cross_encoder: EncoderSection = field(
        default_factory=lambda: EncoderSection(name=RetrieverConfig.cross_encoder)
    )
    retrieval: RetrievalSection = field(default_factory=RetrievalSection)
    lora: LoraSection = field(default_factory=LoraSection)
    mesh: MeshSection = field(default_factory=MeshSection)
    export: ExportSection = field(default_factory=ExportSection)
    policy: PolicySection = field(default_factory=PolicySection)
    compose: ComposeSection = field(default_factory=ComposeSection)
    sar: SarSection = field(default_factory=SarSection)
    cat: CatSection = field(default_factory=CatSection)
    validation: ValidationSection = field(default_factory=ValidationSection)
    label: LabelSection = field(default_factory=LabelSection)
    decode: DecodeSection = field(default_factory=DecodeSection)
    metrics: MetricsSection = field(default_factory=MetricsSection)
    explicit_keys: frozenset[str] = field(default=frozenset(), compare=False, metadata=NOT_A_KEY)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_data()
        self._validate_policy()
        self._validate_labels()
        self._validate_sar()
        self._validate_decoding()
        self._validate_accumulation()
        for method in self.retrieval.method_names:
            self.make_retriever_config(method)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Builds a config from a nested dict, such as `to_dict()` or the one in a `run.json`.

        A missing key takes its value in `train` if the stage inherits it, and otherwise its
        default. An unknown key is kept in `extra_values`.
        """
        values, train_values = dict(values), values.get("train", {})
        for stage, names in INHERITED_KEYS.items():
            inherited_values = {name: train_values[name] for name in names if name in train_values}
            values[stage] = {**inherited_values, **values.get(stage, {})}
        return super().from_dict(values)

    def with_overrides(self, overrides: Mapping[str, Any], *, explicit: bool = True) -> Self:
        """Returns a copy in which each dotted key of `overrides` has its new value.

        Args:
            overrides: For example, `{"student.margin": 3}`.
            explicit: Whether these are the user's choices, which are added to `explicit_keys`.

        Raises:
            InputError: A key is unknown, a value is invalid, or a key is in `train`, which the
                stages of a resolved config no longer follow.
        """
        values = self.to_dict()
        valid_keys = flatten_dict(values)
        for key, value in overrides.items():
            if key not in valid_keys:
                raise make_unknown_key_error(key, valid_keys)
            *section_names, name = key.split(".")
            if section_names == ["train"]:
                raise InputError(
                    f"{key} has no effect on a loaded config. Pass it in the overrides of "
                    f"load_config, or set it for one stage, such as student.{name}."
                )
            section = values
            for section_name in section_names:
                section = section[section_name]
            section[name] = value
        explicit_keys = self.explicit_keys.union(overrides if explicit else ())
        return dataclasses.replace(self._merge(values), explicit_keys=explicit_keys)

    @property
    def has_generator(self) -> bool:
        """False if `model.name` is empty, in which case the run builds only the answer policy."""
        return bool(self.model.name)

    @property
    def enables_policy(self) -> bool:
        """Whether the run builds an answer policy, provided that its data has an FAQ."""
        return self.export.fallback != "off" and (self.distil or not self.has_generator)

    def get_stage(self, stage: str) -> TrainSection:
        """Returns the section of `stage`, which is one of `GENERATOR_STAGES`."""
        return getattr(self, stage)

    def get_encoder(self, role: str) -> EncoderSection:
        """Returns the section of `role`, which is "bi_encoder" or "cross_encoder"."""
        return getattr(self, role)

    def make_retriever_config(self, method: str) -> RetrieverConfig:
        """Returns the retriever settings for `method`, with the encoders before fine-tuning."""
        options = self.retrieval.to_dict()
        for name in ("methods", *self.retrieval.extra_values):
            del options[name]
        options |= {role: self.get_encoder(role).name for role in ENCODER_ROLES}
        try:
            return RetrieverConfig(method=method, **options)
        except InputError as error:
            raise InputError(f"config.retrieval: {error}") from error

    def _validate_data(self) -> None:
        data = self.data
        if data.name != "own_data":
            for key in filter(self.get_value, ("data.knowledge", "data.dialogues")):
                raise InputError(f"{key} needs data.name=own_data, but data.name={data.name}.")
        elif self.has_generator and not (
            data.dialogues or (self.compose.dialogues and self.distil)
        ):
            cause = "compose.dialogues=0" if self.distil else "distil=False"
            raise InputError(
                f"data.dialogues is empty, and an FAQ alone cannot be trained on with {cause}. "
                "Set data.dialogues to your chat logs, or use the own_data config as it is."
            )

    def _validate_policy(self) -> None:
        if self.has_generator:
            return
        if self.export.fallback == "off":
            raise InputError(
                "model.name is empty and export.fallback=off, so the run would have neither a "
                "generator nor an answer policy."
            )
        for key in filter(self.get_value, ("model.teacher", "label.file")):
            raise InputError(f"{key} is for a run with a student, but model.name is empty.")

    def _validate_labels(self) -> None:
        label = self.label
        if label.file and not self.distil:
            raise InputError("label.file is for a student, but distil=False. Set distil=True.")
        if not label.file and label.candidates > label.decode.num_beams:
            raise InputError(
                f"label.candidates={label.candidates} cannot exceed "
                f"label.decode.num_beams={label.decode.num_beams}."
            )

    def _validate_sar(self) -> None:
        for key in ("sar.span_loss", "sar.passage_dropout"):
            if self.sar.target == "off" and (value := self.get_value(key)):
                raise InputError(f"{key}={value} needs passages, but sar.target=off.")

    def _validate_decoding(self) -> None:
        for key in ("decode", "validation.decode", "label.decode"):
            options = self.get_value(key).to_dict()
            try:
                GenerationConfig(decoder_start_token_id=0, eos_token_id=0, **options)
            except (InputError, TypeError) as error:  # A TypeError names an unknown extra key.
                raise InputError(f"config.{key}: {error}") from error

    def _validate_accumulation(self) -> None:
        for stage in TRAINED_STAGES:
            section = self.get_value(stage)
            if section.epochs and section.accumulation > section.batch_size:
                raise InputError(
                    f"{stage}.accumulation={section.accumulation} is the number of microbatches, "
                    f"so it cannot exceed {stage}.batch_size={section.batch_size}."
                )
