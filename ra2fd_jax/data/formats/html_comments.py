"""Removes `<!-- -->` comments from Markdown or plain text, except inside code."""

import bisect
import re

from ra2fd_jax.data.formats.markdown_outline import get_markdown_parser
from ra2fd_jax.data.skipped_records import SkippedRecord
from ra2fd_jax.errors import InputError

_OPENER, _CLOSER = "<!--", "-->"
_TOKEN = re.compile(r"`++|(?<!\\)<!--|\n[ \t]*+(?=\n)")
_SPACES = re.compile(r"[ \t]*+")


def remove_comments(
    text: str, source: str, is_document: bool = False
) -> tuple[str, list[SkippedRecord]]:
    """Returns `text` without its comments, and a `SkippedRecord` for each.

    With `is_document`, line numbers are preserved, indented blocks count as code, and `source` is
    the file's path. Otherwise it is the text's source location. Raises InputError if a comment
    starts a line and is not closed.
    """
    if _OPENER not in text:
        return text, []
    line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
    code_lines = _find_code_lines(text, is_document)
    tokens = list(_TOKEN.finditer(text))
    code_span_ends, last_closer = _match_backticks(tokens), text.rfind(_CLOSER)
    parts, removed = [], []
    copied_end = scanned_end = 0
    for token in tokens:
        start = token.start()
        line_index = bisect.bisect_right(line_starts, start) - 1
        if start < scanned_end or line_index in code_lines:
            continue
        if token[0] != _OPENER:
            scanned_end = code_span_ends.get(start, scanned_end)
            continue
        source_location = f"{source}, line {line_index + 1}" if is_document else source
        if last_closer < start + 2:
            if _skip_spaces(text, line_starts[line_index]) == start:
                raise InputError(
                    f'{source_location}: a comment opens with "{_OPENER}" and has no "{_CLOSER}". '
                    "Close it, or put it in backticks."
                )
            continue  # Within a line, Markdown shows it as text.
        end = text.index(_CLOSER, start + 2) + len(_CLOSER)
        before, next_start = text[copied_end:start], _skip_spaces(text, end)
        if text[next_start : next_start + 1] in "\n.,":
            before = before.rstrip(" \t")
        if text[start - 1 : start] in " \t\n":
            end = next_start
        parts += [before, "\n" * text.count("\n", start, end) * is_document]
        removed.append(SkippedRecord(f'being inside "{_OPENER} {_CLOSER}"', source_location))
        copied_end = scanned_end = end
    return "".join([*parts, text[copied_end:]]), removed


def _find_code_lines(text: str, is_document: bool) -> set[int]:
    code_types = ("fence", "code_block") if is_document else ("fence",)
    blocks = (token for token in get_markdown_parser().parse(text) if token.type in code_types)
    return {line_index for block in blocks for line_index in range(*block.map)}


def _match_backticks(tokens: list[re.Match[str]]) -> dict[int, int]:
    """Maps the start of a run of backticks to the end of the next equal run in its paragraph."""
    ends: dict[int, int] = {}
    next_ends: dict[str, int] = {}
    for token in reversed(tokens):
        if token[0].startswith("\n"):
            next_ends = {}
        elif token[0] != _OPENER:
            ends[token.start()] = next_ends.get(token[0], token.end())
            next_ends[token[0]] = token.end()
    return ends


def _skip_spaces(text: str, offset: int) -> int:
    return spaces.end() if (spaces := _SPACES.match(text, offset)) else offset
