"""RA2FD's prompt format: the dialogue history, preceded by the knowledge for a teacher."""

import dataclasses
import itertools
from collections.abc import Sequence

from ra2fd_jax.data.records import Prediction, TokenizedSource, Turn
from ra2fd_jax.errors import InputError, PromptTooLongError
from ra2fd_jax.preprocessing.causal_tokenizer import CausalTokenizer
from ra2fd_jax.preprocessing.tokenizer import Tokenizer, validate_text_length

MAX_PROMPT_OVERHEAD_TOKENS = 64  # What any prompt adds to its knowledge and last utterance.
RESERVED_TOKENS = 4  # For BOS and EOS, and because the first word has no leading space.


@dataclasses.dataclass(frozen=True)
class Prompt:
    """`Knowledge: ... User: ... Agent: ... User: ...`, with the oldest utterance first.

    A decoder-only model's prompt ends with `system_mark`. If the model has a chat template, that
    formats the utterances instead, and the marked knowledge precedes the last one.

    Attributes:
        uses_knowledge: Whether the prompt includes the turn's knowledge, as a teacher's does.
        history_tokens: The maximum length of the utterances. The last one is always included.
        knowledge_mark: The label before the knowledge.
        user_mark: The label before each of the user's utterances.
        system_mark: The label before each of the agent's utterances.
    """

    uses_knowledge: bool = False
    history_tokens: int = 256
    knowledge_mark: str = "Knowledge:"
    user_mark: str = "User:"
    system_mark: str = "Agent:"

    @property
    def input_fields(self) -> tuple[str, ...]:
        """The keys of a JSON Lines turn that the prompt is built from."""
        return ("history", "knowledge") if self.uses_knowledge else ("history",)

    def format_turns(
        self, turns: Sequence[Turn], tokenizer: Tokenizer, max_length: int
    ) -> list[str]:
        """Returns the text of each prompt.

        Truncation drops the oldest utterances, and never the knowledge or the last utterance.

        Raises:
            InputError: If required knowledge is empty, or a text is over the character limit.
        """
        chat_tokenizer = _get_chat_tokenizer(tokenizer)
        reply_marks = [self.system_mark] if isinstance(tokenizer, CausalTokenizer) else []
        if chat_tokenizer:
            speaker_marks = "", ""
            prompt_overhead, utterance_overhead = chat_tokenizer.measure_chat_overhead()
        else:
            speaker_marks = f"{self.user_mark} ", f"{self.system_mark} "
            prompt_overhead, utterance_overhead = sum(map(len, tokenizer.tokenize(reply_marks))), 0
        marked_turns = [self._mark_texts(turn, speaker_marks) for turn in turns]
        # With a leading space, as each text has inside a prompt.
        ids_by_text = tokenizer.tokenize_unique(
            f" {text}" for knowledge, history in marked_turns for text in knowledge + history
        )
        lengths = {text[1:]: len(ids) for text, ids in ids_by_text.items()}
        prompts = []
        for knowledge, (query, *history) in marked_turns:
            knowledge_length = sum(lengths[text] for text in knowledge)
            token_budget = max_length - RESERVED_TOKENS - prompt_overhead - knowledge_length
            token_budget = min(token_budget, self.history_tokens) - lengths[query]
            totals = itertools.accumulate(lengths[text] + utterance_overhead for text in history)
            history = history[: sum(total <= token_budget for total in totals)][::-1]
            if chat_tokenizer:
                history = history[len(history) % 2 :]  # Chat templates start with the user.
                last_message = "\n\n".join([*knowledge, query])
                prompts.append(chat_tokenizer.format_chat([*history, last_message]))
            else:
                prompts.append(" ".join([*knowledge, *history, query, *reply_marks]))
        return prompts

    def encode_turns(
        self, turns: Sequence[Turn], tokenizer: Tokenizer, max_length: int
    ) -> list[TokenizedSource]:
        """Tokenizes `format_turns`. Raises PromptTooLongError if one is over `max_length`."""
        chat_tokenizer = _get_chat_tokenizer(tokenizer)
        encode = chat_tokenizer.encode_with_special_tokens if chat_tokenizer else tokenizer.encode
        sources = encode(self.format_turns(turns, tokenizer, max_length))
        for turn, ids in zip(turns, sources, strict=True):
            if len(ids) > max_length:
                cause = "last utterance takes"
                if self.uses_knowledge:
                    cause = "knowledge and last utterance take"
                raise PromptTooLongError(
                    f"{turn.source_location}: the {cause} {len(ids)} tokens; "
                    f"the model reads at most {max_length}."
                )
        return list(map(TokenizedSource, sources))

    def encode_target_prefix(self, turn: Turn, tokenizer: Tokenizer) -> list[int]:
        """Returns no ids: unlike a PassagePrompt's, the target is the reply alone."""
        return []

    def build_grammar(self, tokenizer: Tokenizer, max_spans: int, max_new_tokens: int) -> None:
        """Returns None: without a prefix, decoding is unconstrained."""

    def parse_output(
        self, text: str, turn: Turn, source: TokenizedSource, tokenizer: Tokenizer
    ) -> Prediction:
        """Returns the generated `text` as the reply."""
        return Prediction(text.strip())

    def _mark_texts(
        self, turn: Turn, speaker_marks: tuple[str, str]
    ) -> tuple[list[str], list[str]]:
        """Returns the marked knowledge (one text or none), and the utterances, newest first."""
        knowledge = []
        if self.uses_knowledge:
            if not turn.knowledge.strip():
                raise InputError(
                    f"{turn.source_location}: this model is a teacher, and needs knowledge."
                )
            knowledge = [f"{self.knowledge_mark} {turn.knowledge.strip()}"]
        # An utterance has at least one token, so older ones cannot fit.
        utterances = turn.history[::-1][: self.history_tokens]
        history = [speaker_marks[index % 2] + text.strip() for index, text in enumerate(utterances)]
        validate_text_length(knowledge + history, turn.source_location)
        return knowledge, history


def _get_chat_tokenizer(tokenizer: Tokenizer) -> CausalTokenizer | None:
    """Returns `tokenizer` if it has a chat template."""
    if isinstance(tokenizer, CausalTokenizer) and tokenizer.has_chat_template:
        return tokenizer
    return None
