import json
import random

import pyarrow
import pyarrow.parquet
import pytest

from ra2fd_jax.data.custom import dialogue_splits
from ra2fd_jax.data.own_data import read_own_data
from ra2fd_jax.data.records import Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json_lines
from tests.data.dialogue_rows import (
    FILLER_ROWS,
    list_turns,
    make_chat_row,
    make_message,
    make_turn_rows,
)

SHAREGPT_COLUMNS = "messages=Conversations, role=from, content=value"


def make_numbered_chats(count, opening=()):
    return [[*opening, f"q{index}", f"a{index}", "Thanks", f"bye{index}"] for index in range(count)]


def get_splits(corpus):
    return corpus.train, corpus.validation, corpus.test


def get_split_by_response(corpus):
    return {
        turn.response: index for index, split in enumerate(get_splits(corpus)) for turn in split
    }


@pytest.fixture
def faq_path(tmp_path):
    text = "id,entity,question,answer\n7,Ash Inn,Dogs?,No.\nb,Birch,Dogs?,No.\n"
    (tmp_path / "faq.csv").write_text(text)
    return str(tmp_path / "faq.csv")


@pytest.fixture
def read_chats(faq_path, tmp_path):
    def write_and_read(rows, **options):
        write_json_lines(tmp_path / "chats.jsonl", rows)
        return read_own_data(faq_path, str(tmp_path / "chats.jsonl"), **options)

    return write_and_read


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets


@pytest.mark.parametrize(
    ("label", "knowledge", "cited", "subject"),
    [
        ({}, "", [], ""),
        ({"knowledge": " ", "knowledge_id": float("nan")}, "", [], ""),
        ({"Knowledge_ID": 7}, "No.", ["7"], "Ash Inn"),
        ({"knowledge_id": 7.0, "knowledge": ""}, "No.", ["7"], "Ash Inn"),
        ({"knowledge": "No."}, "No.", ["b"], "Birch"),
        ({"knowledge": "Maybe."}, "Maybe.", [], ""),
    ],
)
def test_knowledge_labels_are_resolved_in_every_row_format(
    read_chats, label, knowledge, cited, subject
):
    question = make_message("user", "Birch?")
    rows = [
        {"history": ["Birch?"], "response": "r"} | label,
        {"messages": [question, make_message("assistant", "r", **label)]},
        {"messages": [question, make_message("assistant", "r")]} | label,
    ]
    corpus = read_chats(rows + FILLER_ROWS)
    assert list_turns(corpus) == [Turn(("Birch?",), knowledge, "r")] * 3
    for turn in list_turns(corpus):
        assert ([snippet.id for snippet in turn.cited], turn.subject) == (cited, subject)
    assert bool(corpus.notes) == (knowledge == "Maybe.")


def test_raw_chat_log_is_normalized_and_skips_are_counted(read_chats, tmp_path):
    parts = [{"type": "text", "text": "Dogs?"}, {"type": "image_url"}]
    messages = [
        make_message("system", "Be brief."),
        make_message("bot", "Hello."),
        make_message("Customer", "Hi."),
        make_message("human", parts),
        {"role": "assistant", "tool_calls": []},
        make_message("tool", "{}"),
        make_message("agent", "No.", knowledge_id=7),
        make_message("gpt", "Sorry.", knowledge_id="b"),
        make_message("user", ""),
        make_message("assistant", "Still there?"),
        make_message("user", "Code?"),
        make_message("assistant", 7),
        make_message("user", "Bye."),
    ]
    unusable = [{"messages": []}, {"messages": None}, {"history": ["a"], "response": None}]
    corpus = read_chats(
        [messages, *unusable, {"history": ["a", "b", ""], "response": "c"}, *FILLER_ROWS]
    )
    assert list_turns(corpus) == [
        Turn(("Hello.", "Hi. Dogs?"), "No.", "No. Sorry."),
        Turn(("Hello.", "Hi. Dogs?", "No. Sorry. Still there?", "Code?"), "", "7"),
    ]
    assert {note.replace(f"the first: {tmp_path}/chats.jsonl, ", "") for note in corpus.notes} == {
        "Left out 2 of the messages for having a system or tool role (line 1, message 1).",
        "Left out 2 of the messages for having no text (line 1, message 5).",
        "Left out 1 of the parts of messages for not being text (line 1, message 4, part 2).",
        "Left out 1 of the labels for differing from a reply's first label (line 1, message 8).",
        "Left out 2 of the turns for having no preceding user text (line 1, message 10).",
        "Left out 1 of the chats for having no reply to a user (line 2).",
        "Left out 1 of the rows for having no dialogue (line 3).",
        "Left out 1 of the turns for a blank reply (line 4).",
    }


def test_long_chat_has_truncated_histories_in_one_split(read_chats):
    utterances = [f"u{index}" for index in range(3000)]
    corpus = read_chats([make_chat_row(utterances), *FILLER_ROWS])
    assert list_turns(corpus)[-1].history == tuple(utterances[-65:-1])
    assert (
        len(
            {
                split_index
                for reply, split_index in get_split_by_response(corpus).items()
                if reply != "filler"
            }
        )
        == 1
    )
    assert corpus.notes[0].startswith("1468 of the turns keep only their last 64 utterances")


@pytest.mark.parametrize("seed", range(20))
def test_row_format_and_order_do_not_change_the_corpus(read_chats, seed):
    rng = random.Random(seed)
    chats = [rng.choices("abc", k=2 * rng.randint(1, 5)) for _ in range(40)]
    expected = read_chats(map(make_chat_row, chats))
    assert sum(map(len, get_splits(expected))) == sum(len(utterances) // 2 for utterances in chats)
    turns = [
        row | {"chat": index}
        for index, utterances in enumerate(chats)
        for row in make_turn_rows(utterances)
    ]
    rng.shuffle(turns)
    assert read_chats(turns) == read_chats(turns, columns="dialogue_id=chat") == expected


@pytest.mark.parametrize(("count", "held_out_count"), [(3, 1), (50, 5)])
@pytest.mark.parametrize("opening", [(), ("Hi", "Hello"), ("Hi", "Hello") * 5])
def test_common_opening_does_not_merge_dialogues(read_chats, count, held_out_count, opening):
    chats = make_numbered_chats(count, opening)
    corpus = read_chats(row for utterances in chats for row in make_turn_rows(utterances))
    sizes = [len(split) / (len(chats[0]) // 2) for split in get_splits(corpus)]
    assert sizes == [count - 2 * held_out_count, held_out_count, held_out_count]
    assert all(
        get_split_by_response(corpus)[f"a{index}"] == get_split_by_response(corpus)[f"bye{index}"]
        for index in range(count)
    )


def test_duplicates_prefixes_and_branches_stay_in_one_split(read_chats):
    chats = []
    for index in range(30):
        utterances = ["Hi", "Hello", *(f"{index}/{step}" for step in range(16))]
        chats += [utterances, utterances, *(utterances[:end] for end in range(4, 18, 2))]
        chats += [[*utterances[:-1], f"{index}/again{branch}"] for branch in range(2)]
    for split in get_splits(corpus := read_chats(map(make_chat_row, chats))):
        assert len(split) % (len(list_turns(corpus)) // 30) == 0
    assignments = {
        (reply.split("/")[0], split_index)
        for reply, split_index in get_split_by_response(corpus).items()
        if "/" in reply
    }
    assert len(assignments) == 30


def test_dialogue_id_groups_truncated_histories(read_chats):
    rows = [
        {"dialogue_id": index, "history": question, "response": reply}
        for index in range(20)
        for question, reply in [
            (f"q{index}", f"a{index}"),
            (f"r{index}", f"b{index}"),
            ("Thanks", "Bye"),
        ]
    ]
    corpus = read_chats(rows, held_out=0.25)
    assert list(map(len, get_splits(corpus))) == [30, 15, 15]
    assert all(
        get_split_by_response(corpus)[f"a{index}"] == get_split_by_response(corpus)[f"b{index}"]
        for index in range(20)
    )


def test_splits_are_stable_under_new_chats_and_capped(read_chats, monkeypatch):
    before, after = (
        get_split_by_response(read_chats(map(make_chat_row, make_numbered_chats(count))))
        for count in (200, 210)
    )
    assert sum(before[f"a{index}"] != after[f"a{index}"] for index in range(200)) <= 6
    monkeypatch.setattr(dialogue_splits, "MAX_VALIDATION_DIALOGUES", 2)
    monkeypatch.setattr(dialogue_splits, "MAX_TEST_DIALOGUES", 5)
    assert list(map(len, get_splits(read_chats(map(make_chat_row, make_numbered_chats(100)))))) == [
        186,
        4,
        10,
    ]


def test_all_dialogue_sources_give_the_same_corpus(
    read_chats, faq_path, tmp_path, datasets, monkeypatch
):
    chats = make_numbered_chats(6)
    expected = read_chats(map(make_chat_row, chats))
    rows = [
        {"conversations": [{"from": m["role"], "value": m["content"]} for m in chat["messages"]]}
        for chat in map(make_chat_row, chats)
    ]
    (tmp_path / "list.json").write_text(json.dumps(rows, indent=1))
    (tmp_path / "nested.json").write_text(json.dumps({"version": 1, "data": rows}))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "c.parquet")
    parts = {"train": rows[:4], "test": rows[4:]}
    for split, part in parts.items():
        write_json_lines(tmp_path / "directory" / f"{split}.jsonl", part)
    dataset = datasets.DatasetDict({s: datasets.Dataset.from_list(p) for s, p in parts.items()})
    dataset.save_to_disk(tmp_path / "saved")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in (
        "list.json",
        "nested.json",
        "c.parquet",
        "directory",
        "directory:default",
        "saved",
    ):
        assert read_own_data("~/faq.csv", f"~/{name}", SHAREGPT_COLUMNS) == expected

    hub = {("acme/chats", "en"): dataset}
    monkeypatch.setattr(datasets, "load_dataset", lambda *name: hub[name])
    assert read_own_data(faq_path, "acme/chats:en", SHAREGPT_COLUMNS) == expected
    with pytest.raises(InputError, match=r"acme/other is not a file, .* cannot load"):
        read_own_data(faq_path, "acme/other")


def test_dataset_loading_script_is_not_run(faq_path, tmp_path, datasets):
    (directory := tmp_path / "chats").mkdir()
    (directory / "chats.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match=r"chats is a directory that .* cannot load"):
        read_own_data(faq_path, str(directory))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"context": "a", "response": "b"}, r' has neither .* "context", "response"\. .*columns='),
        ({"history": [{}], "response": "b"}, ': "history" must be a string, not an object'),
        (
            FILLER_ROWS[0] | {"knowledge_id": 8},
            r': "knowledge_id" is "8", but .*faq\.csv has no such',
        ),
        ({"messages": "Hi"}, ': "messages" must be a list'),
        ({"messages": [make_message("Ann", "Hi")]}, ', message 1: "role" is "Ann". It must be'),
        ({"messages": [{"from": "human"}]}, ', message 1: "role" is missing'),
        ({"messages": [{"role": "user", "text": "Hi"}]}, ', message 1: "content" is missing'),
        ("Hi", " must be an object"),
    ],
)
def test_malformed_row_error_names_location_and_cause(read_chats, row, message):
    with pytest.raises(InputError, match=f"chats.jsonl, line 4{message}"):
        read_chats([*FILLER_ROWS, row])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"knowledge": ""}, "data.knowledge is empty"),
        ({"dialogues": "absent.jsonl"}, "absent.jsonl cannot be read: No such file"),
        ({"dialogues": "chats.csv"}, "not a table"),
        ({"dialogues": "two.jsonl"}, "too few different dialogues: 2"),
        ({"knowledge": "answers.jsonl"}, "has no questions"),
        ({"held_out": 0.5}, "data.held_out must be"),
        (
            {"columns": "context=history"},
            'data.columns has "context=history", but "context" is not',
        ),
        ({"columns": "history"}, 'data.columns has "history", which is not a field=key pair'),
        ({"columns": "role=a,Role=b"}, '"role" is already mapped to "a"'),
        ({"columns": "knowledge=fact"}, 'has no "fact", which data.columns names'),
    ],
)
def test_invalid_arguments_are_rejected(faq_path, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write_json_lines(tmp_path / "chats.jsonl", FILLER_ROWS)
    write_json_lines(tmp_path / "two.jsonl", FILLER_ROWS[:2] * 5)
    write_json_lines(tmp_path / "answers.jsonl", [{"answer": "No."}])
    with pytest.raises(InputError, match=message):
        read_own_data(**{"knowledge": faq_path, "dialogues": "chats.jsonl"} | options)


@pytest.mark.parametrize("window", [3, 4, 5])
def test_truncated_histories_without_id_stay_in_one_split(read_chats, window):
    chats = [[f"{index}/{step}" for step in range(12)] for index in range(20)]
    turns = [row for utterances in chats for row in make_turn_rows(utterances)]
    rows = [row | {"history": row["history"][-window:]} for row in turns]
    corpus = read_chats(rows, held_out=0.25)
    assert list(map(len, get_splits(corpus))) == [60, 30, 30]
    assert (
        len(
            {
                (reply.split("/")[0], split_index)
                for reply, split_index in get_split_by_response(corpus).items()
            }
        )
        == 20
    )
    assert not corpus.notes
    assert read_chats(rows[::-1], held_out=0.25) == corpus


def test_ambiguous_truncated_history_is_reported(read_chats):
    rows = [
        {"history": [f"q{index}", f"a{index}", "Ok"], "response": "More?"} for index in range(3)
    ]
    corpus = read_chats([*rows, {"history": ["Ok", "More?", "No"], "response": "Bye"}])
    assert list(map(len, get_splits(corpus))) == [2, 1, 1]
    (note,) = corpus.notes
    assert note.startswith("1 of the turns have a history that continues several dialogues")
    assert "chats.jsonl, line 4" in note


@pytest.mark.parametrize("key", ["Dialogue ID", "conversationId", "session_id"])
def test_dialogue_id_aliases_are_recognized(read_chats, key):
    rows = [{key: index // 4, "history": f"q{index}", "response": index} for index in range(40)]
    assert (
        len(
            {
                (int(reply) // 4, split_index)
                for reply, split_index in get_split_by_response(read_chats(rows)).items()
            }
        )
        == 10
    )


def test_reply_after_tool_call_is_kept(read_chats):
    messages = [
        make_message("Visitor", "Dogs?"),
        {"role": "ai", "function_call": {}},
        make_message("assistant", [{"type": "text", "text": "One moment."}, {"type": "tool_use"}]),
        make_message("user", [{"type": "tool_result", "content": "no"}]),
        make_message("model", "No dogs.", knowledgeId=7),
    ]
    assert list_turns(read_chats([messages, *FILLER_ROWS])) == [
        Turn(("Dogs?",), "No.", "One moment. No dogs.")
    ]


def test_concatenated_files_with_byte_order_marks_are_read(read_chats, faq_path, tmp_path):
    expected = read_chats(FILLER_ROWS)
    joined = b"".join(f"{json.dumps(row)}\r\n".encode("utf-8-sig") for row in FILLER_ROWS)
    (tmp_path / "all.jsonl").write_bytes(joined)
    assert read_own_data(faq_path, str(tmp_path / "all.jsonl")) == expected


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("a.csv", "history,response\n", "q,{}\n"),
        ("a.jsonl", "", '{{"history":"q","response":{}}}\n'),
    ],
)
def test_dataset_directory_values_are_read_verbatim(
    faq_path, tmp_path, datasets, name, header, line
):
    (directory := tmp_path / "chats").mkdir()
    (directory / name).write_text(header + "".join(map(line.format, ['"007"', '"NA"', "1.50"])))
    assert set(get_split_by_response(read_own_data(faq_path, str(directory)))) == {
        "007",
        "NA",
        "1.50",
    }


def test_columnar_messages_are_transposed(read_chats):
    row = {"messages": {"role": ["user", "assistant"], "content": ["Dogs?", "No."]}}
    assert list_turns(read_chats([row, *FILLER_ROWS])) == [Turn(("Dogs?",), "", "No.")]
