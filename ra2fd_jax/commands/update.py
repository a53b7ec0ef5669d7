"""Applies the changes to a finished run's FAQ to its policy and student, in a new run."""

from absl import flags

from ra2fd_jax.commands.launcher import (
    get_optional_path,
    get_path,
    import_without_torch,
    run_command,
)

_WORKDIR = flags.DEFINE_string("workdir", None, "The finished run. It is only read.", required=True)
_KNOWLEDGE = flags.DEFINE_string("knowledge", None, "The complete new FAQ.", required=True)
_OUTPUT = flags.DEFINE_string("output", None, "The new run directory.", required=True)
_ROUNDS = flags.DEFINE_integer("rounds", 3, "The maximum number of training rounds.", lower_bound=1)
_OUT_OF_SCOPE = flags.DEFINE_string(
    "out_of_scope", None, "Further questions to decline, as in --config.data.out_of_scope."
)
_TEST_QUESTIONS = flags.DEFINE_string(
    "test_questions", None, "Questions for the report, as in --config.data.test_questions."
)
_OVERWRITE = flags.DEFINE_bool(
    "overwrite", False, "Delete and recompute the outdated results in --output."
)


def _run_update() -> None:
    from ra2fd_jax.runtime.process import configure_runtime

    configure_runtime()  # Before any library starts a thread.
    import_without_torch("transformers", "tensorboardX")
    from ra2fd_jax.pipeline.knowledge_update import update_run

    report = update_run(
        get_path(_WORKDIR),
        get_path(_KNOWLEDGE),
        get_path(_OUTPUT),
        _ROUNDS.value,
        _OVERWRITE.value,
        get_optional_path(_OUT_OF_SCOPE),
        get_optional_path(_TEST_QUESTIONS),
    )
    print(f"\n{report}")


def main() -> None:
    run_command(_run_update)
