"""One dataclass for each config section, with the default and the valid range of each key.

A default is the paper's value where the paper has one. docs/training.md describes every key.
"""

import dataclasses
import math
from typing import Annotated, Literal

from ra2fd_jax.answering.policy_config import PolicyReplies
from ra2fd_jax.config.validation import (
    Constraint,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Section,
)
from ra2fd_jax.data.reader_versions import READER_VERSION
from ra2fd_jax.errors import InputError
from ra2fd_jax.retrieval.retriever_config import ENCODER_ROLES, RetrieverConfig

GENERATOR_STAGES = ("teacher", "inject", "student", "baseline")
TRAINED_STAGES = (*GENERATOR_STAGES, *ENCODER_ROLES)
# Keys of a trained stage that change its speed or its memory use, but not its result.
EXECUTION_ONLY = ("accumulation", "device_turns", "checkpoint_minutes", "remat")

_HeldOutFraction = Annotated[float, Constraint("above 0 and below 0.5", lambda x: 0 < x < 0.5)]
_DeclineFraction = Annotated[float, Constraint("from 0 to 0.5", lambda x: 0 <= x <= 0.5)]
_DropoutRate = Annotated[float, Constraint("from 0 to below 1", lambda x: 0 <= x < 1)]
_ComposeVersion = Annotated[int, Constraint("1 or 2", lambda x: x in (1, 2))]
_Sentence = Annotated[
    str, Constraint("a text with a letter or a digit", lambda text: any(map(str.isalnum, text)))
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSection(Section):
    """`data`: the data set, and how it is read."""

    name: str = "jsonl"
    dir: str = ""
    test_split: str = "seen"
    limit: NonNegativeInt = 0
    entities: str = ""
    window: PositiveInt = 8
    wow_dir: str = ""
    knowledge: str = ""
    dialogues: str = ""
    test_questions: str = ""
    out_of_scope: str = ""
    columns: str = ""
    held_out: _HeldOutFraction = 0.1
    link_threshold: Fraction = 0.6
    mask_personal_details: bool = True
    allow_altered_text: bool = False
    reader_version: int = READER_VERSION


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSection(Section):
    """`model`: the pretrained checkpoints, and the dtype of matrix multiplications."""

    name: str = "facebook/bart-large"  # Empty for a run that builds only the answer policy.
    teacher: str = ""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextSection(Section):
    """`text`: the token limits of a history and of a training reply."""

    history_tokens: PositiveInt = 256
    reply_tokens: PositiveInt = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizationSection(Section):
    """The keys that every trained stage has, be it a generator or a retrieval encoder."""

    batch_size: PositiveInt = 64
    epochs: PositiveInt = 10
    learning_rate: PositiveFloat = 5e-5
    warmup: Fraction = 0.2
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat = 1.0
    patience: NonNegativeInt = 5
    accumulation: PositiveInt = 1
    device_turns: NonNegativeInt = 0
    checkpoint_minutes: NonNegativeFloat = 10.0
    remat: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSection(OptimizationSection):
    """`train`, which the generator stages inherit when a config is loaded."""

    min_steps: NonNegativeInt = 0
    dropout: bool = True
    lora: bool = False
    cat: bool = False
    loss_terms: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        _parse_loss_terms(self.loss_terms)

    @property
    def loss_term_weights(self) -> tuple[tuple[str, float], ...]:
        """The (name, weight) pairs of `loss_terms`, such as "name=0.1,other=2", in its order."""
        return _parse_loss_terms(self.loss_terms)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptionalTrainSection(TrainSection):
    """`teacher`, `inject` and `baseline`, whose training is skipped with `epochs=0`."""

    epochs: NonNegativeInt = TrainSection.epochs


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudentSection(TrainSection):
    """`student`: adds the weight `alpha` and the `margin` of RA2FD's margin loss (eq. 6, 7)."""

    alpha: NonNegativeFloat = 0.5
    margin: NonNegativeFloat = 6.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderSection(OptimizationSection):
    """`bi_encoder` and `cross_encoder`, which inherit only `EXECUTION_ONLY` from `train`."""

    name: str = RetrieverConfig.bi_encoder
    epochs: NonNegativeInt = 0
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 3e-5
    negatives: PositiveInt = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetrievalSection(Section):
    """`retrieval`: the methods to evaluate, and the `RetrieverConfig` fields that they share."""

    methods: str = RetrieverConfig.method
    rerank: int = RetrieverConfig.rerank
    tokens: int = RetrieverConfig.tokens
    history_weight: float | None = RetrieverConfig.history_weight
    bm25_weight: float = RetrieverConfig.bm25_weight
    rerank_weight: float = RetrieverConfig.rerank_weight
    utterances: int = RetrieverConfig.utterances
    calibrate: bool = RetrieverConfig.calibrate
    query_prompt: str = RetrieverConfig.query_prompt
    document_prompt: str = RetrieverConfig.document_prompt

    @property
    def method_names(self) -> tuple[str, ...]:
        """The distinct names in `methods`, which are separated by commas or spaces."""
        return tuple(dict.fromkeys(self.methods.replace(",", " ").split()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoraSection(Section):
    """`lora`: the adapters of every stage that has `lora=True`."""

    rank: PositiveInt = 8
    alpha: PositiveFloat = 32.0
    dropout: _DropoutRate = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeshSection(Section):
    """`mesh`: the sizes of the sharding axes. With 0, a size is chosen to fit device memory."""

    fsdp: NonNegativeInt = 0
    tensor: NonNegativeInt = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportSection(Section):
    """`export`: the format of the run's export, and whether it has an answer policy."""

    format: Literal["hf", "peft"] = "hf"
    dtype: Literal["float32", "bfloat16"] = "float32"
    fallback: Literal["off", "auto", "on"] = "off"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicySection(Section):
    """`policy`: the answer policy's selector, and its replies other than `compose.refusal`."""

    encoder: str = ""  # If empty, it is chosen by the language of the FAQ.
    steps: NonNegativeInt = 160
    threshold: Fraction = 0.6
    clarification: _Sentence = PolicyReplies.clarification
    greeting: str = PolicyReplies.greeting
    thanks: str = PolicyReplies.thanks
    farewell: str = PolicyReplies.farewell
    handoff: str = PolicyReplies.handoff


@dataclasses.dataclass(frozen=True, kw_only=True)
class ComposeSection(Section):
    """`compose`: synthetic dialogues that cover every knowledge base entry."""

    dialogues: NonNegativeInt = 0
    writer: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    wordings: PositiveInt = 15
    declines: _DeclineFraction = 0.0
    refusal: _Sentence = PolicyReplies.refusal
    train_teacher: bool = False  # Without dialogues, on the demo's, so that it words the answers.
    version: _ComposeVersion = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class SarSection(Section):
    """`sar`: SARCAT's span and act prefix, and the span loss."""

    target: Literal["off", "reply", "spans_reply", "spans_act_reply"] = "off"
    source_tokens: PositiveInt = 512
    span_loss: NonNegativeFloat = 0.0
    passage_dropout: Fraction = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class CatSection(Section):
    """`cat`: SARCAT's target augmentation, for every stage that has `cat=True`."""

    rounds: NonNegativeInt = 2
    gamma: Fraction = 0.15
    tau: PositiveFloat = 4.0
    beta: Fraction = 0.3
    mixup: Fraction = 0.0
    weight: Fraction = 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecodeSection(Section):
    """`decode`, `validation.decode` and `label.decode`: fields of `GenerationConfig`."""

    num_beams: int = 5
    max_new_tokens: int = 60
    min_new_tokens: int = 0
    length_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    early_stopping: bool | str = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValidationSection(Section):
    """`validation`: how the best epoch is selected."""

    metric: Literal["kf1", "bleu", "rouge_l", "f1"] = "kf1"
    limit: NonNegativeInt = 0
    decode: DecodeSection = dataclasses.field(default_factory=DecodeSection)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelSection(Section):
    """`label`: the teacher's ranked candidates, or a `file` that replaces them."""

    candidates: PositiveInt = 5
    file: str = ""
    decode: DecodeSection = dataclasses.field(default_factory=lambda: DecodeSection(num_beams=10))


@dataclasses.dataclass(frozen=True, kw_only=True)
class MetricsSection(Section):
    """`metrics`: the optional test metrics, and their models."""

    meteor: bool = True
    meteor_jar: str = ""
    bertscore: Literal["auto", "on", "off"] = "auto"
    bertscore_model: str = "FacebookAI/roberta-large"
    bertscore_layer: PositiveInt = 17
    entailment: bool = False
    entailment_model: str = "cross-encoder/nli-MiniLM2-L6-H768"


def _parse_loss_terms(text: str) -> tuple[tuple[str, float], ...]:
    weights: dict[str, float] = {}
    for term in filter(None, map(str.strip, text.split(","))):
        name, _, weight_text = map(str.strip, term.partition("="))
        try:
            weight = float(weight_text)
        except ValueError:
            weight = math.nan
        if not name or not 0 <= weight < math.inf:
            raise InputError(
                f"loss_terms must list NAME=WEIGHT with a weight of 0 or more, not {term!r}."
            )
        if name in weights:
            raise InputError(f"loss_terms lists {name!r} twice.")
        weights[name] = weight
    return tuple(weights.items())
