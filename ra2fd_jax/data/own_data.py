"""Builds a corpus from a user's FAQ and optional chat logs."""

import dataclasses
from pathlib import Path

from ra2fd_jax.data.custom.dialogue_reader import DialogueReader
from ra2fd_jax.data.custom.dialogue_splits import group_dialogues, split_dialogues
from ra2fd_jax.data.custom.faq_rows import describe_answer_conflicts
from ra2fd_jax.data.custom.masking import mask_threads
from ra2fd_jax.data.entry_groups import describe_entry_groups
from ra2fd_jax.data.knowledge_files import load_knowledge
from ra2fd_jax.data.reader_versions import READER_VERSION, is_legacy_reader, reads_whole_entries
from ra2fd_jax.data.records import Corpus, make_injection_turn
from ra2fd_jax.data.skipped_records import SPLITS
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.errors import InputError

_FAQ_ONLY_VALIDATION_TURNS = 16


def read_own_data(
    knowledge: str,
    dialogues: str,
    columns: str = "",
    held_out: float = 0.1,
    *,
    mask_personal_details: bool = True,
    reader_version: int = READER_VERSION,
    split_long_sections: bool = False,
) -> Corpus:
    """Reads an FAQ and dialogues, and splits the turns by dialogue.

    A turn without a knowledge label has blank `knowledge` and no citations.

    Args:
        knowledge: Path of the FAQ file, or of a directory of documents.
        dialogues: A file, or a data set's directory or name. If empty, the turns are the FAQ's
            questions.
        columns: Source names of the dialogue fields, such as "history=context,response=reply".
        held_out: Fraction of the dialogues in each of the validation and test splits.
        mask_personal_details: Whether to mask names, addresses and numbers in the dialogues.
        reader_version: See `reader_versions`.
        split_long_sections: See `read_knowledge`.

    Raises:
        InputError: If an argument or a file is invalid, or there are fewer than 3 dialogues.
    """
    _validate_arguments(knowledge, held_out)
    knowledge_path = Path(knowledge).expanduser()
    public_knowledge = load_knowledge(
        knowledge_path, reader_version=reader_version, split_long_sections=split_long_sections
    )
    knowledge_base = public_knowledge.snippets
    if not (faq := [snippet for snippet in knowledge_base if snippet.question]):
        raise InputError(f'{knowledge_path} has no questions. Give each entry a "question".')
    notes = public_knowledge.notes + describe_answer_conflicts(knowledge_base)
    if reads_whole_entries(reader_version):
        notes += describe_entry_groups(faq)
    if not dialogues:
        turns = [dataclasses.replace(make_injection_turn(entry), cited=(entry,)) for entry in faq]
        validation = subsample_evenly(turns, _FAQ_ONLY_VALIDATION_TURNS)
        corpus = Corpus(turns, validation, turns, faq, tuple(notes))
        return dataclasses.replace(corpus, knowledge_base=knowledge_base, has_dialogues=False)

    is_legacy = is_legacy_reader(reader_version)
    reader = DialogueReader(public_knowledge, str(knowledge_path), columns, is_legacy)
    threads, masking_notes = reader.read_threads(dialogues), list[str]()
    if mask_personal_details:
        masked_threads, masking_notes = mask_threads(threads, knowledge_base)
        threads = iter(masked_threads)
    groups, grouping_notes = group_dialogues(threads)
    dialogue_notes = reader.make_notes() + masking_notes
    if len(groups) < len(SPLITS):
        message = (
            f"{dialogues} has too few different dialogues: {len(groups)}. The train, validation "
            "and test splits need at least one each, and rows with the same dialogue id count "
            "once. Add more chats."
        )
        raise InputError(" ".join([message, *dialogue_notes]))
    train, validation, test = split_dialogues(groups, held_out)
    notes += dialogue_notes + grouping_notes
    return Corpus(train, validation, test, faq, tuple(notes), knowledge_base=knowledge_base)


def _validate_arguments(knowledge: str, held_out: float) -> None:
    if not knowledge:
        raise InputError(
            "data.knowledge is empty. Set it to an FAQ file or a directory of documents."
        )
    if not 0 <= held_out < 0.5:
        raise InputError(
            f"data.held_out must be at least 0 and under 0.5, not {held_out}. The validation and "
            "test splits each take that fraction of the dialogues."
        )
