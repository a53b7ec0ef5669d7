"""Resolves a history into what is asked, and about which entity."""

import bisect
import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from ra2fd_jax.answering import clarification
from ra2fd_jax.answering.resolution import question_extraction
from ra2fd_jax.answering.resolution.dialogue import Dialogue, Scope, keep_highest_kind
from ra2fd_jax.answering.resolution.name_finder import Name, NameFinder
from ra2fd_jax.answering.resolution.question_extraction import MAX_QUESTIONS, NAME_MASK, Clause
from ra2fd_jax.answering.resolution.small_talk import (
    SmallTalk,
    classify_leading_phrase,
    classify_small_talk,
)
from ra2fd_jax.answering.resolution.vocabulary import Vocabulary
from ra2fd_jax.data.entities import Entities, contains_name
from ra2fd_jax.selection.entity_slots import ENTITY_SLOT
from ra2fd_jax.selection.entries import remove_entity_name
from ra2fd_jax.selection.lexical import normalize_question
from ra2fd_jax.selection.selector import EntrySelector

MAX_UTTERANCES = 64  # Older ones are ignored.
MAX_UTTERANCE_CHARACTERS = 8000  # Later ones are ignored.
MAX_HISTORY_CHARACTERS = 32_000  # Of the newest utterances, not counting the policy's replies.

_MASK_PATTERN = re.compile(f"{NAME_MASK}+")
_NAME_LIST_PATTERN = re.compile(
    rf"(?<!{NAME_MASK}){NAME_MASK}++(?:,? (?:and|or|&) |, )(?:(?:at|in|on) )?(?:the )?"
    rf"(?={NAME_MASK})",
    re.IGNORECASE,
)
_OPTION_SEPARATOR = "\n"  # `_normalize_text` removes it from what the user typed.


class Query(NamedTuple):
    text: str  # Without the entity's name.
    scope: Scope


@dataclasses.dataclass(frozen=True)
class Request:
    """The readings of a user's turn.

    Attributes:
        whole: The turn as one question. None if it has no question to look up.
        questions: Its separate questions, unless they add nothing to `whole`.
        is_list: Whether `questions` come from a phrase such as "A and B", which may be one topic.
        small_talk: The reply to give in place of the refusal.
        is_pleasantry: Whether the turn is nothing but small talk.
    """

    whole: Query | None
    questions: tuple[Query, ...] = ()
    is_list: bool = False
    small_talk: SmallTalk | None = None
    is_pleasantry: bool = False

    @property
    def queries(self) -> tuple[Query, ...]:
        return (self.whole, *self.questions) if self.whole else self.questions


class _Utterance(NamedTuple):
    text: str
    names: list[Name]  # Without the negated ones.
    negated_entities: set[str]
    clauses: list[Clause]  # With `NAME_MASK` in place of the names.


class Resolver:
    """Resolves histories for the FAQ of `selector`. `prompt` starts a clarifying question."""

    def __init__(self, selector: EntrySelector, prompt: str) -> None:
        entries, self._prompt = selector.entries, prompt
        self._domains = {entry.entity: entry.snippet.domain for entry in entries if entry.entity}
        texts = {text for e in entries for text in (*e.search_questions, e.search_answer)}
        tokenize = selector.encoder.tokenizer.tokenize_phrase
        self._vocabulary = Vocabulary(texts, self._domains, tokenize)
        snippets = [snippet for entry in entries for snippet in entry.snippets]
        self._entities = Entities(snippets if self._domains else ())
        self._name_finder = (
            NameFinder(entries, self._entities, self._vocabulary) if self._domains else None
        )
        self._answers = {_normalize_text(entry.answer) for entry in entries if self._domains}
        self._entities_by_question = collections.defaultdict(set)
        for entry in entries:
            for question in entry.search_questions:
                self._entities_by_question[normalize_question(question)].add(entry.entity)

    def resolve(self, history: Sequence[str]) -> Request:
        """`history` is oldest first, its speakers alternate, and it ends with the user."""
        texts = self._apply_choices(history)  # Newest first, so even indices are the user's.
        if not texts or not any(map(str.isalnum, texts[0])):
            return Request(None)
        if _OPTION_SEPARATOR in texts[0]:
            options = texts[0].split(_OPTION_SEPARATOR)
            requests = (self._resolve_texts([option, *texts[1:]]) for option in options)
            return Request(None, tuple(request.whole for request in requests if request.whole))
        return self._resolve_texts(texts)

    def _apply_choices(self, history: Sequence[str]) -> list[str]:
        """Replaces each choice by its options, and blanks the replies that the policy gave."""
        texts = [_normalize_text(text) for text in history[: -MAX_UTTERANCES - 1 : -1]]
        for index in range(1, len(texts), 2):
            if texts[index] in self._answers:  # Its names are not the subject of the dialogue.
                texts[index] = ""
            elif options := clarification.parse_options(self._prompt, texts[index]):
                texts[index] = ""
                if (choice := clarification.parse_choice(texts[index - 1], options)) is not None:
                    texts[index - 1] = _OPTION_SEPARATOR.join(choice)
        total_lengths = list(itertools.accumulate(map(len, texts)))
        return texts[: bisect.bisect_right(total_lengths, MAX_HISTORY_CHARACTERS)]

    def _resolve_texts(self, texts: list[str]) -> Request:
        utterance = self._parse_utterance(texts[0])
        dialogue = Dialogue(texts, self._find_names, self._domains, utterance.negated_entities)
        scope = dialogue.resolve_names(utterance.names)
        if exact_query := self._find_exact_query(texts[0], scope, dialogue):
            return Request(exact_query)
        if small_talk := classify_small_talk(utterance.text):
            return Request(Query(utterance.text, scope), small_talk=small_talk, is_pleasantry=True)
        if (utterance.names or utterance.negated_entities) and not _has_topic(utterance):
            return self._resolve_follow_up(utterance, dialogue, scope)
        if question_extraction.asks_for_earlier_price(utterance.text) and (
            earlier := self._find_earlier_question(dialogue)
        ):
            text = " ".join(clause.text for clause in [*earlier.clauses, *utterance.clauses])
            return Request(Query(self._remove_names(text, scope), scope))
        request = self._build_request(utterance, dialogue)
        if any(clause.is_question for clause in utterance.clauses):
            return request
        return dataclasses.replace(request, small_talk=classify_leading_phrase(utterance.text))

    def _resolve_follow_up(
        self, utterance: _Utterance, dialogue: Dialogue, scope: Scope
    ) -> Request:
        """Applies the user's last question to the entity that `utterance` names."""
        if earlier := self._find_earlier_question(dialogue):
            request = self._build_request(earlier, dialogue, scope)
            return _repeat_for_listed_names(request, utterance, dialogue)
        request = self._build_request(utterance, dialogue)
        if any(clause.is_question for clause in utterance.clauses) or scope.is_unknown:
            return request
        return dataclasses.replace(request, small_talk="greeting", is_pleasantry=True)

    def _find_earlier_question(self, dialogue: Dialogue) -> _Utterance | None:
        utterances = map(self._parse_utterance, dialogue.texts[2::2])
        return next(
            (u for u in utterances if _has_topic(u) and not classify_small_talk(u.text)), None
        )

    def _build_request(
        self, utterance: _Utterance, dialogue: Dialogue, new_scope: Scope | None = None
    ) -> Request:
        """`new_scope` overrides the names in `utterance`."""

        def build_query(text: str, clauses: Sequence[Clause]) -> Query:
            names = [n for n in utterance.names if any(c.start <= n.start < c.end for c in clauses)]
            if not names and clauses:  # The nearest name before the clause, or else after it.
                earlier = [name for name in utterance.names if name.start < clauses[0].start]
                names = earlier[-1:] or utterance.names
            scope = new_scope or dialogue.resolve_names(names)
            return Query(self._remove_names(text, scope), scope)

        clauses = [c for c in utterance.clauses if question_extraction.has_topic(c.text)]
        questions = [clause for clause in clauses if clause.is_question][-MAX_QUESTIONS:]
        if not questions:  # As in "My card is lost. What can I do?"
            clauses = [
                c for c in utterance.clauses if c.is_question or c in clauses[:MAX_QUESTIONS]
            ]
        text = " ".join(clause.text for clause in clauses) or utterance.text
        whole = build_query(text, questions or clauses[-MAX_QUESTIONS:])
        request = Request(whole)
        if len(questions) == 1:
            phrases = question_extraction.split_coordination(questions[0].text)
            queries = tuple(build_query(phrase, questions) for phrase in phrases)
            request = Request(whole, queries, is_list=bool(queries))
        if len(clauses) > 1 and not request.is_list:
            request = Request(whole, tuple(build_query(q.text, [q]) for q in questions))
        last_clause = utterance.clauses[-1] if questions else None
        if last_clause and last_clause.is_question and last_clause not in questions:
            # As in "Does A have wifi? What about B?"
            queries = tuple(
                build_query(questions[-1].text, [c]) for c in (questions[-1], last_clause)
            )
            if queries[0] != queries[1]:
                return Request(None, queries)
        return request if new_scope else _repeat_for_listed_names(request, utterance, dialogue)

    def _parse_utterance(self, text: str) -> _Utterance:
        text = self._vocabulary.correct_spelling(text)
        names = self._name_finder.find_names(text) if self._name_finder else []
        negated_names = [name for name in names if name.is_negated]
        names = keep_highest_kind([name for name in names if not name.is_negated])
        characters = list(text)
        for name in [*negated_names, *names]:
            phrase = text[name.start : name.end]
            mask = (
                " " * len(phrase) if name.is_negated else NAME_MASK * len(phrase.removesuffix("'s"))
            )
            characters[name.start : name.start + len(mask)] = mask
        clauses = question_extraction.extract_clauses("".join(characters))
        negated_entities = {entity for name in negated_names for entity in name.entities}
        return _Utterance(text, names, negated_entities, clauses)

    def _find_names(self, text: str) -> list[Name]:
        """Returns the names in an earlier utterance, with the negated ones."""
        if not self._name_finder:
            return []
        return self._name_finder.find_names(self._vocabulary.correct_spelling(text))

    def _find_exact_query(self, text: str, scope: Scope, dialogue: Dialogue) -> Query | None:
        """A question of the FAQ is looked up as it is, even if it resembles filler or a list."""
        entities = self._entities_by_question.get(normalize_question(text), set())
        if entities:  # Any name in it is a part of the question, and not its subject.
            carried_scope = dialogue.resolve_names([])
            is_shared = "" in entities or not entities.isdisjoint(carried_scope.entities)
            if is_shared or not scope.entities:
                return Query(text, carried_scope._replace(is_carried=carried_scope.is_unknown))
        for entity in scope.entities[: clarification.MAX_OPTIONS]:
            question = remove_entity_name(text, entity, self._domains[entity], self._entities)
            if entity in self._entities_by_question.get(normalize_question(question), ()):
                is_named = contains_name(text, entity)
                return Query(question, Scope((entity,)) if is_named else scope)
        return None

    def _remove_names(self, text: str, scope: Scope) -> str:
        if not self._domains:
            return text
        template = _MASK_PATTERN.sub(ENTITY_SLOT, _NAME_LIST_PATTERN.sub("", text))
        entity = scope.entities[0] if scope.entities else ENTITY_SLOT  # Which matches no mention.
        return remove_entity_name(template, entity, self._domains.get(entity, ""), self._entities)


def _repeat_for_listed_names(
    request: Request, utterance: _Utterance, dialogue: Dialogue
) -> Request:
    """Turns a question about "A and B" into one for each."""
    is_listed = any(_NAME_LIST_PATTERN.search(clause.text) for clause in utterance.clauses)
    if not is_listed or not request.whole or len(utterance.names) > MAX_QUESTIONS:
        return request
    scopes = dict.fromkeys(dialogue.resolve_names([name]) for name in utterance.names)
    queries = request.questions or (request.whole,)
    return Request(None, tuple(q._replace(scope=scope) for scope in scopes for q in queries))


def _has_topic(utterance: _Utterance) -> bool:
    clauses = (clause for clause in utterance.clauses if not question_extraction.is_comment(clause))
    return any(question_extraction.has_topic(clause.text) for clause in clauses)


def _normalize_text(text: str) -> str:
    text = text[:MAX_UTTERANCE_CHARACTERS].replace("\u2019", "'").replace(NAME_MASK, " ")
    return " ".join(text.split())
