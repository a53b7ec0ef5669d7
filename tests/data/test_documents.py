import json

import pytest

from ra2fd_jax.data.documents import read_passages
from ra2fd_jax.data.records import Passage
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json


@pytest.fixture
def parse_spans(tmp_path, make_document):
    def write_and_read(spans, **options):
        write_json(tmp_path / "doc.json", {"doc_data": {"park": {"d": make_document(spans)}}})
        return read_passages(tmp_path / "doc.json", **options)

    return write_and_read


def make_span(text, section, title, parents=()):
    titles = [{"text": parent} for parent in parents]
    return {"text_sp": text, "id_sec": section, "title": title, "parent_titles": titles}


def test_new_passage_requires_both_a_new_section_and_a_new_title(parse_spans):
    sections = [("1", "A"), ("2", " A\n"), ("2", "B"), ("3", "C"), ("3", "C"), ("4", "A")]
    passages = parse_spans([make_span(f"s{n} ", *section) for n, section in enumerate(sections, 1)])
    assert [p.spans for p in passages] == [("s1", "s2", "s3"), ("s4", "s5"), ("s6",)]


@pytest.mark.parametrize(
    ("parents", "heading"),
    [
        ((), "Boats-Rafts"),
        (("Fees",), "Boats-Rafts"),
        (("\nFees#2", "Day/night\tuse\n"), "Fees / Day-night use"),
    ],
)
def test_heading_comes_from_the_last_span(parse_spans, parents, heading):
    spans = [make_span("a", "1", "A", ("Not", "these")), make_span("b", "1", "A", parents)]
    assert parse_spans(spans) == [Passage(heading, ("a", "b"))]


def test_passages_without_sections_are_windows_without_blank_spans(parse_spans):
    assert parse_spans(["\na\tb\rc ", " ", "\n", "", "d", "e", "f"], window=2) == [
        Passage("Boats-Rafts", spans) for spans in [("a b c",), ("d", "e"), ("f",)]
    ]


def test_spans_are_sorted_by_offset_not_by_key(tmp_path, make_document):
    data = {"doc_data": {"park": {"d": make_document("abcdefghijk")}}}
    (tmp_path / "doc.json").write_text(json.dumps(data, sort_keys=True))
    assert ["".join(p.spans) for p in read_passages(tmp_path / "doc.json")] == ["abcdefgh", "ijk"]


def test_window_must_be_positive(parse_spans):
    with pytest.raises(InputError, match="must be at least 1, not 0"):
        parse_spans(["a"], window=0)


def test_section_fields_on_only_some_spans_are_an_error(parse_spans):
    with pytest.raises(InputError, match='park document "d", span 2: "id_sec" is missing'):
        parse_spans([make_span("a", "1", "A"), "b"])


def test_official_sample_passage_count(shared_data):
    path = shared_data / "multidoc2dial_official_sample/multidoc2dial_doc.json"
    assert len(read_passages(path)) == 23
