"""SARCAT's prompt format: a turn with the numbered spans of its passage."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ra2fd_jax.data.records import Prediction, TokenizedSource, Turn
from ra2fd_jax.errors import InputError, PromptTooLongError
from ra2fd_jax.preprocessing.grammar import Grammar, compile_grammar
from ra2fd_jax.preprocessing.span_prefix import SpanPrefix
from ra2fd_jax.preprocessing.tokenizer import (
    DIALOGUE_MARKER,
    QUERY_MARKER,
    SPAN_MARKER,
    Tokenizer,
    validate_text_length,
)
from ra2fd_jax.runtime.rounding import round_up_to_power_of_two

TARGET_FORMATS = ("reply", "spans_reply", "spans_act_reply")
MAX_SPANS = 256
_MIN_GRAMMAR_SPANS = 32  # Each grammar size is compiled, so short passages all use this one.

_build_span_grammar = functools.lru_cache(16)(SpanPrefix.build_grammar)


class _PromptTexts(NamedTuple):
    """The parts of a prompt, each with its leading space."""

    query: str  # The last utterance.
    title: str
    history: list[str]  # The earlier utterances, newest first.
    spans: list[str]

    def flatten(self) -> list[str]:
        return [self.query, self.title, *self.history, *self.spans]


@dataclasses.dataclass(frozen=True)
class PassagePrompt:
    """`<q> last utterance<d> agent: ... user: ... title:<sp> 1 span<sp> 2 span`.

    Attributes:
        target: One of `TARGET_FORMATS`: what the model generates.
        acts: The dialogue acts. "" is a prefix without an act.
        source_tokens: The maximum length of the prompt.
        history_tokens: The maximum length of the utterances, which are listed newest first.
    """

    target: str
    acts: tuple[str, ...] = ("",)
    source_tokens: int = 512
    history_tokens: int = 256

    uses_knowledge = True
    input_fields = ("history", "passage")

    def encode_turns(
        self, turns: Sequence[Turn], tokenizer: Tokenizer, max_length: int
    ) -> list[TokenizedSource]:
        """Tokenizes the prompts. Truncation drops the oldest utterances, and then the last spans.

        Raises:
            InputError: If a turn has no passage, or a text is over the character limit.
            PromptTooLongError: If the last utterance, the title and the first span do not fit.
        """
        prompts = [self._format_texts(turn) for turn in turns]
        ids_by_text = tokenizer.tokenize_unique(
            text for texts in prompts for text in texts.flatten()
        )
        max_length = min(self.source_tokens, max_length)
        return [
            self._build_source(turn, texts, ids_by_text, tokenizer, max_length)
            for turn, texts in zip(turns, prompts, strict=True)
        ]

    def encode_target_prefix(self, turn: Turn, tokenizer: Tokenizer) -> list[int]:
        """Returns the token ids that precede the reply in a training target."""
        if self.target == "reply":
            return []
        return SpanPrefix(tokenizer, self.acts).encode(turn.grounding, turn.act)

    def build_grammar(self, tokenizer: Tokenizer, max_spans: int, max_new_tokens: int) -> Grammar:
        """Returns the grammar that enforces the prefix, and bans markers from the reply."""
        if self.target == "reply":
            return compile_grammar([], lambda _: [], tokenizer.marker_ids)
        max_spans = round_up_to_power_of_two(max(_MIN_GRAMMAR_SPANS, max_spans))
        return _build_span_grammar(SpanPrefix(tokenizer, self.acts), max_spans, max_new_tokens)

    def parse_output(
        self, text: str, turn: Turn, source: TokenizedSource, tokenizer: Tokenizer
    ) -> Prediction:
        """Parses the generated `text`. Only spans that `source` includes can be its grounding."""
        assert turn.passage is not None
        included_spans = turn.passage.spans[: len(source.spans)]
        if self.target == "reply":
            prediction = Prediction(text.strip())
        else:
            prediction = SpanPrefix(tokenizer, self.acts).parse(text, included_spans)
        truncated_count = len(turn.passage.spans) - len(included_spans)
        return dataclasses.replace(prediction, unread_spans=truncated_count)

    def _format_texts(self, turn: Turn) -> _PromptTexts:
        if turn.passage is None or not turn.passage.spans:
            raise InputError(f"{turn.source_location}: this model needs a passage.")
        # An utterance has at least one token, so older ones cannot fit.
        query, *history = turn.history[::-1][: self.history_tokens]
        speakers = itertools.cycle(("agent", "user"))
        spans = enumerate(turn.passage.spans[:MAX_SPANS], 1)
        texts = _PromptTexts(
            query=f" {query.strip()}",
            title=f" {turn.passage.title}:" if turn.passage.title else "",
            history=[f" {next(speakers)}: {utterance.strip()}" for utterance in history],
            spans=[f" {number} {span.strip()}" for number, span in spans],
        )
        validate_text_length(texts.flatten(), turn.source_location)
        return texts

    def _build_source(
        self,
        turn: Turn,
        texts: _PromptTexts,
        ids_by_text: Mapping[str, list[int]],
        tokenizer: Tokenizer,
        max_length: int,
    ) -> TokenizedSource:
        query_marker, dialogue_marker, span_marker = map(
            tokenizer.get_marker_id, (QUERY_MARKER, DIALOGUE_MARKER, SPAN_MARKER)
        )
        query, title = ids_by_text[texts.query], ids_by_text[texts.title]
        history = [ids_by_text[text] for text in texts.history]
        spans = [[span_marker, *ids_by_text[text]] for text in texts.spans]
        ids = [*tokenizer.bos_ids, query_marker, *query, dialogue_marker]
        fixed_length = len(ids) + len(title) + len(tokenizer.eos_ids)
        token_budget = max_length - fixed_length
        if len(spans[0]) > token_budget:
            raise PromptTooLongError(
                f"{turn.source_location}: the last utterance, the title and the first span take "
                f"{fixed_length + len(spans[0])} tokens; the model reads at most {max_length}."
            )
        history_budget = min(token_budget - sum(map(len, spans)), self.history_tokens - len(query))
        ids += [*itertools.chain(*_take_within_budget(history, history_budget)), *title]
        span_ranges = []
        for span in _take_within_budget(spans, token_budget):
            span_ranges.append(range(len(ids), len(ids) + len(span)))
            ids += span
        return TokenizedSource([*ids, *tokenizer.eos_ids], tuple(span_ranges))


def _take_within_budget(sequences: list[list[int]], token_budget: int) -> list[list[int]]:
    """Returns the leading `sequences` whose total length is at most `token_budget`."""
    total_lengths = itertools.accumulate(map(len, sequences))
    return sequences[: sum(total_length <= token_budget for total_length in total_lengths)]
