"""The questions stage: paraphrases of each FAQ question, and questions that the FAQ lacks."""

import dataclasses
import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.config.sections import ComposeSection
from ra2fd_jax.data.records import Corpus, Snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.pipeline.fingerprints import (
    fingerprint_model,
    fingerprint_snippets,
    fingerprint_turns,
)
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.pipeline.inputs.stage_models import StageModel
from ra2fd_jax.pipeline.pipeline_task import Cost, PipelineTask
from ra2fd_jax.pipeline.reporting.cost_estimates import estimate_paraphrasing_cost
from ra2fd_jax.pipeline.stages.shard_writer import ShardWriter
from ra2fd_jax.retrieval.bi_encoder import get_effective_options, open_bi_encoder_files
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.storage.files import write_json_lines
from ra2fd_jax.synthesis.embedding_cache import EmbeddingCache
from ra2fd_jax.synthesis.entry_index import EntryIndex
from ra2fd_jax.synthesis.learnable_answers import find_unlearnable_texts
from ra2fd_jax.synthesis.paraphrase_collector import (
    ParaphraseCollector,
    count_entries_to_paraphrase,
)
from ra2fd_jax.synthesis.paraphrase_generation import generate_paraphrases
from ra2fd_jax.synthesis.question_sets import (
    ENTRY,
    QuestionSet,
    read_question_sets,
    serialize_question_set,
)
from ra2fd_jax.synthesis.unanswerable import (
    build_near_miss_question_sets,
    build_removed_question_sets,
    build_unanswerable_question_sets,
)

_COMMON_WORD_COUNT = 8000
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ExistingQuestions:
    """Question sets from an earlier version of the FAQ. A new run has none.

    Attributes:
        reusable: By current entry.
        removed: Of entries that no longer exist, and whose questions are to be refused.
        new_entries: The entries that may replace removed ones.
    """

    reusable: Mapping[Snippet, QuestionSet] = dataclasses.field(default_factory=dict)
    removed: Sequence[QuestionSet] = ()
    new_entries: Sequence[Snippet] = ()


def make_questions_task(
    corpus: Corpus,
    student_model: StageModel,
    existing_questions: ExistingQuestions,
    *,
    compose_config: ComposeSection,
    encoder_config: RetrieverConfig,
    seed: int,
    compute_config: ComputeConfig,
    questions_path: Path,
) -> PipelineTask:
    """Returns the task that writes a question set per entry to `questions_path`.

    `encoder_config` selects the bi-encoder that filters paraphrases, and the tokenizer of
    `student_model` supplies the words for off-topic questions.
    """
    writer_name, dtype = compose_config.writer, compute_config.dtype
    is_version_1 = compose_config.version == 1

    def paraphrase_entries(entries: list[tuple[str, str]]) -> list[list[str]]:
        mesh = compute_config.mesh
        writer = Responder.load(writer_name, dtype, mesh.fsdp, mesh.tensor)

        def make_rows(chunk: Sequence[tuple[str, str]]) -> list[dict[str, list[str]]]:
            paraphrases = generate_paraphrases(writer, compose_config.wordings, seed, chunk)
            return [{"wordings": questions} for questions in paraphrases]

        rows = ShardWriter(questions_path.parent).map_items(entries, make_rows)
        return [row["wordings"] for row in rows]

    def build_question_sets() -> list[QuestionSet]:
        entry_index = _build_entry_index(corpus.knowledge_base, encoder_config, dtype)
        collector = ParaphraseCollector(entry_index, seed, merges_rows=not is_version_1)
        collector.add_user_questions(corpus.train if corpus.has_dialogues else ())
        entry_sets = collector.build_question_sets(
            corpus.snippets,
            paraphrase_entries if writer_name else None,
            existing_questions.reusable,
        )
        question_sets = [*entry_sets]
        if existing_questions.removed:
            question_sets += build_removed_question_sets(
                entry_index, existing_questions.removed, entry_sets, existing_questions.new_entries
            )
        if compose_config.declines:
            words = student_model.spec.tokenizer.list_single_token_words()[:_COMMON_WORD_COUNT]
            question_sets += build_unanswerable_question_sets(
                entry_index, entry_sets, collector.generated_questions, words, seed
            )
            if not is_version_1:
                question_sets += build_near_miss_question_sets(entry_index, entry_sets)
        return question_sets

    def validate() -> None:
        _validate_models(encoder_config, writer_name)
        if not is_version_1:
            _validate_any_answer_is_learnable(corpus.snippets, student_model)

    def run() -> dict[str, Any]:
        if not questions_path.exists():
            rows = [*map(serialize_question_set, build_question_sets())]
            run_on_primary_host(lambda: write_json_lines(questions_path, rows))
        ShardWriter(questions_path.parent).remove_shards()
        question_sets = read_question_sets(questions_path)
        mean_count = statistics.fmean(
            len(entry.all_questions) for entry in question_sets if entry.kind == ENTRY
        )
        _log.info("questions: %.1f questions per entry, in %s", mean_count, questions_path)
        return {"wordings_an_entry": mean_count}

    def estimate_cost() -> Cost:
        new_rows = [s for s in corpus.snippets if s not in existing_questions.reusable]
        entry_count = count_entries_to_paraphrase(new_rows) if writer_name else 0
        return estimate_paraphrasing_cost(entry_count * compose_config.wordings, dtype)

    return PipelineTask(
        name="questions",
        output_path=questions_path.parent,
        settings={
            "compose.writer": writer_name and fingerprint_model(writer_name),
            "compose.wordings": compose_config.wordings,
            "whether there are declines": bool(compose_config.declines),
            "bi_encoder.name": fingerprint_model(encoder_config.bi_encoder),
            "the knowledge": fingerprint_snippets(corpus.knowledge_base),
            "the FAQ": fingerprint_snippets(corpus.snippets),
            "the training data": fingerprint_turns(corpus.train),
            "seed": seed,
            **get_effective_options(encoder_config),
            # Runs from before this key existed must stay current.
            **({} if is_version_1 else {"compose.version": compose_config.version}),
        },
        validate=validate,
        estimate_cost=estimate_cost,
        run=run,
        editable_path=questions_path,
    )


def _build_entry_index(snippets: list[Snippet], config: RetrieverConfig, dtype: str) -> EntryIndex:
    embedding_cache = EmbeddingCache(
        config.bi_encoder,
        dtype,
        calibrate=config.calibrate,
        query_prompt=config.query_prompt,
        document_prompt=config.document_prompt,
    )
    return EntryIndex(snippets, embedding_cache)


def _validate_any_answer_is_learnable(snippets: list[Snippet], student_model: StageModel) -> None:
    model_spec, answers = student_model.spec, {snippet.answer for snippet in snippets}
    max_tokens = min(student_model.text_config.reply_tokens, model_spec.max_length)
    causes = find_unlearnable_texts(answers, model_spec.tokenizer, max_tokens)
    if len(causes) == len(answers):
        raise InputError(
            f"{student_model.name} can learn none of the FAQ's answers whole. "
            f"{snippets[0].source_location or 'The first entry'} has {causes[snippets[0].answer]}. "
            "Change --config.text.reply_tokens or --config.model.name, or serve the stored answers "
            "without a student with --config=own_data:lookup."
        )


def _validate_models(encoder_config: RetrieverConfig, writer_name: str) -> None:
    try:
        open_bi_encoder_files(encoder_config).open_params()
    except InputError as error:
        raise InputError(f"The questions stage cannot load bi_encoder.name: {error}") from error
    try:
        if writer_name:
            pretrained.open_params(ModelSpec.load(writer_name).checkpoint_config)
    except InputError as error:
        raise InputError(
            f"The questions stage cannot load compose.writer: {error} An empty "
            "--config.compose.writer skips generated paraphrases."
        ) from error
