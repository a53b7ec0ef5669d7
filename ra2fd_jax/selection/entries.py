"""Groups the rows of an FAQ into entries: one answer with all of its questions."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ra2fd_jax.data.entities import Entities
from ra2fd_jax.data.entry_groups import group_snippets
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.selection.entity_slots import (
    neutralize_slot,
    remove_attributive_slot,
    replace_entity_with_slot,
    replace_generic_nouns_with_slot,
)


class ScopedQuestion(NamedTuple):
    text: str  # Without the name of `entity`.
    entity: str  # "" if the question names none.


@dataclasses.dataclass(frozen=True)
class FaqEntry:
    """An answer, and the texts by which it is found. Those do not name the entry's entity.

    Attributes:
        snippets: The FAQ rows that have this answer and entity, in file order.
        search_questions: The distinct questions of `snippets`, then any further ones.
        search_answer: The answer.
    """

    snippets: tuple[Snippet, ...]
    search_questions: tuple[str, ...]
    search_answer: str

    @property
    def snippet(self) -> Snippet:
        """The row that represents the entry in a prediction: the first with a URL, or the first."""
        return next((snippet for snippet in self.snippets if snippet.url), self.snippets[0])

    @property
    def entity(self) -> str:
        return self.snippets[0].entity

    @property
    def answer(self) -> str:
        return self.snippets[0].answer


def group_entries(
    snippets: Sequence[Snippet], extra_questions: Mapping[str, Sequence[str]] | None = None
) -> list[FaqEntry]:
    """Merges the `snippets` that have the same entity and answer.

    `extra_questions` maps a snippet id to further questions, such as those in chat logs.
    """
    entities = Entities(snippets)
    return [
        _build_entry(group, extra_questions or {}, entities) for group in group_snippets(snippets)
    ]


def remove_entity_name(text: str, entity: str, domain: str, entities: Entities) -> str:
    """Removes the mentions of `entity`, and phrases such as "this hotel" for its `domain`."""
    if not entity:
        return text
    template = remove_attributive_slot(replace_entity_with_slot(text, entity, entities))
    return neutralize_slot(replace_generic_nouns_with_slot(template, domain))


def scope_questions(questions: Sequence[str], entries: Sequence[FaqEntry]) -> list[ScopedQuestion]:
    """Finds the entity that each question names in full, if any, and removes that name."""
    snippets = [entry.snippet for entry in entries] if questions else []
    entities, domains = Entities(snippets), {snippet.entity: snippet.domain for snippet in snippets}
    scoped_questions = []
    for question in questions:
        mentions = (mention.coverage_by_entity for mention in entities.find_mentions(question))
        names = (name for coverages in mentions for name in coverages if coverages[name] == 1)
        entity = next(names, "")
        text = remove_entity_name(question, entity, domains.get(entity, ""), entities)
        scoped_questions.append(ScopedQuestion(text, entity))
    return scoped_questions


def _build_entry(
    snippets: Sequence[Snippet], extra_questions: Mapping[str, Sequence[str]], entities: Entities
) -> FaqEntry:
    questions = [text for snippet in snippets for text in (snippet.question, *snippet.paraphrases)]
    questions += [text for snippet in snippets for text in extra_questions.get(snippet.id, ())]
    first = snippets[0]
    search_answer, *search_questions = (
        remove_entity_name(text, first.entity, first.domain, entities)
        for text in (first.answer, *filter(None, questions))
    )
    distinct_questions = tuple(dict.fromkeys(search_questions)) or (search_answer,)
    return FaqEntry(tuple(snippets), distinct_questions, search_answer)
