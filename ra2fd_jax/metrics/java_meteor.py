"""The Java METEOR 1.5 that the RA2FD paper reports. It is not comparable with NLTK's METEOR."""

import importlib.util
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ra2fd_jax.errors import InputError
from ra2fd_jax.metrics.overlap import drop_wordless_text

_PARAPHRASE_TABLE_PATH = "data/paraphrase-en.gz"  # Relative to the jar's directory.
_STATISTICS_COLUMN_COUNT = 23
# The jar runs out of memory on a long, repetitive reply. It splits words, so characters are capped.
_MAX_CHARACTERS = 3000

# METEOR 1.5's parameters for English (Denkowski and Lavie, 2014).
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCHER_WEIGHTS = (1.0, 0.6, 0.8, 0.6)  # Exact, stem, synonym, paraphrase.


def find_jar(jar_path: str) -> Path | None:
    """Validates `jar_path`. If it is "", returns the `meteor` extra's jar, or None if unusable.

    Raises:
        InputError: If `jar_path` is set, and the jar, its paraphrase table or Java is missing.
    """
    if not jar_path:
        package = importlib.util.find_spec("pycocoevalcap")
        directories = package.submodule_search_locations if package else None
        jars = (Path(directory, "meteor", "meteor-1.5.jar") for directory in directories or ())
        return next((jar for jar in jars if jar.is_file() and _has_java()), None)
    jar = Path(jar_path).expanduser().absolute()
    if not jar.is_file():
        raise InputError(f"metrics.meteor_jar: {jar} is not a file. Expected meteor-1.5.jar.")
    if not (table := _get_paraphrase_table_path(jar)).is_file():
        raise InputError(f"{jar} requires METEOR's paraphrase table at {table}, which is missing.")
    if not _has_java():
        raise InputError(f"{jar} requires Java, but there is no working `java` on the PATH.")
    return jar


def compute_statistics(
    replies: Sequence[str], references: Sequence[str], jar: Path
) -> list[list[float]]:
    """Returns one row of additive statistics per reply. Raises InputError if `jar` fails."""
    requests = [
        f"SCORE ||| {_escape_text(reference)} ||| {_escape_text(drop_wordless_text(reply))}\n"
        for reply, reference in zip(replies, references, strict=True)
    ]
    return [_make_additive(row) for row in _run_jar(jar, requests)] if requests else []


def compute_corpus_score(summed_statistics: Sequence[float]) -> float:
    """Returns METEOR, from 0 to 100, for the sum of rows from `compute_statistics`.

    The first columns alternate between reply and reference: words, function words, then matched
    content and function words per matcher. The last three are chunks and each side's matched words.
    """
    *counts, chunk_count, reply_match_count, reference_match_count = summed_statistics
    if not reply_match_count:
        return 0.0
    precision, recall = _compute_match_rate(counts[0::2]), _compute_match_rate(counts[1::2])
    f_mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = 2 * chunk_count / (reply_match_count + reference_match_count)
    return 100 * f_mean * (1 - _GAMMA * fragmentation**_BETA)


def _compute_match_rate(counts: Sequence[float]) -> float:
    word_count, function_word_count, *match_counts = counts
    matchers = zip(_MATCHER_WEIGHTS, match_counts[0::2], match_counts[1::2], strict=True)
    matched = sum(
        weight * _weigh_words(content, function) for weight, content, function in matchers
    )
    return matched / _weigh_words(word_count - function_word_count, function_word_count)


def _weigh_words(content_word_count: float, function_word_count: float) -> float:
    return _DELTA * content_word_count + (1 - _DELTA) * function_word_count


def _make_additive(row: list[float]) -> list[float]:
    """When the jar sums turns, a turn that matches completely and in order adds no chunk."""
    *counts, chunk_count, reply_match_count, reference_match_count = row
    match_counts = [reply_match_count, reference_match_count]
    is_complete_match = chunk_count == 1 and counts[:2] == match_counts
    return [*counts, 0.0 if is_complete_match else chunk_count, *match_counts]


def _escape_text(text: str) -> str:
    """Removes line breaks and the separator "|||". The jar makes each "|" a token in any case."""
    return " ".join(text[:_MAX_CHARACTERS].replace("|", " | ").split())


def _run_jar(jar: Path, requests: list[str]) -> list[list[float]]:
    # By default, Java takes its encoding and its lower-casing rules from the user's locale.
    java = ["java", "-Xmx2G", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-Duser.language=en"]
    # Without -a, the jar cannot find its table if the path contains a space.
    table = _get_paraphrase_table_path(jar)
    process = subprocess.run(
        [*java, "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm", "-a", str(table)],
        input="".join(requests),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    # The JVM can print warnings between the rows.
    rows = [row for row in map(str.split, process.stdout.splitlines()) if _is_statistics_row(row)]
    if process.returncode or len(rows) != len(requests):
        output = " ".join((process.stderr.strip() or process.stdout).split())[:300]
        raise InputError(
            f"{jar} scored {len(rows)} of {len(requests)} turns, and Java exited with status "
            f"{process.returncode}. It must be METEOR 1.5, and requires 2 GB of free memory. "
            f"Output: {output}"
        )
    return [[float(count) for count in row] for row in rows]


def _is_statistics_row(row: list[str]) -> bool:
    is_numeric = all(count.removesuffix(".0").isdecimal() for count in row)
    return len(row) == _STATISTICS_COLUMN_COUNT and is_numeric


def _get_paraphrase_table_path(jar: Path) -> Path:
    return jar.resolve().parent / _PARAPHRASE_TABLE_PATH


def _has_java() -> bool:
    # macOS has a `java` stub that only prints installation instructions.
    java = shutil.which("java")
    return bool(java and subprocess.run([java, "-version"], capture_output=True).returncode == 0)
