"""Decides, for a resolved request, whether to answer, to ask what is meant, or to decline."""

import dataclasses
from collections.abc import Mapping, Sequence

from ra2fd_jax.answering.near_misses import is_counterpart, is_near_miss
from ra2fd_jax.answering.resolution.dialogue import Scope
from ra2fd_jax.answering.resolution.resolver import Query, Request
from ra2fd_jax.answering.resolution.small_talk import SmallTalk, classify_small_talk
from ra2fd_jax.answering.topic_words import (
    discount_unrelated_entry,
    lacks_distinction,
    substitute_synonyms,
)
from ra2fd_jax.answering.word_lists import extract_content_stems, list_words, make_word_set
from ra2fd_jax.selection.entries import FaqEntry
from ra2fd_jax.selection.lexical import normalize_question
from ra2fd_jax.selection.question_encoder import Encoding
from ra2fd_jax.selection.selector import Candidate, EntrySelector, Selection

# Margins are differences in `Candidate.score`.
_CLARIFICATION_MARGIN = 0.05
_NEAR_MISS_MARGIN = 0.1
_SAME_TOPIC_MARGIN = 0.2
_MAX_ENTRY_OPTIONS = 3
_MIN_CLARIFICATION_COVERAGE = 0.7
_MAX_UNANSWERED_COVERAGE = 0.3  # Above it, a second question may be a rewording of the first.
_MIN_CONTEXT_SCORE = 0.25  # Of a question, for an entry that its surrounding statements select.
_MIN_SMALL_TALK_SCORE = 0.75
_MAX_CHECKED_QUESTIONS = 8
# For a question to be answered although the turn as a whole, with its statements, selects nothing.
_MIN_ISOLATED_CONFIDENCE = 0.85
_PRONOUNS = make_word_set("it that this them these those him her he she one")
_OPEN_QUESTION_WORDS = make_word_set("what how why when where way alternative solution")


@dataclasses.dataclass(frozen=True)
class Decision:
    """The result for one question. It is declined if it has no `entry` and no `options`.

    Attributes:
        entry: The answer.
        options: The entries to ask about.
        asks_entity: Whether `options` are the same question for several entities.
        question: The text that was looked up.
        is_near_miss: Whether the best entry is on the topic, but does not give what is asked.
    """

    selection: Selection
    entry: FaqEntry | None = None
    options: tuple[FaqEntry, ...] = ()
    asks_entity: bool = False
    question: str = ""
    is_near_miss: bool = False

    def get_score(self, entry: FaqEntry) -> float:
        """Returns the score of `entry` for the question, or 0 if it is not a candidate."""
        return next((c.score for c in self.selection.candidates if c.entry is entry), 0.0)


DECLINED = Decision(Selection(()))


class Decider:
    """Decides with `selector`. A general entry is one without an entity."""

    def __init__(self, selector: EntrySelector) -> None:
        self._selector = selector
        self._has_general_entries = not all(entry.entity for entry in selector.entries)

    def decide(self, requests: Sequence[Request]) -> list[list[Decision]]:
        """Returns, for each request, one decision or one for each of its separate questions."""
        queries = list(dict.fromkeys(query for request in requests for query in request.queries))
        encodings = self._selector.encode([query.text for query in queries])
        decisions = {
            query: self._decide_query(encoding, query.scope)
            for query, encoding in zip(queries, encodings, strict=True)
        }
        rewordings = {
            query: rewording
            for query, decision in decisions.items()
            if not (decision.entry or decision.options or decision.is_near_miss)
            if (rewording := substitute_synonyms(query.text, decision.selection)) != query.text
        }
        encodings = self._selector.encode(list(rewordings.values()))
        for query, encoding in zip(rewordings, encodings, strict=True):
            decision = self._decide_query(encoding, query.scope)
            if decision.entry and not is_near_miss(query.text, decision.entry):
                decisions[query] = dataclasses.replace(decision, question=query.text)
        return [_combine_decisions(request, decisions) for request in requests]

    def _decide_query(self, question: Encoding, scope: Scope) -> Decision:
        if scope.is_unknown:
            return self._judge(question, [""]) if scope.is_carried else DECLINED
        if len(scope.entities) == 1:
            return self._decide_for_entity(question, scope.entities[0])
        decision = self._judge(question, [*scope.entities, ""] if scope.entities else None)
        return self._require_entity(decision, scope)

    def _decide_for_entity(self, question: Encoding, entity: str) -> Decision:
        specific = self._judge(question, [entity])
        if not self._has_general_entries:
            return specific
        combined = self._judge(question, [entity, ""])
        best = combined.selection.candidates[0]
        if best.entry.entity:
            return specific
        # An entry without an entity can be about a domain, such as trains in an FAQ of hotels.
        domain_stems = extract_content_stems(best.entry.snippet.domain)
        entity_domain = specific.selection.candidates[0].entry.snippet.domain
        if domain_stems and best.entry.snippet.domain != entity_domain:
            if domain_stems <= extract_content_stems(question.text):
                return self._judge(question, [""])
            if entity_domain and domain_stems <= extract_content_stems(best.entry.snippet.question):
                return specific
        if specific.entry and specific.get_score(specific.entry) > best.score - _SAME_TOPIC_MARGIN:
            return specific
        return combined

    def _require_entity(self, decision: Decision, scope: Scope) -> Decision:
        """Asks for the entity, unless the answer is general or only one entity has the topic."""
        selection = decision.selection
        if not any(candidate.entry.entity for candidate in selection.candidates[:1]):
            return decision
        close = _list_close_candidates(selection.candidates, _SAME_TOPIC_MARGIN)
        entries: dict[str, FaqEntry] = {}
        for candidate in close:
            if candidate.entry.entity and not is_near_miss(decision.question, candidate.entry):
                entries.setdefault(candidate.entry.entity, candidate.entry)
        if len(entries) <= 1 and not scope.entities and not scope.is_carried:
            return decision
        is_covered = selection.coverage >= self._selector.threshold
        options = tuple(entries[name] for name in sorted(entries)) if is_covered else ()
        return dataclasses.replace(decision, entry=None, options=options, asks_entity=True)

    def _judge(self, question: Encoding, entities: Sequence[str] | None) -> Decision:
        """Selects among the entries of `entities`, and applies the threshold and the guards."""
        text, threshold = question.text, self._selector.threshold
        selection = discount_unrelated_entry(text, self._selector.select(question, entities))
        decision = Decision(selection, question=text)
        if not selection.candidates or selection.coverage < threshold:
            return decision
        best, *rivals = _list_close_candidates(selection.candidates, _NEAR_MISS_MARGIN)
        if is_near_miss(text, best.entry):
            options = [c for c in rivals if is_counterpart(text, best.entry, c.entry)]
            if len(options) != 1:
                selection = selection._replace(confidence=0.0, coverage=0.0)
                return Decision(selection, question=text, is_near_miss=True)
        elif selection.confidence >= threshold:
            variants = [c.entry for c in rivals if lacks_distinction(text, best.entry, c.entry)]
            if variants and selection.confidence < 1:
                return dataclasses.replace(
                    decision, options=(best.entry, *variants)[:_MAX_ENTRY_OPTIONS]
                )
            return dataclasses.replace(decision, entry=best.entry)
        else:
            options = [best, *(c for c in rivals if not is_counterpart(text, c.entry, best.entry))]
        if rivals and len(options) == 1:  # Its only rivals are its opposites.
            selection = selection._replace(confidence=selection.coverage)
            return Decision(selection, options[0].entry, question=text)
        options = _list_close_candidates(options, _CLARIFICATION_MARGIN)
        if (
            1 < len(options) <= _MAX_ENTRY_OPTIONS
            and selection.coverage >= _MIN_CLARIFICATION_COVERAGE
        ):
            return dataclasses.replace(decision, options=tuple(c.entry for c in options))
        return decision


def has_distinct_questions(entries: Sequence[FaqEntry]) -> bool:
    """Returns False if a user could not choose between two of `entries` by their questions."""
    return len({normalize_question(entry.search_questions[0]) for entry in entries}) == len(entries)


def _combine_decisions(request: Request, decisions: Mapping[Query, Decision]) -> list[Decision]:
    parts = [decisions[query] for query in request.questions]
    if request.whole is None:
        return parts or [DECLINED]
    whole = decisions[request.whole]
    if request.small_talk and request.is_pleasantry:
        return [_keep_small_talk_entry(whole, request.small_talk)]
    if len(parts) == 1:
        return [_combine_with_context(parts[0], whole)]
    return _separate_questions(parts, whole, request.is_list) or [whole]


def _list_close_candidates(candidates: Sequence[Candidate], margin: float) -> list[Candidate]:
    return [c for c in candidates if c.score >= candidates[0].score - margin]


def _keep_small_talk_entry(decision: Decision, kind: SmallTalk) -> Decision:
    """Declines, unless the FAQ has an entry for this `kind` of message."""
    if decision.entry and decision.get_score(decision.entry) >= _MIN_SMALL_TALK_SCORE:
        return decision
    for candidate in () if decision.asks_entity else decision.selection.candidates:
        if kind in map(
            classify_small_talk, candidate.entry.search_questions[:_MAX_CHECKED_QUESTIONS]
        ):
            return Decision(decision.selection, candidate.entry, question=decision.question)
    return decision if kind == "handoff" and decision.entry else DECLINED


def _combine_with_context(question: Decision, whole: Decision) -> Decision:
    """The statements around a question may refine it, but must not replace its topic."""
    words = list_words(question.question)
    # With an entity in scope, a pronoun usually stands for it.
    has_entity = any(candidate.entry.entity for candidate in question.selection.candidates)
    if not has_entity and not _PRONOUNS.isdisjoint(words):
        return whole
    if question.entry:
        best_score = question.get_score(question.entry)
        if whole.entry and question.get_score(whole.entry) > best_score - _SAME_TOPIC_MARGIN:
            return whole
        is_certain = has_entity or question.selection.confidence >= _MIN_ISOLATED_CONFIDENCE
        return question if is_certain else whole
    if not whole.entry:
        return question if question.options else whole
    depends_on_context = not (_PRONOUNS - {"it"} | _OPEN_QUESTION_WORDS).isdisjoint(words)
    is_related = depends_on_context or question.get_score(whole.entry) >= _MIN_CONTEXT_SCORE
    return whole if is_related else question


def _separate_questions(parts: list[Decision], whole: Decision, is_list: bool) -> list[Decision]:
    """Returns the decisions for the questions of one turn, or [] if they are one question."""
    answered = list({id(part.entry): part for part in parts if part.entry}.values())
    entries = [part.entry for part in answered if part.entry]
    if not entries:
        return []
    part_stems = [extract_content_stems(part.question) for part in parts]
    distinct_stems = [stems - set.intersection(*part_stems) for stems in part_stems]
    if is_list and whole.entry:  # As in "terms and conditions".
        whole_stems = extract_content_stems(" ".join(whole.entry.search_questions))
        if all(stems & whole_stems for stems in distinct_stems):
            return []
    entry_stems = extract_content_stems(" ".join([*entries[0].search_questions, entries[0].answer]))

    def is_open_question(part: Decision, stems: set[str]) -> bool:
        if part.options:
            return not any(entry in part.options for entry in entries)
        is_uncovered = part.selection.coverage <= _MAX_UNANSWERED_COVERAGE
        return not part.entry and is_uncovered and stems.isdisjoint(entry_stems)

    separate = [
        part
        for part, stems in zip(parts, distinct_stems, strict=True)
        if any(part is other for other in answered) or is_open_question(part, stems)
    ]
    return separate if len(separate) > 1 else [_combine_with_context(answered[0], whole)]
