"""Low-latency generation with a fixed set of batch shapes, which can be compiled in advance."""

import bisect
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ra2fd_jax.data.records import Passage, Prediction, Snippet, TokenizedSource, Turn
from ra2fd_jax.data.serialization import split_into_passage
from ra2fd_jax.decoding.generator import GeneratedSequence, GeneratedSequences
from ra2fd_jax.inference.responder import ModelInput, Responder
from ra2fd_jax.inference.student_wording import has_reached_token_limit
from ra2fd_jax.preprocessing.passage_prompts import MAX_SPANS, PassagePrompt
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.serving.limits import DEFAULT_MAX_PROMPT_TOKENS

_SOURCE_LOCATION = "The dialogue"  # Prefixes error messages.
_LOOKUP_BATCH_SIZE = 32  # The default, if the model is not used.
_MAX_ANSWERS_PER_REPLY = 3


class CompletionRequest(NamedTuple):
    history: tuple[str, ...]  # Oldest first, ending with the user's utterance.
    max_tokens: int | None = None
    stop: Sequence[str] = ()


class Completion(NamedTuple):
    prediction: Prediction
    prompt_tokens: int
    completion_tokens: int  # Excludes the BOS and EOS tokens.
    is_truncated: bool


class InferenceEngine:
    """Generates completions with `responder`, through its answer policy if it has one.

    Args:
        max_prompt_tokens: Older utterances are dropped from a longer prompt.
        batch_size: The maximum batch size, or 0 to select it for the hardware.
        seed: For sampling.
        decoding: Decoding options, which apply to every request.

    Attributes:
        max_batch_size: The number of requests that `generate_completions` should get at most.
        extra_reply_characters: By how much a reply in a history may exceed the length limit.
    """

    def __init__(
        self,
        responder: Responder,
        max_prompt_tokens: int = DEFAULT_MAX_PROMPT_TOKENS,
        batch_size: int = 0,
        seed: int | None = None,
        **decoding: Any,
    ) -> None:
        self._responder, self._seed = responder, seed
        # A config or grammar that depended on the batch would cause recompilation.
        self._generation_config = responder.resolve_generation_config(
            num_return_sequences=1, **decoding
        )
        self.max_batch_size = batch_size or _LOOKUP_BATCH_SIZE
        self.extra_reply_characters = 0
        if responder.policy:  # Clients send its replies back, and stored answers have no limit.
            max_length = max(len(entry.answer) for entry in responder.policy.selector.entries)
            self.extra_reply_characters = _MAX_ANSWERS_PER_REPLY * max_length
        if responder.uses_model:
            self._prepare_decoding(max_prompt_tokens, batch_size)

    def warm_up(self) -> None:
        """Compiles every shape, so that no later request triggers compilation."""
        responder = self._responder
        if responder.retriever:
            responder.retriever.warm_up()
        if responder.policy:
            responder.policy.warm_up()
        if responder.uses_model:
            responder.generator.warm_up(self.shape_buckets, self._generation_config, self._grammar)

    def validate_request(self, request: CompletionRequest) -> None:
        """Raises PromptTooLongError if the last utterance alone is too long.

        It only tokenizes, and may be called from another thread while a batch is running.
        """
        if self._responder.policy:  # It gives the stored answer if the prompt does not fit.
            return
        turn = Turn(
            request.history[-1:], "a", source_location=_SOURCE_LOCATION, passage=Passage("", ("a",))
        )
        self._responder.model_spec.encode_prompts([turn])

    def generate_completions(
        self, requests: Sequence[CompletionRequest]
    ) -> Iterator[tuple[int, Completion]]:
        """Yields (request index, completion) as soon as each is finished."""
        responder = self._responder
        turns = [Turn(request.history, source_location=_SOURCE_LOCATION) for request in requests]
        if responder.policy:
            tokenizer = responder.policy.selector.encoder.tokenizer
            predictions = responder.apply_policy(
                turns, self._generation_config, self._generate_batches
            )
            for index, prediction in enumerate(predictions):
                yield index, _build_policy_completion(requests[index], prediction, tokenizer)
            return
        inputs = responder.prepare_inputs(turns)
        for batch in self._generate_batches([model_input.source for model_input in inputs]):
            for index, (sequence,) in batch:
                yield index, self._build_completion(requests[index], inputs[index], sequence)

    def _prepare_decoding(self, max_prompt_tokens: int, batch_size: int) -> None:
        responder = self._responder
        prompt, max_spans = responder.model_spec.prompt, 0
        if isinstance(prompt, PassagePrompt) and responder.retriever:
            max_prompt_tokens = min(max_prompt_tokens, prompt.source_tokens)
            max_spans = min(max(map(_count_spans, responder.retriever.snippets)), MAX_SPANS)
        model_spec = dataclasses.replace(responder.model_spec, prompt_token_limit=max_prompt_tokens)
        self._responder = responder.replace(model_spec=model_spec)
        self._grammar = prompt.build_grammar(
            model_spec.tokenizer, max_spans, self._generation_config.max_new_tokens
        )
        self.shape_buckets = responder.generator.make_shape_buckets(
            model_spec.max_prompt_tokens, self._generation_config, batch_size
        )
        self.max_batch_size = self.shape_buckets.max_batch_size

    def _generate_batches(
        self, sources: list[TokenizedSource]
    ) -> Iterator[list[tuple[int, GeneratedSequences]]]:
        return self._responder.generator.generate_batches(
            [source.ids for source in sources],
            self._generation_config,
            seed=self._seed,
            grammar=self._grammar,
            span_counts=[len(source.spans) for source in sources],
            shape_buckets=self.shape_buckets,
        )

    def _build_completion(
        self, request: CompletionRequest, model_input: ModelInput, sequence: GeneratedSequence
    ) -> Completion:
        """Applies `max_tokens` and `stop` after decoding, since each value would be compiled."""
        config, ids = self._generation_config, sequence.ids
        has_bos, has_eos = ids[0] == config.forced_bos_token_id, ids[-1] in config.eos_token_ids
        content_ids = ids[has_bos : len(ids) - has_eos]
        kept_ids = content_ids[: request.max_tokens]
        generated = self._responder.parse_output(model_input, sequence._replace(ids=kept_ids))
        prediction = self._responder.apply_abstention(generated)
        has_abstained = bool(model_input.refusal) or prediction is not generated
        is_truncated = not has_abstained and (
            has_reached_token_limit(sequence, config) or len(kept_ids) < len(content_ids)
        )
        reply = prediction.reply
        if is_truncated:  # Possibly inside a multi-byte character.
            reply = reply.rstrip("\N{REPLACEMENT CHARACTER}")
        prediction = dataclasses.replace(prediction, reply=reply)
        completion = Completion(
            prediction, len(model_input.source.ids), len(kept_ids), is_truncated
        )
        return _apply_stop_sequences(completion, request.stop)


def _build_policy_completion(
    request: CompletionRequest, prediction: Prediction, tokenizer: Tokenizer
) -> Completion:
    """Counts tokens with the selector's `tokenizer`, the only one that every policy has."""
    *history_lengths, reply_length = map(
        len, tokenizer.tokenize([*request.history, prediction.reply])
    )
    is_truncated = False
    if request.max_tokens and reply_length > request.max_tokens:
        reply = _truncate_text(prediction.reply, request.max_tokens, tokenizer)
        prediction = dataclasses.replace(prediction, reply=reply)
        reply_length, is_truncated = request.max_tokens, True
    completion = Completion(prediction, sum(history_lengths), reply_length, is_truncated)
    return _apply_stop_sequences(completion, request.stop)


def _truncate_text(text: str, max_tokens: int, tokenizer: Tokenizer) -> str:
    """Returns a prefix of `text`, which has over `max_tokens` tokens, that has at most that many.

    Decoding a prefix of the ids would lose letter case, whitespace and unknown characters.
    """

    def count_fitting_prefixes(end_offsets: Sequence[int]) -> int:
        return bisect.bisect_right(
            end_offsets, max_tokens, key=lambda end: len(tokenizer.tokenize_phrase(text[:end]))
        )

    # Whole words first, since a part of a word can have more tokens than the word.
    word_ends = [0, *(match.end() for match in re.finditer(r"\S+", text)), len(text)]
    word_count = max(count_fitting_prefixes(word_ends), 1)
    start, end = word_ends[word_count - 1 : word_count + 1]
    return text[: start + count_fitting_prefixes(range(start + 1, end))].rstrip()


def _apply_stop_sequences(completion: Completion, stop_sequences: Sequence[str]) -> Completion:
    reply = completion.prediction.reply
    if not (offsets := [reply.index(stop) for stop in stop_sequences if stop and stop in reply]):
        return completion
    prediction = dataclasses.replace(completion.prediction, reply=reply[: min(offsets)])
    return completion._replace(prediction=prediction, is_truncated=False)


def _count_spans(snippet: Snippet) -> int:
    return len((snippet.passage or split_into_passage(snippet.answer)).spans)
