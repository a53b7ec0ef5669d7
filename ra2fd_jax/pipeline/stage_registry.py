"""The pipeline's stages. `--help` imports this module, so it must not import JAX."""

from collections.abc import Iterable

from ra2fd_jax.errors import InputError

# What each stage does, in dependency order. To add one, list it here, write its module in
# `stages/`, and connect it in `task_graph/run_builder.py`.
STAGES = {
    "fallback": "builds the answer policy, which selects an FAQ entry or declines",
    "teacher": "trains a model that reads the knowledge",
    "label": "ranks the teacher's candidate replies",
    "questions": "paraphrases each FAQ question",
    "compose": "answers those paraphrases",
    "inject": "trains on the FAQ entries",
    "student": "trains a model that answers without knowledge",
    "baseline": "trains that model on the reference replies",
    "bi_encoder": "fine-tunes the retriever's bi-encoder",
    "cross_encoder": "fine-tunes its cross-encoder",
    "retriever": "saves the retriever",
    "evaluate": "answers the test turns",
    "export": "saves the final model and the answer policy",
}


def validate_stage_names(names: Iterable[str]) -> None:
    """Raises InputError for the first of `names` that is not in `STAGES`."""
    for name in names:
        if name not in STAGES:
            raise InputError(f"There is no stage {name!r}. Choose from: {', '.join(STAGES)}.")
