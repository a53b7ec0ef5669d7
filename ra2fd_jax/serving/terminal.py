"""The chat loop on standard input and output."""

import contextlib
import re
import sys

from ra2fd_jax.data.records import Prediction
from ra2fd_jax.errors import InputError
from ra2fd_jax.report.sanitization import replace_unprintable, sanitize_for_markup
from ra2fd_jax.serving.engine import CompletionRequest, InferenceEngine
from ra2fd_jax.serving.limits import MAX_MESSAGES

_HELP = "/reset starts a new dialogue. /quit, Ctrl-D or Ctrl-C ends the chat."


def run_chat(engine: InferenceEngine) -> None:
    """Replies to each input line. If stdout is a pipe, it gets only replies and their sources."""
    is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if is_interactive:
        with contextlib.suppress(ImportError):  # The Windows console has built-in line editing.
            import readline  # noqa: F401 (importing it enables line editing in input())
        _print_notice(_HELP)
    history: tuple[str, ...] = ()
    while (line := _read_line(is_interactive)) != "/quit":
        if line == "/reset":
            history = ()
            _print_notice("The history was cleared.")
        elif re.fullmatch(r"/\w+", line):
            _print_notice(_HELP)
        elif line and (prediction := _predict_reply(engine, (*history, line), is_interactive)):
            _print_prediction(prediction, is_interactive)
            history = (*history, line, prediction.reply)[-MAX_MESSAGES:]


def _read_line(is_interactive: bool) -> str:
    try:
        return input("You: " if is_interactive else "").strip()
    except (EOFError, KeyboardInterrupt):
        print(end="\n" if is_interactive else "")
        return "/quit"


def _predict_reply(
    engine: InferenceEngine, history: tuple[str, ...], is_interactive: bool
) -> Prediction | None:
    """Returns None if the last utterance is invalid or the user interrupts generation."""
    try:
        ((_, completion),) = engine.generate_completions([CompletionRequest(history)])
    except InputError as error:
        _print_notice(f"Error: {error} That turn was discarded.")
        return None
    except KeyboardInterrupt:
        if not is_interactive:  # With piped input, Ctrl-C also cancels the remaining lines.
            raise
        _print_notice("\nThat turn was discarded.")
        return None
    return completion.prediction


def _print_prediction(prediction: Prediction, is_interactive: bool) -> None:
    prefix = "Bot: " if is_interactive else ""
    print(prefix + _replace_control_characters(prediction.reply), flush=True)
    for line in _describe_sources(prediction):
        print(f"  {replace_unprintable(line)}", flush=True)


def _describe_sources(prediction: Prediction) -> list[str]:
    """Returns a line for each of a policy's entries, or for the snippet that a model read."""
    if prediction.outcome:
        entries = [
            " ".join(filter(None, (f"[{snippet.id}]", snippet.question, snippet.url)))
            for snippet in prediction.retrieved or ()
        ]
        return [f"{entry} ({prediction.outcome})".lstrip() for entry in entries or [""]]
    if snippet := prediction.snippet:
        text = " ".join(prediction.spans or [snippet.answer])
        return [f"[{snippet.id}] {text} {snippet.url}".rstrip()]
    return []


def _replace_control_characters(text: str) -> str:
    """Replaces each with a space, except line breaks, tabs and the joiners that scripts need."""
    return "".join(
        character if character != "\r" and sanitize_for_markup(character) == character else " "
        for character in text.replace("\r\n", "\n")
    )


def _print_notice(text: str) -> None:
    print(text, file=sys.stderr)
