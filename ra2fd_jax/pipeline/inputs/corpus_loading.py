"""Builds the corpus that a config selects."""

from ra2fd_jax.config.sections import DataSection, ModelSection
from ra2fd_jax.data.corpus import IN_MEMORY_DATASET, load_corpus
from ra2fd_jax.data.corpus_validation import validate_corpus
from ra2fd_jax.data.custom.masking import mask_corpus
from ra2fd_jax.data.custom.question_files import add_question_files
from ra2fd_jax.data.records import Corpus
from ra2fd_jax.data.subsampling import filter_corpus_by_entities, limit_corpus
from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.inputs.custom_corpus import load_custom_corpus
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig

NOTHING_TO_RETRIEVE = (
    "This data has no knowledge base and no choices, so there is no retrieval. Wizard of Wikipedia "
    "has them in ParlAI's layout, and FaithDial with that release as --config.data.wow_dir."
)


def is_user_dataset(name: str) -> bool:
    """Whether `data.name` stands for a user's data, as opposed to a public benchmark."""
    return name in ("own_data", "jsonl", IN_MEMORY_DATASET)


def has_retrieval_candidates(corpus: Corpus) -> bool:
    """Whether a retriever has any snippet to rank for the test turns."""
    return bool(corpus.knowledge_base) or any(turn.choices for turn in corpus.test)


def load_configured_corpus(
    data_config: DataSection,
    model_config: ModelSection,
    linking_config: RetrieverConfig,
    *,
    with_passages: bool,
    splits_with_choices: tuple[str, ...],
    allow_unlinked: bool = False,
    has_policy: bool = False,
) -> Corpus:
    """Reads the data set that `data_config` names.

    Args:
        data_config: The data set, and how to read and subsample it.
        model_config: For own_data, the models whose length limits a turn must fit in.
        linking_config: For own_data, the bi-encoder that links replies to snippets.
        with_passages: Whether every turn needs a passage and grounding spans.
        splits_with_choices: The splits whose turns get retrieval choices, if the data has any.
        allow_unlinked: See `load_custom_corpus`.
        has_policy: Whether the run builds an answer policy. See `load_custom_corpus`.
    """
    if data_config.name != "own_data":
        corpus = load_corpus(
            data_config.name,
            data_config.dir,
            data_config.test_split,
            data_config.limit,
            passages=with_passages,
            window=data_config.window,
            wow_folder=data_config.wow_dir,
            choices_for=splits_with_choices,
            mask_personal_details=data_config.mask_personal_details,
            reader_version=data_config.reader_version,
        )
    elif with_passages:
        raise InputError("own_data has no passages. For SARCAT, use the jsonl data set.")
    else:
        corpus = load_custom_corpus(
            data_config, model_config, linking_config, allow_unlinked, has_policy
        )
    return _filter_entities(_add_questions(corpus, data_config), data_config.entities)


def prepare_in_memory_corpus(
    corpus: Corpus, data_config: DataSection, with_passages: bool
) -> Corpus:
    """Validates `corpus`, and applies the masking, subsets and question files of `data_config`."""
    corpus = validate_corpus(corpus, require_passages=with_passages)
    if data_config.mask_personal_details:
        corpus = mask_corpus(corpus)
    if data_config.limit:
        corpus = limit_corpus(corpus, data_config.limit)
    return _filter_entities(_add_questions(corpus, data_config), data_config.entities)


def _add_questions(corpus: Corpus, data_config: DataSection) -> Corpus:
    return add_question_files(
        corpus,
        data_config.test_questions,
        data_config.out_of_scope,
        mask_personal_details=data_config.mask_personal_details,
    )


def _filter_entities(corpus: Corpus, entities: str) -> Corpus:
    names = [*filter(None, map(str.strip, entities.split(";")))]
    return filter_corpus_by_entities(corpus, names) if names else corpus
