"""SARCAT's span-act prefix (SAR), which precedes the reply: `<sp> 2, 3 respond solution: `."""

import dataclasses
import re
from collections.abc import Sequence

from ra2fd_jax.data.records import Prediction
from ra2fd_jax.errors import InputError
from ra2fd_jax.preprocessing.grammar import Grammar, Production, compile_grammar
from ra2fd_jax.preprocessing.tokenizer import SPAN_MARKER, Tokenizer

MAX_ACTS = 256
_NUMBERS_PATTERN = rf"(?P<numbers>\d+(?:\s*(?:,|{SPAN_MARKER})\s*\d+)*)?"
# After the marker and the numbers comes a listed act, up to three other words and a colon, or
# nothing. Both patterns are templates for `str.format(acts=...)`.
_MARKED_PREFIX_PATTERN = (
    rf"(?:\s*{SPAN_MARKER})+\s*{_NUMBERS_PATTERN}[\s,]*"
    r"(?:(?P<act>{acts})(?!\w)\s*:?|(?:[a-z_]+\b ?){{0,3}}:)?"
)
# Without the marker, only a listed act and its colon distinguish a prefix from the reply.
_UNMARKED_PREFIX_PATTERN = rf"\s*{_NUMBERS_PATTERN}\s*(?P<act>{{acts}})\s*:"


@dataclasses.dataclass(frozen=True)
class SpanPrefix:
    """Encodes, parses and constrains the prefix.

    Span numbers start at 1, and have the same tokens as in the source, so the model can copy them.
    """

    tokenizer: Tokenizer
    acts: tuple[str, ...]  # The dialogue acts. "" is a prefix without an act.

    def validate_acts(self) -> None:
        """Raises InputError if there are too many acts, or one changes in a round trip."""
        if len(self.acts) > MAX_ACTS:
            raise InputError(
                f"The data has {len(self.acts)} dialogue acts; the maximum is {MAX_ACTS}."
            )
        for act in self.acts:
            if ":" in act:
                raise InputError(
                    f"The dialogue act {act!r} contains a colon, which ends the prefix."
                )
            (text,) = self.tokenizer.decode([self.encode((1,), act)])
            parsed_act = self.parse(text, ("",)).act
            if parsed_act == (act if any(self.acts) else None):
                continue
            if parsed_act and _format_act(parsed_act) == _format_act(act):
                raise InputError(
                    f"The dialogue acts {act!r} and {parsed_act!r} are ambiguous, because the "
                    "prefix has a space for each underscore."
                )
            raise InputError(
                f"The dialogue act {act!r} cannot be parsed after tokenization: its prefix decodes "
                f"to {text!r}. Rename the act."
            )

    def encode(self, grounding: Sequence[int], act: str) -> list[int]:
        """Returns the prefix's token ids for the non-empty span numbers `grounding` and `act`."""
        ids = [self.tokenizer.get_marker_id(SPAN_MARKER), *self._encode_number(grounding[0])]
        for number in grounding[1:]:
            ids += self._encode_comma() + self._encode_number(number)
        return [*ids, *self._encode_act(act if any(self.acts) else "")]

    def parse(self, text: str, spans: Sequence[str]) -> Prediction:
        """Splits the generated `text` into the reply and a possibly malformed or absent prefix.

        Numbers that do not index `spans` are dropped. The prediction's `act` is "" if no listed act
        was generated, and None if there are no acts.
        """
        acts_by_text = {_format_act(act): act for act in self.acts if act}
        act_texts = sorted(acts_by_text, key=len, reverse=True)
        acts_pattern = "|".join(map(re.escape, act_texts)) or "(?!)"
        match = re.match(_MARKED_PREFIX_PATTERN.format(acts=acts_pattern), text)
        match = match or re.match(_UNMARKED_PREFIX_PATTERN.format(acts=acts_pattern), text)
        numbers = map(int, re.findall(r"\d{1,9}", match["numbers"] or "")) if match else ()
        grounding = tuple(sorted({number for number in numbers if 1 <= number <= len(spans)}))
        return Prediction(
            reply=text[match.end() if match else 0 :].strip(),
            act=acts_by_text.get(match["act"] if match else "", "") if acts_by_text else None,
            grounding=grounding,
            spans=tuple(spans[number - 1] for number in grounding),
        )

    def build_grammar(self, max_spans: int, max_new_tokens: int) -> Grammar:
        """Returns the grammar of prefixes with increasing span numbers up to `max_spans`.

        The list of numbers ends early enough to leave half of `max_new_tokens` for the reply.

        Raises:
            InputError: If `max_new_tokens` cannot hold a prefix with one number, and a reply.
        """
        number_ids = {number: self._encode_number(number) for number in range(1, max_spans + 1)}
        act_productions = [Production(self._encode_act(act)) for act in self.acts]
        start_ids = (*self.tokenizer.bos_ids, self.tokenizer.get_marker_id(SPAN_MARKER))
        max_act_length = max(len(production.tokens) for production in act_productions)
        max_tail_length = max(map(len, number_ids.values())) + max_act_length
        min_new_tokens = len(start_ids) + max_tail_length + 2  # One reply token, and EOS.
        if max_new_tokens < min_new_tokens:
            raise InputError(
                f"max_new_tokens must be at least {min_new_tokens}, not {max_new_tokens}, because "
                "it includes the span numbers and the dialogue act."
            )
        comma_ids = self._encode_comma()
        max_length = max_new_tokens // 2 - len(comma_ids) - max_tail_length

        def get_productions(previous_number: int) -> list[Production]:
            return act_productions + [
                Production(comma_ids + number_ids[number], number, number, max_length)
                for number in range(previous_number + 1, max_spans + 1)
            ]

        start_productions = (
            Production(start_ids + ids, next_symbol=number, min_span_count=number)
            for number, ids in number_ids.items()
        )
        return compile_grammar(start_productions, get_productions, self.tokenizer.marker_ids)

    def _encode_number(self, number: int) -> tuple[int, ...]:
        return self.tokenizer.tokenize_phrase(f" {number}")

    def _encode_comma(self) -> tuple[int, ...]:
        return self.tokenizer.tokenize_suffix(",")

    def _encode_act(self, act: str) -> tuple[int, ...]:
        """Includes the colon that ends the prefix."""
        act_ids = self.tokenizer.tokenize_phrase(f" {_format_act(act)}") if act else ()
        return act_ids + self.tokenizer.tokenize_suffix(":")


def _format_act(act: str) -> str:
    return act.replace("_", " ")
