"""The FAQ and the example questions that an answer policy is built from."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from ra2fd_jax.config.sections import DataSection
from ra2fd_jax.data.entry_groups import group_snippets
from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.data.serialization import serialize_snippet
from ra2fd_jax.pipeline.inputs.chat_questions import (
    QuestionsById,
    collect_chat_questions,
    drop_ambiguous_questions,
    redact_chat_questions,
)
from ra2fd_jax.pipeline.inputs.corpus_loading import is_user_dataset
from ra2fd_jax.selection.entries import group_entries, scope_questions
from ra2fd_jax.selection.selector_files import read_selector_snippets
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.json_files import get_field, get_string_list_field, read_versioned_json
from ra2fd_jax.synthesis.knowledge_diff import diff_knowledge

# In a run's policy directory, for `ra2fd update`. An export does not have it.
EXAMPLES_FILE = "examples.json"
_FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class PolicyData:
    """The inputs of `build_selector`.

    Attributes:
        snippets: The rows of the FAQ, with distinct ids.
        chat_questions: Users' questions by snippet id.
        out_of_scope_questions: Examples of questions to decline.
        removed_questions: In an update, the removed entries' questions, each naming its entity.
        added_ids: In an update, the ids of the snippets whose questions are new or edited.
    """

    snippets: Sequence[Snippet]
    chat_questions: QuestionsById = dataclasses.field(default_factory=dict)
    out_of_scope_questions: tuple[str, ...] = ()
    removed_questions: tuple[str, ...] = ()
    added_ids: frozenset[str] = frozenset()

    @classmethod
    def from_corpus(cls, corpus: Corpus, data_config: DataSection) -> Self:
        """Takes chat questions from the training split, unless they may hold personal details."""
        snippets = corpus.knowledge_base or corpus.snippets
        is_publishable = data_config.mask_personal_details or not is_user_dataset(data_config.name)
        turns = [*corpus.train, *corpus.oversized_turns]
        uses_turns = corpus.has_dialogues and is_publishable
        chat_questions = collect_chat_questions(turns, snippets) if uses_turns else {}
        if chat_questions and is_user_dataset(data_config.name):
            chat_questions = redact_chat_questions(chat_questions, snippets)
        return cls(snippets, chat_questions, corpus.out_of_scope_questions)

    @classmethod
    def from_label_rows(
        cls, snippets: Sequence[Snippet], label_rows: Sequence[Mapping[str, Any]]
    ) -> Self:
        """Takes chat questions from masked rows of labels.jsonl, which cite by answer text."""
        snippets_by_answer = collections.defaultdict(list)
        for snippet in snippets:
            snippets_by_answer[snippet.answer].append(snippet)
        turns = [
            Turn(tuple(row["history"]), cited=tuple(snippets_by_answer[row.get("knowledge", "")]))
            for row in label_rows
        ]
        return cls(
            snippets, redact_chat_questions(collect_chat_questions(turns, snippets), snippets)
        )

    @classmethod
    def read(cls, policy_directory: Path) -> Self:
        """Reads a run's policy directory. Raises InputError for a missing or damaged file."""
        path = policy_directory / EXAMPLES_FILE
        stored = read_versioned_json(path, _FORMAT_VERSION)
        questions = get_field(stored, "chat_questions", dict, str(path))
        return cls(
            read_selector_snippets(policy_directory),
            {key: get_string_list_field(questions, key, str(path)) for key in questions},
            get_string_list_field(stored, "out_of_scope", str(path)),
        )

    def write_examples(self, policy_directory: Path) -> None:
        """Writes what `read` needs besides the selector's files."""
        stored = {
            "format": _FORMAT_VERSION,
            "chat_questions": self.chat_questions,
            "out_of_scope": self.out_of_scope_questions,
        }
        write_json(policy_directory / EXAMPLES_FILE, stored)

    def has_same_faq(self, snippets: Sequence[Snippet]) -> bool:
        """Whether `snippets` differ from the FAQ in nothing but their order and ids."""
        return _list_contents(self.snippets) == _list_contents(snippets)

    def carry_over(self, snippets: Sequence[Snippet], out_of_scope: Sequence[str] = ()) -> Self:
        """Returns the data for `snippets`, a new version of the FAQ, with more `out_of_scope`.

        No example is kept for an entity that is gone, since it would apply to all the others.
        """
        successors = _match_snippets(self.snippets, snippets)
        entities = {"", *(snippet.entity for snippet in snippets)}
        old_entries = group_entries(self.snippets, self.chat_questions)
        chat_questions: dict[str, list[str]] = collections.defaultdict(list)
        removed_questions: list[str] = []
        for entry in old_entries:
            if new_rows := [successors[row] for row in entry.snippets if row in successors]:
                for row in entry.snippets:
                    if questions := self.chat_questions.get(row.id):
                        chat_questions[successors.get(row, new_rows[0]).id] += questions
            elif entry.entity in entities and any(row.question for row in entry.snippets):
                removed_questions += [_add_name(q, entry.entity) for q in entry.search_questions]
        scoped_examples = scope_questions(self.out_of_scope_questions, old_entries)
        pairs = zip(self.out_of_scope_questions, scoped_examples, strict=True)
        examples = [text for text, example in pairs if example.entity in entities]
        old_questions = {(row.entity, *_list_questions(row)) for row in self.snippets}
        return type(self)(
            snippets,
            drop_ambiguous_questions(chat_questions, snippets),
            tuple(dict.fromkeys([*examples, *out_of_scope])),
            tuple(removed_questions),
            frozenset(
                row.id
                for row in snippets
                if (row.entity, *_list_questions(row)) not in old_questions
            ),
        )


def _match_snippets(
    old_snippets: Sequence[Snippet], new_snippets: Sequence[Snippet]
) -> dict[Snippet, Snippet]:
    """Maps each old snippet to a new one with its question, or else with its answer."""
    changes = diff_knowledge(old_snippets, new_snippets)
    successors = {old: new for new, old in changes.kept.items()}
    successors |= {old: new for new, old in changes.changed.items() if old.question}
    new_by_answer = {(snippet.entity, snippet.answer): snippet for snippet in new_snippets}
    for old in changes.removed:
        new = new_by_answer.get((old.entity, old.answer))
        if new and len(group_snippets([old, new])) == 1:  # Not for an answer such as "Yes."
            successors[old] = new
    return successors


def _add_name(question: str, entity: str) -> str:
    """Adds `entity` in the form that `scope_questions` removes without changing the rest."""
    text = question.rstrip("?.! ")
    return f"{text} at {entity}{question[len(text) :]}" if entity else question


def _list_questions(snippet: Snippet) -> tuple[str, ...]:
    return snippet.question, *snippet.paraphrases


def _list_contents(snippets: Sequence[Snippet]) -> list[str]:
    rows = (dataclasses.replace(snippet, id="", document="") for snippet in snippets)
    return sorted(str(serialize_snippet(row)) for row in rows)
