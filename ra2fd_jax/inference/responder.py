"""The text-to-text inference API. Every command that generates a reply uses it."""

import copy
import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

from tqdm.auto import tqdm

from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.data.records import Passage, Prediction, Snippet, TokenizedSource, Turn
from ra2fd_jax.data.serialization import parse_turn
from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.generator import (
    GeneratedSequence,
    GeneratedSequences,
    SequenceGenerator,
    restore_input_order,
)
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.abstention import Abstention
from ra2fd_jax.inference.exports import NO_MODEL_MESSAGE, Export
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.inference.student_wording import GenerateBatches, generate_wordings
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.retrieval.retriever import DEFAULT_TOP_K, Retriever
from ra2fd_jax.runtime import distributed, hardware, signals
from ra2fd_jax.runtime.process import enable_compilation_cache
from ra2fd_jax.runtime.sharding import MeshConfig

# A text. For a model that reads passages, also a list of spans or {"title": ..., "spans": [...]}.
Knowledge = str | Sequence[str] | Mapping[str, Any] | Passage
_POLICY_CHUNK_SIZE = 1024  # The turns whose token vectors are held at once.
# Lets the decoding options be validated without a model.
_PLACEHOLDER_TOKEN_IDS = {"decoder_start_token_id": 0, "eos_token_id": 0}
_log = logging.getLogger(__name__)


class ModelInput(NamedTuple):
    """A turn and its tokenized prompt. With retrieval, `turn` contains the best snippet."""

    turn: Turn
    source: TokenizedSource
    retrieved: tuple[Snippet, ...] | None = None  # Best first.
    refusal: str = ""  # Replaces the generated reply. Set if the best snippet is irrelevant.


class _ResponderChanges(TypedDict, total=False):
    model_spec: ModelSpec
    retriever: Retriever | None
    policy: AnswerPolicy | None
    abstention: Abstention | None


class _LazyGenerator:
    """Transfers a model's weights to the devices on first use, and then releases the originals."""

    def __init__(
        self,
        model_spec: ModelSpec,
        open_params: Callable[[], Params],
        dtype: str,
        sharding: MeshConfig | None,
    ) -> None:
        self._model = model_spec.checkpoint_config.build_model(
            hardware.resolve_compute_dtype(dtype)
        )
        self._open_params, self._sharding = open_params, sharding
        self._generator: SequenceGenerator | None = None

    def load(self) -> SequenceGenerator:
        if not self._generator:
            self._generator = SequenceGenerator(self._model, self._open_params(), self._sharding)
            del self._open_params
        return self._generator


@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class Responder:
    """Replies to dialogues. It is immutable: `replace` derives a variant.

    With a `policy`, `reply`, `predict` and their batch forms answer through it. `candidates`,
    `stream` and `generate` always run the model alone.

    Each of these methods takes `**options`: decoding options with transformers' names, which
    override the checkpoint's; `batch_size`; `seed`, for sampling; and `progress`, the title of a
    progress bar. Invalid inputs and options raise InputError.
    """

    retriever: Retriever | None = None
    policy: AnswerPolicy | None = None
    abstention: Abstention | None = None
    _model_spec: ModelSpec | None = None
    _lazy_generator: _LazyGenerator | None = None

    def __init__(
        self,
        model_spec: ModelSpec,
        params: Params | Callable[[], Params],
        dtype: str = "auto",
        sharding: MeshConfig | None = None,
        retriever: Retriever | None = None,
        *,
        policy: AnswerPolicy | None = None,
    ) -> None:
        """Transfers `params` to the devices, or defers that if `policy` does not use the student.

        Args:
            params: The weights, or a function that opens them.
            retriever: Finds each turn's knowledge. The model must use knowledge.
            policy: Answers from an FAQ. The model must be a student.
        """
        enable_compilation_cache()
        open_params = params if callable(params) else lambda: params
        lazy_generator = _LazyGenerator(model_spec, open_params, dtype, sharding)
        self._set_fields(
            _model_spec=model_spec,
            _lazy_generator=lazy_generator,
            retriever=retriever,
            policy=policy,
            abstention=Abstention.from_fallback_policy(model_spec.fallback_policy),
        )
        if self.uses_model:
            lazy_generator.load()

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        dtype: str = "auto",
        fsdp: int = 0,
        tensor: int = 0,
        retriever: Retriever | None = None,
        fallback: bool = True,
    ) -> "Responder":
        """Loads a model, an answer policy, or both.

        Args:
            model: An export, or the directory or Hub name of a supported Hugging Face model.
            dtype: "float32", "bfloat16", or "auto" to select one for the hardware.
            fsdp, tensor: The sizes of the mesh axes that shard the weights. By default, the
                weights are sharded over the fewest devices on which they fit.
            retriever: Finds the knowledge for a teacher or a SARCAT model.
            fallback: If False, the student replies alone, without its export's answer policy.
        """
        enable_compilation_cache()
        dtype = hardware.resolve_compute_dtype(dtype)
        export = Export.open(os.fspath(model))
        return cls.from_export(export, dtype, MeshConfig(fsdp, tensor), retriever, fallback)

    @classmethod
    def from_export(
        cls,
        export: Export,
        dtype: str,
        sharding: MeshConfig,
        retriever: Retriever | None = None,
        fallback: bool = True,
    ) -> "Responder":
        """Like `load`, for an export that is already open."""
        if retriever:
            export.validate_uses_knowledge()
        if not (model_spec := export.model_spec):
            if not fallback:
                raise InputError(
                    f"{export.name} is a lookup export, which has no student to run alone. "
                    "Omit fallback=False (--nofallback)."
                )
            return cls.from_policy(export.load_policy(dtype))
        policy = export.load_policy(dtype) if fallback and export.has_policy else None
        checkpoint_config = model_spec.checkpoint_config
        params: Params | Callable[[], Params]
        if Path(checkpoint_config.name).is_dir():  # It reads no weight, but finds a missing file.
            params = pretrained.open_params(checkpoint_config)
        else:
            params = functools.partial(pretrained.open_params, checkpoint_config)
        return cls(model_spec, params, dtype, sharding, retriever, policy=policy)

    @classmethod
    def from_policy(cls, policy: AnswerPolicy) -> "Responder":
        """Returns a responder without a model, which gives the stored answers of `policy`."""
        responder = cls.__new__(cls)
        responder._set_fields(policy=dataclasses.replace(policy, uses_student=False))
        return responder

    def replace(self, **changes: Unpack[_ResponderChanges]) -> "Responder":
        """Returns a responder that shares this one's weights. None removes a component.

        `changes` may set `retriever`, `policy`, `abstention` and `model_spec`, which must describe
        the same weights. `abstention` has no effect with a `policy`.
        """
        if unknown_names := sorted(changes.keys() - _ResponderChanges.__optional_keys__):
            raise TypeError(f"replace() got an unexpected keyword argument {unknown_names[0]!r}")
        fields: dict[str, Any] = dict(changes)
        derived = copy.copy(self)
        derived._set_fields(_model_spec=fields.pop("model_spec", self._model_spec), **fields)
        return derived

    @property
    def has_model(self) -> bool:
        """False for a lookup export."""
        return self._model_spec is not None

    @property
    def uses_model(self) -> bool:
        """Whether `predict` can run the model."""
        return not self.policy or self.policy.uses_student

    @property
    def model_spec(self) -> ModelSpec:
        """Raises InputError unless `has_model` is true."""
        if not self._model_spec:
            raise InputError(NO_MODEL_MESSAGE)
        return self._model_spec

    @property
    def generator(self) -> SequenceGenerator:
        """Loads the weights if necessary. Raises InputError unless `has_model` is true."""
        if not self._lazy_generator:
            raise InputError(NO_MODEL_MESSAGE)
        return self._lazy_generator.load()

    @property
    def required_fields(self) -> tuple[str, ...]:
        """The keys that a JSON Lines turn must have."""
        if self.retriever or self.policy:
            return ("history",)
        return self.model_spec.prompt.input_fields

    def reply(
        self, history: Sequence[str], knowledge: Knowledge | None = None, **options: Any
    ) -> str:
        """Returns the reply to `history`, which is oldest first and ends with the user's utterance.

        A student takes no `knowledge`.
        """
        return self.predict(history, knowledge, **options).reply

    def reply_batch(
        self,
        histories: Sequence[Sequence[str]],
        knowledge: Sequence[Knowledge] | None = None,
        **options: Any,
    ) -> list[str]:
        """Returns one reply per history. `knowledge` has one entry per history."""
        predictions = self.predict_batch(histories, knowledge, **options)
        return [prediction.reply for prediction in predictions]

    def predict(
        self, history: Sequence[str], knowledge: Knowledge | None = None, **options: Any
    ) -> Prediction:
        """Like `reply`, plus the confidence, the outcome, the snippets, and SARCAT's outputs."""
        knowledge = options.pop("passage", knowledge)
        batch_knowledge = None if knowledge is None else [knowledge]
        return self.predict_batch([history], batch_knowledge, **options)[0]

    def predict_batch(
        self,
        histories: Sequence[Sequence[str]],
        knowledge: Sequence[Knowledge] | None = None,
        **options: Any,
    ) -> list[Prediction]:
        """Returns one prediction per history.

        With a retriever, each entry of `knowledge` lists that dialogue's candidate snippets.
        """
        turns = self._parse_turns(histories, knowledge)
        predictions = self.predict_turns(turns, **options)
        if warning := describe_unread_spans(turns, predictions):
            _log.warning("%s", warning)
        return predictions

    def predict_turns(self, turns: Sequence[Turn], **options: Any) -> list[Prediction]:
        """Returns one prediction per turn: the policy's, or else the model's after abstention."""
        if (sequence_count := options.setdefault("num_return_sequences", 1)) != 1:
            raise InputError(
                f"num_return_sequences={sequence_count}, but this method returns one reply per "
                "turn. For several, call candidates() or generate()."
            )
        if self.policy:
            return self._answer_in_chunks(turns, **options)
        return [self.apply_abstention(best) for (best,) in self.candidates(turns, **options)]

    def apply_policy(
        self,
        turns: Sequence[Turn],
        generation_config: GenerationConfig,
        generate_batches: GenerateBatches,
    ) -> list[Prediction]:
        """Answers through `policy`. `generate_batches` decodes the student's prompts, if any."""
        assert self.policy

        def generate_replies(indices: list[int]) -> list[str]:
            student_turns = [turns[index] for index in indices]
            return generate_wordings(
                self.model_spec, student_turns, generation_config, generate_batches
            )

        return self.policy.answer([turn.history for turn in turns], generate_replies)

    def apply_abstention(self, prediction: Prediction) -> Prediction:
        """Returns a copy of `prediction` with the refusal as its reply, or `prediction` itself."""
        if self.abstention and not self.retriever:
            return self.abstention.apply_min_confidence(prediction)
        return prediction

    def resolve_generation_config(self, **overrides: Any) -> GenerationConfig:
        """Validates the decoding options in `overrides`, with or without a model."""
        if self.has_model:
            return self.model_spec.resolve_generation_config(**overrides)
        return GenerationConfig.resolve(_PLACEHOLDER_TOKEN_IDS, **overrides)

    def candidates(self, turns: Sequence[Turn], **options: Any) -> list[list[Prediction]]:
        """Returns `num_return_sequences` predictions per turn, the most probable first.

        Neither `policy` nor a minimum confidence is applied.
        """
        return restore_input_order(self.stream(turns, **options))

    def stream(
        self, turns: Sequence[Turn], **options: Any
    ) -> Iterator[list[tuple[int, list[Prediction]]]]:
        """Yields `candidates` in batches of (turn index, predictions), longest prompts first."""
        inputs = self.prepare_inputs(turns, options.get("progress"))
        sources = [model_input.source for model_input in inputs]
        for batch in self._generate_batches(sources, **options):
            yield [
                (index, [self.parse_output(inputs[index], sequence) for sequence in sequences])
                for index, sequences in batch
            ]

    def generate(self, texts: Sequence[str], **options: Any) -> list[str]:
        """Returns `num_return_sequences` outputs for each of `texts`, which get no prompt."""
        if "passage" in self.model_spec.prompt.input_fields:
            raise InputError(
                "generate() takes raw text, which cannot contain this model's marker tokens; "
                "call predict() instead."
            )
        is_collection = isinstance(texts, Collection) and not isinstance(texts, str)
        if not is_collection or not all(isinstance(text, str) for text in texts):
            raise InputError("generate() takes a list of strings.")
        tokenizer, max_length = self.model_spec.tokenizer, self.model_spec.max_length
        token_ids = tokenizer.encode(texts)
        for number, ids in enumerate(token_ids, 1):
            if len(ids) > max_length:
                raise InputError(
                    f"Text {number} takes {len(ids)} tokens; the model reads at most {max_length}."
                )
            if not ids:
                raise InputError(f"Text {number} is empty, and this model needs at least 1 token.")
        sources = [TokenizedSource(ids) for ids in token_ids]
        outputs = restore_input_order(self._generate_batches(sources, **options))
        return tokenizer.decode(sequence.ids for sequence in itertools.chain(*outputs))

    def prepare_inputs(
        self, turns: Sequence[Turn], progress: str | None = None
    ) -> list[ModelInput]:
        """Retrieves each turn's knowledge, if there is a retriever, and tokenizes its prompt."""
        if self.retriever:
            return self._prepare_retrieved_inputs(self.retriever, turns, progress)
        sources = self.model_spec.encode_prompts(turns)
        return [ModelInput(turn, source) for turn, source in zip(turns, sources, strict=True)]

    def parse_output(self, model_input: ModelInput, sequence: GeneratedSequence) -> Prediction:
        """Decodes `sequence.ids`, or returns the refusal if `model_input.refusal` is set."""
        if model_input.refusal:
            return Prediction(model_input.refusal, retrieved=())
        prompt, tokenizer = self.model_spec.prompt, self.model_spec.tokenizer
        (text,) = tokenizer.decode([sequence.ids])
        prediction = prompt.parse_output(text, model_input.turn, model_input.source, tokenizer)
        return dataclasses.replace(
            prediction, retrieved=model_input.retrieved, confidence=sequence.probability
        )

    def _set_fields(self, **fields: Any) -> None:
        """Only for an instance under construction."""
        vars(self).update(fields)
        if self.retriever:
            self.model_spec.validate_uses_knowledge()
        if self.uses_model and not self.has_model:
            raise InputError(NO_MODEL_MESSAGE)
        if self.policy and self.has_model and self.model_spec.prompt.uses_knowledge:
            raise InputError("An answer policy needs a student, but this model takes knowledge.")

    def _answer_in_chunks(
        self,
        turns: Sequence[Turn],
        /,
        batch_size: int = 0,
        seed: int | None = None,
        progress: str | None = None,
        **overrides: Any,
    ) -> list[Prediction]:
        # Validated here, so that an error does not depend on whether any turn needs the student.
        if batch_size < 0:
            raise InputError(f"batch_size must be at least 0, not {batch_size}.")
        generation_config = self.resolve_generation_config(**overrides)
        generate_batches = functools.partial(
            self._generate_batches, batch_size=batch_size, seed=seed, **overrides
        )
        predictions = []
        with _open_progress_bar(progress, len(turns)) as bar:
            for start in range(0, len(turns), _POLICY_CHUNK_SIZE):
                signals.raise_if_stop_requested()
                chunk = turns[start : start + _POLICY_CHUNK_SIZE]
                predictions += self.apply_policy(chunk, generation_config, generate_batches)
                bar.update(len(chunk))
        return predictions

    def _parse_turns(
        self, histories: Sequence[Sequence[str]], knowledge: Sequence[Knowledge] | None
    ) -> list[Turn]:
        """Validates the arguments as if they were the rows of a JSON Lines file."""
        if knowledge is None:
            knowledge = [""] * len(histories)
        else:
            self.model_spec.validate_uses_knowledge()
        if isinstance(knowledge, str | Mapping | Passage) or len(knowledge) != len(histories):
            raise InputError("knowledge must be a list with one entry for each history.")
        turns = []
        for number, (history, entry) in enumerate(zip(histories, knowledge, strict=True), 1):
            key = "knowledge" if isinstance(entry, str) else self.required_fields[-1]
            if self.retriever and entry:
                key, entry = "choices", [entry] if isinstance(entry, str) else entry
            row = {key: _to_json_value(entry), "history": _to_json_value(history)}
            turns.append(parse_turn(row, f"Dialogue {number}", self.required_fields))
        return turns

    def _prepare_retrieved_inputs(
        self, retriever: Retriever, turns: Sequence[Turn], progress: str | None
    ) -> list[ModelInput]:
        for turn in itertools.filterfalse(retriever.can_search, turns):
            raise InputError(
                f'{turn.source_location}: there are no "choices", and no knowledge base.'
            )
        rankings = retriever.find_matches(turns, DEFAULT_TOP_K, progress and "retrieve")
        grounded_turns = [
            self.model_spec.attach_snippet(turn, matches[0].snippet)
            for turn, matches in zip(turns, rankings, strict=True)
        ]
        sources, abstention = self.model_spec.encode_prompts(grounded_turns), self.abstention
        return [
            ModelInput(
                turn,
                source,
                retrieved=tuple(match.snippet for match in matches),
                refusal=abstention.get_retrieval_refusal(retriever, matches[0])
                if abstention
                else "",
            )
            for turn, source, matches in zip(grounded_turns, sources, rankings, strict=True)
        ]

    def _generate_batches(
        self,
        sources: list[TokenizedSource],
        /,
        batch_size: int = 0,
        seed: int | None = None,
        progress: str | None = None,
        **overrides: Any,
    ) -> Iterator[list[tuple[int, GeneratedSequences]]]:
        generation_config = self.model_spec.resolve_generation_config(sources, **overrides)
        batches = self.generator.generate_batches(
            [source.ids for source in sources],
            generation_config,
            batch_size,
            seed,
            self.model_spec.build_grammar(sources, generation_config),
            [len(source.spans) for source in sources],
        )
        with _open_progress_bar(progress, len(sources)) as bar:
            for batch in batches:
                yield batch
                bar.update(len(batch))


def describe_unread_spans(turns: Sequence[Turn], predictions: Sequence[Prediction]) -> str:
    """Returns a warning about the turns whose passages were truncated, or "" if there are none."""
    truncated_turns = [
        turn for turn, prediction in zip(turns, predictions, strict=True) if prediction.unread_spans
    ]
    if not truncated_turns:
        return ""
    return (
        f"The passages of {len(truncated_turns)} turns are too long for the model, which did not "
        f"read their last spans (the first: {truncated_turns[0].source_location})."
    )


def _open_progress_bar(title: str | None, total: int) -> tqdm:
    is_shown = title and distributed.is_primary_host()
    return tqdm(desc=title, total=total, disable=not is_shown, leave=False)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Passage):
        value = {"title": value.title, "spans": value.spans}
    if isinstance(value, Mapping):
        return {key: _to_json_value(item) for key, item in value.items()}
    return list(value) if isinstance(value, tuple) else value
