"""`AnswerPolicy`, through which every interface answers from an FAQ."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from ra2fd_jax.answering import verification
from ra2fd_jax.answering.clarification import MAX_OPTIONS, format_clarification
from ra2fd_jax.answering.decision import Decider, Decision, has_distinct_questions
from ra2fd_jax.answering.policy_config import PolicyReplies
from ra2fd_jax.answering.resolution.resolver import Request, Resolver
from ra2fd_jax.data.records import Prediction
from ra2fd_jax.selection.entries import FaqEntry
from ra2fd_jax.selection.selector import EntrySelector

# Takes indices into the histories, and returns the student's reply to each of those.
GenerateReplies = Callable[[list[int]], Sequence[str]]


@dataclasses.dataclass(frozen=True)
class AnswerPolicy:
    """Resolves, selects, decides and verifies.

    Attributes:
        selector: Finds the entry, and holds the FAQ and the confidence threshold.
        replies: What is said in place of an answer.
        uses_student: Whether a student's verified wording may replace the stored answer.
    """

    selector: EntrySelector
    replies: PolicyReplies = dataclasses.field(default_factory=PolicyReplies)
    uses_student: bool = False

    def answer(
        self, histories: Sequence[Sequence[str]], generate_replies: GenerateReplies | None = None
    ) -> list[Prediction]:
        """Returns a prediction with an `outcome` for each history.

        Only the last 64 utterances of a history are read, and the first 8,000 characters of each,
        up to 32,000 in all. `generate_replies` is called at most once, and only if `uses_student`
        is set.
        """
        requests = [self._resolver.resolve(history) for history in histories]
        decisions = self._decider.decide(requests)
        predictions = [*map(self._build_prediction, requests, decisions)]
        if not self.uses_student or generate_replies is None:
            return predictions
        entries = {
            index: entry
            for index, (first, *others) in enumerate(decisions)
            if (entry := first.entry) and not others and verification.can_reproduce(entry.answer)
        }
        replies = generate_replies(list(entries)) if entries else ()
        for (index, entry), reply in zip(entries.items(), replies, strict=True):
            if verification.verify_reply(reply, entry.snippet, decisions[index][0].question):
                predictions[index] = dataclasses.replace(
                    predictions[index], reply=reply.strip(), outcome="generated"
                )
        return predictions

    def warm_up(self) -> None:
        """Builds the word indexes, and compiles every shape that `answer` can need."""
        self.selector.encoder.warm_up()
        self.answer([[self.selector.entries[0].search_questions[0]]])

    @functools.cached_property
    def _resolver(self) -> Resolver:
        return Resolver(self.selector, self.replies.clarification)

    @functools.cached_property
    def _decider(self) -> Decider:
        return Decider(self.selector)

    def _build_prediction(self, request: Request, decisions: list[Decision]) -> Prediction:
        confidence = min(decision.selection.confidence for decision in decisions)
        if any(decision.options for decision in decisions):
            return self._build_clarification(decisions, confidence)
        entries = [decision.entry for decision in decisions]
        if any(entries):
            confidence = min(item.selection.confidence for item in decisions if item.entry)
            return self._build_answer(entries, confidence)
        if request.small_talk and (reply := getattr(self.replies, request.small_talk)):
            return Prediction(reply, retrieved=(), outcome="small_talk")
        return Prediction(
            self.replies.refusal, retrieved=(), confidence=confidence, outcome="declined"
        )

    def _build_answer(self, entries: Sequence[FaqEntry | None], confidence: float) -> Prediction:
        """Gives one paragraph for each of `entries`, in which None is an unanswered question."""
        answered = [entry for entry in entries if entry]
        needs_names = len({entry.entity for entry in answered} - {""}) > 1
        paragraphs = (
            self.replies.refusal
            if entry is None
            else f"{entry.entity}: {entry.answer}"
            if needs_names and entry.entity
            else entry.answer
            for entry in entries
        )
        return Prediction(
            "\n\n".join(dict.fromkeys(paragraphs)),
            retrieved=tuple(dict.fromkeys(entry.snippet for entry in answered)),
            confidence=confidence,
            outcome="stored",
        )

    def _build_clarification(self, decisions: list[Decision], confidence: float) -> Prediction:
        """Asks for the entity if a question lacks it, and otherwise lists every question."""
        unresolved = next((item for item in decisions if item.options and item.asks_entity), None)
        if unresolved:
            entries = list(unresolved.options)
            options = [entry.entity for entry in entries]
        else:
            groups = (item.options or [item.entry] for item in decisions)
            entries = list({id(e): e for group in groups for e in group if e}.values())[
                :MAX_OPTIONS
            ]
            if not has_distinct_questions(entries):
                return self._build_answer(entries, confidence)
            options = [entry.snippet.question or entry.search_questions[0] for entry in entries]
        return Prediction(
            format_clarification(self.replies.clarification, options),
            retrieved=tuple(entry.snippet for entry in entries),
            confidence=confidence,
            outcome="clarification",
        )
