"""DSTC9 Track 1: task-oriented dialogues whose questions are answered from FAQs."""

import dataclasses
import functools
import string
from pathlib import Path
from typing import Any

from ra2fd_jax.data.datasets.logs_labels import read_logs_and_labels
from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import (
    check_type,
    enumerate_with_locations,
    get_field,
    get_text_field,
    read_json,
)

# A superset of data/knowledge.json, with the same ids.
KNOWLEDGE_FILE = "data_eval/knowledge.json"
SPLIT_DIRECTORIES = ("data/train", "data/val", "data_eval/test")
REQUIRED_FILES = (
    KNOWLEDGE_FILE,
    *(f"{split}/{stem}.json" for split in SPLIT_DIRECTORIES for stem in ("logs", "labels")),
)
TEST_KNOWLEDGE_NOTE = (
    "The knowledge to inject includes the test set's knowledge base, "
    "which the challenge's rules forbade."
)


def read_dstc9(directory: Path) -> Corpus:
    """Reads the `REQUIRED_FILES` of the official release in `directory`."""
    knowledge_path = directory / KNOWLEDGE_FILE
    snippets = parse_knowledge(read_json(knowledge_path), knowledge_path)
    add_knowledge = functools.partial(_add_knowledge, {snippet.id: snippet for snippet in snippets})
    train, validation, test = (
        read_logs_and_labels(directory / split, add_knowledge) for split in SPLIT_DIRECTORIES
    )
    return Corpus(
        train,
        validation,
        test,
        snippets,
        injection_notes=(TEST_KNOWLEDGE_NOTE,),
        knowledge_base=snippets,
    )


def parse_knowledge(content: Any, path: Path) -> list[Snippet]:
    """Parses the JSON `content` of the knowledge.json at `path`."""
    snippets = []
    for domain, entities in check_type(content, dict, str(path)).items():
        for entity_id, entity in check_type(entities, dict, f"{path}, {domain}").items():
            entity_location = f"{path}, {domain} {entity_id}"
            name = get_text_field(entity, "name", entity_location, required=False)
            for doc_id, doc in get_field(entity, "docs", dict, entity_location).items():
                location = f"{entity_location}, doc {doc_id}"
                snippet = Snippet(
                    question=get_text_field(doc, "title", location, required=True),
                    answer=get_text_field(doc, "body", location, required=True),
                    # Dialogues do not write names in upper case, which tokenizes differently.
                    entity=_capitalize_words(name) if name.isupper() else name,
                    domain=domain,
                    source_location=location,
                    id=f"{domain}/{entity_id}/{doc_id}",
                    document=f"{domain}/{entity_id}",
                )
                snippets.append(snippet)
    return snippets


def _capitalize_words(name: str) -> str:
    # str.title() would give "Rosa'S".
    return "-".join(string.capwords(part) for part in name.split("-"))


def _add_knowledge(
    snippets_by_id: dict[str, Snippet], turn: Turn, label: Any, label_location: str
) -> Turn:
    references = enumerate_with_locations(
        get_field(label, "knowledge", list, label_location), "knowledge", label_location
    )
    cited = tuple(_resolve_reference(snippets_by_id, row, location) for location, row in references)
    return dataclasses.replace(
        turn,
        knowledge=" ".join(snippet.answer for snippet in cited),
        cited=cited,
        subject=(cited[0].entity or cited[0].domain) if cited else "",
    )


def _resolve_reference(
    snippets_by_id: dict[str, Snippet], reference: Any, location: str
) -> Snippet:
    check_type(reference, dict, location)
    domain, entity_id, doc_id = (reference.get(key) for key in ("domain", "entity_id", "doc_id"))
    snippet = snippets_by_id.get(f"{domain}/{entity_id}/{doc_id}")
    if snippet is None:
        raise InputError(
            f"{location}: {KNOWLEDGE_FILE} has no snippet "
            f"with domain {domain}, entity_id {entity_id} and doc_id {doc_id}."
        )
    return snippet
