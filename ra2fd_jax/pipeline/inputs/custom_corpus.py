"""Builds a corpus from a user's FAQ and chat logs, linking each reply to its knowledge."""

import contextlib
import dataclasses
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from ra2fd_jax.config.sections import DataSection, ModelSection
from ra2fd_jax.data.own_data import read_own_data
from ra2fd_jax.data.reader_versions import reads_whole_entries
from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.data.skipped_records import SPLITS, SkippedRecord, drop_skipped_turns
from ra2fd_jax.data.subsampling import limit_corpus
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.metrics import faithfulness
from ra2fd_jax.pipeline.fingerprints import (
    fingerprint_model,
    fingerprint_snippets,
    fingerprint_turns,
)
from ra2fd_jax.preprocessing.prompts import MAX_PROMPT_OVERHEAD_TOKENS
from ra2fd_jax.preprocessing.tokenizer import MAX_TEXT_CHARACTERS
from ra2fd_jax.retrieval import linking
from ra2fd_jax.retrieval.bi_encoder import get_effective_options
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.storage.files import make_cache_path, write_json
from ra2fd_jax.storage.json_files import read_json

_MAX_DRY_RUN_LINKED_TEXTS = 20_000  # Linking more takes over a minute on a small CPU.
_LIMIT_FACTOR_BEFORE_LINKING = 4  # Linking drops turns, so more than `data.limit` are linked.


def load_custom_corpus(
    data_config: DataSection,
    model_config: ModelSection,
    linking_config: RetrieverConfig,
    allow_unlinked: bool = False,
    has_policy: bool = False,
) -> Corpus:
    """Reads `data.knowledge` and `data.dialogues`, and drops the turns that are too long.

    With `allow_unlinked`, the turns of a large corpus get placeholder knowledge instead of links,
    and the result is usable only for a run summary.

    An answer policy serves stored text of any length. So with `has_policy`, or without a generator
    in `model_config`, long sections stay whole, the FAQ's own turns are all kept, and the chat
    turns that are too long for a generator are moved to `Corpus.oversized_turns`.

    Raises:
        InputError: A file is invalid, or a split has no usable turn.
    """
    has_policy = has_policy or not model_config.name
    corpus = read_own_data(
        data_config.knowledge,
        data_config.dialogues,
        data_config.columns,
        data_config.held_out,
        mask_personal_details=data_config.mask_personal_details,
        reader_version=data_config.reader_version,
        split_long_sections=not has_policy,
    )
    if data_config.limit:
        limited_corpus = limit_corpus(corpus, _LIMIT_FACTOR_BEFORE_LINKING * data_config.limit)
        corpus = dataclasses.replace(limited_corpus, snippets=corpus.snippets)
    if unlabelled_turns := [turn for turn in _list_turns(corpus) if not turn.knowledge]:
        text_count = len(unlabelled_turns) + len(corpus.knowledge_base)
        if allow_unlinked and text_count > _MAX_DRY_RUN_LINKED_TEXTS:
            corpus = _attach_placeholders(corpus, len(unlabelled_turns))
        else:
            threshold = data_config.link_threshold
            corpus = _link_turns(corpus, unlabelled_turns, linking_config, threshold)
    keeps_oversized = has_policy and reads_whole_entries(data_config.reader_version)
    if model_config.name and (corpus.has_dialogues or not keeps_oversized):
        for name in dict.fromkeys([model_config.name, model_config.teacher or model_config.name]):
            corpus = _drop_oversized_turns(corpus, ModelSpec.load(name), keeps_oversized)
    for split in SPLITS:
        if not getattr(corpus, split):
            message = (
                f"{data_config.dialogues}: no usable turn is left for the {split} split. "
                "Add dialogues, or raise --config.data.held_out."
            )
            raise InputError(" ".join([message, *corpus.notes]))
    return limit_corpus(corpus, data_config.limit) if data_config.limit else corpus


def compute_links(
    turns: list[Turn], snippets: list[Snippet], config: RetrieverConfig, threshold: float
) -> list[int | str]:
    """Returns for each turn an index into `snippets`, or the reason why it has no link.

    The result is cached on disk, so that a resumed run starts at once.
    """
    fingerprints = (
        fingerprint_turns(turns),
        fingerprint_snippets(snippets),
        fingerprint_model(config.bi_encoder),
        threshold,
    )
    versions = faithfulness.VERSION, linking.VERSION
    path = make_cache_path("links", *versions, fingerprints, *get_effective_options(config).items())
    with contextlib.suppress(InputError):  # The file is absent or damaged.
        return read_json(path)
    matches = linking.link_replies(
        turns,
        snippets,
        config.bi_encoder,
        threshold,
        calibrate=config.calibrate,
        query_prompt=config.query_prompt,
        document_prompt=config.document_prompt,
    )
    index_by_id = {snippet.id: index for index, snippet in enumerate(snippets)}
    links = [match if isinstance(match, str) else index_by_id[match.id] for match in matches]
    with contextlib.suppress(OSError):  # Without a cache, the next command links them again.
        write_json(path, links)
    return links


def _link_turns(
    corpus: Corpus, unlabelled_turns: list[Turn], config: RetrieverConfig, threshold: float
) -> Corpus:
    snippets = corpus.knowledge_base
    links = run_on_primary_host(
        lambda: compute_links(unlabelled_turns, snippets, config, threshold)
    )
    note = (
        f"{sum(isinstance(link, int) for link in links):,} turns without a knowledge label are "
        "linked to a snippet through their reply, so their knowledge is model-labelled."
    )
    matches = [snippets[link] if isinstance(link, int) else link for link in links]
    return dataclasses.replace(
        _attach_snippets(corpus, matches, note),
        retrieval_notes=("Test turns that the retriever linked inflate its scores.",),
    )


def _attach_placeholders(corpus: Corpus, unlabelled_count: int) -> Corpus:
    note = (
        f"{unlabelled_count:,} turns have no knowledge label. A real run, or --dump_records, links "
        "them first and drops weak links. These estimates include all of them, and exclude the "
        "time for linking."
    )
    word_count = statistics.median_high(len(s.answer.split()) for s in corpus.knowledge_base)
    return _attach_snippets(corpus, [Snippet("", "word " * word_count)] * unlabelled_count, note)


def _attach_snippets(corpus: Corpus, matches: Sequence[Snippet | str], note: str) -> Corpus:
    """`matches` has a snippet, or a reason to skip the turn, for each turn without knowledge."""
    remaining_matches = iter(matches)

    def attach_snippet(turn: Turn) -> Turn | SkippedRecord:
        if turn.knowledge:
            return turn
        if isinstance(match := next(remaining_matches), str):
            return SkippedRecord(match, turn.source_location)
        return linking.attach_linked_snippet(turn, match)

    return _map_turns(dataclasses.replace(corpus, notes=(*corpus.notes, note)), attach_snippet)


def _drop_oversized_turns(corpus: Corpus, model_spec: ModelSpec, keeps_oversized: bool) -> Corpus:
    """Keeps one very long message, such as a pasted log, from stopping the run."""
    token_budget = model_spec.max_length - MAX_PROMPT_OVERHEAD_TOKENS
    pairs = {(turn.knowledge, turn.history[-1]) for turn in _list_turns(corpus)}
    # No text has more tokens than bytes, so only the long ones are tokenized.
    long_pairs = [pair for pair in pairs if len("".join(pair).encode()) > token_budget]
    token_ids = model_spec.tokenizer.tokenize_unique(text for pair in long_pairs for text in pair)
    oversized_pairs = {
        pair for pair in long_pairs if sum(len(token_ids[text]) for text in pair) > token_budget
    }
    max_characters = MAX_TEXT_CHARACTERS - MAX_PROMPT_OVERHEAD_TOKENS  # For a speaker prefix.
    oversized_turns = list(corpus.oversized_turns)

    def filter_turn(turn: Turn) -> Turn | SkippedRecord:
        if max(map(len, turn.history)) > max_characters:
            reason = f"an utterance of about {MAX_TEXT_CHARACTERS:,} characters or more"
        elif (turn.knowledge, turn.history[-1]) in oversized_pairs:
            reason = f"a last utterance and knowledge of over {token_budget:,} tokens together"
            if keeps_oversized:
                reason += ", from the generators' data only"
                oversized_turns.append(turn)
        else:
            return turn
        return SkippedRecord(reason, turn.source_location)

    return dataclasses.replace(_map_turns(corpus, filter_turn), oversized_turns=oversized_turns)


def _list_turns(corpus: Corpus) -> list[Turn]:
    return corpus.train + corpus.validation + corpus.test


def _map_turns(corpus: Corpus, transform: Callable[[Turn], Turn | SkippedRecord]) -> Corpus:
    splits: dict[str, Any] = {}
    notes = [*corpus.notes]
    for split in SPLITS:
        splits[split], skips = drop_skipped_turns(split, map(transform, getattr(corpus, split)))
        notes += skips
    return dataclasses.replace(corpus, notes=tuple(notes), **splits)
