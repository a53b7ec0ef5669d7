"""Wizard of Wikipedia, in ParlAI's layout or as logs and labels. The wizard is the system."""

import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ra2fd_jax.data.datasets.logs_labels import read_logs_and_labels
from ra2fd_jax.data.datasets.wow_dialogues import (
    WikipediaPage,
    WowDialogue,
    collect_sentence_snippets,
    read_wow_dialogues,
)
from ra2fd_jax.data.histories import Utterance, build_alternating_history
from ra2fd_jax.data.records import Corpus, Turn
from ra2fd_jax.data.skipped_records import SPLITS, SkippedRecord, build_corpus
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import get_field

TEST_FILES = {"seen": "test_random_split.json", "unseen": "test_topic_split.json"}


def has_logs_labels_layout(directory: Path) -> bool:
    """Returns whether `directory` has logs.json and labels.json files, not ParlAI's release."""
    return (directory / "train").is_dir() and not (directory / "train.json").exists()


def read_wow(
    directory: Path, test_split: str, *, passages: bool = False, choices_for: Collection[str] = ()
) -> Corpus:
    """Reads either layout. Only ParlAI's supports `passages`, and choices for `choices_for`."""
    if has_logs_labels_layout(directory):
        train, validation, test = (
            read_logs_and_labels(directory / name, _add_knowledge)
            for name in ("train", "val_seen", f"test_{test_split}")
        )
        return Corpus(train, validation, test)
    if not (directory / "train.json").exists():
        raise InputError(
            f"{directory} has neither train.json (ParlAI's layout) "
            "nor train/ (the layout of logs.json and labels.json)."
        )
    file_names = ("train.json", "valid_random_split.json", TEST_FILES[test_split])
    return build_corpus(
        _read_parlai_file(directory / file_name, passages, split in choices_for)
        for split, file_name in zip(SPLITS, file_names, strict=True)
    )


def _add_knowledge(turn: Turn, label: Any, label_location: str) -> Turn:
    knowledge = get_field(label, "knowledge", str, label_location).strip()
    return dataclasses.replace(turn, knowledge=knowledge)


def _read_parlai_file(
    path: Path, include_passages: bool, include_choices: bool
) -> list[Turn | SkippedRecord]:
    return [
        turn
        for dialogue in read_wow_dialogues(path)
        for turn in _extract_wizard_turns(dialogue, include_passages, include_choices)
    ]


def _extract_wizard_turns(
    dialogue: WowDialogue, include_passages: bool, include_choices: bool
) -> Iterator[Turn | SkippedRecord]:
    indices = dialogue.wizard_indices
    if indices[:1] == [0]:
        # ParlAI drops this turn too, and published scores are computed on its splits.
        indices = indices[:-1]
    for index in filter(dialogue.get_knowledge, indices):
        utterances = [Utterance(True, dialogue.topic), *dialogue.utterances[:index]]
        turn = Turn(
            history=build_alternating_history(utterances),
            knowledge=dialogue.get_knowledge(index),
            response=dialogue.utterances[index].text.strip(),
            source_location=dialogue.get_source_location(index),
            subject=dialogue.topic,
        )
        if include_passages:
            titles = dialogue.get_checked_titles(index)
            yield _add_passage(turn, dialogue.get_candidate_pages(index), titles, include_choices)
        elif include_choices:
            choices = collect_sentence_snippets(dialogue.get_candidate_pages(index))
            cited = tuple(choice for choice in choices if choice.answer == turn.knowledge)
            yield dataclasses.replace(turn, choices=choices, cited=cited)
        else:
            yield turn


def _add_passage(
    turn: Turn,
    pages: dict[str, WikipediaPage],
    checked_titles: tuple[str, ...],
    include_choices: bool,
) -> Turn | SkippedRecord:
    gold_pages = [
        pages[title]
        for title in dict.fromkeys((*checked_titles, *pages))
        if title in pages and turn.knowledge in pages[title].passage.spans
    ]
    if not gold_pages:
        reason = "a checked sentence that is in none of the turn's passages"
        return SkippedRecord(reason, turn.source_location)
    passage = gold_pages[0].passage
    return dataclasses.replace(
        turn,
        passage=passage,
        grounding=(passage.spans.index(turn.knowledge) + 1,),
        choices=tuple(page.passage_snippet for page in pages.values()) if include_choices else (),
        cited=tuple(page.passage_snippet for page in gold_pages) if include_choices else (),
    )
