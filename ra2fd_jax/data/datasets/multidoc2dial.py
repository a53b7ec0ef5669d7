"""MultiDoc2Dial: dialogues whose replies cite spans of documents. The agent is the system."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ra2fd_jax.data.documents import Document, Documents, Span, collect_snippets, read_documents
from ra2fd_jax.data.histories import Utterance, build_alternating_history
from ra2fd_jax.data.records import Corpus, Turn
from ra2fd_jax.data.skipped_records import SPLITS, SkippedRecord, build_corpus
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import (
    check_type,
    enumerate_with_locations,
    get_field,
    get_text_field,
    read_json,
)

DOCUMENTS_FILE = "multidoc2dial_doc.json"
# The release's dummy test file has only this dialogue, in which nearly every utterance is "a".
PLACEHOLDER_DIALOGUE_ID = "40dffec1f37241d6ba631901f00aedd7"
VALIDATION_STRIDE = 25
NO_TEST_FILE_NOTE = (
    "MultiDoc2Dial's test file is absent or is the release's placeholder, so the test turns are "
    "those of the validation file, as in the SARCAT paper. The epoch is chosen on every "
    f"{VALIDATION_STRIDE}th dialogue of the training file, and those are not trained on."
)


class _Dialogue(NamedTuple):
    domain: str
    fields: dict[str, Any]
    location: str


def read_multidoc2dial(directory: Path, *, passages: bool = False, window: int = 8) -> Corpus:
    """Reads the release in `directory`. `passages` and `window` are as in `DatasetOptions`."""
    if not (directory / DOCUMENTS_FILE).exists() and (directory / "multidoc2dial").is_dir():
        directory /= "multidoc2dial"  # The top-level directory of the release's archive.
    documents = read_documents(directory / DOCUMENTS_FILE, window)
    train_path, validation_path, test_path = (
        directory / f"multidoc2dial_dial_{split}.json" for split in SPLITS
    )
    train, validation = _read_dialogues(train_path), _read_dialogues(validation_path)
    notes = []
    if not test_path.exists() or _is_placeholder(test := _read_dialogues(test_path)):
        validation, test = train[::VALIDATION_STRIDE], validation
        del train[::VALIDATION_STRIDE]
        notes.append(NO_TEST_FILE_NOTE)
    splits = (
        [turn for dialogue in dialogues for turn in _extract_turns(dialogue, documents, passages)]
        for dialogues in (train, validation, test)
    )
    corpus = build_corpus(splits, *notes)
    return dataclasses.replace(corpus, knowledge_base=collect_snippets(documents))


def _read_dialogues(path: Path) -> list[_Dialogue]:
    return [
        _Dialogue(domain, check_type(row, dict, location), location)
        for domain, rows in get_field(read_json(path), "dial_data", dict, str(path)).items()
        for location, row in enumerate_with_locations(rows, "dialogue", f"{path}, {domain}")
    ]


def _is_placeholder(dialogues: list[_Dialogue]) -> bool:
    return [dialogue.fields.get("dial_id") for dialogue in dialogues] == [PLACEHOLDER_DIALOGUE_ID]


def _extract_turns(
    dialogue: _Dialogue, documents: Documents, include_passages: bool
) -> Iterator[Turn | SkippedRecord]:
    """Yields a turn for each grounded agent utterance that directly follows the user."""
    rows = enumerate_with_locations(
        get_field(dialogue.fields, "turns", list, dialogue.location), "turn", dialogue.location
    )
    utterances = [_parse_utterance(row, location) for location, row in rows]
    for index, (location, row) in enumerate(rows):
        if index == 0 or utterances[index].from_user or not utterances[index - 1].from_user:
            continue
        act = get_text_field(row, "da", location, required=False)
        if act == "respond_no_solution":
            continue
        resolved = _resolve_references(row, location, dialogue.domain, documents)
        if isinstance(resolved, SkippedRecord):
            yield resolved
            continue
        document, spans = resolved
        cited = document.get_containing_snippets(spans)
        turn = Turn(
            history=build_alternating_history(utterances[:index]),
            knowledge=document.get_grounding_text(spans),
            response=utterances[index].text.strip(),
            source_location=location,
            cited=cited,
            subject=cited[0].document,
        )
        if include_passages:
            passage, grounding = document.build_grounded_passage(spans)
            turn = dataclasses.replace(turn, passage=passage, grounding=grounding, act=act)
        yield turn


def _parse_utterance(row: Any, location: str) -> Utterance:
    role = get_field(row, "role", str, location)
    if role not in ("user", "agent"):
        raise InputError(f'{location}: "role" must be "user" or "agent", not "{role}".')
    return Utterance(role == "user", get_field(row, "utterance", str, location))


def _resolve_references(
    row: dict[str, Any], location: str, domain: str, documents: Documents
) -> tuple[Document, list[Span]] | SkippedRecord:
    """One invalid reference skips the turn, because the others would be an incomplete target."""
    references = [
        check_type(reference, dict, reference_location)
        for reference_location, reference in enumerate_with_locations(
            row.get("references") or [], "reference", f'{location}: "references"'
        )
    ]
    document_ids = {str(reference.get("doc_id")) for reference in references}
    span_ids = [reference.get("id_sp") for reference in references]
    if all(span_id is None for span_id in span_ids):
        return SkippedRecord("no usable reference", location)
    if len(document_ids) > 1:
        return SkippedRecord("references to several documents", location)
    document = documents.get((domain, document_ids.pop()))
    if document is None:
        return SkippedRecord("a reference to a document that does not exist", location)
    if any(str(span_id) not in document.spans_by_id for span_id in span_ids):
        return SkippedRecord("a reference to a span that does not exist", location)
    spans = [document.spans_by_id[str(span_id)] for span_id in span_ids]
    if not all(map(document.has_valid_offsets, spans)):
        return SkippedRecord("a reference to a span whose offsets do not give its text", location)
    if not any(span.number for span in spans):
        return SkippedRecord("references to blank spans only", location)
    return document, spans
