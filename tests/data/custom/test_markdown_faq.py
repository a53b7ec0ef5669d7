import random

import pytest

from ra2fd_jax.data.custom.faq_rows import describe_answer_conflicts
from ra2fd_jax.data.custom.markdown_faq import MAX_CHUNK_CHARACTERS, split_into_chunks
from ra2fd_jax.data.knowledge_files import load_knowledge, read_knowledge
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.errors import InputError

DOCUMENT = """\
---
# A comment
Title: 007
entity: Ash Inn
---
Welcome in.

# Rooms
## Wi-Fi ##
Run:
```sh
# Not a heading
Q: nor this
A: nor this
```
<!-- A draft -->

Pets
----
- Dogs
- Cats

***
## To do
"""


def test_document_sections_become_entries(tmp_path):
    (path := tmp_path / "guide.md").write_text(DOCUMENT, newline="\r\n")
    snippets, notes, *_ = load_knowledge(path)
    assert snippets == [
        Snippet("007", "Welcome in.", "Ash Inn"),
        Snippet("Wi-Fi", "Run:\n```sh\n# Not a heading\nQ: nor this\nA: nor this\n```", "Ash Inn"),
        Snippet("Pets", "- Dogs\n- Cats", "Ash Inn"),
    ]
    assert {snippet.document for snippet in snippets} == {"007"}
    assert snippets[1].source_location == f"{path}, line 9"
    comment_note, *notes = notes
    assert "<!-- -->" in comment_note
    assert len(notes) == 1
    assert notes[0].endswith(f"blank question or answer (the first: {path}, line 24).")


@pytest.mark.parametrize(
    ("name", "text", "title"),
    [
        ("faq.md", "# Help\n## Dogs?\nYes.\n## Fare?\n1.50", "Help"),
        ("faq.md", "# Dogs?\nYes.\n# Fare?\n1.50", "faq"),
        ("faq.md", '+++\ntitle = "Help"\n+++\n## Dogs?\nYes.\n## Fare?\n1.50', "Help"),
        ("faq.md", "# Help\n**Q: Dogs?**\n\n**A:** Yes.\n\n## Q2. Fare?\nA2. 1.50", "Help"),
        ("faq.txt", "Help\n\nQ: Dogs?\nA: Yes.\nQuestion:\nFare?\nAnswer:\n1.50\n", "Help"),
        ("faq.md", "1. Q: Dogs?\n   A: Yes.\n- Q: Fare?\n  - A: 1.50", "faq"),
        ("faq.txt", "Help\n\nDogs?\nYes.\n\nFare?\n\n1.50\n", "Help"),
        ("faq.md", "# Help\n## Pets\n**Dogs?**\n\nYes.\n## Bus\n**Fare?**\n1.50", "Help"),
        ("faq.md", "#\u00a0Help\n## Dogs?\nYes.\n##\u00a0Fare?\n1.50", "Help"),
        ("faq.txt", "---\nQ: Dogs?\nA: Yes.\n---\nq: Fare?\n\na: 1.50\n---", "faq"),
    ],
)
def test_faq_markup_styles_give_the_same_entries(tmp_path, name, text, title):
    (tmp_path / name).write_text(text)
    snippets, notes, *_ = load_knowledge(tmp_path / name)
    assert (snippets, notes) == ([Snippet("Dogs?", "Yes."), Snippet("Fare?", "1.50")], [])
    assert [(snippet.id, snippet.document) for snippet in snippets] == [("1", title), ("2", title)]


def test_directory_is_read_recursively(tmp_path):
    names = ["b.TXT", "a/Sales.md", ".git/x.md", ".git/y.md", "logo.png", "a/faq.csv"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("Q1: up.\nQ2: down.")
    snippets, notes, *_ = load_knowledge(tmp_path)
    assert snippets == [Snippet(title, "Q1: up.\nQ2: down.") for title in ("Sales", "b")]
    assert notes == [
        f"Left out 1 of the knowledge files for being hidden (the first: {tmp_path / '.git'}).",
        "Left out 2 of the knowledge files for not being Markdown or text "
        f"(the first: {tmp_path / 'a/faq.csv'}).",
    ]


def test_long_section_is_split_at_paragraphs_then_sentences(tmp_path):
    def make_sentences(start, stop):
        return " ".join(f"Rule {n:03} is\nshort." for n in range(start, stop))

    (tmp_path / "a.md").write_text(
        f"## Rules\n{make_sentences(0, 30)}\n\n{make_sentences(30, 100)}"
    )
    snippets = read_knowledge(tmp_path, split_long_sections=True)
    chunks = make_sentences(0, 30), make_sentences(30, 82), make_sentences(82, 100)
    assert snippets == [Snippet("Rules", piece) for piece in chunks]
    assert describe_answer_conflicts(snippets) == []


def test_split_into_chunks_preserves_text():
    rng = random.Random(0)
    for _ in range(100):
        text = "".join(rng.choices(["Word", " ", ". ", "\n", "\n\n", "x" * 700], k=40))
        chunks = list(split_into_chunks(text))
        assert max(map(len, chunks)) <= MAX_CHUNK_CHARACTERS
        assert "".join("".join(chunks).split()) == "".join(text.split())


def test_empty_directory_and_invalid_front_matter_are_rejected(tmp_path):
    with pytest.raises(InputError, match="has no entries"):
        read_knowledge(tmp_path)
    (tmp_path / "a.md").write_text("---\ntitle: [a\n---\nText.")
    with pytest.raises(InputError, match=r"a\.md, line 1: the front matter is not valid"):
        read_knowledge(tmp_path)


@pytest.mark.parametrize("text", ["Call 007\n# Help\n", "---\ntitle: Help\n---\nCall 007\n"])
def test_short_preamble_is_kept_when_document_has_a_title(tmp_path, text):
    (tmp_path / "a.md").write_text(f"{text}## Dogs?\nYes.")
    assert read_knowledge(tmp_path) == [Snippet("Help", "Call 007"), Snippet("Dogs?", "Yes.")]


def test_questions_in_prose_do_not_start_entries(tmp_path):
    text = "Hungry?\n\nWe cook.\n\nTired?\n\nWe have beds."
    (tmp_path / "a.md").write_text(f"## Stay\n{text}\n## Who\nQ: Who?\nA:e.g. Ann")
    (tmp_path / "b.md").write_text(f"## Stay\n{text}\n## Eat\nAt six.")
    (tmp_path / "c.txt").write_text("Hungry?\n\nWe cook.\n\nWhy not?")
    assert read_knowledge(tmp_path) == [
        *[Snippet("Stay", text), Snippet("Who?", "e.g. Ann")],
        *[Snippet("Stay", text), Snippet("Eat", "At six.")],
        Snippet("c", "Hungry?\n\nWe cook.\n\nWhy not?"),
    ]
