import dataclasses
import json

import pytest

from ra2fd_jax.data.custom.masking import mask_corpus
from ra2fd_jax.data.custom.question_files import add_question_files
from ra2fd_jax.data.records import Corpus, Snippet
from ra2fd_jax.errors import InputError

FAQ = GYM, WEIGHTS, ASH_DOGS, ELM_DOGS, FEE, BEDS = [
    Snippet("Gym?", "It is on floor 2.", id="1", paraphrases=("Can I train?",)),
    Snippet("Weights?", "It is on floor 2.", id="2"),
    Snippet("Dogs?", "Yes.", "Ash Inn", id="3"),
    Snippet("Dogs?", "No.", "Elm Lodge", id="4"),
    Snippet("Fee?", "None.", id="5"),
    Snippet("Beds?", "2", id="6"),
]
CORPUS = Corpus([], [], [], FAQ, knowledge_base=FAQ)


@pytest.fixture
def read_file(tmp_path):
    def add_file(key, name, text, corpus=CORPUS, **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        paths = {"test_questions": "", "out_of_scope": "", key: str(tmp_path / name)}
        return add_question_files(corpus, **paths, **options)

    return add_file


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("question,expected\nq,1", (GYM, WEIGHTS)),
        ("question,Expected entry\nq,can I  train", (GYM, WEIGHTS)),
        ("id;question;answer\n3;q;It is on floor 2.", (GYM, WEIGHTS)),
        ("question,expected_id,expected_answer\nq,2,It is on floor 2.", (GYM, WEIGHTS)),
        ("question,expected\nPets at the elm lodge?,Dogs?", (ELM_DOGS,)),
        ("question,expected,entity\nq,Dogs?,ash inn", (ASH_DOGS,)),
        ("question,expected\nq,", ()),
        ("question,expected id\nq,None", ()),
    ],
)
def test_expected_entry_is_found_by_id_question_or_answer(read_file, text, expected):
    (turn,) = read_file("test_questions", "test.csv", text).test_questions
    assert turn.cited == expected and turn.source_location.endswith("test.csv, line 2")
    assert turn.knowledge == turn.response == (expected[0].answer if expected else "")


def test_json_test_questions_and_their_notes(read_file):
    rows = [{"Question": "Gym?", "expected": 1}, {"question": "Bar?"}, {"expected": 1}]
    corpus = read_file("test_questions", "test.json", json.dumps(rows))
    assert [bool(turn.cited) for turn in corpus.test_questions] == [True, False]
    assert corpus.notes[0].startswith("Of 2 test questions, 1 are out of scope.")
    assert "blank question" in corpus.notes[1] and "inflates the scores" in corpus.notes[2]


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("test_questions", "question,expected\nq,9", 'line 2: "expected" is "9", which is not'),
        ("test_questions", "question,expected\nq,Dogs?", 'line 2: .*"Dogs.*matches 2 entries'),
        ("test_questions", "question,expected\nq,2", "line 2: .*matches 2 entries"),
        ("test_questions", "question,expected\nq,none", 'line 2: "none" may mean out of scope'),
        ("test_questions", "question,expected,expected_id\nq,Fee?,1", "give different entries"),
        ("test_questions", "question,label\nq,1", "has no column for the expected entry"),
        ("test_questions", "question,expected\n", 'has no row with a "question"'),
        ("out_of_scope", "question\nBar?\ngym", "line 3: .* listed as out of scope, but"),
        ("out_of_scope", "question\n" + "x" * 10_001, "line 2: the question has 10,001"),
    ],
    ids=lambda value: value[:40],
)
def test_invalid_row_is_rejected_with_its_location(read_file, key, text, message):
    with pytest.raises(InputError, match=f"file.csv.*{message}"):
        read_file(key, "file.csv", text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffBar, or not?\r\n\r\n Spa? \r\nSpa?"),
        ("a.txt", "Question\n---\nBar, or not?\nSpa?"),
        ("a.txt", "note\tquestion\nx\tBar, or not?\n\tSpa?"),
        ("a.csv", 'question\n"Bar, or not?"\nSpa?'),
        ("a.json", '["Bar, or not?", {"question": "Spa?"}]'),
    ],
)
def test_out_of_scope_formats_give_the_same_questions(read_file, name, text):
    assert read_file("out_of_scope", name, text).out_of_scope_questions == ("Bar, or not?", "Spa?")


def test_out_of_scope_questions_are_masked(read_file):
    text = "Where is my parcel? Write to ann.lee@mail.example."
    corpus = read_file("out_of_scope", "a.txt", text)
    (question,) = corpus.out_of_scope_questions
    assert "parcel" in question and "ann.lee" not in question and "line 1" in corpus.notes[0]
    unmasked = read_file("out_of_scope", "a.txt", text, mask_personal_details=False)
    assert unmasked.out_of_scope_questions == (text,)
    assert mask_corpus(unmasked).out_of_scope_questions == (question,)


def test_question_files_require_an_faq(read_file):
    with pytest.raises(InputError, match=r"data\.out_of_scope needs an FAQ"):
        read_file("out_of_scope", "a.txt", "Bar?", dataclasses.replace(CORPUS, snippets=[]))
