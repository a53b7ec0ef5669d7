import csv
import json
import random

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.formats.html_comments import remove_comments
from ra2fd_jax.data.knowledge_files import load_knowledge, read_knowledge
from ra2fd_jax.data.own_data import read_own_data
from ra2fd_jax.data.records import Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json_lines
from tests.data.dialogue_rows import FILLER_ROWS, list_turns

ENTRIES = [
    {"question": "Towels?", "answer": "Towels are free.", "status": "Published"},
    {"question": "Safe code?", "answer": "It is ELM.", "status": "draft"},
    {"question": "Lockers?", "answer": "Bring a lock. <!-- or borrow one -->", "status": "live"},
]


def write_entries(path, entries):
    table = [list(entries[0]), *(list(entry.values()) for entry in entries)]
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(table)
    elif path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in table:
            workbook.active.append(row)
        workbook.save(path)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(entries), path)
    else:
        write_json_lines(path, entries)
    return path


def write_marked_entries(path, name, values):
    rows = [{"question": f"q{n}", "answer": f"a{n}", name: v} for n, v in enumerate(values, 1)]
    return write_entries(path, rows)


def read_answers(path, **options):
    return {snippet.id: snippet.answer for snippet in read_knowledge(path, **options)}


@pytest.fixture
def read_chats(tmp_path):
    faq = write_entries(tmp_path / "faq.csv", ENTRIES)

    def read(rows, **options):
        write_json_lines(tmp_path / "chats.jsonl", [*rows, *FILLER_ROWS])
        return read_own_data(str(faq), str(tmp_path / "chats.jsonl"), **options)

    return read


def make_chat(marker):
    return [
        {"role": "user", "content": "Towels?"},
        {"role": "agent", "content": "Rude guest."} | marker,
        {"role": "agent", "content": "Free."},
    ]


@pytest.mark.parametrize(
    "marker",
    [
        {"public": False},
        {"private": True},
        {"isPrivate": "TRUE"},
        {"is_private_note": 1},
        {"internal": "yes"},
        {"visibility": "agents"},
        {"part_type": "note_and_reopen"},
        {"type": "Private"},
        {"role": "note"},
        {"state": "Draft"},
        {"deleted": True},
        {"deletedAt": "2031-04-05T10:30:00Z"},
    ],
)
def test_private_notes_are_excluded_and_counted(read_chats, marker):
    corpus = read_chats([make_chat(marker)])
    assert list_turns(corpus) == [Turn(("Towels?",), "", "Free.")]
    assert "1 of the messages for being a private note" in corpus.notes[-1]


@pytest.mark.parametrize(
    "marker",
    [
        {"public": True},
        {"public": None},
        {"type": "voice_note"},
        {"internal": {"a": 1}},
        {"status": "pending"},
        {"deleted_at": None},
    ],
)
def test_other_messages_are_kept(read_chats, marker):
    assert list_turns(read_chats([make_chat(marker)]))[0].response == "Rude guest. Free."


def test_private_rows_are_excluded_and_unknown_flags_rejected(read_chats):
    assert not list_turns(read_chats([{"history": "Towels?", "response": "No.", "private": True}]))
    with pytest.raises(InputError, match=r'line 1, message 2: "private" is "maybe"'):
        read_chats([make_chat({"private": "maybe"})])


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet"])
def test_drafts_and_comments_are_excluded_with_stable_ids(tmp_path, suffix):
    path = write_entries(tmp_path / f"faq{suffix}", ENTRIES)
    assert read_answers(path) == {"1": "Towels are free.", "3": "Bring a lock."}
    draft_note, comment_note = load_knowledge(path).notes
    assert "1 of the knowledge entries for being a draft" in draft_note
    assert '1 of the knowledge\'s text spans for being inside "<!-- -->"' in comment_note


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("State", ["archived", "published"]),
        ("visibility", ["Internal only", "public"]),
        ("status", ["in_review", ""]),
        ("Is Draft", ["x", ""]),
        ("isPublished", [False, True]),
        ("Internal?", ["Y", "N"]),
        ("published", ["no", "2031-04-05"]),
        ("workflow_state", ["retired", "published"]),
        ("deleted_at", ["2031-04-05 10:30", "NULL"]),
        ("Archived At", [1933151400, "0000-00-00 00:00:00"]),
        ("Audience", ["Agents only", "Admins"]),
        ("Internal note", ["yes", "Allow 90 days"]),
    ],
)
def test_marker_columns_exclude_entries(tmp_path, suffix, name, values):
    assert read_answers(write_marked_entries(tmp_path / f"faq{suffix}", name, values)) == {
        "2": "a2"
    }


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("status", ["published", "2"], 'line 3: "status" is "2".* rename the field'),
        ("state", ["draft", "Ohio"], 'line 3: "state" is "ohio"'),
        ("published_at", ["2031-04-05", ""], 'line 3: "published_at" is blank'),
        ("published", ["yes", ""], 'line 3: "published" is blank'),
        ("draft", ["yes", "yes"], "has no entries.* 2 of the knowledge entries for being a draft"),
    ],
)
def test_ambiguous_markers_are_rejected(tmp_path, name, values, message):
    with pytest.raises(InputError, match=message):
        read_knowledge(write_marked_entries(tmp_path / "faq.csv", name, values))


def test_state_column_of_regions_is_reported(tmp_path):
    path = write_marked_entries(tmp_path / "faq.csv", "state", ["Ohio", "Utah"])
    snippets, [note], *_ = load_knowledge(path)
    assert len(snippets) == 2
    assert '"state" holds no publication status' in note


def test_random_drafts_and_duplicates_do_not_change_ids(tmp_path):
    rng = random.Random(0)
    for _ in range(20):
        entries = [ENTRIES[0]] + [
            {
                "question": "q",
                "answer": rng.choice(["", "<!-- x -->", *"abcdef"]),
                "status": rng.choice(["draft", "public"]),
            }
            for _ in range(10)
        ]
        path = write_entries(tmp_path / "faq.csv", entries)
        public = {entry["answer"] for entry in entries if entry["status"] != "draft"}
        unfiltered = read_answers(path, reader_version=1)
        assert read_answers(path) == {
            entry_id: answer
            for entry_id, answer in unfiltered.items()
            if answer in public - {"<!-- x -->"}
        }


def test_draft_may_have_the_id_of_a_published_entry(tmp_path):
    entries = [entry | {"id": "k"} for entry in ENTRIES[:2]]
    assert read_answers(write_entries(tmp_path / "faq.csv", entries)) == {"k": "Towels are free."}


def test_draft_documents_and_comments_are_excluded_with_stable_ids(tmp_path):
    (tmp_path / "a.md").write_text("---\ndraft: true\n---\n## Safe code?\nELM.\n")
    (tmp_path / "b.md").write_text("+++\npublished = false\n+++\n## Margin?\nHalf.\n")
    long_comment = "<!-- " + "Secret words. " * 100 + "\n## Hidden?\nYes. -->"
    (tmp_path / "c.md").write_text(f"## Towels?\nFree. {long_comment}\n## Lockers?\nYes.\n")
    assert read_answers(tmp_path) == {"3": "Free.", "6": "Yes."}
    assert read_answers(tmp_path, reader_version=1)["6"] == "Yes."
    assert "2 of the knowledge files for being a draft" in load_knowledge(tmp_path).notes[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a <!-- x --> b<!-- y -->c <!-- `z -->.", "a bc."),
        ("<!-- x\n\ny --> a", "a"),
        ("a ` b\n\n<!-- x --> c `", "a ` b\n\nc `"),
        ("<p>\n\n    <!-- x -->\n</p>", "<p>\n\n\n</p>"),
        ("`<!-- x -->` and ``a ` <!-- y -->``", None),
        ("~~~html\n<!-- x -->\n~~~", None),
        ("Comments open with <!-- in HTML.", None),
    ],
)
def test_comments_are_removed_outside_code(text, expected):
    assert remove_comments(text, "cell")[0] == (expected or text)


def test_unclosed_comment_block_is_rejected(tmp_path):
    (tmp_path / "a.md").write_text("## Towels?\nFree.\n\n<!-- secret\n")
    with pytest.raises(InputError, match=r"a.md, line 4: a comment opens"):
        read_knowledge(tmp_path)


CITING_ROWS = [
    {"history": ["Code?"], "response": "ELM.", "knowledge_id": 2},
    {"history": ["The code?"], "response": "ELM.", "knowledge": "It is ELM."},
    {"history": ["Lock?"], "response": "Yours.", "knowledge_id": 3},
    {"history": ["A lock?"], "response": "Yours.", "knowledge": ENTRIES[2]["answer"]},
]


def test_chats_that_cite_a_draft_are_excluded(read_chats):
    corpus = read_chats([*CITING_ROWS, make_chat({"knowledge_id": 2.0})])
    cited = [(turn.knowledge, turn.cited[0].id) for turn in list_turns(corpus)]
    assert cited == [("Bring a lock.", "3")] * 2
    assert "3 of the rows for citing a knowledge entry that is left out" in corpus.notes[-1]


def test_jsonl_excludes_drafts_and_their_turns(tmp_path):
    write_json_lines(tmp_path / "knowledge.jsonl", ENTRIES)
    for split in ("train", "validation", "test"):
        write_json_lines(tmp_path / f"{split}.jsonl", CITING_ROWS)
    corpus = load_corpus("jsonl", str(tmp_path))
    assert [(t.knowledge, t.cited[0].id) for t in corpus.test] == [("Bring a lock.", "3")] * 2
    assert "2 of the test turns for citing" in corpus.notes[-1]
    legacy = load_corpus("jsonl", str(tmp_path), reader_version=1)
    assert (len(legacy.test), len(legacy.snippets), legacy.notes) == (4, 3, ())


def test_reader_version_1_keeps_everything(read_chats):
    corpus = read_chats([make_chat({"private": True})], reader_version=1)
    assert [snippet.answer for snippet in corpus.snippets] == [e["answer"] for e in ENTRIES]
    assert (list_turns(corpus)[0].response, corpus.notes) == ("Rude guest. Free.", ())
    with pytest.raises(InputError, match="reader_version must be from 1 to 3, not 4"):
        read_chats([], reader_version=4)


def test_json_columns_give_the_records_of_json_lines(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    entries = [{"question": "Code?", "answer": "007"}, {"question": "Fee?", "answer": "Né, 1/2."}]
    contents = ["007", "1.50", 'Say "hi".', [{"type": "text", "text": "Hi Kofi! Yes."}]]
    chats = [
        {"messages": [{"role": "user", "content": f"q{n}"}, {"role": "agent", "content": content}]}
        for n, content in enumerate(contents)
    ]
    write_json_lines(tmp_path / "faq.jsonl", entries)
    write_json_lines(tmp_path / "chats.jsonl", chats)
    expected = read_own_data(str(tmp_path / "faq.jsonl"), str(tmp_path / "chats.jsonl"))
    assert {t.response for t in list_turns(expected)} == {*contents[:3], "Hi! Yes."}
    features = datasets.Features(dict.fromkeys(entries[0], datasets.Json()))
    datasets.Dataset.from_list(entries, features).to_parquet(faq := str(tmp_path / "faq.parquet"))
    message_features = {"role": datasets.Value("string"), "content": datasets.Json()}
    for index, feature in enumerate(map(datasets.List, [message_features, datasets.Json()])):
        dataset = datasets.Dataset.from_list(chats, datasets.Features({"messages": feature}))
        dataset.to_parquet(tmp_path / f"hub{index}" / "train.parquet")
        dataset.save_to_disk(tmp_path / f"saved{index}")
        for name in (f"hub{index}/train.parquet", f"hub{index}", f"saved{index}"):
            corpus = read_own_data(faq, str(tmp_path / name))
            assert (list_turns(corpus), corpus.snippets) == (
                list_turns(expected),
                expected.snippets,
            )
    assert read_knowledge(tmp_path / "faq.parquet", reader_version=1)[0].question == json.dumps(
        "Code?"
    )
