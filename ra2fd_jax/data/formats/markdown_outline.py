"""Finds the headings of a Markdown or text document, including questions that act as headings."""

import functools
import itertools
import re
from typing import Any, NamedTuple

# Matches "Q:", "1. Q:" or "- **Question 2.**", but not "A.M.".
_PREFIX_TEMPLATE = (
    r"^(?:[ \t]*(?:[-+]|\d+[.)]) )?[ \t*_]*(?:{}) ?\d*[*_]*"
    r"(?::|\.(?![a-z]\.))(?:[*_]+(?=\s))?\s*"
)
QUESTION_PREFIX = re.compile(_PREFIX_TEMPLATE.format("Q|Question"), re.IGNORECASE | re.MULTILINE)
ANSWER_PREFIX = re.compile(_PREFIX_TEMPLATE.format("A|Answer"), re.IGNORECASE | re.MULTILINE)
_BOLD_QUESTION = re.compile(r"(\*\*|__)([^*]+\?)\1")


class Heading(NamedTuple):
    """A heading on the 0-based lines `start`:`end`."""

    start: int
    end: int
    text: str
    level: int  # 0 for a question without heading markup.


@functools.cache
def get_markdown_parser() -> Any:
    """Returns a CommonMark parser for block structure only, which leaves inline text unchanged."""
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").disable("inline")


def parse_outline(text: str) -> tuple[list[str], list[Heading]]:
    """Returns the lines, with comment blocks and horizontal rules blanked, and the headings."""
    lines = text.split("\n")
    headings, markup_lines = [], set[int]()
    # Text from a web page may have a no-break space after a heading's "#".
    tokens = get_markdown_parser().parse(text.replace("#\u00a0", "# "))
    for index, token in enumerate(tokens):
        start, end = token.map or (0, 0)
        content = token.content.strip()
        if token.type == "hr" or (token.type == "html_block" and _is_comment(content)):
            lines[start:end] = [""] * (end - start)
        elif token.type == "fence":
            markup_lines.update(range(start, end))
        elif token.type == "heading_open" and not token.level:
            content = tokens[index + 1].content
            if end - start > 2 or (end - start == 2 and ANSWER_PREFIX.match(content)):
                lines[end - 1] = ""  # A rule directly below a paragraph, not a setext underline.
            else:
                headings.append(Heading(start, end, content, int(token.tag[1])))
                markup_lines.update(range(start, end))
    questions = []
    if ANSWER_PREFIX.search(text):  # Otherwise "Q1:" may be a quarter of a year.
        questions = [
            Heading(index, index + 1, line, 0)
            for index, line in enumerate(lines)
            if index not in markup_lines and QUESTION_PREFIX.match(line)
        ]
    questions = questions or _find_unprefixed_questions(lines, tokens, headings)
    return lines, sorted(headings + questions)


def _find_unprefixed_questions(
    lines: list[str], tokens: list[Any], headings: list[Heading]
) -> list[Heading]:
    """Returns the answered questions that start a paragraph. A single one is treated as prose."""
    questions = []
    requires_bold = len(headings) > 1  # Under headings, a plain question is part of the text.
    for token in tokens:
        if token.type == "paragraph_open" and not token.level:
            start = token.map[0]
            line = lines[start].strip()
            if bold := _BOLD_QUESTION.fullmatch(line):
                questions.append(Heading(start, start + 1, bold[2], 0))
            elif line.endswith("?") and not requires_bold:
                questions.append(Heading(start, start + 1, line, 0))
    starts = [*sorted(heading.start for heading in headings + questions), len(lines)]
    section_ends = dict(itertools.pairwise(starts))
    answered_questions = [
        question
        for question in questions
        if "".join(lines[question.end : section_ends[question.start]]).strip()
    ]
    return answered_questions if len(answered_questions) > 1 else []


def _is_comment(html: str) -> bool:
    return html.startswith("<!--") and html.endswith("-->")
